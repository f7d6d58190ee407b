"""Each option for better vocabularies, by example."""

import math
import re

import pytest
import yaml

from tests.docs import pages
from tests.events.tiny import after, by_tuned_path, event, spell, tuned, write
from tokenloom import Tokenizer
from tokenloom.events import tokenizer_file
from tokenloom.support.errors import TokenloomError

EVERY_OPTION = {
    "tie_aware_bins": True,
    "bins_by_code": {"z*": [0.1, 2], "*": 3},
    "value_ranges": {"x": [None, 3.5]},
    "min_training_subjects": 1,
    "bin_codes_without_breaks": False,
    "fall_back_to_code": True,
    "code_parts": {"ICD//*": [1, 3], "PROC//*": "."},
}


def series(code, values, subject="a"):
    return [event(code, after(minutes=n), value, subject=subject) for n, value in enumerate(values)]


def inner(result, subject="a"):
    return " ".join(result.words[subject][1:-1])


def breaks(result):
    rows = result.tokenizer.bins.rows()
    return {code: [each for each in row if each is not None] for code, *row in rows}


@pytest.mark.parametrize(
    ("values", "expected", "counts"),
    [
        ([0] * 95 + [1] * 5, [1], [95, 5]),
        ([0] * 5 + [1] * 95, [1], [5, 95]),
        ([1, 2] + [5] * 16 + [8, 9], [5, 8], [2, 16, 2]),
        ([7] * 9, [], [9]),
        (list(range(9)), [2, 4, 6], [2, 2, 2, 3]),
    ],
    ids=["mostly-least", "mostly-greatest", "mostly-middle", "constant", "no-ties"],
)
def test_tie_aware_bins_leave_no_bin_empty(run, tmp_path, values, expected, counts):
    result = run(write(tmp_path, series("x", values)), n_bins=4, tie_aware_bins=True)
    assert breaks(result) == {"x": expected}
    assert [result.words["a"].count(f"x_Q{k}") for k in range(len(counts))] == counts


def test_the_first_matching_pattern_sets_a_codes_bins(run, tmp_path):
    events = [each for code in ("L//k", "L//na", "hr") for each in series(code, [1, 2, 3, 4, 5])]
    result = run(write(tmp_path, events), n_bins=4, bins_by_code={"L//k": [2.5, 9], "L//*": 2})
    assert breaks(result) == {"L//k": [2.5, 9], "L//na": [3], "hr": [2, 3, 4]}
    assert result.tokenizer.bins.columns == ["code", "break_1", "break_2", "break_3"]


def test_a_value_on_a_fixed_edge_is_in_the_bin_above(run, tmp_path):
    result = run(write(tmp_path, series("x", [0, 0.1, 0.7, 9])), bins_by_code={"x": [0.1, 0.7]})
    assert inner(result) == "x_Q0 x_Q1 x_Q2 x_Q2"


def test_brackets_in_a_pattern_are_text(run, tmp_path):
    events = series("bp//mm[Hg]", [1, 2]) + series("bp//mmH", [1, 2])
    result = run(write(tmp_path, events), n_bins=1, bins_by_code={"b?//mm[Hg]": [2]})
    assert breaks(result) == {"bp//mm[Hg]": [2], "bp//mmH": []}


def test_patterns_that_decide_no_code_draw_a_notice(tmp_path):
    folder = write(tmp_path, series("VTL//hr", [1]))
    result = tuned(folder, bins_by_code={"*": 2, "VTL//hr": 3}, value_ranges={"vtl//*": [0, 1]})
    message = result.notices["unmatched_patterns"].message
    assert "VTL//hr in bins_by_code" in message and "vtl//* in value_ranges" in message
    assert "unmatched_patterns" not in tuned(folder, bins_by_code={"*": 2}).notices


