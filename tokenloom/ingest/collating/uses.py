"""The parts of a config that read a table, in one form, with the columns that each names."""

from collections.abc import Mapping
from dataclasses import dataclass

from tokenloom.ingest.collating.derived import resolve
from tokenloom.ingest.collating.spelling import Kind
from tokenloom.ingest.config import REFERENCE, CollationConfig, Entry, TableUse
from tokenloom.ingest.expressions import Expression, parse_expression
from tokenloom.tables.reading import ReadOptions
from tokenloom.tables.times import TimeReading


@dataclass(frozen=True)
class Use:
    """`fields` are the columns named outside expressions, with what each is read as."""

    label: str
    settings: TableUse
    subject_id: str
    reading: TimeReading
    fields: Mapping[str, Kind]
    group_key: tuple[str, ...]

    @property
    def options(self) -> ReadOptions:
        settings = self.settings
        return ReadOptions(
            settings.encoding, settings.delimiter, settings.decimal_mark, settings.null_values
        )

    @property
    def row_expressions(self) -> list[Expression]:
        return self.expressions("filter_expr") + self.expressions("with_col_expr")

    @property
    def row_inputs(self) -> list[str]:
        """The columns that only the table can supply."""
        named = sorted({name for each in self.row_expressions for name in each.columns})
        alias = self.settings.subject_id_str
        return [alias, *(name for name in named if name != self.subject_id)] if alias else named

    @property
    def aggregation_inputs(self) -> list[str]:
        named = sorted({name for each in self.expressions("agg_expr") for name in each.columns})
        return [*self.group_key, *named] if self.settings.agg_expr else []

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys([*self.row_inputs, *self.aggregation_inputs, *self.fields]))

    def expressions(self, key: str) -> list[Expression]:
        return [parse_expression(text) for text in getattr(self.settings, key)]


def reference_use(config: CollationConfig) -> Use:
    reference = config.reference
    keys = [name for table in reference.augmentation_tables for name in table.key]
    fields: dict[str | None, Kind] = {
        **dict.fromkeys([config.subject_id, config.group_id, *keys], "text"),
        reference.start_time: "time",
        reference.end_time: "number" if reference.offset_unit else "time",
    }
    return _use(config, f"reference ({reference.table})", reference, fields)


def augmentation_uses(config: CollationConfig) -> list[Use]:
    return [
        _use(config, f"augmentation table {table.table}", table, dict.fromkeys(table.key, "text"))
        for table in config.reference.augmentation_tables
    ]


def entry_uses(config: CollationConfig) -> list[tuple[Entry, Use]]:
    uses = []
    for number, listed in enumerate(config.entries, 1):
        entry = _with_reference_time(config, listed)
        owner = entry.reference_key or (config.subject_id,)
        fields: dict[str | None, Kind] = {
            **dict.fromkeys([*owner, entry.code, entry.text_value], "text"),
            entry.numeric_value: "number",
            entry.time: "number" if entry.offset_unit else "time",
        }
        names = filter(None, [entry.prefix, entry.literal_code, entry.table])
        label = f"entry {number} ({', '.join(names)})"
        uses.append((entry, _use(config, label, entry, fields, owner)))
    return uses


def _use(
    config: CollationConfig,
    label: str,
    settings: TableUse,
    fields: Mapping[str | None, Kind],
    owner: tuple[str, ...] = (),
) -> Use:
    zone, unit = config.default_timezone, config.default_time_unit
    return Use(
        label,
        settings,
        config.subject_id,
        TimeReading(zone, unit, settings.time_format, settings.epoch_unit),
        {name: kind for name, kind in fields.items() if name is not None},
        settings.key or owner or (config.subject_id,),
    )


def _with_reference_time(config: CollationConfig, entry: Entry) -> Entry:
    """An entry that is timed by the reference's start or end reads it as the reference does."""
    reference = config.reference
    bound = resolve(entry.time or "", filter(None, [reference.start_time, reference.end_time]))
    if entry.table != REFERENCE or not bound or entry.epoch_unit or entry.offset_unit:
        return entry
    if bound == reference.end_time and reference.offset_unit:
        return entry.model_copy(update={"offset_unit": reference.offset_unit})
    time_format = reference.time_format or entry.time_format
    return entry.model_copy(update={"time_format": time_format, "epoch_unit": reference.epoch_unit})
