"""Sources of tokenizers, and what is said when one cannot be used."""

import base64
import hashlib
import json
import shutil
import socket
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from types import SimpleNamespace

import pyarrow as pa
import pytest
from huggingface_hub import constants, hf_hub_download
from tokenizers import BertWordPieceTokenizer, Tokenizer, models
from tokenizers.pre_tokenizers import ByteLevel

from tests.project.hospitals import build, stale, write_project
from tests.project.notes import write_notes
from tokenloom.support.errors import TokenloomError, TokenloomWarning
from tokenloom.text.subwords import files, hub
from tokenloom.text.subwords.loading import load_tokenizer, tokenizer_files

FILES = {
    "vocab.txt": "[PAD]\n[UNK]\n[CLS]\n[SEP]\nfe\n##ver\n",
    "vocab.json": json.dumps({p: n for n, p in enumerate([*sorted(ByteLevel.alphabet()), "Fe"])}),
    "merges.txt": "#version: 0.2\nF e\n",
    "own.tiktoken": "".join(
        f"{base64.b64encode(piece).decode()} {n}\n"
        for n, piece in enumerate([*(bytes([byte]) for byte in range(256)), b"Fe"])
    ),
    "tokenizer.json": Tokenizer(models.WordLevel({"?": 0, "model": 1, "Fever": 2}, "?")).to_str(),
}
WORDPIECE = [2, 4, 5, 3]
TIKTOKEN = {"path": "own.tiktoken", "pattern": "cl100k_base"}


def ids(source, format=None, text="Fever"):
    return load_tokenizer(source, format)._encode(pa.array([text], pa.large_string())).ids.tolist()


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, content in FILES.items():
        (tmp_path / name).write_text(content, "utf-8")
    return tmp_path


@pytest.fixture(autouse=True)
def served(tmp_path, monkeypatch):
    """A hub of our own on this machine, with an empty cache. Its one model is org/model."""
    state = SimpleNamespace(files={}, tags={}, asked=[], status=None)

    class Hub(BaseHTTPRequestHandler):
        def answer(self):
            state.asked.append((self.command, self.path, self.headers["User-Agent"]))
            *_, revision, name = self.path.split("/")
            body = {"main": state.files, **state.tags}.get(revision, {}).get(name, "").encode()
            status = (200 if body else 404) if self.path.startswith("/org/model/") else 401
            self.send_response(state.status or status)
            self.send_header("X-Repo-Commit", hashlib.sha1(revision.encode()).hexdigest())
            if revision not in ("main", *state.tags):
                self.send_header("X-Error-Code", "RevisionNotFound")
            self.send_header("ETag", hashlib.sha256(body).hexdigest())
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body if self.command == "GET" else b"")

        do_GET = do_HEAD = answer  # noqa: N815

    def point_at(port):
        template = f"http://127.0.0.1:{port}/{{repo_id}}/resolve/{{revision}}/{{filename}}"
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", f"http://127.0.0.1:{port}")

    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(constants, "HF_ASSETS_CACHE", str(tmp_path / "assets"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        Thread(target=server.serve_forever, args=(0.01,)).start()
        point_at(server.server_port)
        state.point_at = point_at
        yield state
        server.shutdown()


@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", "\r"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")]
)
@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("vocab.txt", WORDPIECE),
        ("vocab.json", [256, 85, 68, 81]),
        ({"vocab": "vocab.json", "merges": "merges.txt", "format": "GPT2"}, [256, 85, 68, 81]),
        (TIKTOKEN, [256, *b"ver"]),
        ("tokenizer.json", [2]),
        (".", [2]),
    ],
)
def test_files_load_however_they_were_saved(here, served, source, expected, encoding, newline):
    for name, content in FILES.items():
        (here / name).write_text(content + "\n", encoding, newline=newline)
    assert ids(source) == expected
    assert served.asked == []


def test_the_built_in_and_loaded_tokenizers_need_no_hub(served):
    built_in = load_tokenizer("core_bpe_en")
    assert load_tokenizer(built_in) is built_in
    assert built_in.source == "core_bpe_en"
    library = Tokenizer.from_file("tokenizer.json")
    assert ids(library) == ids(SimpleNamespace(backend_tokenizer=library)) == [2]
    assert ids(BertWordPieceTokenizer("vocab.txt")) == WORDPIECE
    assert served.asked == []