def test_an_implausible_value_is_dropped_and_its_event_kept(run, tmp_path):
    folder = write(tmp_path, series("x", [-1, 0, 0.1, 999, math.inf]) + series("x", [5], "b"))
    result = run(folder, n_bins=2, value_ranges={"x": [0, 0.1]}, include_numeric_values=True)
    assert (inner(result), inner(result, "b")) == ("x x_Q0 x_Q1 x x", "x")
    kept = result.timelines["numeric_values"][0].to_list()
    assert kept == [None, None, 0, pytest.approx(0.1), None, None, None]


def test_a_range_may_be_open_and_what_it_drops_is_counted(tmp_path):
    folder = write(tmp_path, series("x", [-2, -1, 1e9]))
    result = tuned(folder, n_bins=1, value_ranges={"x": [0, None]})
    assert (inner(result), result.notices["out_of_range"].count) == ("x x x_Q0", 2)


def test_rarity_is_counted_in_training_subjects(run, tmp_path):
    events = [*series("mine", [None] * 3), event("mine", subject="c")]
    events += [event("ours", after(minutes=9), subject=subject) for subject in "ab"]
    folder = write(tmp_path, events, {"a": "train", "b": "train", "c": "held_out"})
    result = run(folder, min_training_subjects=2, insert_spacers=True)
    assert inner(result) == "UNK UNK UNK TIME//5m-15m ours"


def test_the_file_counts_the_subjects_of_words_codes_and_bins(run, tmp_path):
    events = series("x", [1, 1, 5]) + series("x", [5, 5], "b") + series("x", [1], "c")
    folder = write(tmp_path, events, {"a": "train", "b": "train", "c": "tuning"})
    saved = yaml.safe_load(run(folder, n_bins=2).tokenizer.to_yaml())
    assert list(saved["lookup"]) == ["UNK", "BOS", "EOS", "x_Q0", "x_Q1"]
    assert saved["subjects"] == {"words": "- 2 2 1 2", "codes": "2", "bins": "1 2"}


@pytest.mark.parametrize(("binned", "expected"), [(True, "UNK"), (False, "x")])
def test_a_code_without_breaks_may_go_without_a_bin(run, tmp_path, binned, expected):
    folder = write(tmp_path, [event("x"), event("x", value=3, subject="b")])
    assert inner(run(folder, bin_codes_without_breaks=binned), "b") == expected


def test_an_unseen_word_falls_back_to_its_code(run, tmp_path):
    unseen = [("cam", "maybe"), ("cam", "yes"), ("new", "yes")]
    events = [event("cam", text="yes")] + [event(c, text=t, subject="b") for c, t in unseen]
    assert inner(run(write(tmp_path, events), fall_back_to_code=True), "b") == "cam cam_yes UNK"


def test_rare_words_count_together_towards_their_code(run, tmp_path):
    folder = write(tmp_path, [event("drug", text=text) for text in "pq"] + [event("x", text="p")])
    assert inner(run(folder, fall_back_to_code=True, min_training_ct=2)) == "drug drug UNK"


@pytest.mark.parametrize(
    ("code", "cut_at", "expected"),
    [
        ("ICD//E1165", [1, 3], "ICD//E ICD//E11 ICD//E1165"),
        ("ICD//E11", [1, 3], "ICD//E ICD//E11"),
        ("ICD//E11.6.5", ".", "ICD//E11 ICD//E11.6 ICD//E11.6.5"),
        ("ICD//10//E11", "//", "ICD//10 ICD//10//E11"),
        ("E1165", [3], "E11 E1165"),
        ("EOSINOPHILS", [3, 5], "EOSIN EOSINOPHILS"),
    ],
)
def test_a_hierarchical_code_follows_its_broader_codes(run, tmp_path, code, cut_at, expected):
    assert inner(run(write(tmp_path, [event(code)]), code_parts={"*": cut_at})) == expected


@pytest.mark.parametrize(("fused", "rest"), [(True, "UNK"), (False, "UNK Q0")])
def test_an_unseen_code_keeps_its_known_parts(run, tmp_path, fused, rest):
    folder = write(tmp_path, [event("D//E119", value=1), event("D//E116", value=1, subject="b")])
    result = run(folder, code_parts={"D//*": [3]}, fused=fused, n_bins=1)
    assert inner(result, "b") == f"D//E11 {rest}"


