"""Code modifiers: columns, such as a unit, that change what a row's code means."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence

import polars as pl
import pyarrow as pa

from tokenloom.io.columns import folded
from tokenloom.sources.meds.rows import STANDARD_CODES, with_column
from tokenloom.support.errors import TokenloomError, suggest
from tokenloom.support.notices import Notice, first_few, plural

_UNIT_COLUMNS = {"unit", "units", "uom", "valueuom", "unit_of_measure", "unit_concept_id"}
_MISSING = "UNK"


def modified_code(columns: Sequence[str]) -> pl.Expr:
    """Append the values of `columns` to the column `code`.

    Missing values at the end add nothing. Earlier ones are `UNK`, so that each column keeps its
    position. A code that already ends in its modifiers stays as it is, as do births and deaths.

    >>> rows = pl.DataFrame({"code": "T", "unit": ["C", None, None], "site": [None, "ear", None]})
    >>> rows.select(modified_code(["unit", "site"]))["code"].to_list()
    ['T//C', 'T//UNK//ear', 'T']
    """
    code, suffix = pl.col("code"), pl.lit(None, pl.String)
    for column in reversed(columns):
        value = pl.col(column).cast(pl.String).str.strip_chars().replace("", None)
        suffix = pl.coalesce("//" + value.fill_null(_MISSING) + suffix, "//" + value)
    joins = ~code.str.ends_with(suffix) & ~code.is_in(STANDARD_CODES)
    return pl.when(joins).then(code + suffix).otherwise(code).alias("code")


class CodeModifiers:
    """Joins the chosen columns to the codes, and looks for others that should have been chosen.

    `available` names the shards' columns outside the standard, and `declared` those that the
    dataset itself lists as code modifiers. Names are compared in any letter case.
    """

    def __init__(
        self, chosen: Sequence[str], available: Collection[str], declared: Sequence[str]
    ) -> None:
        self.chosen = list(dict.fromkeys(folded(name) for name in chosen))
        for name in self.chosen:
            if name not in available:
                raise TokenloomError(
                    f'code_modifiers names "{name}", but no shard has such a column beside the '
                    f"standard five. {suggest(name, sorted(available))}"
                )
        suspects = _UNIT_COLUMNS.union(folded(name) for name in declared)
        self._watched = sorted(suspects.intersection(available).difference(self.chosen))
        self.columns = self.chosen + self._watched  # to be read from the shards
        self._base_codes: dict[str, str] = {}
        # For each watched column, the rows of each code and value.
        self._rows: dict[str, Counter[tuple[str, str]]] = defaultdict(Counter)

    def apply(self, table: pa.Table) -> pa.Table:
        """Give a batch its modified codes, and drop the columns outside the standard."""
        if not self.columns:
            return table
        rows = pl.DataFrame(table.select(["code", "numeric_value", *self.columns]))
        if self.chosen:
            base = rows["code"]
            rows = rows.with_columns(modified_code(self.chosen))
            self._base_codes.update(rows.select("code", base=base).unique().sort("base").rows())
            table = with_column(table, "code", rows.select("code").to_arrow()["code"])
        for column in self._watched:
            # A unit matters only to a number.
            matters = pl.col("numeric_value").is_not_nan() if column in _UNIT_COLUMNS else True
            counts = (
                rows.filter(pl.col(column).is_not_null(), matters).group_by("code", column).len()
            )
            for code, value, count in counts.iter_rows():
                if value.strip():
                    self._rows[column][code, value.strip().casefold()] += count
        return table.drop_columns(self.columns)

    def describe(self, descriptions: pl.DataFrame) -> pl.DataFrame:
        """Give each modified code that has no description of its own that of its base code."""
        codes = pl.DataFrame(
            list(self._base_codes.items()), {"modified": pl.String, "code": pl.String}, orient="row"
        )
        inherited = codes.join(descriptions, on="code").drop("code").rename({"modified": "code"})
        return pl.concat([descriptions, inherited]).unique("code", keep="first").sort("code")

    def notices(self) -> list[Notice]:
        notices = []
        for column, counts in self._rows.items():
            values = Counter(code for code, _ in counts)
            mixed = Counter[str]()
            for (code, _), rows in sorted(counts.items()):
                if values[code] > 1:
                    mixed[code] += rows
            if not mixed:
                continue
            named = [f"{code} ({values[code]:,} values)" for code, _ in mixed.most_common()]
            wanted = [*self.chosen, column]
            message = (
                f'The column "{column}" differs within {plural(len(mixed), "code")}, on '
                f"{plural(mixed.total(), 'row')}: {first_few(named)}. Each code's rows would share "
                f"their tokens and bins. To keep them apart, set `code_modifiers: "
                f"[{', '.join(wanted)}]`, or pass --code-modifiers {','.join(wanted)}."
            )
            notices.append(Notice("mixed_modifiers", len(mixed), message))
        return notices
