"""Applying a code map to a dataset's events: renaming codes and converting values."""

import base64
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from tokenloom.events.code_maps.rules import CodeMap, Rule
from tokenloom.io import parquet_input as parquet
from tokenloom.io.collated import SOURCE_KEY, VERSION_FOOTER, Collated, EventColumns, EventsFile
from tokenloom.io.publishing import publish, temporary_folder
from tokenloom.support.compute import Compute
from tokenloom.support.errors import TokenloomError, nearest
from tokenloom.support.notices import Notice, first_few, named, plural

if TYPE_CHECKING:
    import polars as pl

_MERGED_KEY = b"tokenloom.merged_codes"
_ENCODED = pa.dictionary(pa.int32(), pa.string())
_DIGITS = 6  # that a float32 always holds
_MISTAKES_NAMED = 5
_MOST_SPELL_CHECKED = 25  # absent codes; each is compared with every code of the data


@contextmanager
def mapped(
    dataset: Collated,
    code_map: CodeMap | None,
    beside: Path,
    compute: Compute,
    *,
    with_parents: bool = False,
) -> Iterator[tuple[Collated, list[Notice]]]:
    """Yield the dataset with the map applied, if there is one, and the map's notices.

    The temporary copy is kept in `beside`, where patient rows belong. It has the codes' parents
    only `with_parents`.
    """
    if code_map is None:
        yield dataset, []
        return
    with temporary_folder(beside) as scratch:
        events = scratch / dataset.events.name
        _, notices = apply_code_map(code_map, dataset.events, events, compute)
        copy = Collated(events, dataset.splits)
        if with_parents and (parents := dataset.parent_codes()):
            import polars as pl

            renamed = map_descriptions(code_map, pl.DataFrame(parents))
            pq.write_table(renamed.to_arrow(), copy.descriptions_file)
        try:
            yield copy, notices
        except TokenloomError as error:
            message = error.shareable.replace(str(events), str(dataset.events))
            raise type(error)(message, error.private) from error


def map_descriptions(code_map: CodeMap, described: "pl.DataFrame") -> "pl.DataFrame":
    """Rename the described codes. Of merged codes, the one that keeps its name gives the row."""
    import polars as pl

    names = {rule.code: rule.new_code for rule in code_map.rules}
    renamed = pl.col("code").replace(names)
    described = described.sort(renamed != pl.col("code"), "code", maintain_order=True)
    merged = described.with_columns(renamed).unique("code", keep="first")
    parents = pl.col("parent_codes").list.eval(pl.element().replace(names).drop_nulls())
    # A code that was merged into its parent is not its own parent.
    others = parents.list.set_difference(pl.concat_list("code"))
    return merged.with_columns(others).sort("code")


def apply_code_map(
    code_map: CodeMap, events: Path, out: Path, compute: Compute
) -> tuple[dict[str, int], list[Notice]]:
    """Write every row and column of `events` to `out`. A row meets at most one rule."""
    rules = code_map.rules
    with publish(out.parent) as staging:
        found = _recode(events, staging.path(out.name), rules, compute)
        _refuse_overflows(code_map, events.name, found.overflows)
    by_rule = list(zip(rules, found.events.tolist(), found.values.tolist(), strict=True))
    counts = {
        "code_map_rules": len(rules),
        "renamed_events": sum(rows for rule, rows, _ in by_rule if rule.new_code != rule.code),
        "converted_values": sum(values for rule, _, values in by_rule if rule.converts),
    }
    no_values = [
        rule.code for rule, rows, values in by_rule if rule.converts and rows and not values
    ]
    message = (
        f"{code_map.path.name} has a scale or offset for {plural(len(no_values), 'code')} with no "
        f"numeric values: {first_few(no_values)}. Check the code, or clear its scale and offset."
    )
    idle = Notice("nothing_to_convert", len(no_values), message, codes=named(no_values))
    notices = [idle] if no_values else []
    absent = [rule for rule, rows, _ in by_rule if not rows]
    return counts, notices + _absent_codes(code_map, absent, found.codes)


class TableMapper:
    """Applies a code map to tables in memory, as `apply_code_map` does to a file."""

    def __init__(self, code_map: CodeMap) -> None:
        self._code_map, self._by_rule = code_map, _rule_arrays(code_map.rules)

    def apply(self, events: pa.Table, source: EventColumns) -> pa.Table:
        """Map a table that has at least one row. `source` describes its columns."""
        schema = _with_dictionaries(_new_schema(events.schema, source.columns))
        (batch,) = events.combine_chunks().to_batches()
        batch, (_, _, overflows), _ = _recode_batch(source, schema, self._by_rule, batch)
        _refuse_overflows(self._code_map, str(source.path), overflows)
        return pa.Table.from_batches([batch])


