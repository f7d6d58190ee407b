"""What a run replaces and could not make again is kept: a tokenizer, and an edited draft."""

import os

import pytest
import yaml

from tests.cli.test_tokenize import collated, run  # noqa: F401
from tests.project.hospitals import build, stale, write_project
from tokenloom.events.tokenizer_file import read_tokenizer

CURRENT, PREVIOUS = "tokenizer.yaml", "tokenizer.previous.yaml"
DRAFT = "code_map_draft.csv"


@pytest.fixture
def tokenize(run):  # noqa: F811
    def tokenize(folder, *arguments):
        status, _, warned = run("tokenize", "-p", folder, *arguments)
        assert status == 0, warned
        return warned

    return tokenize


@pytest.fixture
def sites(tmp_path, tokenize):
    ours, theirs = collated(tmp_path / "ours"), collated(tmp_path / "theirs", (7.0, 8.0))
    assert PREVIOUS not in tokenize(ours) + tokenize(theirs)
    return ours, theirs


def test_a_replaced_tokenizer_is_kept_and_can_be_put_back(sites, tokenize):
    ours, theirs = sites
    learned = (ours / CURRENT).read_bytes()
    assert PREVIOUS in tokenize(ours, "-t", theirs / CURRENT)
    assert PREVIOUS not in tokenize(ours, "-t", theirs / CURRENT)
    assert (ours / PREVIOUS).read_bytes() == learned

    assert PREVIOUS in tokenize(ours)  # -t is forgotten
    tokenize(ours, "-t", ours / PREVIOUS)
    assert (ours / "transfer_report.html").is_file()
    assert len({read_tokenizer(site / CURRENT).fingerprint for site in sites}) == 1


def test_the_same_tokenizer_in_another_form_is_no_replacement(sites, tokenize):
    path = sites[0] / CURRENT
    path.write_text(yaml.safe_dump(yaml.safe_load(path.read_bytes())))
    assert PREVIOUS not in tokenize(sites[0])
    assert not (sites[0] / PREVIOUS).exists()


def test_a_repeated_run_and_a_huge_file_are_not_parsed(sites, tokenize, monkeypatch):
    ours = sites[0]
    monkeypatch.delattr("tokenloom.events.folder.from_yaml")
    assert PREVIOUS not in tokenize(ours, "-t", ours / CURRENT) + tokenize(ours)
    os.truncate(ours / CURRENT, 1 << 20)
    assert PREVIOUS in tokenize(ours)
    assert (ours / PREVIOUS).stat().st_size == 1 << 20


@pytest.mark.parametrize("mode", [0o644, 0o444])
@pytest.mark.parametrize("text", [b"", b"\xff\x00", b"cfg: " + b"[" * 999, b"format_version: 99"])
def test_a_file_that_is_no_tokenizer_is_kept_too(tmp_path, tokenize, text, mode):
    folder = collated(tmp_path / "site")
    (folder / CURRENT).write_bytes(text)
    (folder / CURRENT).chmod(mode)
    assert PREVIOUS in tokenize(folder)
    assert (folder / PREVIOUS).read_bytes() == text


def test_winnow_keeps_the_tokenizer_of_its_output_folder(sites, run):  # noqa: F811
    ours, theirs = sites
    learned = (theirs / CURRENT).read_bytes()
    status, _, warned = run("winnow", "-p", ours, "-o", theirs)
    assert (status, PREVIOUS in warned) == (0, True)
    assert (theirs / PREVIOUS).read_bytes() == learned


def edit(folder, reason):
    text = (folder / DRAFT).read_bytes() + f"LAB//k,,2,,{reason}\r\n".encode()
    (folder / DRAFT).write_bytes(text)
    return text


def kept(folder):
    return [path.read_bytes() for path in sorted(folder.glob("code_map_edited*"))]


def test_a_folder_keeps_every_edited_draft_and_no_other(sites, tokenize):
    ours, theirs = sites
    frozen, edits = ("-t", theirs / CURRENT), []
    tokenize(ours, *frozen)
    for reason, name in [("one", "code_map_edited.csv"), ("two", "code_map_edited_2.csv")]:
        edits.append(edit(ours, reason))
        assert name in tokenize(ours, *frozen)
    # Each of these gives another draft than the one before.
    warned = tokenize(ours, *frozen, "--code-map", ours / "code_map_edited.csv")
    assert DRAFT not in warned + tokenize(ours) + tokenize(ours, *frozen)
    assert kept(ours) == edits


@pytest.mark.parametrize("manifest_is_lost", [False, True])
def test_a_project_keeps_an_edited_draft_through_later_builds(tmp_path, manifest_is_lost):
    project = write_project(tmp_path)
    build(project)
    folder = project.output / "timelines/a@a"
    manifest, edited = folder / "transfer_report.manifest.json", edit(folder, "mine")
    if manifest_is_lost:
        manifest.unlink()
    assert build(project) == ["transfer_report[a@a]"]
    assert "kept as code_map_edited.csv" in manifest.read_text()
    build(project, "transfer_report", force=True)
    assert "code_map_edited" not in manifest.read_text()
    assert kept(folder) == [edited]
    (folder / "code_map_edited.csv").rename(tmp_path / "map.csv")
    assert stale(project) == {}
