"""The settings for a whole life: ages, long gaps, a complete or sized lookup, and parents."""

from datetime import datetime

import polars as pl
import pytest

from tests.events.test_options import inner, series
from tests.events.test_pooling_and_extending import extend, learn, words
from tests.events.tiny import NOON, after, event, tuned, write, write_parents
from tokenloom import Tokenizer
from tokenloom.events.code_maps.rules import read_code_map
from tokenloom.events.engine import vocabulary
from tokenloom.events.folder import tokenize_folder
from tokenloom.events.settings import load_settings
from tokenloom.events.sharing import share
from tokenloom.events.words import AGE_WORDS
from tokenloom.support.compute import Compute
from tokenloom.support.errors import TokenloomError

REPEATING = {"insert_spacers": True, "repeat_spacers": True}
TRAIN = dict.fromkeys("abc", "train") | {"z": "held_out"}


def on(day, code="x", subject="a"):
    return event(code, day and datetime.fromisoformat(day), subject=subject)


def born(day, subject="a"):
    return on(day, "MEDS_BIRTH", subject)


def lookup(result):
    return result.tokenizer.lookup["to_tokenize"].to_list()


def having(**subjects):
    return [event(code, subject=subject) for code, own in subjects.items() for subject in own]


# Ages


def test_ages_hold_through_pooling_and_extending(tmp_path):
    young = [born("2000-01-01"), on("2020-06-01")]
    old = [born("1950-01-01", "b"), on("2020-06-01", "y", "b"), on("2021-06-01", "y", "b")]
    home, away = write(tmp_path / "home", young, TRAIN), write(tmp_path / "away", old, TRAIN)
    base = learn([home], insert_age=True)
    extended = extend(base, away)
    assert words(base, away) == {"b": ["AGE//70", "UNK", "AGE//71", "UNK"]}
    assert extended.lookup.words == (*base.lookup.words, "y")
    for learned in (extended, learn([home, away], insert_age=True)):
        assert words(learned, home) == {"a": ["AGE//20", "x"]}
        assert words(learned, away) == {"b": ["AGE//70", "y", "AGE//71", "y"]}


@pytest.mark.parametrize(
    ("births", "days", "expected"),
    [
        (["1980-06-15"], ["2020-06-14 23:59", "2020-06-15", "2021-01-01"], "39 x 40 x x"),
        (["1980-06-15 18:00"], ["2020-06-15 06:00", "2030-06-15"], "40 x 50 x"),
        (["2000-02-29"], ["2001-02-28", "2001-03-01", "2004-02-29"], "0 x 1 x 4 x"),
        (["1930-01-01"], ["2019-12-31", "2020-01-01", "2021-01-01"], "89 x 90+ x 90+ x"),
        (["2020-06-15 18:00"], ["2020-03-01", "2020-06-15", "2020-06-16"], "x 0 x x"),
        (["1990-01-01", "1980-01-01"], ["2020-01-01"], "40 x"),
        ([None, "1980-01-01"], [None, "2020-01-01"], "x 40 x"),
        ([None], ["2020-01-01"], "x"),
        ([], ["2020-01-01"], "x"),
        (["1980-01-01"], [None], "x"),
    ],
    ids=[
        *("birthday", "from midnight", "29 February", "past 90", "before birth", "two births"),
        *("static first", "untimed birth", "no birth", "no timed event"),
    ],
)
def test_an_age_stands_before_the_first_event_of_each_year(run, tmp_path, births, days, expected):
    result = run(write(tmp_path, [*map(on, days[::-1]), *map(born, births)]), insert_age=True)
    assert inner(result).replace("AGE//", "") == expected
    assert set(AGE_WORDS) < set(lookup(result))
    assert "MEDS_BIRTH" not in lookup(result)


