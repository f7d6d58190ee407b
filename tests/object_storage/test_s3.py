"""Sources in a real S3 server, reached through a proxy that counts downloads and cuts them."""

import gzip
import re
import shutil
from itertools import count

import dagster as dg
import polars as pl
import pytest
from tokenloom.assets.definitions import project_definitions
from tokenloom.assets.launch import open_instance

from tests.assets.test_refresh import versions
from tests.cli.test_tokenize import run  # noqa: F401
from tests.object_storage import servers
from tests.object_storage.mocks import Proxy, files_in, serving
from tests.object_storage.servers import project_of, put, upload
from tests.project.hospitals import build, snapshot, stale, write_dataset
from tests.training.test_tasks import write_labels
from tokenloom import TokenloomError
from tokenloom.io import object_stores
from tokenloom.project.status import Freshness
from tokenloom.sources.meds.exporting import export_folder
from tokenloom.support.compute import Compute
from tokenloom.text.documents import source_files

pytestmark = pytest.mark.slow

COLLATION = {
    "subject_id": "id",
    "default_timezone": "UTC",
    "reference": {"table": "stays", "start_time": "admitted"},
    "entries": [
        {"table": table, "prefix": "LAB", "code": "test", "time": "at", "numeric_value": "n"}
        for table in ("labs", "icu/vitals")
    ],
}


def labs(value=5):
    rows = "".join(f"{n % 10},Urea,2020-01-02 08:{n:02},{value}\n" for n in range(50))
    return f"id,test,at,n\n{rows}".encode()


def write_tables(folder):
    (folder / "icu").mkdir(parents=True)
    stays = "id,admitted\n" + "".join(f"{n},2020-01-01\n" for n in range(10))
    (folder / "STAYS.csv.gz").write_bytes(gzip.compress(stays.encode()))
    (folder / "labs.csv").write_bytes(labs())
    vitals = pl.read_csv(labs(70), try_parse_dates=True).drop("test")
    for name in ("heart%20rate", "pression artérielle+"):
        vitals.write_parquet(folder / f"icu/vitals/test={name}/part-0.parquet", mkdir=True)
    (folder / "icu/vitals/_SUCCESS").touch()


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    if not shutil.which("weed"):
        pytest.skip("weed, the S3 server of conda-forge's seaweedfs, is not on the PATH")
    with pytest.MonkeyPatch.context() as patch:
        servers.only_loopback(patch)
        with servers.seaweed(tmp_path_factory.mktemp("seaweed")) as started:
            yield started


@pytest.fixture
def client(server):
    return server[1]


@pytest.fixture(autouse=True)
def proxy(server, monkeypatch):
    state = {"upstream": server[0], "queries": [], "downloads": [], "cuts": lambda _: False}
    with serving(Proxy, **state) as started:
        monkeypatch.setenv("AWS_ENDPOINT_URL", started.url)
        yield started


@pytest.fixture
def prefix(client, tmp_path):
    """Where the tables in `tmp_path / "raw"` are in the bucket."""
    write_tables(tmp_path / "raw")
    upload(client, tmp_path.name, files_in(tmp_path / "raw"))
    return tmp_path.name


@pytest.fixture
def project(prefix, tmp_path):
    dataset = {"tables": f"s3://hospital/{prefix}", "collation": COLLATION}
    return project_of(tmp_path / "project", datasets={"a": dataset}, tokenizers={})


def values(project):
    return sorted(project.events("a").collect()["numeric_value"].unique())


def outputs(folder):
    """Manifests tell a hash from a version mark, and the warehouse names its folder."""
    return {
        name: re.sub(rb'"?(created_dttm|created_at)"?: .*', b"", content)
        for name, content in files_in(folder).items()
        if not re.search(r"\.manifest\.json|warehouse|\.duckdb|\.lock", name)
    }


