"""A run that stops between publishing a tokenizer and copying it loses neither it nor the last."""

import shutil

import pytest

from tests.project.hospitals import build, write_dataset, write_project
from tokenloom.project.pinning import TokenizerStore
from tokenloom.project.pipeline import Pipeline
from tokenloom.project.runner import run_pipeline
from tokenloom.project.stage import Output
from tokenloom.project.stages.tokenizers import LOOKUP


def store_in(project):
    return TokenizerStore(Output(LOOKUP, "a", project / "out"))


def stop_before_the_copy(folder):
    """Build as far as the lookup's publication, and give the bytes of its tokenizer.yaml."""

    def stop(*_):
        raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(TokenizerStore, "protect", stop)
        build(write_project(folder))
    return store_in(folder).file.read_bytes()


@pytest.mark.parametrize("spare", ["absent", "older", "damaged"])
def test_the_next_run_makes_a_spare_that_a_pin_restores(tmp_path, spare):
    store = store_in(tmp_path)
    if spare != "absent":
        build(write_project(tmp_path), "meds", "subject_splits", "bins", "lookup")
    if spare == "older":
        write_dataset(tmp_path / "data/a", code="LAB//new")
    if spare == "damaged":
        (store.spare / store.file.name).write_text("lookup: {")
    published = stop_before_the_copy(tmp_path)
    assert "lookup[a]" in run_pipeline(Pipeline(tmp_path)).fresh

    shutil.rmtree(store.folder)
    write_dataset(tmp_path / "data/a", code="LAB//later")
    pinned = write_project(tmp_path, tokenizers={"a": {"train_on": ["a"], "pinned": True}})
    build(pinned, "bins", "lookup")
    assert store.file.read_bytes() == published


def test_a_tokenizer_that_never_had_a_spare_is_kept_when_it_is_replaced(tmp_path):
    published = []
    for code in ("LAB//first", "LAB//second", "LAB//third"):
        write_dataset(tmp_path / "data/a", code=code)
        published.append(stop_before_the_copy(tmp_path))
    assert len(set(published)) == 3
    assert {path.read_bytes() for path in store_in(tmp_path).files()} == set(published)
