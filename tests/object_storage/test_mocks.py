"""Google's and Azure's stores, as far as mocks of their protocols can show."""

import pytest

from tests.object_storage import servers
from tests.project.hospitals import build, stale, write_dataset
from tokenloom import TokenloomError

pytestmark = pytest.mark.slow

SIGNATURE = "c2lnbmF0dXJl"
AZURE = "AccountName=account;BlobEndpoint={}/account;"
STORES = {
    "google": ("gs", servers.Google, "STORAGE_EMULATOR_HOST", "{}"),
    "azure_key": (
        "az",
        servers.Azure,
        "AZURE_STORAGE_CONNECTION_STRING",
        f"{AZURE}AccountKey={servers.AZURE_KEY}",
    ),
    "azure_token": (
        "az",
        servers.Azure,
        "AZURE_STORAGE_CONNECTION_STRING",
        f"{AZURE}SharedAccessSignature=sv=2024-05-04&sig={SIGNATURE}",
    ),
}


@pytest.mark.parametrize("store", STORES)
def test_a_project_is_built_and_follows_changes_and_refusals(tmp_path, monkeypatch, store):
    scheme, handler, variable, value = STORES[store]
    write_dataset(tmp_path / "files/events")
    objects = servers.files_in(tmp_path / "files")
    objects |= {"notes/a.txt": b"No fever.", "notes/old/b c.txt": b"A cough."}
    servers.only_loopback(monkeypatch)
    with servers.serving(handler, objects=objects, refuses=False) as mock:
        monkeypatch.setenv(variable, value.format(mock.url))
        sections = {
            "datasets": {"a": {"collated": f"{scheme}://hospital/events"}},
            "corpora": {"notes": {"source": f"{scheme}://hospital/notes"}},
        }
        project = servers.project_of(tmp_path, tokenizers={}, **sections)
        build(project)
        assert project.events("a").collect()["numeric_value"].to_list() == [1, 2, 2]
        documents = project.documents("notes").select("document_id", "text").collect()
        assert documents.rows() == [("a.txt", "No fever."), ("old/b c.txt", "A cough.")]
        assert stale(project) == {}

        objects["notes/a.txt"] = b"A fever.."
        assert build(project, "meds", "documents") == ["documents[notes]"]

        mock.refuses = True
        with pytest.raises(TokenloomError, match="refused access") as refusal:
            build(project)
        assert SIGNATURE not in str(refusal.value)
