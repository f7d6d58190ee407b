"""A table that is not a file: the joined reference, or rows as expressions left them."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

import polars as pl

from tokenloom.tables.names import folded
from tokenloom.tables.reading import ROW, Batch, Table


def column(name: str) -> pl.Expr:
    """`pl.col`, which would take the names `*` and `^...$` for patterns."""
    return pl.col(f"^{pl.escape_regex(name)}$" if name[:1] in ("^", "*") else name)


def resolve(name: str, names: Iterable[str]) -> str | None:
    """The name itself, or else the first that differs from it only in letter case."""
    known = list(names)
    by_folded = {folded(candidate): candidate for candidate in reversed(known)}
    return name if name in known else by_folded.get(folded(name))


class DerivedTable(Table):
    """Its rows keep the numbers that they have in `base`, so an error can name their place."""

    def __init__(
        self,
        base: Table,
        schema: Mapping[str, pl.DataType],
        frames: Callable[[int], Iterable[pl.DataFrame]],
    ) -> None:
        self.path, self.is_text, self.decimal_mark = base.path, base.is_text, base.decimal_mark
        self.schema = {name: dtype for name, dtype in schema.items() if name != ROW}
        self._base, self._frames = base, frames

    @classmethod
    def of_frame(cls, base: Table, frame: pl.DataFrame) -> "DerivedTable":
        return cls(base, frame.schema, frame.iter_slices)

    def resolve(self, name: str) -> str | None:
        return resolve(name, self.schema)

    def batches(self, columns: Sequence[str], rows: int) -> Iterator[Batch]:
        return (Batch(frame[[*dict.fromkeys(columns), ROW]], 0) for frame in self._frames(rows))

    def locate(self, row: int) -> str:
        return self._base.locate(row)
