"""Learning from several datasets at once, and adding a new site's words to a tokenizer."""

import random

import polars as pl
import pytest
from cocoa.tokenizer import Tokenizer as Cocoa

from tests.events.test_options import series
from tests.events.test_properties import saved
from tests.events.tiny import after, by_tuned_path, event, spell, write
from tokenloom import Tokenizer
from tokenloom.events.engine import jobs
from tokenloom.events.learned import Bins
from tokenloom.events.settings import load_settings
from tokenloom.events.sharing import share
from tokenloom.events.tokenizer_file import from_yaml, to_yaml
from tokenloom.io.collated import Collated
from tokenloom.support.compute import Compute

COMPUTE = Compute(threads=1, rows_per_task=16)
TIMED = {"insert_clocks": True, "insert_spacers": True}
OPTIONS = {
    "tie_aware_bins": True,
    "bins_by_code": {"V//a": [2, 5]},
    "value_ranges": {"V//*": [1, 8]},
    "min_training_subjects": 4,
    "fall_back_to_code": True,
    "code_parts": {"D//*": [1]},
}
SIZED = {"insert_spacers": True, "complete_vocabulary": True, "max_vocab_size": 40, "n_bins": 4}


def learn(folders, **settings):
    datasets, settings = [Collated.in_folder(each) for each in folders], load_settings(settings)
    bins, _ = jobs.learn_bins(datasets, settings, COMPUTE)
    return jobs.learn_lookup(datasets, settings, bins, COMPUTE)[0]


def extend(base, folder):
    """As a project does it: the bins pass through their file, and the result through its own."""
    datasets = [Collated.in_folder(folder)]
    jobs.extend_bins(base, datasets, COMPUTE)[0].write_parquet(folder / "bins.parquet")
    bins = Bins.read_parquet(folder / "bins.parquet")
    return from_yaml(to_yaml(jobs.extend_lookup(base, datasets, bins, COMPUTE)[0], True), "text")


def words(learned, folder):
    tokenizer = Tokenizer(None, folder).from_yaml(to_yaml(learned, True))
    return {key: each[1:-1] for key, each in spell(tokenizer, by_tuned_path(tokenizer)).items()}


def breaks(learned):
    return dict(zip(learned.bins.codes, map(list, learned.bins.breaks), strict=True))


def site(number, name):
    """The events and splits of four subjects. Each site holds out a different one."""
    pick = random.Random(number).choice
    events = [
        event(
            pick(["V//a", "V//b", f"V//only{number}", "D//E1", "D//E2"]),
            after(minutes=pick(range(2000))),
            pick([None, *range(number, 10)]),
            pick([None, None, None, "yes"]),
            name(pick(range(4))),
        )
        for _ in range(80)
    ]
    return events, {name(n): "held_out" if n == number else "train" for n in range(4)}


@pytest.mark.parametrize(
    "settings", [{}, {"fused": False, **TIMED}, OPTIONS | TIMED, SIZED], ids=str
)
@pytest.mark.parametrize(
    ("name", "form", "zone"),
    [
        (str, {}, None),
        (int, {"ids": pl.Int64}, None),
        (str, {"unit": "ns"}, None),
        (int, {"ids": pl.Int32, "unit": "ms"}, "Asia/Kathmandu"),
    ],
    ids=["alike", "id-type", "unit", "zone"],
)
def test_a_pool_equals_its_datasets_concatenated(tmp_path, settings, name, form, zone):
    first = write(tmp_path / "first", *site(0, str))
    second = write(tmp_path / "second", *site(1, name), **form)
    # The same wall clock in another zone: each dataset's clock tokens follow its own.
    events = pl.read_parquet(second / "meds.parquet")
    events = events.with_columns(pl.col("time").dt.replace_time_zone(zone))
    events.write_parquet(second / "meds.parquet")
    (ours, our_splits), (theirs, their_splits) = site(0, "p{}".format), site(1, "q{}".format)
    both = write(tmp_path / "both", ours + theirs, our_splits | their_splits)

    pooled = learn([first, second], **settings)
    assert saved(pooled) == saved(learn([both], **settings))
    assert saved(pooled) == saved(learn([second, first], **settings))
    assert pooled.lookup.subjects[pooled.lookup.token("BOS")] == 6


@pytest.fixture
def home(tmp_path):
    events = [*series("V//m", [1, 2, 3]), *series("V//m", [1, 2, 3], "b"), *series("V//rare", [4])]
    return write(tmp_path / "home", events, {"a": "train", "b": "train"})


@pytest.fixture
def away(tmp_path):
    events = [*series("V//m", [50, 60]), *series("V//new", [7, 9]), *series("V//rare", [8])]
    events += [event("V//m", after(hours=1), text="odd")]
    events += [*series("V//new", [99] * 5, "b"), *series("V//private", [1], "b")]
    return write(tmp_path / "away", events)


def by_cocoa(folder):
    theirs = Cocoa(None, folder, n_bins=2)
    theirs.save_all()
    return from_yaml(theirs.to_yaml(), "cocoa")


@pytest.mark.parametrize(
    "make", [lambda at: learn([at], n_bins=2), by_cocoa], ids=["ours", "cocoa"]
)
def test_extending_keeps_ids_and_breaks_and_adds_training_words(home, away, make):
    base = make(home)
    extended = extend(base, away)
    assert extended.lookup.words == (*base.lookup.words, "V//m_odd", "V//new_Q0", "V//new_Q1")
    assert extended.lookup.counts == (*base.lookup.counts, 1, 1, 1)
    assert breaks(extended) == {"V//m": [2], "V//new": [9], "V//rare": [4]}
    assert words(extended, home) == words(base, home)
    assert words(extended, away)["b"] == ["V//new_Q1", "UNK", *["V//new_Q1"] * 4]
    assert extended.fingerprint != base.fingerprint


def test_an_extension_counts_each_word_and_code_where_it_was_learned(home, away):
    extended = extend(learn([home], n_bins=2), away)
    assert extended.lookup.subjects == (None, 2, 2, 2, 2, 1, 1, 1, 1)
    assert extended.bins.code_subjects == [2, 1, 1]
    assert [list(each) for each in extended.bins.counts] == [[2, 4], [1, 1], [0, 1]]


def test_a_withheld_word_keeps_its_place_and_is_learned_anew(home, away):
    base = from_yaml(to_yaml(share(learn([home], n_bins=2), 2, "base").tokenizer, True), "shared")
    extended = extend(base, away)
    assert extended.lookup.words[: len(base.lookup)] == base.lookup.words
    assert extended.lookup.words[5:] == (
        "WITHHELD//5", "V//m_odd", "V//new_Q0", "V//new_Q1", "V//rare_Q1",
    )  # fmt: skip
    assert breaks(extended) == {"V//m": [2], "V//new": [9], "V//rare": [8]}


def test_new_words_must_pass_the_bases_thresholds_at_the_new_site(home, away):
    base = learn([home], n_bins=2, min_training_subjects=2)
    assert extend(base, away).lookup.words == base.lookup.words


@pytest.mark.parametrize("settings", [{}, OPTIONS | TIMED], ids=["default", "options"])
def test_extending_with_the_same_data_changes_nothing(tmp_path, settings):
    base = learn([write(tmp_path, *site(0, str))], **settings)
    assert saved(extend(base, tmp_path)) == saved(base)
