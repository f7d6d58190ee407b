import pytest
import yaml

from tests.project.hospitals import build, stale, write_dataset, write_project
from tests.sources.test_meds_import import ONE, write_meds
from tokenloom import Project, TokenloomError

COLLATION = {
    "subject_id": "id",
    "reference": {"table": "stays", "start_time": "start"},
    "entries": [
        {"table": "labs", "code": "test", "time": "at"},
        {"table": "drugs", "code": "drug", "time": "at", "optional": True},
    ],
}
LABS = "id,test,at\n1,na,2020-01-01 10:00\n"


def load(folder, **datasets):
    (folder / "tokenloom.yaml").write_text(yaml.safe_dump({"datasets": datasets, "tokenizers": {}}))
    return Project.load(folder)


@pytest.fixture
def tables(tmp_path):
    (tmp_path / "raw/labs").mkdir(parents=True)
    (tmp_path / "raw/stays.csv").write_text("id,start\n1,2020-01-01\n2,2020-01-02\n")
    (tmp_path / "raw/labs/0.csv").write_text(LABS)
    project = load(tmp_path, a={"tables": "raw", "collation": COLLATION})
    build(project)
    return project


@pytest.mark.parametrize(
    ("file", "text", "steps"),
    [
        ("labs/1.csv", LABS, ["meds[a]"]),
        ("drugs.csv", "id,drug,at\n", ["meds[a]"]),
        ("unused.csv", LABS, []),
        ("stays.csv", "id,start\n1,2020-01-01\n", ["meds[a]", "subject_splits[a]"]),
    ],
)
def test_a_raw_file_outdates_only_the_steps_that_read_it(tables, file, text, steps):
    (tables.folder / "raw" / file).write_text(text)
    assert build(tables) == steps


@pytest.mark.parametrize(
    ("change", "steps"),
    [
        ({}, []),
        ({"subject_splits": {"train_frac": 0.5}}, ["subject_splits[a]"]),
        ({"entries": COLLATION["entries"][:1]}, ["meds[a]"]),
        ({"default_timezone": "Asia/Tokyo"}, ["meds[a]", "subject_splits[a]"]),
    ],
)
def test_a_setting_outdates_only_the_steps_that_it_affects(tables, change, steps):
    (tables.folder / "c.yaml").write_text(yaml.safe_dump(COLLATION | change))
    assert list(stale(load(tables.folder, a={"tables": "raw", "collation": "c.yaml"}))) == steps


def test_a_missing_folder_fails_only_its_own_steps(tmp_path):
    write_dataset(tmp_path / "ready")
    datasets = {"a": {"tables": "x", "collation": "clif"}, "b": {"meds": "y"}}
    with pytest.raises(TokenloomError) as raised:
        load(tmp_path, **datasets, c={"collated": "ready"}).run()
    assert sorted(raised.value.summary.built) == ["meds[c]", "subject_splits[c]"]
    assert len(raised.value.summary.failed) == 4


def test_a_new_shard_or_text_setting_outdates_the_events_but_not_supplied_splits(tmp_path):
    supplied = {"subject_id": [1], "split": ["train"]}
    write_meds(tmp_path / "m", {"data/0": ONE, "metadata/subject_splits": supplied})
    project = load(tmp_path, a={"meds": "m"})
    build(project)
    write_meds(tmp_path / "m", {"data/1": ONE})
    assert build(project) == ["meds[a]"]
    assert build(load(tmp_path, a={"meds": "m", "text_value": "never"})) == ["meds[a]"]


def test_descriptions_join_once_and_go_when_the_source_changes_kind(tmp_path):
    codes = {"code": ["A", "A"], "description": [None, "Albumin"]}
    write_meds(tmp_path / "m", {"data/train/0": ONE, "metadata/codes": codes})
    project = load(tmp_path, a={"meds": "m"})
    build(project)
    query = "SELECT description FROM events LEFT JOIN codes USING (dataset, code)"
    assert project.sql(query).rows() == [("Albumin",)]
    project = write_project(tmp_path)
    build(project)
    assert project.sql("FROM codes").is_empty()
    assert not (tmp_path / "out/datasets/a/collation_report.json").exists()