@pytest.mark.parametrize(("zone", "age"), [("UTC", 40), ("America/Chicago", 39), (None, 40)])
def test_a_birthday_follows_the_wall_clock(run, tmp_path, zone, age):
    folder = write(tmp_path, [born("1980-06-15 12:00"), on("2020-06-15 02:00")], zone=zone)
    assert inner(run(folder, insert_age=True)) == f"AGE//{age} x"


def test_a_birth_opens_no_gap_and_an_age_follows_spacers_and_clocks(run, tmp_path):
    events = [born("1980-01-02"), on(None, "SEX"), on("2020-01-01 22:00"), on("2020-01-02", "A")]
    settings = {"insert_spacers": True, "insert_clocks": True, "ordering": ["CLCK", "A"]}
    result = run(write(tmp_path, events), insert_age=True, code_parts={"*": [1]}, **settings)
    assert inner(result) == "S SEX AGE//39 x TIME//1h-2h CLCK//00 AGE//40 A"
    assert result.times["a"][0] == datetime(2020, 1, 1, 22)


def test_doubtful_ages_are_counted_by_subject(tmp_path):
    events = [on("2020-01-01", subject=subject) for subject in "abcd"]
    events += [born("2000-01-01", "b"), born("2000-01-02", "b"), born("2021-01-01", "c")]
    events += [born("2000-01-01", "d"), born("2000-01-01 08:00", "d"), born("2000-01-01", "e")]
    result = tuned(write(tmp_path, events, dict.fromkeys("abcde", "train")), insert_age=True)
    assert {kind: (each.count, each.needs_action) for kind, each in result.notices.items()} == {
        "no_birth": (1, True),
        "several_births": (1, True),
        "events_before_birth": (1, False),
        "impossible_times": (1, True),  # the same event, by its code
        "only_a_birth": (1, False),
    }
    assert list(result.words) == ["a", "b", "c", "d"]


def test_births_alone_teach_nothing(tmp_path):
    with pytest.raises(TokenloomError, match="only MEDS_BIRTH"):
        tuned(write(tmp_path, [born("2000-01-01")]), insert_age=True)


# Spacers


@pytest.mark.parametrize(
    ("minutes", "expected"),
    [(59, "5m"), (60, "5m"), (61, "z"), (65, "z 5m"), (120, "z z"), (199, "z z z 5m")],
)
def test_a_long_gap_repeats_the_last_spacer(run, tmp_path, minutes, expected):
    folder = write(tmp_path, [event("x"), event("y", after(minutes=minutes))])
    result = run(folder, tokenization_cfg={"spacers": {"5m": 5, "z": 60}}, **REPEATING)
    assert inner(result).replace("TIME//", "") == f"x {expected} y"
    assert set(result.times["a"][2:]) == {after(minutes=minutes)}


def test_a_spacers_median_is_of_the_training_minutes_that_it_stands_for(run, tmp_path):
    events = [event("x", after(minutes=minutes)) for minutes in (0, 7, 137, 187, 227)]
    events += [event("x", after(minutes=minutes), subject="b") for minutes in (0, 6, 12, 18)]
    result = run(
        write(tmp_path, events), tokenization_cfg={"spacers": {"5m": 5, "z": 60}}, **REPEATING
    )
    assert result.tokenizer._learned.gaps == {"5m": 10, "z": 60}


def test_a_gap_of_too_many_spacers_is_refused(run, tmp_path):
    folder = write(tmp_path, [event("x"), on("9999-12-31")])
    with pytest.raises(TokenloomError, match="limit of 1,000,000 spacers"):
        run(folder, tokenization_cfg={"spacers": {"1h": 60}}, **REPEATING)


