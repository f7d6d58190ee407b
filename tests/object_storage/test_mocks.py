"""Google's and Azure's stores, as far as mocks of their protocols can show."""

import pytest

from tests.object_storage import mocks, servers
from tests.project.hospitals import build, stale, write_dataset
from tokenloom import TokenloomError

pytestmark = pytest.mark.slow

SIGNATURE = "c2lnbmF0dXJl"
AZURE = "AccountName=account;BlobEndpoint={}/account;"
STORES = {
    "google": ("gs", mocks.Google, "STORAGE_EMULATOR_HOST", "{}"),
    "azure_key": (
        "az",
        mocks.Azure,
        "AZURE_STORAGE_CONNECTION_STRING",
        f"{AZURE}AccountKey={servers.AZURE_KEY}",
    ),
    "azure_token": (
        "az",
        mocks.Azure,
        "AZURE_STORAGE_CONNECTION_STRING",
        f"{AZURE}SharedAccessSignature=sv=2024-05-04&sig={SIGNATURE}",
    ),
}


@pytest.mark.parametrize("store", STORES)
def test_a_project_is_built_and_follows_changes_and_refusals(tmp_path, monkeypatch, store):
    scheme, handler, variable, value = STORES[store]
    bucket = tmp_path / "bucket"
    write_dataset(bucket / "events")
    (bucket / "notes/old").mkdir(parents=True)
    (bucket / "notes/a.txt").write_text("No fever.")
    (bucket / "notes/old/b c.txt").write_text("A cough.")
    (bucket / "notes/marked").mkdir()
    (bucket / "notes/marked/d.txt").write_text("A rash.")
    servers.only_loopback(monkeypatch)
    with mocks.mocking(handler, bucket) as url:
        monkeypatch.setenv(variable, value.format(url))
        sections = {
            "datasets": {"a": {"collated": f"{scheme}://hospital/events"}},
            "corpora": {"notes": {"source": f"{scheme}://hospital/notes"}},
        }
        project = servers.project_of(tmp_path, tokenizers={}, **sections)
        build(project)
        assert project.events("a").collect()["numeric_value"].to_list() == [1, 2, 2]
        documents = project.documents("notes").select("document_id", "text").collect()
        expected = {"a.txt": "No fever.", "marked/d.txt": "A rash.", "old/b c.txt": "A cough."}
        assert dict(documents.rows()) == expected
        assert stale(project) == {}

        (bucket / "notes/a.txt").write_text("A fever..")
        assert build(project, "meds", "documents") == ["documents[notes]"]

        (bucket / "REFUSE").touch()
        with pytest.raises(TokenloomError, match="refused access") as refusal:
            build(project)
        assert SIGNATURE not in str(refusal.value)