def test_every_kind_of_source_gives_the_same_files_and_an_idle_run_downloads_nothing(
    client,
    proxy,
    tmp_path,
    run,  # noqa: F811
):
    data = tmp_path / "data"
    write_tables(data / "raw")
    write_dataset(data / "collated")
    export_folder(data / "collated", data / "meds", Compute())
    (data / "notes/2020").mkdir(parents=True)
    for name in ("10.txt", "9.txt", "2020/a b.txt", ".hidden.txt", "scan.pdf"):
        (data / "notes" / name).write_text(f"The note {name}.")
    pl.DataFrame({"text": ["No fever.", "A cough."]}).write_ndjson(data / "notes.jsonl")
    upload(client, "all", files_in(data))

    def built(name, home):
        datasets = {kind: {kind: f"{home}/{kind}"} for kind in ("collated", "meds")}
        datasets["tables"] = {"tables": f"{home}/raw/", "collation": COLLATION}
        corpora = {"glob": f"{home}/notes/**/*.txt", "file": f"{home}/notes.jsonl"}
        corpora = {name: {"source": source} for name, source in corpora.items()}
        tokenizers = {"t": {"train_on": ["tables"]}}
        project = project_of(
            tmp_path / name, datasets=datasets, corpora=corpora, tokenizers=tokenizers
        )
        build(project)
        return project

    disk, bucket = built("disk", data), built("bucket", "s3://hospital/all")
    assert outputs(bucket.output) == outputs(disk.output)
    assert bucket.events("tables").collect().height == 150
    ids = bucket.documents("glob").collect()["document_id"]
    assert ids.to_list() == ["9.txt", "10.txt", "2020/a b.txt"]

    assert proxy.downloads
    proxy.downloads.clear()
    shutil.rmtree(bucket.folder / ".tokenloom/hashes")
    assert bucket.run().built == []
    assert "stale" not in run("status", "--project", bucket.folder)[1]
    assert proxy.downloads == []
    written = b"".join(files_in(bucket.folder).values())
    assert servers.KEY.encode() not in written
    assert servers.SECRET.encode() not in written

    for name, home in {"disk": data, "bucket": "s3://hospital/all"}.items():
        out = tmp_path / f"{name}-commands"
        assert run("import-meds", f"{home}/meds", "-p", out / "imported")[0] == 0
        assert run("export-meds", "-p", f"{home}/collated", "-o", out / "exported")[0] == 0
        assert run("bundle", f"{home}/notes/*.txt", f"{home}/notes.jsonl", "-o", out / "b")[0] == 0
    assert outputs(tmp_path / "bucket-commands") == outputs(tmp_path / "disk-commands")


def test_a_listing_of_several_pages_is_read_whole(client, proxy):
    names = [f"{n}.txt" for n in range(1005)]
    upload(client, "many", dict.fromkeys(names, b""))
    assert [path.name for path in source_files("s3://hospital/many")] == names
    assert any("continuation-token" in query for query in proxy.queries)


def test_an_object_of_the_same_size_and_second_is_noticed_and_observed(client, prefix, project):
    project.run()
    source = project_definitions(project.folder).resolve_assets_def("event_files")
    job = dg.Definitions([source], jobs=[dg.define_asset_job("look", [source])])
    put(client, f"{prefix}/labs.csv", labs())
    assert stale(project) == {}  # newer, with the same bytes: so times play no part
    put(client, f"{prefix}/labs.csv", labs(6))
    assert stale(project) == {"meds[a]": ["source labs.csv changed"]}
    with open_instance(project.folder) as instance:
        before = versions(instance, "event_files")
        job.resolve_job_def("look").execute_in_process(instance=instance, partition_key="a")
        assert versions(instance, "event_files") != before
    assert build(project) == ["meds[a]"]
    assert values(project) == [6, 70]


def test_a_check_lists_each_folder_once_and_the_next_sees_a_new_object(
    client, proxy, prefix, project, tmp_path
):
    build(project)
    [step] = (each for each in project._pipeline.steps if each.name == "meds")
    proxy.queries.clear()
    assert Freshness(project._pipeline.hashes).why_stale(step) == []
    listed = [query["prefix"] for query in proxy.queries if "prefix" in query]
    assert f"{prefix}/" in listed
    assert len(listed) == len(set(listed))
    part = (tmp_path / "raw/icu/vitals/test=heart%20rate/part-0.parquet").read_bytes()
    put(client, f"{prefix}/icu/vitals/test=new/part-0.parquet", part)
    assert list(stale(project)) == ["meds[a]"]