def test_spacers_that_training_never_saw_draw_a_warning(tmp_path):
    config = {"insert_spacers": True, "spacers": {"5m": 5, "1d": 1440}}
    events = [event("x"), event("x", after(hours=1))]
    folder = write(tmp_path / "home", events)
    learned = tuned(folder, tokenization_cfg=config)
    warning = learned.notices["unseen_spacers"]
    assert warning.needs_action
    assert "TIME//1d" in warning.message
    assert "complete_vocabulary" in warning.message
    for cure in ("complete_vocabulary", "insert_clocks"):  # clocks leave no gap of a day
        assert (
            "unseen_spacers" not in tuned(folder, tokenization_cfg=config, **{cure: True}).notices
        )

    # Frozen, it warns only of gaps that it meets.
    for more, warns in [([], False), ([event("new", after(days=9))], True)]:
        frozen = Tokenizer(None, write(tmp_path / "away", events + more))
        frozen = frozen.from_yaml(learned.tokenizer.to_yaml())
        frozen.get_all()
        assert any("gaps here, 1 got UNK" in each.message for each in frozen.notices) == warns


# The lookup


@pytest.mark.parametrize(
    ("fused", "expected"), [(True, ["K_Q0", "K_Q1", "K_Q2"]), (False, ["K", "Q0", "Q1", "Q2"])]
)
def test_a_complete_vocabulary_has_unseen_bins_clocks_and_spacers(run, tmp_path, fused, expected):
    events = [*series("K", [4, 4]), *series("rare", [1]), *series("K", [9], "b")]
    config = {"spacers": {"5m": 5}, "clocks": [3], "bins_by_code": {"K": [3, 5], "rare": [1, 2, 3]}}
    config |= {"insert_spacers": True, "insert_clocks": True, "min_training_ct": 2, "fused": fused}
    result = run(write(tmp_path, events), tokenization_cfg=config, complete_vocabulary=True)
    assert lookup(result) == ["UNK", "BOS", "CLCK//03", "EOS", *expected, "TIME//5m"]
    assert inner(result, "b") == ("K_Q2" if fused else "K Q2")
    assert result.tokenizer.lookup["count"][-1] == 0


@pytest.mark.parametrize(("size", "expected"), [(3, ""), (4, "w"), (5, "b w"), (99, "a b c w")])
def test_a_sized_lookup_keeps_the_words_of_the_most_subjects(run, tmp_path, size, expected):
    events = having(w="abc", c="ab", b="bc", a="aaaaz", held="z")
    result = run(write(tmp_path, events, TRAIN), max_vocab_size=size)
    assert lookup(result) == ["UNK", "BOS", "EOS", *expected.split()]


@pytest.mark.parametrize(("size", "expected"), [(5, "a b"), (7, "K_Q0 K_Q1 K_Q2 a")])
def test_a_sized_and_complete_lookup_has_all_of_a_codes_bins_or_none(run, tmp_path, size, expected):
    events = [event("K", value=4, subject=subject) for subject in "abc"] + having(a="ab", b="a")
    settings = {"complete_vocabulary": True, "n_bins": 3, "max_vocab_size": size}
    assert lookup(run(write(tmp_path, events, TRAIN), **settings))[3:] == expected.split()


def test_a_size_below_the_spacers_that_training_has_is_refused(run, tmp_path):
    folder = write(tmp_path, [event("x"), event("x", after(hours=1))])
    with pytest.raises(TokenloomError, match=r"max_vocab_size is 3, but .* take 4 words"):
        run(folder, insert_spacers=True, max_vocab_size=3)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"max_vocab_size": 93, "insert_age": True}, "take 94 words"),
        ({"max_vocab_size": 0}, "equal to 1"),
        ({"max_vocab_size": True}, "expected a number"),
        ({"repeat_spacers": True}, "needs insert_spacers"),
        ({"spacers": {"any": 0}, **REPEATING}, "whole number of minutes"),
        ({"spacers": {"any": 7.5}, **REPEATING}, "whole number of minutes"),
        ("whole-patient", "no such file or preset. The preset is whole_patient"),
    ],
)
def test_settings_that_cannot_work_are_refused(settings, cause):
    with pytest.raises(TokenloomError, match=cause):
        Tokenizer(settings)


