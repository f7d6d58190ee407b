import shutil

import pytest

from tests.docs import pages
from tests.events.tiny import event, write
from tokenloom import Tokenizer
from tokenloom.events.settings import TokenizerSettings
from tokenloom.events.transfer.report import Thresholds
from tokenloom.training.labels.settings import Threshold, Winnowing


def text_of(*names):
    return "".join((pages.DOCS / name).read_text(encoding="utf-8") for name in names)


@pytest.mark.parametrize(
    ("model", "names", "form"),
    [
        (TokenizerSettings, ["events.md", "vocabularies.md"], ("| `{}` |", "### {}\n")),
        (Winnowing, ["labels.md"], ("| `{}` |",)),
        (Threshold, ["labels.md"], ("| `threshold.{}` |",)),
        (Thresholds, ["transfer-report.md"], ("| `{}` |",)),
    ],
)
def test_every_setting_has_a_row_or_a_section(model, names, form):
    text = text_of(*names)
    assert [key for key in model.model_fields if all(f.format(key) not in text for f in form)] == []


def test_every_public_member_of_the_tokenizer_is_named():
    section = text_of("events.md").partition("## The class")[2]
    assert [name for name in dir(Tokenizer()) if name[0] != "_" and name not in section] == []


def test_the_examples_tokenize_transfer_and_share(tmp_path, monkeypatch, capsys):
    subjects = [str(number) for number in range(110)]
    events = [event("HR", value=int(subject), subject=subject) for subject in subjects]
    events.append(event("RARE", subject="0"))
    (tmp_path / "data").mkdir()
    folder = write(tmp_path / "data/processed", events, dict.fromkeys(subjects, "train"))
    shutil.copytree(folder, tmp_path / "data/other")
    monkeypatch.chdir(tmp_path)
    for page in ("events.md", "one-patient.md", "sharing.md"):
        pages.follow(page, tmp_path)
        exec("".join(block.text for block in pages.blocks(page) if block.language == "python"), {})
    assert "['BOS', 'HR_Q0', 'RARE', 'EOS']" in capsys.readouterr().out
    shared = Tokenizer.load("shared-tokenizer.yaml")
    assert ("HR_Q0" in shared, "RARE" in shared) == (True, False)
