"""The commands for folders, given a project's."""

import pytest

from tests.cli.test_tokenize import collated, run  # noqa: F401
from tests.project.hospitals import build, write_project


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    build(project := write_project(tmp_path_factory.mktemp("project")))
    return project


@pytest.mark.parametrize("place", [".", "out/timelines/a@a", "out/datasets/a", "out/tokenizers/a"])
@pytest.mark.parametrize(("command", "advice"), [("export", "exports/"), ("winnow", "`tasks`")])
def test_the_advice_is_the_projects_own_way(project, run, tmp_path, place, command, advice):  # noqa: F811
    status, _, error = run(command, "-p", project.folder / place, "-o", tmp_path / "new")
    assert (status, advice in error, "on it first" in error) == (1, True, False)
    assert not (tmp_path / "new").exists()


def test_any_other_folder_is_to_be_tokenized_first(run, tmp_path):  # noqa: F811
    assert "tokenize` on it first" in run("winnow", "-p", collated(tmp_path / "plain"))[2]
