"""Giving each subject its split, and writing `subject_splits.parquet`."""

import hashlib
import math
from contextlib import suppress
from datetime import date, datetime, time
from pathlib import Path

import polars as pl

from tokenloom.io.collated import (
    HELD_OUT,
    HELD_OUT_SPELLINGS,
    TRAINING_SPLIT,
    VERSION_FOOTER,
    read_splits,
)
from tokenloom.io.object_storage import SourcePath
from tokenloom.io.tables.finding import find_table, table_names
from tokenloom.io.tables.reading import ReadOptions, open_table
from tokenloom.sources.collating.reference import END, START, SUBJECT, Subjects
from tokenloom.sources.collating.texts import exact_text
from tokenloom.sources.config import CollationConfig, SplitSettings
from tokenloom.support.errors import TokenloomError, suggest
from tokenloom.support.notices import Notice, first_few, plural

SPLITS_MOVED = "splits_moved"

_HASH_BYTES = 7
# Subjects with no group are told apart by their own id, in `alone`.
_GROUP = ("group", "alone")


def write_splits(
    config: CollationConfig,
    raw: SourcePath,
    subjects: Subjects,
    path: Path,
    previous: Path | None = None,
) -> list[Notice]:
    """Write each subject's split to `path`.

    `previous` is the splits file that this one will replace. If it exists, the subjects who change
    their split are counted.
    """
    settings, bounds = config.subject_splits, subjects.bounds
    columns = {
        "subject_id": bounds[SUBJECT],
        "group": _group_ids(subjects, config.group_id or config.subject_id),
        "start_time": bounds[START],
    }
    if settings.column:
        columns["stratum"] = subjects.values(settings.column)
    supplied = _read_splits_table(config, raw, settings.table, subjects) if settings.table else None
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
            notices += _moved_subjects(pl.DataFrame(read_splits(previous)), table, settings)
    with path.open("wb") as file:
        table.write_parquet(file, metadata=VERSION_FOOTER)
    return notices


def assign_splits(
    subjects: pl.DataFrame, settings: SplitSettings, supplied: pl.DataFrame | None = None
) -> tuple[pl.Series, list[Notice]]:
    """Give the split of each row of `subjects`: subject_id, group, start_time and perhaps stratum.

    `supplied` holds subject_id and split, for the file method.

    >>> rows = pl.DataFrame({"subject_id": [*"abc"], "group": [*"ppq"], "start_time": [1, 3, 2]})
    >>> assign_splits(rows, SplitSettings(train_frac=0.5))[0].to_list()
    ['train', 'train', 'held_out']
    """
    subjects = subjects.with_columns(alone=pl.when(pl.col("group").is_null()).then("subject_id"))
    if settings.method == "file":
        assert supplied is not None
        splits = _from_file(subjects, supplied, f'The splits table "{settings.table}"')
    else:
        groups = _split_groups(subjects, settings).select(*_GROUP, "split")
        joined = subjects.select(_GROUP).join(
            groups, on=_GROUP, how="left", nulls_equal=True, maintain_order="left"
        )
        splits = joined["split"]
    return splits, _notices(subjects, settings, splits)


