"""The path from raw MIMIC-IV and OMOP tables to a classifier, followed block by block."""

import polars as pl
import pytest

from tests.docs import pages

pytestmark = pytest.mark.slow


def test_raw_tables_become_a_classifier_that_scores_one_patient(shared, tmp_path):
    torch = pytest.importorskip("torch")
    torch.set_num_threads(1)  # its idle threads spin, which slows the tests that run beside this
    (tmp_path / "data").mkdir()
    for name, folder in {"mimic_iv_demo": "mimic-iv", "omop_synthea": "omop"}.items():
        (tmp_path / "data" / folder).symlink_to(shared / "data" / name)
    made = pages.follow("paths/whole-patient.md", tmp_path)

    # The figure is of patients that the model never saw, and Mann and Whitney's formula agrees.
    labels = made["held_out"].labels
    assert set(labels["subject_id"]).isdisjoint(made["train"].labels["subject_id"])
    assert labels.filter("value")["subject_id"].n_unique() == 7
    ranks = pl.Series(made["scores"]).rank().filter(labels["value"])
    area = (ranks.mean() - (len(ranks) + 1) / 2) / (len(labels) - len(ranks))
    assert made["auroc"](made["scores"], made["labels"]) == pytest.approx(area)

    # At every held-out discharge, `encode` gives the tokens that the model was tested on.
    events = made["project"].events("mimic").collect()
    for item, label in zip(made["held_out"], labels.iter_rows(named=True), strict=True):
        own = events.filter(subject_id=label["subject_id"])
        past = made["tokenizer"].encode(own, until=label["prediction_time"])
        assert past.tokens[-256:].tolist() == item["tokens"][item["mask"]].tolist()
