"""Reading MEDS shards, which may differ in their columns and types, as one kind of table."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from tokenloom.collated import parquet_input as parquet
from tokenloom.collated.events_file import OPTIONAL_COLUMNS, REQUIRED_COLUMNS
from tokenloom.support.errors import TokenloomError


@dataclass(frozen=True)
class Shard:
    path: Path
    columns: dict[str, str]  # standard name -> the file's own
    others: dict[str, str]  # likewise for columns outside the standard, by their lower-case names
    int96_rows: int
    # None where the shard holds no such value, and so has no say in the type.
    id_type: pa.DataType | None
    time_type: pa.DataType | None


def standard_names(names: Sequence[str]) -> list[str]:
    """Early MEDS 0.3 said `patient_id`."""
    folded = [name.strip().lower() for name in names]
    if "subject_id" in folded:
        return list(names)
    return ["subject_id" if f == "patient_id" else n for f, n in zip(folded, names, strict=True)]


def open_shard(path: Path) -> Shard:
    with parquet.opened(path) as file:
        schema, metadata, rows = file.schema_arrow, file.metadata, file.metadata.num_rows
    names = standard_names(schema.names)
    found = parquet.find_columns(path, names, REQUIRED_COLUMNS, OPTIONAL_COLUMNS)
    columns = {name: schema.names[names.index(column)] for name, column in found.items()}
    ids, times = (schema.field(columns[name]).type for name in ("subject_id", "time"))
    return Shard(
        path,
        columns,
        others={
            name.strip().lower(): name
            for name in schema.names
            if name.strip().lower() not in columns and name not in columns.values()
        },
        int96_rows=rows if parquet.is_spark_time(metadata, columns["time"]) else 0,
        id_type=parquet.id_type(path, "subject_id", ids) if rows and ids != pa.null() else None,
        time_type=parquet.time_type(path, "time", times) if rows and times != pa.null() else None,
    )


def common_id_type(shards: Sequence[Shard]) -> pa.DataType:
    return pa.string() if any(shard.id_type == pa.string() for shard in shards) else pa.int64()


def common_time_type(shards: Sequence[Shard]) -> pa.DataType:
    """Microseconds, as the standard has it, and the zone that all shards agree on."""
    zones = {shard.time_type.tz: shard.path for shard in shards if shard.time_type is not None}
    if len(zones) > 1:
        found = " and ".join(f"{path} has {zone or 'no zone'}" for zone, path in zones.items())
        raise TokenloomError(
            f"The shards' times are on different clocks: {found}. Write them all in one."
        )
    return pa.timestamp("us", next(iter(zones), None))


def read_ids(shard: Shard, rows: int) -> Iterator[pa.Array]:
    for batch in _batches(shard, ["subject_id"], rows):
        yield parquet.as_ids(shard.path, "subject_id", batch["subject_id"])


def read_shard(shard: Shard, rows: int, others: Sequence[str]) -> Iterator[pa.Table]:
    """The five columns, then `others` as text. Ids and times are in the shard's own types."""
    for batch in _batches(shard, [*shard.columns, *filter(shard.others.get, others)], rows):
        absent = pa.nulls(len(batch["code"]))
        yield pa.table(
            {
                "subject_id": parquet.as_ids(shard.path, "subject_id", batch["subject_id"]),
                "time": batch["time"].cast(shard.time_type or pa.timestamp("us")),
                "code": _text(shard.path, "code", batch["code"]),
                "numeric_value": _numbers(shard.path, batch.get("numeric_value", absent)),
                "text_value": _text(shard.path, "text_value", batch.get("text_value", absent)),
                **{name: _modifier(shard.path, name, batch.get(name, absent)) for name in others},
            }
        )


def _batches(shard: Shard, names: Sequence[str], rows: int) -> Iterator[dict[str, pa.Array]]:
    columns = shard.others | shard.columns
    with parquet.opened(shard.path) as file:
        for batch in file.iter_batches(rows, columns=[columns[name] for name in names]):
            yield {name: batch[columns[name]] for name in names}


def _modifier(path: Path, name: str, values: pa.Array) -> pa.Array:
    """As `_text`, but a fraction, such as a dose of 0.5, is spelled out too."""
    if pa.types.is_floating(values.type) and pc.any(pc.less(pc.floor(values), values)).as_py():
        return pc.if_else(pc.is_nan(values), None, values).cast(pa.string())
    return _text(path, name, values)


def _numbers(path: Path, values: pa.Array) -> pa.Array:
    if values.null_count == len(values):
        return pa.nulls(len(values), pa.float32())
    if not (parquet.is_number(values.type) or values.type == pa.bool_()):
        raise parquet.wrong_type(path, "numeric_value", values.type, "numbers")
    return values.cast(pa.float32(), safe=False)


def _text(path: Path, name: str, values: pa.Array) -> pa.Array:
    if values.null_count == len(values):
        return pa.nulls(len(values), pa.string())
    if not (parquet.is_text(values.type) or values.type == pa.bool_()):
        if not parquet.is_number(values.type):
            raise parquet.wrong_type(path, name, values.type, "text")
        values = parquet.as_ids(path, name, values)
    return values.cast(pa.string())
