"""Under a frozen tokenizer, changing anything after a prediction time never changes its item."""

import random

import numpy as np
import polars as pl
import pytest

from tests.events.tiny import after, event, write
from tests.training.test_no_leakage import happenings
from tests.training.woven import COMPUTE, Weave, corpus
from tokenloom import TimelineDataset
from tokenloom.events.folder import tokenize_folder
from tokenloom.events.settings import load_settings
from tokenloom.io.collated import Collated
from tokenloom.io.publishing import publish
from tokenloom.training.export import write_export
from tokenloom.training.tasks.jobs import write_task_labels
from tokenloom.training.tasks.label_files import LabelFiles

SUBJECTS = [str(number) for number in range(80)]
TICK, DAY = 1 / 60_000_000, 24 * 60  # times are minutes from noon
GAPS = [TICK, 1, 7, 240, 700, 3 * DAY, 40 * DAY]
SETTINGS = {
    "whole_patient": ("whole_patient", ["include_numeric_values=true"]),
    "clocks": (None, ["insert_clocks=true", "insert_spacers=true", "clocks=[0,12]"]),
    "everything": ("whole_patient", ["insert_clocks=true", "clocks=[5]"]),
}
OPTIONS = [{}, {"window": 5}, {"window": 12, "repeat_static": True}]


def world(folder, future_seed):
    """Every world has the same pasts and labels. With no seed, nothing follows them."""
    past, future, events, notes, labels = random.Random(0), random.Random(future_seed), [], [], []
    for subject in SUBJECTS:
        cut = past.choice([0, 500, DAY, 2 * DAY + 1])
        # Some have a birthday soon after the cut, so that a later event brings a new age.
        birth = after(days=past.choice([-9, -360, -3650]))
        events += [event("MEDS_BIRTH", birth, subject=subject), event("SEX", None, subject=subject)]
        events.append(event("ADMIT", after(days=-4), subject=subject))
        before = [cut - gap for gap in [0, *GAPS[:-1]]]
        drawn = [happenings(past, subject, before, ["HR", "BP", f"RARE{subject}"])]
        if future_seed:
            codes = ["HR", "BP", "MEDS_DEATH", f"NEW{future_seed}"]
            drawn.append(happenings(future, subject, [cut + gap for gap in GAPS], codes))
        for own_events, own_notes in drawn:
            events += own_events
            notes += own_notes
        # An earlier label too, since a subject's other labels must not matter.
        labels += [(subject, after(minutes=cut - back), True) for back in (0, past.choice(GAPS))]
    folder.mkdir()
    write(folder / "events", events, dict.fromkeys(SUBJECTS, "train"))
    columns = ["subject_id", "prediction_time", "boolean_value"]
    pl.DataFrame(labels, columns, orient="row").write_parquet(folder / "labels.parquet")
    return folder, corpus(folder / "notes", notes)


@pytest.fixture(scope="module")
def worlds(tmp_path_factory):
    home = tmp_path_factory.mktemp("worlds")
    return [world(home / str(seed), seed) for seed in (1, 2, None)]


def opened(source, notes, frozen, output):
    """Tokenize a world, label it and export it. Give a dataset for each of OPTIONS."""
    dataset, timelines = Collated.in_folder(source / "events"), source / "events"
    learned = tokenize_folder(timelines, frozen, COMPUTE)[0]
    if notes:
        woven = Weave(timelines, frozen, [notes], output / "woven")
        timelines, learned = woven.folder, woven.learned
    timelines, task = timelines / "tokens_times.parquet", LabelFiles(source / "labels.parquet")
    with publish(output / "labels") as staging:
        write_task_labels(dataset, timelines, learned, task, "task", staging, COMPUTE)
    with publish(output / "export") as staging:
        write_export(timelines, dataset.splits, learned, staging, COMPUTE)
    labels = output / "labels"
    return [TimelineDataset(output / "export", labels=labels, **each) for each in OPTIONS], learned


@pytest.mark.parametrize("with_notes", [False, True], ids=["events", "notes"])
@pytest.mark.parametrize("name", SETTINGS)
def test_nothing_after_the_prediction_time_changes_an_item(worlds, tmp_path, name, with_notes):
    frozen = tokenize_folder(worlds[0][0] / "events", load_settings(*SETTINGS[name]), COMPUTE)[0]
    (first, learned), *others = [
        opened(source, notes if with_notes else None, frozen, tmp_path / source.name)
        for source, notes in worlds
    ]
    for datasets, _ in others:
        assert not np.array_equal(datasets[0].tokens, first[0].tokens)
        for data, expected in zip(datasets, first, strict=True):
            assert len(data) == 2 * len(SUBJECTS)
            np.testing.assert_equal(data.collate(list(data)), expected.collate(list(expected)))

    # An item that dropped too much would pass the above. With no future, it is its whole past.
    whole = others[-1][0][0]
    latest = whole.labels.with_row_index().unique("subject_id", keep="last")
    lost = [
        count - len(whole[row]["tokens"]) for row, count in latest["index", "past_tokens"].rows()
    ]
    assert np.mean(np.equal(lost, 0)) >= (0.7 if name == "everything" else 1)
    batch = whole.collate(list(whole))
    assert (batch["times"] <= batch["prediction_time"][:, None]).all()
    kinds = {learned.lookup.words[token].split("//")[0] for token in batch["tokens"].flat}
    assert "TIME" in kinds and "EOS" not in kinds
    assert ("NOTE" in kinds, "CLCK" in kinds) == (with_notes, name != "whole_patient")