def merged_codes(recoded: Path) -> set[str]:
    """Read from a mapped file which of the map's new codes the data already had."""
    return set(json.loads((pq.read_metadata(recoded).metadata or {}).get(_MERGED_KEY, "[]")))


@dataclass(frozen=True)
class _RuleArrays:
    """The rules as columns. `scales` and `offsets` have one more entry, for codes with no rule."""

    codes: pa.Array
    new_codes: pa.Array
    scales: NDArray[np.float64]
    offsets: NDArray[np.float64]


@dataclass(frozen=True)
class _RuleCounts:
    """What each rule met, and the codes that the data had."""

    events: NDArray[np.int64]
    values: NDArray[np.int64]
    overflows: NDArray[np.int64]
    codes: set[str]


def _rule_arrays(rules: Sequence[Rule]) -> _RuleArrays:
    return _RuleArrays(
        pa.array([rule.code for rule in rules], pa.string()),
        pa.array([rule.new_code for rule in rules], pa.string()),
        np.array([*(rule.scale for rule in rules), 1], float),
        np.array([*(rule.offset for rule in rules), 0], float),
    )


def _recode(events: Path, out: Path, rules: Sequence[Rule], compute: Compute) -> _RuleCounts:
    source, by_rule = EventsFile(events), _rule_arrays(rules)
    with parquet.opened(events) as file:
        stored = file.schema_arrow
    plain = _new_schema(stored, source.columns)
    texts = [field.name for field in plain if field.type == pa.string()]
    encoded = _with_dictionaries(plain)
    counts, codes, done = np.zeros((3, len(by_rule.codes)), np.int64), set[str](), 0
    batches = _batches(source, [f.name for f in stored if parquet.is_text(f.type)], compute)
    with pq.ParquetWriter(
        out, encoded, use_dictionary=texts, write_statistics=False, store_schema=False
    ) as writer:
        work = partial(_recode_batch, source, encoded, by_rule)
        for batch, more, seen in compute.stream(work, batches):
            writer.write_batch(batch)
            counts += more
            codes.update(seen.to_pylist())
            compute.progress("Applying the code map", done := done + len(batch), source.rows)
        # Text is written from dictionaries, but readers should see plain text and the time zone.
        merged = sorted(codes.intersection(by_rule.new_codes.to_pylist()))
        writer.add_key_value_metadata(
            {"ARROW:schema": base64.b64encode(plain.serialize()), _MERGED_KEY: json.dumps(merged)}
            | VERSION_FOOTER
            | {key: value for key, value in source.footer.items() if key == SOURCE_KEY.encode()}
        )
    return _RuleCounts(counts[0], counts[1], counts[2], codes)


def _new_schema(stored: pa.Schema, columns: dict[str, str]) -> pa.Schema:
    def kind(field: pa.Field) -> pa.DataType:
        if field.name == columns.get("numeric_value"):
            return pa.float32() if field.type == pa.float32() else pa.float64()
        is_text = field.name == columns["code"] or parquet.is_text(field.type)
        return pa.string() if is_text else parquet.plain_type(field.type)

    return pa.schema(field.with_type(kind(field)) for field in stored)


def _with_dictionaries(schema: pa.Schema) -> pa.Schema:
    return pa.schema(f.with_type(_ENCODED) if f.type == pa.string() else f for f in schema)


def _batches(source: EventsFile, texts: list[str], compute: Compute) -> Iterator[pa.RecordBatch]:
    with parquet.opened(source.path, dictionaries=texts) as file:
        for group in range(file.num_row_groups):
            yield from file.iter_batches(compute.rows_per_task, [group], use_threads=False)


