"""What must hold for any data: the tuned path equals the steps, and only training data teaches."""

import math
import tempfile
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path

import polars as pl
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

from tests.events.tiny import by_steps, write_parents
from tokenloom import Tokenizer
from tokenloom.events import tokenizer_file
from tokenloom.events.engine import jobs
from tokenloom.events.settings import load_settings
from tokenloom.io.collated import Collated
from tokenloom.support.compute import Compute

# A zone and an instant, in UTC, at which its clocks change or something else is awkward.
MOMENTS = [
    (None, "2024-02-29 00:00"),
    (None, "1970-01-01 00:00"),
    ("UTC", "2180-01-01 00:00"),
    ("Asia/Kathmandu", "2024-01-01 18:15"),
    ("America/Chicago", "2024-03-10 08:00"),
    ("America/Chicago", "2024-11-03 07:00"),
    ("America/Chicago", "1969-10-26 07:00"),
    ("America/Chicago", "2050-11-06 07:00"),
    ("America/Chicago", "2180-07-01 07:00"),
    ("America/Havana", "2024-11-03 05:00"),
    ("America/Sao_Paulo", "2018-02-18 02:00"),
    ("Australia/Lord_Howe", "2024-04-06 15:00"),
    ("Australia/Lord_Howe", "2024-10-05 15:30"),
    ("Pacific/Apia", "2011-12-30 10:00"),
]
TICKS_PER_SECOND = {"ms": 10**3, "us": 10**6, "ns": 10**9}
SUBJECTS = [9, 10, -1, 2**53 + 1, 100, 7]
CODES = ["VTL//a", "VTL//a", "VTL//a_Q1", "VTL//a!", "VTL", "SEX//é", "SEX//z", "cam", "cam_yes"]
CODES += ["MEDS_BIRTH", "UNK", "TIME//5m-15m", "CLCK//01", "EOS//x", "BOS//x", "//", "Q1", None, ""]
CODES += ["AGE//1", "TIME//hour", "TIME//6mt+"]
TEXTS = [None, None, None, None, "yes", "", "Q1", "Q1_yes", "UNK", "A", "TIME//x", "é"]
VALUES = [None, None, 0.0, -0.0, 0.1, 1, 2, -1, 1e-45, 3e38, math.nan, math.inf, -math.inf]
SECONDS = [None, 0, 0, 0, 299, 300, 900, 960, 1800, -1800, 3600, -3600, 86_400, -86_400]
# Births, in days before the moment, so that some birthdays fall among the events.
BIRTHS = [None, -1, 0, 365, 366, 1461, 1462, 32_872, 32_873]
ANCESTORS = ["P", "Q", "VTL//a", "VTL", "cam", "cam_yes", "Q1", "EOS", "UNK", "AGE//1"]


def rows_of(subjects, min_size=0):
    """Subject, seconds and ticks from the moment, code, value and text."""
    instant = st.tuples(
        st.sampled_from(subjects),
        st.sampled_from(SECONDS) | st.integers(-200_000, 200_000),
        st.sampled_from([0, 0, 0, 1, -1]),
    )
    # Ties are too rare by chance, so an instant gets several words, and a word several values.
    values = st.lists(st.sampled_from(VALUES) | st.floats(-5, 5), min_size=1, max_size=3)
    word = st.tuples(st.sampled_from(CODES), st.sampled_from(TEXTS), values)
    burst = st.tuples(instant, st.lists(word, min_size=1, max_size=3))
    return st.lists(burst, min_size=min_size, max_size=16).map(
        lambda bursts: [
            (*instant, code, value, text)
            for instant, words in bursts
            for code, text, values in words
            for value in values
        ]
    )