def test_tokens_can_be_added_by_setting_or_by_the_models_files(here):
    assert ids(TIKTOKEN | {"special_tokens": {"<x>": 300}}, text="a<x>") == [97, 300]
    assert ids({"vocab": "vocab.txt", "special_tokens": {"<x>": 6}}, text="<x>") == [2, 6, 3]
    (here / "added_tokens.json").write_text('{"sepsis": 7, "covid": 6}')
    assert ids("vocab.txt", text="Sepsis covid") == [2, 7, 6, 3]


def test_a_vocabulary_depends_on_the_files_beside_it(here):
    (here / "tokenizer_config.json").write_text("{}")
    names = [path.name for path in files.local_files("vocab.json")]
    assert names == ["vocab.json", "merges.txt", "tokenizer_config.json"]


def test_a_vocabulary_of_another_kind_of_tokenizer_warns_and_runs_none_of_its_code(here):
    (here / "own.py").write_text("open('ran', 'w')")
    settings = {"tokenizer_class": "Own", "auto_map": {"AutoTokenizer": ["own.Own", None]}}
    (here / "tokenizer_config.json").write_text(json.dumps(settings))
    with pytest.warns(TokenloomWarning, match="ids may not be the model's"):
        assert ids("vocab.txt") == WORDPIECE
    assert not (here / "ran").exists()


@pytest.mark.parametrize(
    ("source", "format", "message"),
    [
        ("core_bpe", None, 'no built-in tokenizer "core_bpe". Did you mean "core_bpe_en"'),
        ("core_bpe_en", "wordpiece", "in the format hf_tokenizer_json, not wordpiece"),
        ("vocab.txt", "wordpeice", 'Did you mean "wordpiece"'),
        ("vocab.txt", "spm", "in the format wordpiece, not sentencepiece"),
        ("tokeniser.json", None, 'does not exist. Did you mean "tokenizer.json"'),
        ("./org/model", None, "does not exist"),
        ("~nobody-at-all/vocab.txt", None, "does not exist"),
        ("models/org/model", None, 'not a model name.*write "./models/org/model"'),
        ("merges.txt", None, "in none of the formats"),
        ("merges.txt", "wordpiece", r"no line \[UNK\]"),
        ({"vocab": "vocab.json", "merges": "vocab.txt"}, None, "line 1: a merge is two pieces"),
        ({"vocab": "vocab.json", "merges": "gone.txt"}, None, "gone.txt does not exist"),
        ({"merges": "merges.txt"}, None, "either path or vocab"),
        ({"vocabb": "vocab.txt"}, None, 'Did you mean "vocab"'),
        ({"path": "tokenizer.json", "lowercase": False}, None, "no setting lowercase"),
        ({"vocab": "vocab.txt", "special_tokens": {"<x>": 9}}, None, "the id 9, only 6"),
        ("own.tiktoken", None, "does not say how to split"),
        (TIKTOKEN | {"pattern": "cl100k"}, None, 'Did you mean "cl100k_base"'),
        (TIKTOKEN | {"pattern": r"\w+"}, None, "skips part of the text"),
        (TIKTOKEN | {"pattern": r"\w*|."}, None, "never matches nothing"),
        (TIKTOKEN | {"pattern": "("}, None, "cannot be read as a regular expression"),
        (TIKTOKEN | {"special_tokens": {"<x>": 5}}, None, "cannot have the id 5"),
        (7, None, "value of type int"),
    ],
)
def test_a_wrong_source_is_named_without_asking_the_hub(served, source, format, message):
    with pytest.raises(TokenloomError, match=message):
        load_tokenizer(source, format)
    assert served.asked == []


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        (FILES["tokenizer.json"][:-9], "cannot be read as JSON"),
        ('{"model": {"type": "BPE"}}', "cannot be read as hf_tokenizer_json"),
        ('{"model": {}, "version": "2.0"}', r"saved by tokenizers 1\.0"),
        (FILES["tokenizer.json"].replace(":2", ":2000000000"), "ids above 5,000,000"),
        ('{"a": 0, "b": 1}', "not a byte-level vocabulary"),
        ("version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (FILES["own.tiktoken"][:70], "lacks some of the 256"),
        (FILES["own.tiktoken"] + "YWI= 3\n", "repeats a piece or an id"),
        (FILES["own.tiktoken"] + "YWI=\n", "line 258"),
    ],
    ids=lambda value: value[:20],
)
def test_a_damaged_file_is_named(here, content, message):
    (here / "file").write_text(content)
    with pytest.raises(TokenloomError, match=message):
        load_tokenizer(here / "file")


