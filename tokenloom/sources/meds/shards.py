"""Reading a MEDS folder's shards as one kind of table, and the splits that come with them."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tokenloom.io import parquet_input as parquet
from tokenloom.io.collated import OPTIONAL_COLUMNS, REQUIRED_COLUMNS, VERSION_FOOTER, checked_splits
from tokenloom.io.columns import find_columns, folded
from tokenloom.io.object_storage import SourcePath, map_files
from tokenloom.sources.budget import batch_rows
from tokenloom.sources.meds import layout
from tokenloom.sources.meds.metadata import OriginalIds, read_record
from tokenloom.sources.meds.rows import with_column
from tokenloom.support.compute import Compute
from tokenloom.support.errors import TokenloomError


class Shard:
    """One Parquet file of events, as its footer describes it."""

    def __init__(self, path: SourcePath) -> None:
        self.path = path
        with parquet.opened(path) as file:
            schema, metadata, rows = file.schema_arrow, file.metadata, file.metadata.num_rows
        names = _standard_names(schema.names)
        found = find_columns(path, names, REQUIRED_COLUMNS, OPTIONAL_COLUMNS)
        # The file's own name for each standard column, and for each other one in lower case.
        self.columns = {name: schema.names[names.index(column)] for name, column in found.items()}
        self.others = {
            folded(name): name
            for name in schema.names
            if folded(name) not in self.columns and name not in self.columns.values()
        }
        self.int96_rows = rows if parquet.is_spark_time(metadata, self.columns["time"]) else 0
        # A type is None where the shard holds no such value, and so has no say in it.
        ids, times = (schema.field(self.columns[name]).type for name in ("subject_id", "time"))
        has_ids, has_times = (rows and kind != pa.null() for kind in (ids, times))
        self.id_type = parquet.id_type(path, "subject_id", ids) if has_ids else None
        self.time_type = parquet.time_type(path, "time", times) if has_times else None


def open_shards(folder: SourcePath) -> list[Shard]:
    return list(map_files(Shard, layout.require_shards(folder)))


def common_id_type(shards: Sequence[Shard]) -> pa.DataType:
    return pa.string() if any(shard.id_type == pa.string() for shard in shards) else pa.int64()


def common_time_type(shards: Sequence[Shard]) -> pa.DataType:
    """Return the standard's microseconds, in the zone that all shards must agree on."""
    zones = {shard.time_type.tz: shard.path for shard in shards if shard.time_type is not None}
    if len(zones) > 1:
        found = " and ".join(f"{path} has {zone or 'no zone'}" for zone, path in zones.items())
        raise TokenloomError(
            f"The shards' times are on different clocks: {found}. Write them all in one."
        )
    return pa.timestamp("us", next(iter(zones), None))


def read_shard(shard: Shard, rows: int, others: Sequence[str]) -> Iterator[pa.Table]:
    """Yield batches of the five columns, then `others` as text. Ids and times keep their types."""
    for batch in _batches(shard, [*shard.columns, *filter(shard.others.get, others)], rows):
        absent = pa.nulls(len(batch["code"]))
        yield pa.table(
            {
                "subject_id": parquet.as_ids(shard.path, "subject_id", batch["subject_id"]),
                "time": batch["time"].cast(shard.time_type or pa.timestamp("us")),
                "code": _text(shard.path, "code", batch["code"]),
                "numeric_value": parquet.as_values(shard.path, batch.get("numeric_value", absent)),
                "text_value": _text(shard.path, "text_value", batch.get("text_value", absent)),
                **{name: _modifier(shard.path, name, batch.get(name, absent)) for name in others},
            }
        )


def import_splits(folder: SourcePath, target: Path, compute: Compute) -> None:
    """Write the splits to `target`, from the splits file or else from the shards' folders."""
    record = read_record(folder)
    if (path := layout.find_splits(folder)) is None:
        splits = _splits_from_folders(folder, compute)
    elif path.suffix.lower() == ".parquet":
        table = parquet.read_whole(path)
        renamed = table.rename_columns(_standard_names(table.column_names))
        splits = checked_splits(path, renamed.replace_schema_metadata(table.schema.metadata))
    else:
        raise TokenloomError(f"{path} is not Parquet. Convert it to {layout.SPLITS}.")
    if record and layout.SUBJECT_DETAILS in record.files:
        splits = _with_details(splits, parquet.read_whole(folder / layout.SUBJECT_DETAILS))
    ids = OriginalIds(folder, record).restore(splits["subject_id"])
    splits = with_column(splits, "subject_id", ids)
    pq.write_table(splits.replace_schema_metadata(VERSION_FOOTER), target)


