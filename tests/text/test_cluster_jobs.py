"""The text jobs on a real cluster of two workers give the files that threads give."""

import json
import os
import random
import signal
from dataclasses import replace
from pathlib import Path

import pytest
from distributed import Client, LocalCluster

from tokenloom.io.publishing import publish
from tokenloom.support.cluster import open_cluster
from tokenloom.support.compute import Compute
from tokenloom.support.errors import TokenloomError
from tokenloom.text import jobs, load_tokenizer
from tokenloom.text.config import load_text_config

pytestmark = pytest.mark.slow

WORDS = {"split_column": "split"}
SUBWORDS = WORDS | {"subword": {"source": "core_bpe_en"}}


@pytest.fixture(scope="module")
def workers():
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, **options) as cluster, Client(cluster) as client:
        yield client


@pytest.fixture(scope="module")
def on_cluster(workers):
    with open_cluster(workers.scheduler.address) as cluster:
        yield Compute(cluster=cluster)


@pytest.fixture
def notes(tmp_path, monkeypatch):
    """About twenty batches, under a relative path that workers must not take as their own."""
    monkeypatch.setattr(jobs, "CHARACTERS_PER_BATCH", 2_000)
    monkeypatch.chdir(tmp_path)
    chance = random.Random(0)
    parts = ["Pt. was seen.", "Fièvre à 39°C,", "www.example.org", "\n\n", "患者。", "5 mg. Then"]
    rows = (
        {
            "text": " ".join(chance.choices([*parts, f"word{n}"], k=chance.randrange(50))),
            "split": chance.choice(["train", "train", "held_out", None]),
        }
        for n in range(200)
    )
    Path("notes.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return Path("notes.jsonl")


def files(folder):
    found = (path for path in Path(folder).rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in found}


def bundle(notes, settings, folder, compute):
    result = jobs.bundle_to_folder([notes], load_text_config(settings), Path(folder), compute)
    return result, files(folder)


def at_halfway(compute, act):
    waiting = [act]

    def progress(stage, done, total):
        if done > 120 and waiting:
            waiting.pop()()

    return replace(compute, progress=progress)


def interrupt():
    raise KeyboardInterrupt


def test_project_jobs_equal_those_of_threads(notes, on_cluster):
    config = load_text_config(SUBWORDS)

    def build(folder, compute):
        documents = folder / "documents.parquet"
        with compute.working_in(folder, "key") as working:
            results = [jobs.write_documents(notes, config, documents, working)]
            with publish(folder) as staging:
                results.append(jobs.write_word_bundle(documents, config, staging, working))
            with publish(folder / "subwords") as staging:
                results.append(jobs.write_subword_bundle(documents, config, staging, working))
            batches = len(list(working.scratch.glob("batch-*")))
        return batches, results, files(folder)

    batches, *made = build(Path("cluster"), on_cluster)
    assert batches > 45
    assert build(Path("threads"), Compute(threads=1)) == (0, *made)


@pytest.mark.parametrize("settings", [WORDS, SUBWORDS])
def test_a_killed_worker_changes_nothing(notes, workers, on_cluster, settings):
    workers.wait_for_workers(2)
    pids = list(workers.run(os.getpid).values())
    killing = at_halfway(on_cluster, lambda: os.kill(pids.pop(), signal.SIGKILL))
    assert bundle(notes, settings, "a", killing) == bundle(notes, settings, "b", Compute())
    assert len(pids) == 1


def test_a_rerun_does_only_the_rest_and_what_was_damaged(notes, on_cluster):
    with pytest.raises(KeyboardInterrupt):
        bundle(notes, WORDS, "a", at_halfway(on_cluster, interrupt))
    (damaged,), (whole,) = (list(Path("a").glob(f".*/batch-{n}-*")) for n in (0, 1))
    damaged.write_bytes(bytes(100) + damaged.read_bytes()[100:])
    before = [path.stat().st_ino for path in (damaged, whole)]
    after = []
    watching = at_halfway(
        on_cluster, lambda: after.extend(p.stat().st_ino for p in (damaged, whole))
    )

    assert bundle(notes, WORDS, "a", watching) == bundle(notes, WORDS, "b", Compute())
    assert after[0] != before[0]
    assert after[1] == before[1]


def test_kept_batches_do_not_outlast_a_changed_tokenizer(notes, on_cluster):
    path, settings = Path("tokenizer.json"), {"subword": {"source": "./tokenizer.json"}}
    load_tokenizer("core_bpe_en").save(path)
    with pytest.raises(KeyboardInterrupt):
        bundle(notes, settings, "a", at_halfway(on_cluster, interrupt))
    described = json.loads(path.read_text())
    del described["model"]["merges"][50:]
    path.write_text(json.dumps(described))
    assert bundle(notes, settings, "a", on_cluster) == bundle(notes, settings, "b", Compute())


def test_a_worker_with_another_tokenizer_is_refused(notes, on_cluster):
    path = Path("tokenizer.json")
    load_tokenizer("core_bpe_en").save(path)
    described = json.loads(path.read_text())
    del described["model"]["merges"][50:]
    changing = replace(on_cluster, progress=lambda *_: replace_once())

    def replace_once():
        if described:
            path.write_text(json.dumps(described))
            described.clear()

    with pytest.raises(TokenloomError, match="copy of the tokenizer"):
        bundle(notes, {"subword": {"source": path}}, "a", changing)


def test_a_function_as_tokenizer_runs_in_this_process(notes, on_cluster):
    pids = set()

    def split(text):
        pids.add(os.getpid())
        return text.split()

    bundle(notes, {"tokenizer_name": split}, "a", on_cluster)
    assert pids == {os.getpid()}