def test_a_missing_extra_gives_the_install_command(here, monkeypatch):
    (here / "own.model").write_bytes(b"\n\x0e\n\x05<unk>\x15\0\0\0\0")
    for extra, source in {"tiktoken": TIKTOKEN, "sentencepiece": "own.model"}.items():
        monkeypatch.setitem(sys.modules, extra, None)
        with pytest.raises(TokenloomError, match=rf'Run: pip install "{extra}[<>=,.\d]+"$'):
            load_tokenizer(source)


def test_a_file_past_the_limit_is_neither_read_nor_downloaded(served, monkeypatch):
    monkeypatch.setattr(files, "MAX_FILE_BYTES", 10)
    served.files = FILES
    for source in ("vocab.txt", "org/model"):
        with pytest.raises(TokenloomError, match="MiB at most"):
            load_tokenizer(source)
    assert [method for method, _, _ in served.asked] == ["HEAD"]


@pytest.mark.parametrize(("name", "expected"), [("tokenizer.json", [2]), ("vocab.txt", WORDPIECE)])
def test_only_tokenizer_files_are_downloaded_and_only_once(served, name, expected):
    served.files = {name: FILES[name], "model.safetensors": "weights", "tokenization.py": "code"}
    assert ids("org/model") == expected
    downloaded = [path for method, path, _ in served.asked if method == "GET"]
    assert [path.rpartition("/")[2] for path in downloaded] == [name]
    assert {agent.count(";") for _, _, agent in served.asked} == {2}  # only versions
    served.asked.clear()
    assert ids("org/model") == expected
    assert served.asked == []


def test_a_revision_is_fetched_and_cached_apart_from_main(served):
    served.files = {"tokenizer.json": FILES["tokenizer.json"]}
    served.tags = {"v1": {"vocab.txt": FILES["vocab.txt"]}}
    for _ in range(2):
        served.asked.clear()
        assert (ids("org/model"), ids("org/model@v1")) == ([2], WORDPIECE)
    assert served.asked == []
    assert [path.name for path in tokenizer_files("org/model@v1")] == ["vocab.txt"]
    assert tokenizer_files("org/model@v2") == tokenizer_files("core_bpe_en") == []


@pytest.mark.slow
def test_a_bundle_is_stale_once_the_hubs_files_are_other_ones(served, here):
    served.files = {"vocab.txt": FILES["vocab.txt"]}
    write_notes(here / "notes.jsonl", {"a": "Fever"})
    corpus = {"source": "notes.jsonl", "config": {"subword": {"source": "org/model"}}}
    build(project := write_project(here, datasets=(), corpora={"n": corpus}))
    shutil.rmtree(here / "cache")
    assert not stale(project)
    served.files = {"vocab.txt": FILES["vocab.txt"] + "fever\n"}
    shutil.rmtree(here / "cache")
    assert "subword_bundle[n]" in stale(project)


def test_a_partly_cached_model_is_not_mistaken_for_the_whole(served, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
    served.files = FILES
    hf_hub_download("org/model", "vocab.txt")
    assert ids("org/model") == [2]
    assert ids("org/model", "wordpiece") == WORDPIECE


@pytest.mark.parametrize(
    ("name", "status", "message"),
    [
        ("org/absent", None, 'has no model "org/absent" that you may read'),
        ("org/model", None, 'has no model "org/model" with any of these files'),
        ("org/model@v2", None, '"org/model" has no revision "v2"'),
        ("org/model@", None, "needs a commit, tag or branch"),
        ("org/model@../x", None, "needs a commit, tag or branch"),
        ("org/model", 503, r"cannot be reached \(HTTP 503\)"),
    ],
)
def test_the_hubs_refusals_are_told_apart(served, name, status, message):
    served.status = status
    with pytest.raises(TokenloomError, match=message):
        load_tokenizer(name)


@pytest.mark.parametrize("silent", [False, True])
def test_a_closed_or_silent_hub_is_given_up_on(served, monkeypatch, silent):
    monkeypatch.setattr(hub, "TIMEOUT_SECONDS", 0.2)
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        if silent:
            ours.listen()
        served.point_at(ours.getsockname()[1])
        with pytest.raises(TokenloomError, match="hub cannot be reached"):
            load_tokenizer("org/model")


def test_offline_mode_is_kept(served, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(TokenloomError, match="HF_HUB_OFFLINE forbids"):
        load_tokenizer("org/model")
    assert served.asked == []
