"""Tiny datasets written in place, and their timelines read back as words."""

from datetime import datetime, timedelta

import polars as pl

from tokenloom import Tokenizer

NOON = datetime(2024, 1, 10, 12)


def after(**elapsed):
    return NOON + timedelta(**elapsed)


def event(code, time=NOON, value=None, text=None, subject="a"):
    return (subject, time, code, value, text)


def write(folder, events, splits=None, *, zone=None, unit="us", ids=pl.String, values=pl.Float32):
    """Write both files. With a zone, times are given in UTC. Subject "a" trains by default."""
    folder.mkdir(exist_ok=True)
    schema = {
        "subject_id": ids,
        "time": pl.Datetime(unit),
        "code": pl.String,
        "numeric_value": values,
        "text_value": pl.String,
    }
    frame = pl.DataFrame(events, schema=schema, orient="row")
    frame.cast({"time": pl.Datetime(unit, zone)}).write_parquet(folder / "meds.parquet")
    write_splits(folder, splits or {"a": "train", "b": "held_out"})
    return folder


def write_splits(folder, splits, **columns):
    frame = pl.DataFrame({"subject_id": list(splits), "split": list(splits.values()), **columns})
    frame.write_parquet(folder / "subject_splits.parquet")


def write_parents(folder, parents):
    columns = {"code": list(parents), "parent_codes": list(parents.values())}
    frame = pl.DataFrame(columns, {"code": pl.String, "parent_codes": pl.List(pl.String)})
    frame.write_parquet(folder / "code_descriptions.parquet")
    return folder


def by_steps(tokenizer):
    events = tokenizer.add_clocks(tokenizer.add_ends(tokenizer.get_data()))
    events = tokenizer.insert_time_spacers(tokenizer.bin_data(events))
    return tokenizer.tokenize_data(tokenizer.get_pretokenized(events)).collect()


def by_tuned_path(tokenizer):
    return tokenizer.get_all().collect()


def spell(tokenizer, timelines):
    rows = timelines.select("subject_id", "tokens").rows()
    return {subject: tokenizer.decode(tokens) for subject, tokens in rows}


class Run:
    """A folder tokenized one way: `words` and `times` by subject, and `notices` by kind."""

    def __init__(self, way, folder, **settings):
        self.tokenizer = Tokenizer(processed_data_home=folder, **settings)
        self.timelines = way(self.tokenizer)
        self.words = spell(self.tokenizer, self.timelines)
        self.notices = {notice.kind: notice for notice in self.tokenizer.notices}

    @property
    def times(self):
        return dict(self.timelines.select("subject_id", "times").rows())


def tuned(folder, **settings):
    return Run(by_tuned_path, folder, **settings)


def contents(folder):
    return {path.name: path.read_bytes() if path.is_file() else None for path in folder.iterdir()}
