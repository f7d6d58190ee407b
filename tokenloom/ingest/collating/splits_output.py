"""`subject_splits.parquet`, from the reference."""

from contextlib import suppress
from pathlib import Path

import polars as pl

from tokenloom.collated.dataset import MARKS
from tokenloom.collated.splits_file import read_splits
from tokenloom.ingest.collating.reference import END, START, SUBJECT, Subjects
from tokenloom.ingest.collating.texts import text_of
from tokenloom.ingest.config import CollationConfig
from tokenloom.ingest.splits import assign_splits, moved_subjects
from tokenloom.support.errors import TokenloomError, suggest
from tokenloom.support.notices import Notice
from tokenloom.tables.finding import find_table, table_names
from tokenloom.tables.reading import ReadOptions, open_table


def write_splits(
    config: CollationConfig, raw: Path, subjects: Subjects, path: Path, previous: Path | None = None
) -> list[Notice]:
    """Write each subject's split to `path`.

    `previous` is the splits file that this one will replace. If it exists, the subjects who change
    their split are counted.
    """
    settings, bounds = config.subject_splits, subjects.bounds
    columns = {
        "subject_id": bounds[SUBJECT],
        "group": _groups(subjects, config.group_id or config.subject_id),
        "start_time": bounds[START],
    }
    if settings.column:
        columns["stratum"] = subjects.values(settings.column)
    supplied = _supplied(config, raw, settings.table, subjects) if settings.table else None
    splits, notices = assign_splits(pl.DataFrame(columns), settings, supplied)
    table = pl.DataFrame(
        {
            "subject_id": bounds[SUBJECT],
            "split": splits,
            "start_time": bounds[START],
            "end_time": bounds[END],
            **{name: subjects.values(name) for name in config.pass_through_columns},
        }
    )
    if previous is not None:
        # A missing or damaged file has nothing to compare, and must not stop its own replacement.
        with suppress(TokenloomError):
            notices += moved_subjects(pl.DataFrame(read_splits(previous)), table, settings)
    with path.open("wb") as file:
        table.write_parquet(file, metadata=MARKS)
    return notices


def _groups(subjects: Subjects, name: str) -> pl.Series:
    """Ties go by id, so a CSV's plain integers must order as they would in Parquet."""
    ids = subjects.values(name)
    if not (subjects.spelling.table.is_text and ids.dtype == pl.String):
        return ids
    numbers = ids.cast(pl.Int64, strict=False)
    return numbers if numbers.cast(pl.String).equals(ids) else ids


def _supplied(config: CollationConfig, raw: Path, name: str, subjects: Subjects) -> pl.DataFrame:
    """The split of each subject that a table lists, by its own id or by its group's."""
    files = find_table(raw, name)
    if files is None:
        advice = suggest(name, table_names(raw))
        raise TokenloomError(f'{raw} has no table "{name}" for subject_splits. {advice}')
    ids = list(dict.fromkeys(filter(None, [config.subject_id, config.group_id, "subject_id"])))
    options = ReadOptions(config.encoding, config.delimiter, null_values=config.null_values)
    table = open_table(files, options, [*ids, "split"])
    listed_by = next(filter(table.resolve, ids), None)
    id_column, split_column = table.resolve(listed_by or ""), table.resolve("split")
    if not (listed_by and id_column and split_column):
        raise TokenloomError(
            f'{table.path} needs the columns "split" and one of: {", ".join(ids)}.',
            private=f"It has: {', '.join(table.schema)}.",
        )
    parts = [pl.DataFrame(schema={"subject_id": pl.String, "split": pl.String})]
    for batch in table.batches([id_column, split_column], 1 << 20):
        frame = batch.frame
        parts.append(
            pl.DataFrame(
                {"subject_id": text_of(frame[id_column]), "split": text_of(frame[split_column])}
            )
        )
    listed = pl.concat(parts)
    if listed_by != config.group_id:
        return listed
    members = {"subject_id": subjects.bounds[SUBJECT], "group": text_of(subjects.values(listed_by))}
    by_group = listed.rename({"subject_id": "group"})
    return pl.DataFrame(members).join(by_group, on="group", maintain_order="left").drop("group")
