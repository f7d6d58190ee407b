"""Under a frozen tokenizer, nothing that follows the prediction time reaches the past."""

import random

import polars as pl
import pytest

from tests.events.tiny import after, event, write, write_splits
from tests.training.woven import COMPUTE, WORDS, Weave, corpus, tokenize
from tokenloom.events.folder import tokenize_folder
from tokenloom.io.collated import Collated
from tokenloom.io.publishing import publish
from tokenloom.training.labels.jobs import write_labels
from tokenloom.training.labels.settings import load_winnowing

SUBJECTS = [f"s{number}" for number in range(60)]
CUT = 24 * 60  # times are minutes from noon
TICK = 1 / 60_000_000
BEFORE = [TICK, 3, 240, 600, CUT - 240, CUT - 7, CUT - TICK]
AFTER = [CUT + wait for wait in (TICK, 1, 20, 240, 3_000, 20_000)]


def happenings(draw, subject, minutes, codes):
    """Some events and some notes, perhaps none, at times drawn from `minutes`."""
    times = [after(minutes=minute) for minute in minutes]
    events = [
        event(draw.choice(codes), time, draw.choice([None, draw.gauss(0, 9)]), subject=subject)
        for time in draw.choices(times, k=draw.randrange(6))
    ]
    notes = [
        (subject, time, " ".join(draw.choices(WORDS, k=draw.randint(1, 12))))
        for time in draw.choices(times, k=draw.randrange(4))
    ]
    return events, notes


def world(folder, by_trigger, future_seed):
    """Every world has the same pasts. The cut's own instant is past only with a trigger."""
    past, future, events, notes = random.Random(0), random.Random(future_seed), [], []
    before, later = ([*BEFORE, CUT], AFTER) if by_trigger else (BEFORE, [CUT, *AFTER])
    for subject in SUBJECTS:
        events += [event("ADMIT", subject=subject), event("SEX", None, subject=subject)]
        if past.random() < 0.3:
            events.append(event("MEDS_BIRTH", after(days=-9), subject=subject))
        if by_trigger:
            events.append(event("ICU", after(minutes=CUT), subject=subject))
        else:  # a cut by time labels only the records that go on
            events.append(event("HR", after(minutes=future.choice(AFTER)), subject=subject))
        drawn = [happenings(past, subject, before, ["HR", "BP", "DEAD"])]
        if future.random() < 0.7:
            codes = ["HR", "BP", "DEAD", "ICU", f"NEW{future_seed}"]
            drawn.append(happenings(future, subject, later, codes))
        for own_events, own_notes in drawn:
            events += own_events
            notes += own_notes
    folder.mkdir()
    write(folder / "events", events)
    starts = [after()] * len(SUBJECTS)
    write_splits(folder / "events", dict.fromkeys(SUBJECTS, "train"), start_time=starts)
    return folder / "events", corpus(folder / "notes", notes)


def labelled(events, notes, frozen, threshold):
    tokenize_folder(events, frozen, COMPUTE)
    woven = Weave(events, frozen, [notes], events.parent / "woven")
    config = {"outcome_tokens": ["DEAD"], "threshold": threshold, "splits": ["train"]}
    settings, folder = load_winnowing(config), events.parent / "labels"
    timelines = woven.folder / "tokens_times.parquet"
    with publish(folder) as staging:
        write_labels(
            Collated.in_folder(events), timelines, woven.learned, settings, staging, COMPUTE
        )
    rows = pl.read_parquet(folder / "train_for_inference.parquet").sort("subject_id")
    return rows, woven.learned.lookup.words


@pytest.mark.parametrize(
    "threshold",
    [{"duration_s": CUT * 60}, {"after_start_time_s": CUT * 60}, {"first_occurrence": "ICU"}],
    ids=lambda threshold: next(iter(threshold)),
)
@pytest.mark.parametrize("clocks", [(0, 12), (5, 17)], ids=["clock_at_cut", "none_at_cut"])
def test_later_events_and_notes_never_change_the_past(tmp_path, threshold, clocks):
    by_trigger = "first_occurrence" in threshold
    worlds = [world(tmp_path / str(seed), by_trigger, seed) for seed in (1, 2, 3)]
    frozen = tokenize(worlds[0][0], insert_spacers=True, insert_clocks=True, clocks=clocks)
    (first, words), *others = [labelled(*each, frozen, threshold) for each in worlds]

    assert first["prediction_time"].to_list() == [after(minutes=CUT)] * len(SUBJECTS)
    for side in ("tokens_past", "tokens_future"):
        kinds = {words[token].split("//")[0] for tokens in first[side] for token in tokens}
        assert {"NOTE", "TIME", "CLCK"} <= kinds
    past = ["subject_id", "prediction_time", "tokens_past", "s_elapsed_past", "DEAD_past"]
    for other, _ in others:
        assert other.select(past).rows() == first.select(past).rows()
        assert (other["tokens_future"] != first["tokens_future"]).mean() > 0.5
