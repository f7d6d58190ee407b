"""The path from clinical notes to a model, followed from its first block to its last."""

import pytest

from tests.docs import pages

pytestmark = pytest.mark.slow


def test_notes_become_tagged_windows_tensors_and_timelines(tmp_path):
    names = pages.follow("paths/notes.md", tmp_path)
    project, windows = names["project"], names["windows"]

    assert names["text"].tags_to_spans(windows, names["tags"], names["names"]) == names["marked"]
    assert set(names["items"][0]) == {"input_ids", "attention_mask", "labels"}
    assert project.text_export("ward_notes", split="held_out").subject_ids == ["n3"]

    marker = project.trace("s1", 2, "ward")
    assert (marker.corpus, marker.document_id, marker.raw_start) == ("ward_notes", "n1", None)
    assert project.trace("s1", 1, "ward") is None
    assert names["found"].subword_position == 4
