"""What tokenizing warns of, and that each remedy ends its warning."""

from datetime import datetime

import polars as pl
import pytest

from tests.events.tiny import NOON, after, event, spell, tuned, write, write_splits
from tokenloom import Tokenizer
from tokenloom.events.engine.jobs import tokenize_to
from tokenloom.events.settings import TokenizerSettings
from tokenloom.io.collated import Collated
from tokenloom.support.compute import Compute


def warned(folder, **settings):
    return {kind: n for kind, n in tuned(folder, **settings).notices.items() if n.needs_action}


def test_notes_raise_no_python_warning(tmp_path, recwarn):
    write(
        tmp_path, [event("sex", None), *[event("x", value=0.0)] * 9, event("x", value=float("nan"))]
    )
    kinds = {"static_events", "collapsed_bins", "nan_values", "subjects_without_events"}
    assert set(tuned(tmp_path).notices) == kinds
    assert not recwarn


@pytest.mark.parametrize("memory", [None, 1])
def test_impossible_times_are_counted_by_code_across_row_groups(tmp_path, memory):
    rows = [
        event("dx", datetime(1970, 1, 1)),
        event("MEDS_BIRTH", datetime(1950, 3, 4), subject="b"),
        event("born", datetime(2055, 1, 3), subject="b"),
        event("MEDS_DEATH", subject="c"),
        event("sex", None),
        event("lab", after(days=200), subject="c"),
        event("lab", after(days=3), subject="c"),
        *(event("pulse", subject=subject) for subject in "abc"),
    ]
    write(tmp_path, rows)
    write_splits(tmp_path, dict.fromkeys("abc", "train"), end_time=[None, NOON, None])
    path = tmp_path / "meds.parquet"
    pl.read_parquet(path.read_bytes()).write_parquet(path, row_group_size=2)
    limits = {"memory": memory} if memory else {}
    with Compute(rows_per_task=2, **limits).working_in(tmp_path, "") as compute:
        _, summary = tokenize_to(
            Collated.in_folder(tmp_path), TokenizerSettings(), tmp_path / "out.parquet", compute
        )
    [warning] = [notice for notice in summary.notices if notice.needs_action]
    assert (warning.kind, warning.count) == ("impossible_times", 3)
    assert "born (1), dx (1), lab (1)" in warning.message


def test_a_birth_makes_a_long_history_possible(tmp_path):
    history = [event("dx", datetime(1991, 5, 6)), event("pulse")]
    for birth, kinds in [
        ([], ["impossible_times"]),
        ([event("MEDS_BIRTH", datetime(1950, 3, 4))], []),
    ]:
        write(tmp_path, birth + history)
        write_splits(tmp_path, {"a": "train"}, start_time=[NOON])
        assert list(warned(tmp_path)) == kinds


def test_a_lower_cased_birth_or_death_is_a_warning(tmp_path):
    write(tmp_path, [event("meds_birth", datetime(1950, 3, 4)), event("x"), event("meds_death")])
    write_splits(tmp_path, {"a": "train"}, start_time=[NOON])
    [warning] = warned(tmp_path).values()
    assert "MEDS_BIRTH or MEDS_DEATH: meds_birth (1), meds_death (1)" in warning.message
    write(tmp_path, [event("MEDS_BIRTH", datetime(1950, 3, 4)), event("x"), event("MEDS_DEATH")])
    assert not warned(tmp_path)


@pytest.mark.parametrize("settings", [{}, {"fused": False}, {"fall_back_to_code": True}])
def test_a_note_in_the_vocabulary_is_a_warning_until_rare_words_are_left_out(tmp_path, settings):
    write(tmp_path, [event("NOTE", text="Mrs Smith slept. " * 20), event("cam", text="yes")])
    warning = warned(tmp_path, **settings)["free_text"]
    assert "1 distinct text of over 200 characters from text_value: NOTE (1)" in warning.message
    assert "Smith" not in warning.message
    assert not warned(tmp_path, min_training_subjects=5, **settings)


def test_very_many_texts_in_the_vocabulary_are_a_warning(tmp_path):
    write(tmp_path, [event("ORDER", text=f"no. {n}") for n in range(50_001)])
    assert warned(tmp_path)["free_text"].count == 50_001
    assert not warned(tmp_path, min_training_subjects=5)


def test_a_pattern_is_no_mistake_because_a_batch_lacks_its_code(tmp_path):
    write(tmp_path, [event("x", value=1.0), event("y", value=1.0)])
    learned = tuned(tmp_path, bins_by_code={"x": 2}).tokenizer
    assert "unmatched_patterns" in warned(tmp_path, bins_by_code={"X": 2})
    write(tmp_path, [event("y", value=1.0)])
    frozen = learned.from_yaml(learned.to_yaml())
    frozen.get_all()
    assert not any(notice.needs_action for notice in frozen.notices)


@pytest.mark.parametrize("settings", [{}, {"value_ranges": {"k": [3.9, 4.8]}}])
def test_the_steps_read_a_frame_of_other_types_as_a_whole_run_does(tmp_path, settings):
    day = datetime(2024, 1, 10)
    values = [3.5, 3.9, 4.1, 4.3, 4.8]
    write(tmp_path, [event("k", day, value) for value in values], values=pl.Float64)
    settings = settings | {"n_bins": 4, "include_numeric_values": True, "insert_clocks": True}
    whole = tuned(tmp_path, **settings)
    steps = Tokenizer(processed_data_home=tmp_path, **settings)
    frame = pl.scan_parquet(tmp_path / "meds.parquet").cast(
        {"code": pl.Categorical, "time": pl.Date}
    )
    assert steps.get_bins(frame).equals(whole.tokenizer.bins)
    bins = steps.bin_data(frame).collect()["binned_value"].to_list()
    assert bins == (
        [None, "Q0", "Q1", "Q3", "Q3"]
        if "value_ranges" in settings
        else ["Q0", "Q1", "Q2", "Q3", "Q3"]
    )
    events = steps.insert_time_spacers(steps.bin_data(steps.add_clocks(steps.add_ends(frame))))
    timelines = steps.tokenize_data(steps.get_pretokenized(events)).collect()
    assert spell(steps, timelines) == whole.words
    assert timelines.equals(whole.timelines)


@pytest.mark.parametrize("fused", [True, False])
def test_the_clif_demo_draws_no_warning_but_for_an_unfused_q0(shared, fused):
    assert set(warned(shared / "data/clif_demo/collated", fused=fused)) <= (
        set() if fused else {"values_without_breaks"}
    )
