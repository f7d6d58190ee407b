"""What is decided from a URL alone, with no store to ask."""

import pickle

import pytest

from tests.cli.test_tokenize import collated, run  # noqa: F401
from tokenloom import Project, TokenloomError
from tokenloom.io import object_storage
from tokenloom.io.object_storage import source_path
from tokenloom.text import preprocess_corpus, save_bundle

SECRET = "wJalr/XUtn+FEMIK7MDENGbPxRfiCYzzzzzzzzzz"
WITH_SECRETS = [
    f"s3://AKIAIOSFODNN7ZZZZZZZ:{SECRET}@hospital/raw",
    f"az://container/raw?sv=2024&sig={SECRET}",
    f"https://me:{SECRET}@example.org/raw",
]


@pytest.fixture(autouse=True)
def no_store(monkeypatch, tmp_path):
    monkeypatch.setattr(object_storage, "connect", lambda *_: pytest.fail("it tried to connect"))
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("typed", ["s3://b/raw/a b", "S3://b/raw/a b/", " s3://b//raw/./a b "])
def test_spellings_of_one_url_are_one_path(typed):
    assert str(source_path(typed)) == "s3://b/raw/a b"
    assert pickle.loads(pickle.dumps(source_path(typed))) == source_path("s3://b") / "raw" / "a b"


@pytest.mark.parametrize(
    ("typed", "cause"),
    [
        ("s3://", "bucket's name"),
        ("s3:///raw", "bucket's name"),
        ("s3://host:9000/bucket", "AWS_ENDPOINT_URL"),
        ("s3://bucket/raw?region=eu-west-1", "environment variables"),
        ("hdfs://cluster/raw", "s3://, gs:// or az://"),
    ],
)
def test_a_url_that_cannot_be_read_is_refused(typed, cause):
    with pytest.raises(TokenloomError, match=cause):
        source_path(typed)


@pytest.mark.parametrize("url", WITH_SECRETS)
@pytest.mark.parametrize(
    "text",
    [
        "datasets: {a: {meds: 'URL'}}",
        "datasets: {a: 'URL'}",
        "datasets: {a: {meds: data, code_map: 'URL'}}",
        "corpora: {a: {source: 'URL'}}",
        "corpora:\n  a: {source: 'URL'",
    ],
)
def test_a_project_file_s_secret_is_not_repeated(tmp_path, text, url):
    (tmp_path / "tokenloom.yaml").write_text(text.replace("URL", url))
    with pytest.raises(TokenloomError, match=r"tokenloom\.yaml") as refusal:
        Project.load(tmp_path)
    assert "wJalr" not in str(refusal.value)
    assert "AKIA" not in str(refusal.value)


@pytest.mark.parametrize("url", WITH_SECRETS)
@pytest.mark.parametrize(
    "command",
    [
        "collate -c clif -r URL -p out",
        "collate -c URL -r raw -p out",
        "import-meds URL -p out",
        "bundle URL -o out",
        "tokenize -p URL",
    ],
)
def test_a_command_s_secret_is_not_repeated(run, command, url):  # noqa: F811
    status, printed, errors = run(*command.replace("URL", url).split())
    assert status == 1
    assert "wJalr" not in printed + errors


@pytest.mark.parametrize(
    "command",
    [
        "collate -c clif -r events -p s3://b/out",
        "import-meds events -p gs://b/out",
        "export-meds -p events -o az://b/out",
        "tokenize -p s3://b/out",
        "bundle events -o s3://b/out",
        "init s3://b/out",
        "demo s3://b/out",
        "run --project s3://b/out",
    ],
)
def test_a_bucket_is_refused_as_an_output(run, tmp_path, command):  # noqa: F811
    collated(tmp_path / "events")
    status, _, errors = run(*command.split())
    assert status == 1
    assert "stay on a file system" in errors
    assert [path.name for path in tmp_path.iterdir()] == ["events"]


def test_python_refuses_a_bucket_as_an_output_too(tmp_path):
    with pytest.raises(TokenloomError, match="stay on a file system"):
        save_bundle(preprocess_corpus(["a note"]), "s3://b/bundle")
    (tmp_path / "tokenloom.yaml").write_text("{output: 's3://b/out', datasets: {a: {meds: a}}}")
    with pytest.raises(TokenloomError, match=r"output: .*stay on a file system"):
        Project.load(tmp_path)