def _standard_names(names: Sequence[str]) -> list[str]:
    """Rename `patient_id`, as early MEDS 0.3 called it, to `subject_id`."""
    lowered = [folded(name) for name in names]
    if "subject_id" in lowered:
        return list(names)
    return ["subject_id" if f == "patient_id" else n for f, n in zip(lowered, names, strict=True)]


def _batches(shard: Shard, names: Sequence[str], rows: int) -> Iterator[dict[str, pa.Array]]:
    columns = shard.others | shard.columns
    with parquet.opened(shard.path) as file:
        for batch in file.iter_batches(rows, columns=[columns[name] for name in names]):
            yield {name: batch[columns[name]] for name in names}


def _modifier(path: SourcePath, name: str, values: pa.Array) -> pa.Array:
    """Convert a modifier column to text. Unlike a code, it may hold fractions, such as 0.5."""
    if pa.types.is_floating(values.type) and pc.any(pc.less(pc.floor(values), values)).as_py():
        return pc.if_else(pc.is_nan(values), None, values).cast(pa.string())
    return _text(path, name, values)


def _text(path: SourcePath, name: str, values: pa.Array) -> pa.Array:
    if values.null_count == len(values):
        return pa.nulls(len(values), pa.string())
    if not (parquet.is_text(values.type) or values.type == pa.bool_()):
        if not parquet.is_number(values.type):
            raise parquet.wrong_type(path, name, values.type, "text")
        values = parquet.as_ids(path, name, values)
    return values.cast(pa.string())


def _distinct(tables: list[pa.Table]) -> pl.DataFrame:
    return pl.DataFrame(pa.concat_tables(tables)).unique(maintain_order=True)


def _splits_from_folders(folder: SourcePath, compute: Compute) -> pa.Table:
    shards = open_shards(folder)
    id_type = common_id_type(shards)
    found = [pa.schema({"subject_id": id_type, "split": pa.string()}).empty_table()]
    for shard in shards:
        split = layout.shard_group(folder, shard.path).lower()
        if split not in layout.STANDARD_SPLITS:
            raise TokenloomError(
                f"{folder} has no {layout.SPLITS}, and {shard.path} is not in data/train, "
                "data/tuning or data/held_out, so its subjects' splits are unknown. "
                "Add that file, with the columns subject_id and split."
            )
        for batch in _batches(shard, ["subject_id"], batch_rows(compute)):
            ids = parquet.as_ids(shard.path, "subject_id", batch["subject_id"]).unique()
            ids = ids.filter(~parquet.is_blank(ids).to_numpy(zero_copy_only=False)).cast(id_type)
            found.append(pa.table({"subject_id": ids, "split": pa.repeat(split, len(ids))}))
            # In shuffled shards every batch names most subjects again.
            if sum(map(len, found[1:])) > max(len(found[0]), batch_rows(compute)):
                found = [_distinct(found).to_arrow().cast(found[0].schema)]
    splits = _distinct(found)
    if len(twice := splits.filter(pl.col("subject_id").is_duplicated()).sort(pl.all())):
        raise TokenloomError(
            f"{folder / layout.DATA}: a subject has events under both {twice['split'][0]}/ and "
            f"{twice['split'][1]}/. Keep each subject in one, or add {layout.SPLITS}.",
            private=f'The subject is "{twice["subject_id"][0]}".',
        )
    return splits.to_arrow().cast(found[0].schema)


def _with_details(splits: pa.Table, details: pa.Table) -> pa.Table:
    """Add an export's further columns. `splits` decides the splits, as it may have been edited."""
    joined = (
        pl.DataFrame(details.select(["subject_id"]))
        .with_row_index("row")
        .join(
            pl.DataFrame(splits.select(["subject_id", "split"])).cast({"subject_id": pl.Int64}),
            on="subject_id",
            how="full",
            coalesce=True,
            maintain_order="left_right",
        )
        .to_arrow()
    )
    others = details.drop_columns("subject_id")
    columns = {name: others[name].take(joined["row"]) for name in others.column_names}
    split = joined["split"].cast(pa.string())
    return pa.table({"subject_id": joined["subject_id"], "split": split, **columns})