def _moved_subjects(
    before: pl.DataFrame, after: pl.DataFrame, settings: SplitSettings
) -> list[Notice]:
    """Count the subjects whose split differs between two tables of subject_id and split.

    That is a warning where the data changed under a method that ranks subjects against each other.
    If the user chose another method, fraction or table, it is a note.
    """
    compared = ["subject_id", "split", *({"start_time"} & {*before.columns} & {*after.columns})]
    then, now = (table.select(pl.col(compared).cast(pl.String)) for table in (before, after))
    both = then.join(now, on="subject_id", suffix="_now")
    moved = both.filter(pl.col("split") != pl.col("split_now"))
    if moved.is_empty():
        return []
    moves = moved.group_by("split", "split_now").len().sort("split", "split_now")
    listed = first_few([f"{count:,} from {old} to {new}" for old, new, count in moves.iter_rows()])
    message = (
        f"{plural(len(moved), 'subject')} changed split since the last collation: {listed}. "
        "Models trained before and after cannot be compared on these splits."
    )
    same_data = len(then) == len(both) == len(now) and (
        "start_time" not in compared or both["start_time"].equals(both["start_time_now"])
    )
    if same_data or settings.method not in ("chronological", "stratified"):
        return [Notice(SPLITS_MOVED, len(moved), message, needs_action=False)]
    remedy = (
        f"The {settings.method} method moves subjects as the data changes. "
        "To keep each in its split from now on, set `method: hash` under subject_splits."
    )
    return [Notice(SPLITS_MOVED, len(moved), f"{message} {remedy}")]


def _split_groups(subjects: pl.DataFrame, settings: SplitSettings) -> pl.DataFrame:
    if settings.method == "stratified":
        return _stratified(subjects, settings)
    groups = subjects.group_by(_GROUP).agg(pl.col("start_time").min())
    if settings.method == "dates":
        start = pl.col("start_time").dt.replace_time_zone(None)
        days = (settings.tuning_from, settings.held_out_from)
        split = _split_name(*(_reaches(start, day) for day in days))
        return groups.with_columns(split=pl.when(start.is_not_null()).then(split))
    if settings.method == "chronological":
        groups = groups.sort("start_time", *_GROUP)
        rank, ranks = pl.int_range(pl.len()), len(groups)
    else:
        rank, ranks = pl.lit(_hashes(groups, settings.seed)), 256**_HASH_BYTES
    past_cuts = (rank >= math.floor(cut * ranks) for cut in settings.cuts)
    return groups.with_columns(split=_split_name(*past_cuts))


def _stratified(subjects: pl.DataFrame, settings: SplitSettings) -> pl.DataFrame:
    """Split the groups at even intervals, in order of stratum, so that rounding evens out."""
    earliest_first = subjects.sort("start_time", "subject_id", nulls_last=True)
    groups = earliest_first.group_by(_GROUP).agg(pl.col("stratum").drop_nulls().first())
    groups = groups.with_columns(
        pl.col("stratum").cast(pl.String), hash=_hashes(groups, settings.seed)
    )
    train, tuning_end = settings.cuts
    rank = pl.int_range(pl.len(), dtype=pl.Int64)
    trains = _is_picked(rank, float(train))
    tunes = _is_picked((~trains).cum_sum() - 1.0, float((tuning_end - train) / ((1 - train) or 1)))
    split = _split_name(~trains, ~trains & ~tunes)
    return groups.sort("stratum", "hash", *_GROUP).with_columns(split=split)


def _is_picked(rank: pl.Expr, share: float) -> pl.Expr:
    """Mark evenly spaced ranks, so that `share` of any range of ranks is marked, to within one."""
    return ((rank + 1) * share + 0.5).floor() > (rank * share + 0.5).floor()


def _hashes(groups: pl.DataFrame, seed: int) -> pl.Series:
    """Hash each group's id with the seed, by SHA-256. Polars' own hash varies by version."""
    ids = pl.col("group").cast(pl.String)
    if groups.schema["group"].is_float():
        ids = ids.str.strip_suffix(".0")
    digests = (
        hashlib.sha256(f"{seed}:{name}".encode()).digest()
        for name in groups.select(ids.fill_null(pl.col("alone"))).to_series()
    )
    return pl.Series([int.from_bytes(digest[:_HASH_BYTES]) for digest in digests], dtype=pl.Int64)


def _reaches(start: pl.Expr, day: date | None) -> pl.Expr:
    return pl.lit(False) if day is None else start >= datetime.combine(day, time())