@dataclass(frozen=True)
class Data:
    rows: list
    moment: tuple
    unit: str
    event_ids: pl.DataType
    split_ids: pl.DataType
    row_group_size: int
    births: tuple = ()  # of subject and days
    parents: dict | None = None

    def write(self, folder):
        zone, instant = self.moment
        origin = int((datetime.fromisoformat(instant) - datetime(1970, 1, 1)).total_seconds())
        scale, time_type = TICKS_PER_SECOND[self.unit], pl.Datetime(self.unit, zone)
        births = [
            (subject, days and -86_400 * days, 0, "MEDS_BIRTH", None, None)
            for subject, days in self.births
        ]
        rows = [
            (subject, None if seconds is None else (origin + seconds) * scale + ticks, *rest)
            for subject, seconds, ticks, *rest in [
                (9, 0, 0, "cam", None, None),
                *self.rows,
                *births,
            ]
        ]
        schema = {"subject_id": pl.Int64, "time": pl.Int64, "code": pl.String}
        schema |= {"numeric_value": pl.Float64, "text_value": pl.String}
        events = pl.DataFrame(rows, schema, orient="row")
        events.cast({"subject_id": self.event_ids, "time": time_type}).write_parquet(
            folder / "meds.parquet", row_group_size=self.row_group_size
        )
        splits = {
            "subject_id": SUBJECTS[:5],
            "split": ["train", "train", "train", "tuning", "held_out"],
            "end_time": [origin * scale, None, origin * scale + 1, (origin + 5000) * scale, 0],
        }
        pl.DataFrame(splits).cast(
            {"subject_id": self.split_ids, "end_time": time_type}
        ).write_parquet(folder / "subject_splits.parquet")
        return folder if self.parents is None else write_parents(folder, self.parents)


ids = st.sampled_from([pl.String(), pl.Int64()])
datasets = st.builds(
    Data,
    rows_of([*SUBJECTS, 9, 9, None], min_size=5),
    st.sampled_from(MOMENTS),
    st.sampled_from(list(TICKS_PER_SECOND)),
    ids,
    ids,
    st.sampled_from([3, 11, 1000]),
    st.lists(st.tuples(st.sampled_from(SUBJECTS), st.sampled_from(BIRTHS)), max_size=8).map(tuple),
    st.dictionaries(
        st.sampled_from([*ANCESTORS, *filter(None, CODES)]),
        st.lists(st.sampled_from(ANCESTORS), min_size=1, max_size=2),
        min_size=6,
    )
    | st.none(),
)


def by_pattern(*rules):
    patterns = st.sampled_from(["*", "VTL//*", "VTL//a", "cam*", "SEX//?", "*//*"])
    return st.dictionaries(patterns, st.sampled_from(rules), min_size=1, max_size=3)


options = st.fixed_dictionaries(
    {
        "tie_aware_bins": st.booleans(),
        "bins_by_code": st.just({}) | by_pattern(1, 2, 5, 17, [-0.0], [-1, 0.1, 2], [1, 1 + 1e-9]),
        "value_ranges": st.just({}) | by_pattern([0, 1], [None, 0.1], [0.1, None], [None, None]),
        "min_training_subjects": st.sampled_from([0, 0, 2, 3]),
        "bin_codes_without_breaks": st.booleans(),
        "fall_back_to_code": st.booleans(),
        "code_parts": st.just({}) | by_pattern([1], [1, 2, 3], "_", "a", "-"),
        "insert_age": st.booleans(),
        "repeat_spacers": st.booleans(),
        "complete_vocabulary": st.booleans(),
        "fall_back_to_parents": st.booleans(),
        "max_vocab_size": st.sampled_from([None, None, 1, 3, 8, 20]),  # see `consistent`
    }
)
cocoas_settings = st.fixed_dictionaries(
    {
        "n_bins": st.sampled_from([2, 3, 10, 12, 1]),
        "fused": st.booleans(),
        "insert_clocks": st.booleans(),
        "clocks": st.lists(st.sampled_from([0, 1, 2, 3, 12, 23]), min_size=1),
        "insert_spacers": st.booleans(),
        "min_training_ct": st.sampled_from([0, 0, 2, 3]),
        "include_numeric_values": st.booleans(),
        "include_hours_to_end_time": st.booleans(),
        "shuffle_rows": st.booleans(),
    },
    optional={
        "ordering": st.lists(
            st.sampled_from(["EOS", "VTL", "TIME", "cam", "CLCK", "BOS", "AGE"]),
            unique=True,
            min_size=1,
        ),
        "spacers": st.sampled_from([{"any": 0, "hour": 60}, {"z": 4.5, "y": 15.5}, {"one": 30}]),
    },
)


def consistent(cocoas, ours):
    """Join the settings, and give each what it needs."""
    config = cocoas | ours
    if config.get("fall_back_to_code"):
        config["fused"] = True
    if config.get("repeat_spacers"):
        config["insert_spacers"] = True
        if 15.5 in config.get("spacers", {}).values():
            config["spacers"] = {"z": 4.5, "y": 15.5, "day": 1440}
        if not config.get("insert_age"):  # or a lifetime would take a million spacers
            config["spacers"] = {"z": 4.5, "hour": 60, "day": 1440}
    if room := config.get("max_vocab_size"):
        settings = load_settings(config | {"max_vocab_size": None})
        shaping = {*settings.fixed_words, *settings.clock_words, *settings.spacer_words}
        # Events may be spelled like clocks and spacers, and those words stay too.
        config["max_vocab_size"] = len(shaping) + room + 12
    return config


