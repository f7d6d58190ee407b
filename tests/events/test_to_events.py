"""`Tokenizer.to_events` turns any tokens into timed events, by medians that training taught."""

import re
import tempfile
import warnings
from datetime import datetime, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.events.test_properties import configs, datasets
from tests.events.tiny import NOON, after, event, write
from tests.formats.write import tokenloom
from tokenloom import Tokenizer, TokenloomError, TokenloomWarning
from tokenloom.events import sharing
from tokenloom.events.engine import jobs
from tokenloom.events.note_range import with_notes
from tokenloom.events.settings import load_settings
from tokenloom.events.tokenizer_file import from_yaml, to_yaml
from tokenloom.io.collated import Collated
from tokenloom.support.compute import Compute

INF = float("inf")
# Three bins, split at 10 and 100, and gaps of 61, 70 and 119 minutes.
TRAINING = [
    *(event("LAB//K_X", value=value) for value in (1, 2, 9, 10, 11, 99, 100, 101, 500, 600)),
    event("LAB//K_X", after(minutes=61), text="not_done"),
    event("ED_OUT", after(minutes=131)),
    event("URINE", after(minutes=250), text="NEG"),
    event("LAB//K_X", after(minutes=1), 3, subject="b"),
]


def learn(folder, events=TRAINING, splits=None, **config):
    tokenizer = Tokenizer({"n_bins": 3, "insert_spacers": True} | config, folder)
    write(folder, events, splits)
    tokenizer.get_all()
    return Tokenizer.from_yaml(tokenizer.to_yaml())


def as_older(tokenizer):
    return Tokenizer.from_yaml(re.sub(r"decoding:\n(  .*\n)+", "", tokenizer.to_yaml()))


def events_of(tokenizer, words, start=NOON):
    assert all(word in tokenizer or word == "UNK" for word in words.split())
    return tokenizer.to_events(map(tokenizer, words.split()), start)


@pytest.fixture(scope="module")
def fused(tmp_path_factory):
    return learn(tmp_path_factory.mktemp("fused"))


@pytest.fixture(scope="module")
def unfused(tmp_path_factory):
    return learn(tmp_path_factory.mktemp("unfused"), fused=False)


def test_bins_and_spacers_give_their_training_medians(fused, unfused):
    expected = [
        (NOON, "LAB//K_X", 2, None, -INF, 10),
        (after(minutes=70), "LAB//K_X", 101, None, 100, INF),
        (after(minutes=70), "LAB//K_X", None, "not_done", None, None),
        (after(minutes=210), "ED_OUT", None, None, None, None),
        (after(minutes=210), "URINE", None, "NEG", None, None),
    ]
    words = "BOS LAB//K_X{0}Q0 {1} LAB//K_X{0}Q2 LAB//K_X{0}not_done {1} {1} ED_OUT URINE{0}NEG EOS"
    for tokenizer, joint in ((fused, "_"), (unfused, " ")):
        found = events_of(tokenizer, words.format(joint, "TIME//1h-2h"))
        assert found.columns == ["time", "code", "numeric_value", "text_value", "low", "high"]
        assert found.rows() == expected


def test_without_a_start_times_are_durations(fused):
    found = events_of(fused, "ED_OUT TIME//1h-2h ED_OUT", None)
    assert found["time"].to_list() == [timedelta(0), timedelta(minutes=70)]


def test_an_older_file_gives_values_and_gaps_from_the_bounds(fused, unfused):
    words = "LAB//K_X{0}Q0 LAB//K_X{0}Q1 TIME//1h-2h LAB//K_X{0}Q2"
    for tokenizer, joint in ((as_older(fused), "_"), (as_older(unfused), " ")):
        found = events_of(tokenizer, words.format(joint))
        assert found["numeric_value"].to_list() == [np.nextafter(np.float32(10), 0), 55, 100]
        assert found["time"].to_list() == [NOON, NOON, after(minutes=90)]
    assert as_older(fused).fingerprint == fused.fingerprint


def test_an_older_file_splits_a_word_only_at_a_bin(tmp_path):
    events = [event("HR", value=1, text="at_rest"), event("HR_MAX"), event("GRADE_Q1")]
    found = events_of(as_older(learn(tmp_path, events)), "HR_Q2_at_rest HR_MAX GRADE_Q1")
    assert found.select("code", "text_value", "low").rows() == [
        ("HR", "at_rest", 1),
        ("HR_MAX", None, None),
        ("GRADE_Q1", None, None),
    ]