def _recode_batch(
    source: EventColumns, schema: pa.Schema, by_rule: _RuleArrays, batch: pa.RecordBatch
) -> tuple[pa.RecordBatch, NDArray[np.int64], pa.Array]:
    """Apply the rules to a batch. Also returns the counts by rule, and the batch's codes."""
    columns, no_rule = batch.columns, len(by_rule.codes)
    code_at = schema.get_field_index(source.columns["code"])
    codes = columns[code_at]
    if pa.types.is_floating(codes.type):
        codes = parquet.as_ids(source.path, "code", codes)
    codes = _cast(codes, _ENCODED)
    rules = pc.index_in(codes.dictionary, value_set=by_rule.codes)
    renamed = pc.coalesce(by_rule.new_codes.take(rules), codes.dictionary).dictionary_encode()
    columns[code_at] = renamed.take(codes.indices)

    code_index = codes.indices.fill_null(len(rules)).to_numpy()
    rule_of = np.append(rules.fill_null(no_rule).to_numpy(), no_rule)
    rows_of = np.bincount(code_index, minlength=len(rule_of))
    counts = np.zeros((3, no_rule + 1), np.int64)
    np.add.at(counts[0], rule_of, rows_of)
    if "numeric_value" in source.columns:
        at = schema.get_field_index(source.columns["numeric_value"])
        values = columns[at]
        if parquet.is_text(values.type) and values.null_count < len(values):
            raise parquet.wrong_type(source.path, "numeric_value", values.type, "numbers")
        values = values.cast(schema.field(at).type, safe=False)
        converts = ((by_rule.scales != 1) | (by_rule.offsets != 0))[rule_of]
        chosen = pc.and_(converts[code_index], pc.is_finite(values).fill_null(False))
        rule = rule_of[code_index[chosen.to_numpy(zero_copy_only=False)]]
        new = _convert(
            values.filter(chosen).to_numpy(), by_rule.scales[rule], by_rule.offsets[rule]
        )
        counts[1] = np.bincount(rule, minlength=no_rule + 1)
        counts[2] = np.bincount(rule[~(abs(new) <= np.finfo("f4").max)], minlength=no_rule + 1)
        columns[at] = pc.replace_with_mask(values, chosen, pa.array(new).cast(values.type))
    arrays = [_cast(column, kind) for column, kind in zip(columns, schema.types, strict=True)]
    seen = codes.dictionary.filter(rows_of[:-1] > 0)
    return pa.record_batch(arrays, schema=schema), counts[:, :-1], seen


def _cast(values: pa.Array, kind: pa.DataType) -> pa.Array:
    if kind == _ENCODED and not pa.types.is_dictionary(values.type):
        return values.cast(pa.string()).dictionary_encode()
    return values.cast(kind)


def _convert(
    values: NDArray[np.floating], scales: NDArray[np.float64], offsets: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Scale and offset values, rounding to a short decimal if float32 cannot tell the two apart.

    Breaks are short decimals too: 98.6 °F must give 37 °C, since 36.999999 is in the bin below.

    >>> _convert(np.float32([98.6]), np.array([5 / 9]), np.array([-160 / 9])).tolist()
    [37.0]
    """
    with np.errstate(all="ignore"):
        scaled = values.astype(np.float64) * scales
        exact = scaled + offsets
        step = 10 ** (np.floor(np.log10(np.maximum(abs(scaled), abs(exact)))) + 1 - _DIGITS)
        short = np.round(exact / step) * step
        return np.where(abs(short - exact) <= abs(scaled) * np.finfo("f4").eps, short, exact)


def _absent_codes(code_map: CodeMap, absent: list[Rule], codes: set[str]) -> list[Notice]:
    """Report mapped codes that no event has. That is a warning only if one looks mistyped."""
    if not absent:
        return []
    unmapped = sorted(codes - {rule.code for rule in code_map.rules})
    typos, meant = [], []
    for rule in absent[:_MOST_SPELL_CHECKED]:
        near = nearest(rule.code, unmapped)
        # Data that has the new code already needs no renaming.
        if near and (near != rule.new_code or rule.converts):
            line = f"line {code_map.lines[rule.code]}: " if rule.code in code_map.lines else ""
            typos.append(f'{line}"{rule.code}" for "{near}"')
            meant.append(near)
    message = (
        f"No event has {len(absent):,} of the {plural(len(code_map.rules), 'code')} in "
        f"{code_map.path.name}: {first_few([rule.code for rule in absent])}."
    )
    if typos:
        message += (
            f" Possibly mistyped: {first_few(typos)}. Correct each. If the two codes do differ, "
            "add a line that holds only the data's code."
        )
    return [Notice("absent_mapped_codes", len(absent), message, bool(typos), named(meant))]


def _refuse_overflows(code_map: CodeMap, events: str, overflows: NDArray[np.int64]) -> None:
    too_large = [code_map.rules[at].code for at in np.flatnonzero(overflows)]
    mistakes = [
        f'{code_map.where(code)}: values of "{code}" in {events} would become too large to '
        "store. Correct the scale or offset."
        for code in too_large[:_MISTAKES_NAMED]
    ]
    if mistakes:
        raise TokenloomError("\n".join(mistakes))