def test_the_preset_takes_keywords_and_overrides():
    settings = Tokenizer("whole_patient", overrides=["max_vocab_size=null"], n_bins=4).cfg
    assert (settings.insert_age, settings.max_vocab_size, settings.n_bins) == (True, None, 4)
    with pytest.raises(TokenloomError, match="preset whole_patient with overrides, n_bins"):
        Tokenizer("whole_patient", n_bins=0)


# Parents

ICD = {"E1165": ["E116"], "E1169": ["E116"], "E116": ["E11"], "E119": ["E11"], "E118": ["E11"]}


def test_an_event_with_no_token_takes_its_nearest_known_ancestors(run, tmp_path, monkeypatch):
    monkeypatch.setattr(vocabulary, "_MOST_PAIRS", 1)
    events = having(E1165="az", E1169="b", E119="aab", E118="z", E11="c", other="z")
    folder = write_parents(write(tmp_path, events, TRAIN), ICD)
    result = run(folder, fall_back_to_parents=True, min_training_subjects=2)
    assert inner(result, "z") == "E116 E11 UNK"
    counts = dict(result.tokenizer.lookup.select("to_tokenize", "count").rows()[2:-1])
    assert counts == {"E11": 6, "E116": 2, "E119": 3}
    assert result.tokenizer._learned.lookup.subjects[2:-1] == (3, 2, 2)


@pytest.mark.parametrize(
    ("parents", "expected"),
    [
        ({"new": ["q", "p"], "p": ["known"], "q": ["a"]}, "a"),
        ({"new": ["p", "known"], "p": ["a"]}, "known"),
        ({"new": ["p"], "p": ["q", "new"], "q": ["p", "known"]}, "known"),
        ({"new": ["new", "p"], "p": ["new"]}, "UNK"),
        ({"new": [None, "", "EOS", "UNK", "known"], "BOS": ["a"]}, "known"),
        ({"new": None}, "UNK"),
    ],
    ids=["by spelling", "nearest", "cycle", "only a cycle", "reserved", "null"],
)
def test_any_hierarchy_gives_one_answer(run, tmp_path, parents, expected):
    folder = write_parents(write(tmp_path, having(a="a", known="a", new="b")), parents)
    assert inner(run(folder, fall_back_to_parents=True), "b") == expected


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, "E11 E11"),
        ({"fall_back_to_code": True}, "E11 E119"),
        ({"fused": False}, "E11 Q0 E119 UNK"),
    ],
)
def test_an_ancestor_stands_in_for_the_word_that_has_the_code(run, tmp_path, settings, expected):
    events = [event("E119", text="p"), event("K", value=1), event("E118", value=1, subject="b")]
    folder = write_parents(write(tmp_path, [*events, event("E119", text="q", subject="b")]), ICD)
    assert inner(run(folder, fall_back_to_parents=True, n_bins=1, **settings), "b") == expected


def test_falling_back_is_counted_and_a_lack_of_parents_is_a_warning(tmp_path):
    folder = write(tmp_path, having(E119="a", E118="bb"))
    assert tuned(folder, fall_back_to_parents=True).notices["no_parent_codes"].needs_action
    notices = tuned(write_parents(folder, ICD), fall_back_to_parents=True).notices
    assert [(each.kind, each.count) for each in notices.values()] == [("fell_back_to_parents", 2)]


def test_parents_that_are_not_lists_are_refused_only_where_they_are_used(tmp_path):
    folder = write(tmp_path, having(E119="a"))
    described = pl.DataFrame({"code": ["E119"], "parent_codes": ["E11"]})
    described.write_parquet(folder / "code_descriptions.parquet")
    assert inner(tuned(folder)) == "E119"
    with pytest.raises(TokenloomError, match=r"parent_codes.*lists of codes"):
        tuned(folder, fall_back_to_parents=True)


