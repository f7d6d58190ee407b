"""The splits that a MEDS folder comes with: in its metadata, or else as its shards' folders."""

import tempfile
from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from tokenloom.collated.dataset import MARKS
from tokenloom.collated.parquet_input import is_blank
from tokenloom.collated.splits_file import read_splits
from tokenloom.ingest.budget import batch_rows
from tokenloom.ingest.meds import layout
from tokenloom.ingest.meds.export_record import OriginalIds, read_record, read_table
from tokenloom.ingest.meds.rows import with_column
from tokenloom.ingest.meds.shards import common_id_type, open_shard, read_ids, standard_names
from tokenloom.support.compute import Compute
from tokenloom.support.errors import TokenloomError


def import_splits(folder: Path, target: Path, compute: Compute) -> None:
    record = read_record(folder)
    path = layout.find_splits(folder)
    splits = _from_file(path, target.parent) if path else _from_folders(folder, compute)
    if record and layout.SUBJECT_DETAILS in record.files:
        splits = _with_details(splits, read_table(folder / layout.SUBJECT_DETAILS))
    ids = OriginalIds(folder, record).restore(splits["subject_id"])
    pq.write_table(with_column(splits, "subject_id", ids).replace_schema_metadata(MARKS), target)


def _from_file(path: Path, scratch: Path) -> pa.Table:
    if path.suffix.lower() != ".parquet":
        raise TokenloomError(f"{path} is not Parquet. Convert it to {layout.SPLITS}.")
    table = read_table(path)
    names = standard_names(table.column_names)
    if names == table.column_names:
        return read_splits(path)
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        renamed = Path(folder) / path.name
        pq.write_table(table.rename_columns(names), renamed)
        try:
            return read_splits(renamed)
        except TokenloomError as error:
            message = error.shareable.replace(str(renamed), str(path))
            raise TokenloomError(message, error.private) from error


def _distinct(tables: list[pa.Table]) -> pl.DataFrame:
    return pl.DataFrame(pa.concat_tables(tables)).unique(maintain_order=True)


def _from_folders(folder: Path, compute: Compute) -> pa.Table:
    shards = [open_shard(path) for path in layout.require_shards(folder)]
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
        for ids in read_ids(shard, batch_rows(compute)):
            ids = ids.unique()
            ids = ids.filter(~is_blank(ids).to_numpy(zero_copy_only=False)).cast(id_type)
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
    """The standard file decides the splits, since it may have been edited after the export."""
    places = (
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
    return pa.table(
        {
            "subject_id": places["subject_id"],
            "split": places["split"].cast(pa.string()),
            **{name: others[name].take(places["row"]) for name in others.column_names},
        }
    )
