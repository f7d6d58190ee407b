import json
import subprocess
import sys
from contextlib import contextmanager

import dagster as dg
import duckdb
import pytest
from tokenloom.assets.definitions import project_definitions

from tests.assets.runs import run
from tests.project.hospitals import build, snapshot, write_dataset, write_project
from tokenloom import Project, TokenloomError
from tokenloom.project.outputs import write_warehouse
from tokenloom.support.errors import TokenloomWarning
from tokenloom.views.query import VIEWS

pytestmark = pytest.mark.slow

CLIENT = """
import json, sys, duckdb
connection = duckdb.connect(sys.argv[1], read_only=sys.argv[2] == "True")
for query in sys.stdin:
    print(json.dumps(connection.execute(query).fetchall()), flush=True)
"""
CODES = "SELECT DISTINCT split_part(word, '_', 1) FROM tokens WHERE word LIKE 'LAB%' ORDER BY 1"


def ask(project, query):
    with duckdb.connect(project.output / "tokenloom.duckdb", read_only=True) as connection:
        return connection.sql(query).fetchall()


@contextmanager
def client(project, read_only):
    """Another process that holds the file open, from another folder."""
    command = [sys.executable, "-c", CLIENT, project.output / "tokenloom.duckdb", str(read_only)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=project.folder / "data", **pipes) as process:

        def send(query):
            print(query, file=process.stdin, flush=True)
            return json.loads(process.stdout.readline())

        yield send


@pytest.fixture
def project(tmp_path):
    project = write_project(tmp_path / "it's [here]")
    build(project)
    write_warehouse(project._pipeline.config)
    return project


def test_the_file_holds_commented_views_only_in_an_old_format(project):
    views = ask(project, "SELECT view_name FROM duckdb_views() WHERE NOT internal AND comment > ''")
    assert {name for (name,) in views} == {view.name for view in VIEWS} | {"left_out"}
    assert ask(project, "FROM duckdb_columns() WHERE NOT internal AND comment IS NULL") == []
    assert ask(project, "FROM duckdb_tables()") == []
    header = (project.output / "tokenloom.duckdb").read_bytes()[8:20]
    assert header == b"DUCK" + (64).to_bytes(8, "little")


def test_the_file_is_left_alone_unless_it_is_damaged(project):
    before = snapshot(project.output)
    run(project)
    assert snapshot(project.output) == before
    (project.output / "tokenloom.duckdb").write_text("cut short")
    run(project)
    assert ask(project, CODES) == [("LAB//a",)]


def test_a_moved_project_works_after_a_run_that_builds_nothing(project, tmp_path):
    moved = Project.load(project.folder.rename(tmp_path / "moved"))
    assert not run(moved).built
    assert ask(moved, CODES) == [("LAB//a",)]


@pytest.mark.parametrize("read_only", [True, False])
def test_an_open_client_gets_right_words_at_every_step_of_a_refresh(project, read_only):
    with client(project, read_only) as send:
        assert send(CODES) == [["LAB//a"]]
        if not read_only:
            send("CREATE VIEW mine AS SELECT 1")
        write_dataset(project.folder / "data/a", code="LAB//new")
        project = write_project(project.folder, ["a", "b"])
        for step in ("meds", "subject_splits", "bins", "lookup"):
            build(project, step)
            write_warehouse(project._pipeline.config)
            assert send(CODES) == [["LAB//a"]]
            assert ask(project, CODES) == [("LAB//a",)]
        build(project, "tokens_times")
        assert send(CODES) == [["LAB//new"]]
        write_warehouse(project._pipeline.config)
        assert send(CODES) == [["LAB//new"]]
        assert ask(project, "FROM duckdb_views() WHERE view_name = 'mine'") == []
    assert ask(project, CODES) == [("LAB//b",), ("LAB//new",)]


def test_a_broken_dataset_keeps_its_words_though_its_tokenizer_was_learned_again(tmp_path):
    write_dataset(tmp_path / "data/b", code="LAB//a")
    tokenizers = {"t": {"train_on": ["a"], "apply_to": ["b"]}}
    project = write_project(tmp_path, ["a", "b"], tokenizers=tokenizers)
    build(project)
    write_warehouse(project._pipeline.config)
    query = "SELECT word FROM tokens WHERE dataset = 'b' ORDER BY subject_id, position"
    before = ask(project, query)
    write_dataset(tmp_path / "data/a", code="LAB//new")
    (tmp_path / "data/b/meds.parquet").write_text("cut short")
    with pytest.raises(TokenloomError, match=r"meds\.parquet"):
        run(project)
    assert ask(project, query) == before
    assert ask(project, CODES) == [("LAB//a",), ("LAB//new",)]
    assert ask(project, "SELECT count(*) FROM events WHERE dataset = 'b'") == [(3,)]
    assert ask(project, "SELECT DISTINCT dataset FROM tokens_times") == [("a",)]
    assert ask(project, "SELECT bool_or(contains(reason, 'b@t')) FROM left_out") == [(True,)]
    with pytest.warns(TokenloomWarning, match="b@t"):
        assert project.sql(query).rows() == before


def test_materialising_any_asset_updates_the_file_and_its_asset(tmp_path):
    project = write_project(tmp_path)
    definitions = project_definitions(project.folder)
    with dg.DagsterInstance.ephemeral() as instance:
        job = definitions.resolve_job_def("ingest_dataset")
        job.execute_in_process(instance=instance, partition_key="a")
        assert instance.get_latest_materialization_event(dg.AssetKey("warehouse"))
    assert ask(project, "SELECT count(*) FROM events") == [(3,)]
    (project.output / "tokenloom.duckdb").unlink()
    dg.materialize([definitions.resolve_assets_def("warehouse")])
    assert ask(project, "SELECT count(*) FROM subject_splits") == [(2,)]


def test_a_file_that_cannot_be_written_is_named(tmp_path):
    project = write_project(tmp_path)
    (project.output / "tokenloom.duckdb").mkdir(parents=True)
    with pytest.raises(TokenloomError, match=r"tokenloom\.duckdb is a folder"):
        write_warehouse(project._pipeline.config)