def test_pooled_datasets_each_follow_their_own_parents(tmp_path):
    north = write_parents(write(tmp_path / "n", having(n1="a", s1="b")), {"n1": ["P"], "s1": ["Q"]})
    south = write_parents(write(tmp_path / "s", having(s1="a")), {"s1": ["P"]})
    pooled = learn([north, south], fall_back_to_parents=True, min_training_subjects=2)
    assert pooled.lookup.words == ("UNK", "BOS", "EOS", "P")
    assert words(pooled, north) == {"a": ["P"], "b": ["UNK"]}
    assert words(pooled, south) == {"a": ["P"]}


def test_a_code_map_renames_parents_and_the_report_tells_whose_token_a_code_has(tmp_path):
    home = write_parents(write(tmp_path / "home", [born("2000-01-01"), *having(E119="a")]), ICD)
    away = write(tmp_path / "away", [born("1990-01-01"), event("local", NOON)])
    write_parents(away, {"local": ["diabetes"]})
    (rules := tmp_path / "map.csv").write_text(
        "code,new_code,scale,offset\nlocal,E118,,\ndiabetes,E11,,\n"
    )
    learned = learn([home], fall_back_to_parents=True, insert_age=True)
    _, summary = tokenize_folder(away, learned, Compute(threads=1), read_code_map(rules))
    tokens = pl.read_parquet(away / "tokens_times.parquet")["tokens"][0]
    assert [learned.lookup.words[token] for token in tokens] == ["BOS", "AGE//34", "E11", "EOS"]
    assert summary.events == 2
    codes = pl.read_parquet(away / "transfer_codes.parquet").filter(code="E118")
    assert codes.select("unknown_rate", "in_source").row(0) == (0, False)
    assert '"unseen_source_codes": [\n  "E119"\n ]' in (away / "transfer_report.json").read_text()


# With other features


def test_a_shared_tokenizer_keeps_its_ages_and_bins_and_falls_back_past_what_it_withholds(tmp_path):
    events = [born("2000-01-01"), *having(E1165="a", E119="b"), *series("rare", [1])]
    events += [event("K", value=4, subject=subject) for subject in "ab"]
    folder = write_parents(write(tmp_path, events, TRAIN), ICD)
    settings = load_settings("whole_patient", min_training_subjects=0, bins_by_code={"K": [3]})
    shared = share(learn([folder], **settings.model_dump()), 2, "the file").tokenizer
    assert words(shared, folder)["a"] == ["AGE//24", "E11", "K_Q1", "UNK"]
    assert {*AGE_WORDS, "K_Q0", "TIME//6mt+"} < set(shared.lookup.words)
    assert not [word for word in shared.lookup.words if "rare" in word or "E116" in word]


def test_an_extension_of_a_full_lookup_adds_the_new_sites_commonest_words(tmp_path):
    base = learn([write(tmp_path / "home", having(p="ab", q="a"), TRAIN)], max_vocab_size=4)
    wider = extend(base, write(tmp_path / "away", having(p="a", r="ab", s="a"), TRAIN))
    assert wider.lookup.words == ("UNK", "BOS", "EOS", "p", "r")


def test_a_file_that_counted_lengths_from_the_first_separator_still_does(tmp_path):
    folder, parts = write(tmp_path, [event("DX//ICD//10//E1165")]), {"DX//*": [1, 3]}
    new, old = (tuned(folder, code_parts=parts, code_parts_from=at) for at in ("last", "first"))
    assert inner(new) == "DX//ICD//10//E DX//ICD//10//E11 DX//ICD//10//E1165"
    assert inner(old) == "DX//I DX//ICD DX//ICD//10//E1165"
    for result in (new, old):
        text = result.tokenizer.to_yaml().replace("  code_parts_from: first\n", "")
        frozen = Tokenizer(None, folder).from_yaml(text)
        assert frozen.get_all().collect().equals(result.timelines)
        assert frozen.fingerprint == result.tokenizer.fingerprint