def test_options_are_saved_in_order_and_used_when_frozen(tmp_path):
    events = [*series("x", [1, 1, 1, 2, 9]), *series("z", [0, 1, 3]), event("ICD//E119")]
    first = tuned(write(tmp_path, events), **EVERY_OPTION)
    text = first.tokenizer.to_yaml()
    assert yaml.safe_load(text)["cfg"].items() >= EVERY_OPTION.items()
    frozen = Tokenizer(None, write(tmp_path, events, {"a": "held_out"})).from_yaml(text)
    assert (frozen.cfg, list(frozen.cfg.bins_by_code)) == (first.tokenizer.cfg, ["z*", "*"])
    assert spell(frozen, by_tuned_path(frozen)) == first.words
    assert tokenizer_file.to_yaml(tokenizer_file.from_yaml(text, "text"), True) == text


def test_options_that_are_off_are_not_saved(tmp_path):
    saved = yaml.safe_load(tuned(write(tmp_path, [event("x")])).tokenizer.to_yaml())
    assert not saved["cfg"].keys() & EVERY_OPTION.keys()


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("bins_by_code: {x: 0}", "equal to 1,"),
        ("bins_by_code: {x: 1001}", "equal to 1000"),
        ("bins_by_code: {x: 2.5}", "whole number"),
        ("bins_by_code: {x: true}", "expected a number"),
        ("bins_by_code: {x: []}", "1 to 999 edges"),
        ("bins_by_code: {x: [2, 1]}", "must rise"),
        ("bins_by_code: {x: [1, 1]}", "must rise"),
        ("bins_by_code: {x: [1, .nan]}", "expected a number"),
        ("value_ranges: {x: [5, 1]}", "low end first"),
        ("value_ranges: {x: 5}", "[0, 300]"),
        ("value_ranges: {x: [5]}", "[0, 300]"),
        ("value_ranges: {x: [0, .inf]}", "expected a number"),
        ("code_parts: {x: [3, 1]}", "must rise"),
        ("code_parts: {x: [0]}", "equal to 1,"),
        ("code_parts: {x: 3}", "[1, 3]"),
        ("code_parts: {x: ''}", "separator"),
        ("code_parts: {x: [1, 2, 3, 4, 5, 6, 7, 8, 9]}", "up to 8"),
        ("min_training_subjects: -1", "equal to 0"),
    ],
)
def test_a_bad_option_is_refused_with_its_line(tmp_path, line, cause):
    config = tmp_path / "settings.yaml"
    config.write_text(f"n_bins: 4\n{line}\n")
    with pytest.raises(TokenloomError, match=f"(?s)line 2.*{re.escape(cause)}") as refusal:
        Tokenizer(config)
    assert line.partition(":")[0] in str(refusal.value)


def test_falling_back_needs_fused_words():
    with pytest.raises(TokenloomError, match="needs fused words"):
        Tokenizer(fused=False, fall_back_to_code=True)


def test_the_manuals_options_tokenize_as_it_says(tmp_path):
    events = [
        *series("LAB-RES//potassium", [3.4, 3.5, 5.2, -1]),
        event("ICD//E1165", after(days=1)),
    ]
    everyone = [(subject, *rest) for subject in "abcde" for _, *rest in events]
    folder = write(tmp_path / "processed", everyone, dict.fromkeys("abcde", "train"))
    (options,) = (block.text for block in pages.blocks("concepts/timelines.md") if block.title)
    tokenizer = Tokenizer(yaml.safe_load(options), folder)
    assert spell(tokenizer, tokenizer.get_all().collect())["a"][1:-1] == [
        *(f"LAB-RES//potassium{bin}" for bin in ("_Q0", "_Q1", "_Q2", "")),
        *("ICD//E", "ICD//E11", "ICD//E1165"),
    ]