def test_a_refusal_fails_its_own_steps_and_loses_nothing(prefix, tmp_path, monkeypatch, run):  # noqa: F811
    write_dataset(tmp_path / "local")
    datasets = {"a": {"tables": f"s3://hospital/{prefix}", "collation": COLLATION}}
    build(project_of(tmp_path, datasets=datasets, tokenizers={}))
    project = project_of(tmp_path, datasets=datasets | {"b": {"collated": "local"}}, tokenizers={})
    before = snapshot(project.output / "datasets/a")
    with monkeypatch.context() as patch:
        patch.setenv("AWS_SECRET_ACCESS_KEY", "a-wrong-secret")
        with pytest.raises(TokenloomError, match="the store refused access") as refusal:
            project.run()
        status = run("status", "--project", tmp_path)[1]
    assert refusal.value.summary.built == ["meds[b]", "subject_splits[b]"]
    assert "its source cannot be checked" in status
    assert "the store refused access" in status
    assert b"a-wrong-secret" not in b"".join(files_in(tmp_path).values())
    assert snapshot(project.output / "datasets/a") == before
    assert stale(project) == {}


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("collate -c clif -r s3://absent/raw -p OUT", "The bucket s3://absent does not exist"),
        ("bundle s3://absent/*.txt -o OUT", "The bucket s3://absent does not exist"),
        ("collate -c clif -r s3://hospital/absent -p OUT", "s3://hospital/absent is not a folder"),
        ("import-meds s3://hospital/absent -p OUT", "s3://hospital/absent does not exist"),
        ("bundle s3://hospital/absent -o OUT", 'matches "s3://hospital/absent"'),
    ],
)
def test_what_is_missing_is_named(run, tmp_path, command, cause):  # noqa: F811
    status, _, errors = run(*command.replace("OUT", str(tmp_path / "out")).split())
    assert status == 1
    assert cause in errors


def test_a_dropped_connection_is_tried_again(proxy, project):
    requests = {}
    proxy.cuts = lambda path: next(requests.setdefault(path, count())) % 2 == 0
    build(project)
    assert len(requests) == 4
    assert project.events("a").collect()["numeric_value"].sum() == 50 * 5 + 100 * 70


@pytest.mark.parametrize("suffix", ["labs.csv", ".csv.gz", ".parquet"])
def test_a_connection_that_keeps_dropping_is_not_taken_for_damage(
    proxy, project, monkeypatch, suffix
):
    monkeypatch.setattr(object_stores, "S3_RETRIES", 2)
    proxy.cuts = lambda path: path.endswith(suffix)
    with pytest.raises(TokenloomError, match=f"{suffix} cannot be read: .* not answer in full"):
        build(project)
    assert not (project.output / "datasets/a/meds.parquet").exists()


@pytest.mark.parametrize("content", [labs(6), labs()[:100], None], ids=["same", "short", "gone"])
def test_an_object_that_changes_while_it_is_read_gives_no_result(
    client, proxy, prefix, project, content
):
    reads, key = count(), f"{prefix}/labs.csv"

    def change(path):
        if path.endswith(key) and next(reads) == 1:  # the first reads the header
            put(client, key, content) if content else client.delete_file(f"hospital/{key}")
        return False

    proxy.cuts = change
    with pytest.raises(TokenloomError, match=r"labs\.csv changed while it was being read"):
        build(project)
    assert not (project.output / "datasets/a/meds.parquet").exists()


def test_a_damaged_object_is_named_as_such(client, prefix, project):
    put(client, f"{prefix}/STAYS.csv.gz", gzip.compress(labs())[:-30])
    with pytest.raises(TokenloomError, match=r"s3://hospital/\w+/STAYS\.csv\.gz is cut short"):
        build(project)


def test_a_cluster_s_workers_read_the_bucket(project, prefix, tmp_path, run):  # noqa: F811
    build(project)
    (tmp_path / "collation.yaml").write_text(str(COLLATION))
    arguments = ["-c", tmp_path / "collation.yaml", "-r", f"s3://hospital/{prefix}"]
    status, _, errors = run("collate", *arguments, "-p", tmp_path, "--cluster=local", "--threads=1")
    assert (status, "no tasks for a cluster" in errors) == (0, False)
    assert pl.read_parquet(tmp_path / "meds.parquet").equals(project.events("a").collect())


def test_a_tasks_label_files_are_read_and_watched_in_a_bucket(client, tmp_path):
    write_dataset(tmp_path / "data")
    task = {"labels": f"s3://hospital/{tmp_path.name}/labels"}
    datasets = {"a": {"collated": str(tmp_path / "data")}}
    project = project_of(tmp_path / "project", datasets=datasets, tasks={"t": task})
    for subject in ("p1", "p2"):
        write_labels(tmp_path / f"up/labels/{subject}.parquet", [subject], [0])
        upload(client, tmp_path.name, files_in(tmp_path / "up"))
        assert "labels[t/a@a]" in build(project)
    assert project.labels("t", "a").collect()["past_tokens"].to_list() == [3, 2]
    assert stale(project) == {}