def test_a_stray_bin_or_text_is_an_unknown_event(unfused):
    found = events_of(unfused, "Q1 LAB//K_X Q1 Q2 ED_OUT Q0 NEG NEG URINE TIME//1h-2h NEG UNK Q1")
    assert found.select("code", "numeric_value", "text_value").rows() == [
        ("UNK", None, None),
        ("LAB//K_X", 11, None),
        ("UNK", None, None),
        ("ED_OUT", None, "NEG"),
        ("UNK", None, "NEG"),
        ("URINE", None, None),
        ("UNK", None, "NEG"),
        ("UNK", None, None),
    ]


def test_padding_gives_no_event_and_foreign_ids_warn(fused):
    begin, out, end = map(fused, ["BOS", "ED_OUT", "EOS"])
    with warnings.catch_warnings(action="error"):
        found = fused.to_events([0, 0, begin, 0, out, -100, end, len(fused), 0, 0])
    assert found["code"].to_list() == ["UNK", "ED_OUT"]
    with pytest.warns(TokenloomWarning, match="Skipped 2 ids") as caught:
        assert fused.to_events([out, 50_000, len(fused) + 1, out]).height == 2
    assert caught[0].filename == __file__
    assert fused.to_events([], NOON).schema == fused.to_events([out], NOON).schema


def test_one_sequence_of_whole_numbers_is_taken_in_any_form(fused):
    ids = [fused("ED_OUT")] * 2
    for form in (np.uint32(ids), np.array([ids]), pl.Series(ids), pl.Series(ids).to_arrow()):
        assert fused.to_events(form).equals(fused.to_events(ids))
    for wrong in ([ids, ids], [ids, [1]], [1.5], ["ED_OUT"], [1, None], 3):
        with pytest.raises(TokenloomError, match="one sequence of whole numbers"):
            fused.to_events(wrong)


@pytest.mark.parametrize("is_fused", [True, False])
def test_broader_codes_are_no_events_of_their_own(tmp_path, is_fused):
    events = [event("DX//E11"), event("DX//E119")]
    tokenizer = learn(tmp_path, events, code_parts={"DX//*": [1, 3]}, fused=is_fused)
    found = events_of(tokenizer, "DX//E DX//E11 DX//E DX//E11 DX//E119 DX//E119 DX//E")
    assert found["code"].to_list() == ["DX//E11", "DX//E119", "DX//E119", "DX//E"]


def test_ages_give_their_years_and_repeated_spacers_add_up(tmp_path):
    events = [event("MEDS_BIRTH", datetime(1960, 1, 1)), event("A"), event("B", after(days=735))]
    tokenizer = learn(tmp_path, events, insert_age=True, repeat_spacers=True)
    tokens = tokenizer.encode(pl.read_parquet(tmp_path / "meds.parquet")).tokens
    found = tokenizer.to_events([*tokens, tokenizer("AGE//90+")], NOON)
    assert found.select("time", "code", "low", "high").rows() == [
        (NOON, "AGE//64", 64, 65),
        (NOON, "A", None, None),
        (after(days=735), "AGE//66", 66, 67),
        (after(days=735), "B", None, None),
        (after(days=735), "AGE//90+", 90, INF),
    ]
    with pytest.raises(TokenloomError, match="past the year 9999"):
        tokenizer.to_events([tokenizer("TIME//6mt+")] * 20_000, NOON)


@pytest.mark.parametrize("spacers", [True, False])
@pytest.mark.parametrize("day", ["2024-03-09", "2024-11-02"])
@pytest.mark.parametrize("hours", [[1], [2], [0, 4, 8, 12, 16, 20]])
def test_clocks_give_exact_times_through_daylight_saving(tmp_path, hours, day, spacers):
    first = datetime.fromisoformat(day).replace(minute=30, tzinfo=ZoneInfo("America/Chicago"))
    events = [event("A", first), event("B", first + timedelta(days=3))]
    write(tmp_path, events, zone="America/Chicago")
    config = {"insert_clocks": True, "clocks": hours, "insert_spacers": spacers}
    tokenizer = Tokenizer(config, tmp_path)
    timeline = tokenizer.get_all().collect().explode("tokens", "times")
    words = pl.Series(tokenizer.decode(timeline["tokens"]))
    # An event after each clock shows that clock's time.
    marked = re.sub(r"(CLCK//\d\d)", r"\1 UNK", " ".join(words))
    found = events_of(tokenizer, marked, first).filter(code="UNK")
    assert found["time"].equals(timeline["times"].filter(words.str.starts_with("CLCK")))