def _split_name(past_training: pl.Expr, past_tuning: pl.Expr) -> pl.Expr:
    train, tuning, held_out = map(pl.lit, (TRAINING_SPLIT, "tuning", HELD_OUT))
    return pl.when(past_tuning).then(held_out).when(past_training).then(tuning).otherwise(train)


def _from_file(subjects: pl.DataFrame, supplied: pl.DataFrame, origin: str) -> pl.Series:
    names = pl.col("split").cast(pl.String).str.strip_chars().str.to_lowercase()
    listed = (
        supplied.select("subject_id", names.str.replace(HELD_OUT_SPELLINGS, HELD_OUT))
        .filter(pl.col("split") != "", pl.col("subject_id").is_not_null())
        .unique(maintain_order=True)
    )
    if len(twice := listed.filter(pl.col("subject_id").is_duplicated())):
        raise TokenloomError(
            f"{origin} gives {plural(twice['subject_id'].n_unique(), 'subject')} more than one "
            "split. Keep one row for each.",
            private=f'The first is "{twice["subject_id"][0]}".',
        )
    joined = subjects.select("subject_id", *_GROUP).join(
        listed, on="subject_id", how="left", maintain_order="left"
    )
    if len(spread := joined.filter(pl.col("split").drop_nulls().n_unique().over(_GROUP) > 1)):
        raise TokenloomError(
            f"{origin} spreads {plural(spread['group'].n_unique(), 'group')} over several splits. "
            "Give the subjects of a group one split, or remove group_id.",
            private=f'The first is "{spread["group"][0]}".',
        )
    if len(joined) and joined["split"].is_null().all():
        raise TokenloomError(f"{origin} gives a split to none of the subjects. Check its ids.")
    return joined["split"]


def _notices(subjects: pl.DataFrame, settings: SplitSettings, splits: pl.Series) -> list[Notice]:
    undated = subjects.select(pl.col("start_time").is_null().all().over(_GROUP).sum()).item()
    if settings.method == "dates":
        unsplit = "had no start_time, and got no split. Fill it in, or set `method: hash`"
    else:
        unsplit = (
            f'had no split in the table "{settings.table}", and got none. '
            "List them there, or leave them out with the reference's filter_expr"
        )
    counts = {
        "no_group": (
            subjects["group"].null_count(),
            "had no group_id, so each is its own group, and one patient may be in two splits. "
            "Fill it in, or leave them out with the reference's filter_expr",
        ),
        "no_split": (splits.null_count(), unsplit),
        "no_start_time": (
            undated if settings.method == "chronological" else 0,
            "had no start_time, and came first in the order of the splits. "
            "Fill it in, or set `method: hash` under subject_splits",
        ),
    }
    return [
        Notice(kind, count, f"{plural(count, 'subject')} {message}.")
        for kind, (count, message) in counts.items()
        if count
    ]


def _group_ids(subjects: Subjects, name: str) -> pl.Series:
    """Give the group ids. They break ties, so a CSV's integers must sort as Parquet's do."""
    ids = subjects.values(name)
    if not (subjects.formats.table.is_text and ids.dtype == pl.String):
        return ids
    numbers = ids.cast(pl.Int64, strict=False)
    return numbers if numbers.cast(pl.String).equals(ids) else ids


def _read_splits_table(
    config: CollationConfig, raw: SourcePath, name: str, subjects: Subjects
) -> pl.DataFrame:
    """Read the split of each subject that a table lists, by its own id or by its group's."""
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
        listed_ids, splits = (exact_text(batch.frame[own]) for own in (id_column, split_column))
        parts.append(pl.DataFrame({"subject_id": listed_ids, "split": splits}))
    listed = pl.concat(parts)
    if listed_by != config.group_id:
        return listed
    members = {
        "subject_id": subjects.bounds[SUBJECT],
        "group": exact_text(subjects.values(listed_by)),
    }
    by_group = listed.rename({"subject_id": "group"})
    return pl.DataFrame(members).join(by_group, on="group", maintain_order="left").drop("group")