configs = st.builds(consistent, cocoas_settings, st.one_of(options, options, st.just({})))
computes = st.builds(
    Compute,
    threads=st.sampled_from([1, 2]),
    rows_per_task=st.sampled_from([2, 7, 16, 1 << 19]),
    memory=st.sampled_from([1, 1 << 34]),
)


def tokenize(data, recipe, compute):
    with tempfile.TemporaryDirectory() as scratch:
        dataset, path = Collated.in_folder(data.write(Path(scratch))), Path(scratch) / "out.parquet"
        with compute.working_in(Path(scratch), "job") as working:
            learned, summary = jobs.tokenize_to(dataset, recipe, path, working)
        timelines = pl.read_parquet(path)
    lengths = timelines["tokens"].list.len()
    assert (summary.timelines, summary.tokens) == (len(lengths), lengths.sum())
    assert summary.unknown_tokens == timelines["tokens"].list.count_matches(0).sum()
    return learned, timelines, summary


def undated(text):
    return [line for line in text.splitlines() if "created_dttm" not in line]


def saved(learned):
    return undated(tokenizer_file.to_yaml(learned, True))


def assert_same_timelines(left, right):
    # Polars may divide by multiplying with the reciprocal, which moves the last bit of an hour.
    assert_frame_equal(left, right, rel_tol=1e-14, abs_tol=0)


@pytest.mark.slow
@settings(max_examples=150)
@given(datasets, configs, computes)
@example(
    Data([(9, 0, 0, "CLCK//01", None, None)], MOMENTS[0], "us", pl.String(), pl.String(), 3),
    {"insert_clocks": True, "clocks": [1], "min_training_ct": 0},
    Compute(threads=1),
)
def test_the_tuned_path_equals_the_steps(data, config, compute):
    learned, timelines, _ = tokenize(data, load_settings(config), compute)
    with tempfile.TemporaryDirectory() as scratch:
        readable = Tokenizer(config, data.write(Path(scratch)))
        expected = by_steps(readable)
    assert saved(learned) == undated(readable.to_yaml())
    assert_same_timelines(timelines, expected)


@pytest.mark.slow
@settings(max_examples=25)
@given(datasets, datasets, configs, computes)
def test_a_frozen_tokenizer_equals_the_steps_on_other_data(home, away, config, compute):
    text = tokenizer_file.to_yaml(tokenize(home, load_settings(config), compute)[0], True)
    _, timelines, _ = tokenize(away, tokenizer_file.from_yaml(text, "text"), compute)
    with tempfile.TemporaryDirectory() as scratch:
        expected = by_steps(Tokenizer(None, away.write(Path(scratch))).from_yaml(text))
    assert_same_timelines(timelines, expected)


@pytest.mark.slow
@settings(max_examples=30)
@given(datasets, configs, computes, computes, st.data())
def test_neither_row_order_nor_compute_changes_anything(data, config, compute, other, draws):
    shuffled = replace(data, rows=draws.draw(st.permutations(data.rows)), row_group_size=7)
    learned, timelines, summary = tokenize(data, load_settings(config), compute)
    learned_again, timelines_again, summary_again = tokenize(shuffled, load_settings(config), other)
    assert saved(learned) == saved(learned_again)
    assert_frame_equal(timelines, timelines_again, check_exact=True)
    assert summary == summary_again


@settings(max_examples=30)
@given(datasets, rows_of(SUBJECTS[3:]), configs, computes)
def test_subjects_outside_training_never_change_bins_or_lookup(data, others, config, compute):
    training = [row for row in data.rows if row[0] in SUBJECTS[:3]]
    births = tuple(birth for birth in data.births if birth[0] in SUBJECTS[:3])
    # A dataset describes the codes that occur in it, so held-out subjects add to its parents.
    parents = data.parents and data.parents | {"held-out": ["P", "R"]}
    others = [*others, (SUBJECTS[4], 0, 0, "held-out", None, None)]
    changed = replace(data, rows=others + training, births=births, parents=parents)
    learned = [tokenize(each, load_settings(config), compute)[0] for each in (data, changed)]
    assert saved(learned[0]) == saved(learned[1])