def test_spacers_never_pass_the_next_clock_and_clocks_never_go_back(tmp_path):
    events = [event("A", after(minutes=n)) for n in (0, 119, 238, 1440)]
    tokenizer = learn(tmp_path, events, insert_clocks=True)
    words = "TIME//1h-2h " * 3 + "A CLCK//16 A CLCK//16 A CLCK//12 TIME//1h-2h A"
    minutes = [240, 240, 240 + 1440, 2 * 1440 + 119]
    assert events_of(tokenizer, words)["time"].to_list() == [after(minutes=n) for n in minutes]
    found = events_of(tokenizer, "A TIME//1h-2h CLCK//04 A CLCK//12 A", None)
    assert found["time"].to_list() == [timedelta(minutes=n) for n in (0, 119, 119 + 480)]


@pytest.mark.parametrize(
    "pieces", ["No Ġfe ver", "No fe ##ver", "▁No ▁fe ver", "No</w> fe ver</w>"]
)
def test_a_note_is_one_event_with_its_text(fused, pieces):
    learned = with_notes(from_yaml(fused.to_yaml(), "text"), pieces.split(), 9)
    tokenizer = Tokenizer.from_yaml(to_yaml(learned, False))
    text = " ".join(f"NOTE//:{piece}" for piece in pieces.split())
    words = (
        f"NOTE//END NOTE//START {text} NOTE//END {text} URINE_NEG NOTE//START NOTE//START {text}"
    )
    assert events_of(tokenizer, words).select("code", "text_value").rows() == [
        ("NOTE", "No fever"),
        ("NOTE", "No fever"),
        ("URINE", "NEG"),
        ("NOTE", ""),
        ("NOTE", "No fever"),
    ]


@pytest.mark.slow
@settings(max_examples=60)
@given(datasets, configs, st.booleans(), st.lists(st.integers(-1, 60), max_size=60))
def test_any_tokens_give_rising_times_and_values_within_their_bins(data, config, older, ids):
    with tempfile.TemporaryDirectory() as scratch:
        tokenizer = Tokenizer(config, data.write(Path(scratch)))
        tokenizer.get_all()
    tokenizer = as_older(tokenizer) if older else tokenizer
    for start in (None, datetime(2024, 11, 2, 23, tzinfo=ZoneInfo("America/Havana"))):
        found = tokenizer.to_events([*ids, *range(len(tokenizer))], start)
        assert found["time"].is_sorted()
        assert found["code"].null_count() == found["time"].null_count() == 0
        value, low, high = pl.col("numeric_value"), pl.col("low"), pl.col("high")
        assert found.filter((value < low) | ((value >= high) & (low < high))).is_empty()


def test_pooling_takes_the_medians_of_all_and_extending_keeps_the_bases(tmp_path):
    def site(name, *events):
        return Collated.in_folder(write(tmp_path / name, events))

    home = site("home", event("K", value=1), event("K", after(minutes=61), 2))
    away = site(
        "away",
        *(event("K", after(minutes=100 * n), 7 + n) for n in range(3)),
        event("NA", after(minutes=210), 140),
        event("CO", after(minutes=210), text="x"),
    )
    config, compute = load_settings(n_bins=1, insert_spacers=True), Compute()

    def learned_from(*sites):
        bins, _ = jobs.learn_bins(sites, config, compute)
        return jobs.learn_lookup(sites, config, bins, compute)[0]

    def decoded(learned):
        tokenizer = Tokenizer.from_yaml(to_yaml(learned, False))
        found = events_of(tokenizer, "TIME//1h-2h K_Q0 TIME//5m-15m NA_Q0 CO_x", None)
        return found.select(pl.col("time").dt.total_minutes(), "code", "numeric_value").rows()

    base = learned_from(home)
    extended, _ = jobs.extend_lookup(
        base, [away], jobs.extend_bins(base, [away], compute)[0], compute
    )
    assert decoded(learned_from(home, away)) == [(100, "K", 7), (110, "NA", 140), (110, "CO", None)]
    assert decoded(extended) == [(61, "K", 1), (71, "NA", 140), (71, "CO", None)]


def test_share_withholds_the_medians_of_few_subjects(tmp_path):
    events = [event("K", after(minutes=n), 3 + n / 100, subject=s) for s in "abc" for n in (0, 77)]
    events += [event("K", after(minutes=77 + 333), 17.25), event("NAME", text="Ada")]
    config = {"bins_by_code": {"K": [10, 20]}, "fused": False}
    tokenizer = learn(tmp_path, events, dict.fromkeys("abc", "train"), **config)
    copy = sharing.share(from_yaml(tokenizer.to_yaml(), "text"), 3, "it").tokenizer
    assert re.search(r"17\.25.*\n.* 333 .*\n.*3", tokenizer.to_yaml())
    assert copy.gaps == {"1h-2h": 77}
    np.testing.assert_array_equal(copy.bins.medians, [[3, np.nan, np.nan]])
    assert set(copy.lookup.text_lengths) == {None}
    found = events_of(Tokenizer.from_yaml(to_yaml(copy, False)), "TIME//1h-2h TIME//2h-6h K Q0")
    assert found.select("time", "numeric_value").rows() == [(after(minutes=77 + 240), 3)]


def test_medians_that_an_edit_outdated_are_not_used(fused):
    moved = Tokenizer.from_yaml(fused.to_yaml().replace("[10.0, 100.0]", "[20.0, 100.0]"))
    assert events_of(moved, "LAB//K_X_Q1")["numeric_value"].to_list() == [60]
    with pytest.warns(TokenloomWarning, match="decoding does not fit"):
        cut = Tokenizer.from_yaml(fused.to_yaml().replace('"2 11 101"', '"2 11"'))
    assert events_of(cut, "LAB//K_X_Q1")["numeric_value"].to_list() == [55]


@pytest.mark.slow
def test_the_mimic_patients_come_back_and_held_out_ones_teach_nothing(shared, tmp_path):
    tokenloom(f"collate -c mimic_iv -r {(shared / 'data/mimic_iv_demo').as_posix()} -p .", tmp_path)
    tokenloom("tokenize -p . -c whole_patient include_numeric_values=true", tmp_path)
    tokenizer = Tokenizer.load(tmp_path / "tokenizer.yaml")
    truth = pl.read_parquet(tmp_path / "meds.parquet")
    check_mimic_round_trip(tokenizer, truth, tokenizer.read_timelines(tmp_path).collect())

    training = pl.read_parquet(tmp_path / "subject_splits.parquet").filter(split="train")
    assert training.height < 100
    truth.join(training, "subject_id", "semi").write_parquet(tmp_path / "meds.parquet")
    alone = Tokenizer("whole_patient", tmp_path, include_numeric_values=True)
    alone.get_all()
    texts = [re.sub("(created_dttm|is_training).*", "", t.to_yaml()) for t in (alone, tokenizer)]
    assert texts[0].splitlines() == texts[1].splitlines()


def check_mimic_round_trip(tokenizer, truth, timelines):
    """`encode` gives each timeline, and `to_events` its codes, values and length in time."""
    patients = truth.partition_by("subject_id", as_dict=True)
    gives_event = ~tokenizer.lookup["to_tokenize"].str.contains("^(BOS$|EOS$|TIME//)").to_numpy()
    found = []
    for subject, tokens in timelines.select("subject_id", "tokens").rows():
        encoded = tokenizer.encode(patients[subject,], end=True)
        assert encoded.tokens.tolist() == tokens
        until = encoded.times[len(tokens) // 2]
        past = tokenizer.encode(patients[subject,], until=until)
        assert past.tokens.tolist() == tokens[: np.count_nonzero(encoded.times[:-1] <= until)]
        own = gives_event[tokens]
        found.append(
            tokenizer.to_events(tokens, encoded.times[0]).with_columns(
                subject_id=pl.lit(subject),
                true_time=encoded.times[own],
                true_value=pl.Series(encoded.numeric_values[own], nan_to_null=True),
            )
        )
    found = pl.concat(found)

    key = ["subject_id", "code", "true_value"]
    truth = truth.rename({"numeric_value": "true_value"})
    known = truth.filter(pl.col("code").is_in(tokenizer.lookup["to_tokenize"].to_list()))
    counts = (
        known.group_by(key).len().join(found.group_by(key).len(), key, "left", nulls_equal=True)
    )
    assert known.height > 0.95 * truth.height
    assert (counts["len_right"].fill_null(0) >= counts["len"]).all()
    texts = found.drop_nulls("text_value")
    assert texts.height > 1000
    assert texts.join(truth, [*key, "text_value"], "anti", nulls_equal=True).is_empty()

    binned = found.filter(pl.col("low").is_not_null(), ~pl.col("code").str.starts_with("AGE//"))
    assert binned.height > 0.9 * truth["true_value"].count()
    for value in ("true_value", "numeric_value"):
        assert (
            binned[value].is_between(binned["low"], binned["high"], "left").fill_null(False).all()
        )

    elapsed = [pl.col(name).max() - pl.col(name).min() for name in ("time", "true_time")]
    spans = found.group_by("subject_id").agg(elapsed)
    assert spans.height == 100
    assert (spans["time"] / spans["true_time"] - 1).abs().median() < 0.25
