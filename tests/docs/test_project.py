import re

import pytest

from tests.docs import pages
from tokenloom import Project
from tokenloom.events.transfer.report import Thresholds
from tokenloom.project.file import config as configs
from tokenloom.project.file.config import ComputeEntry, Schedule
from tokenloom.project.file.outline import NotesEntry

FIRST_CELLS = re.findall(r"(?m)^\| (`.*?) \|", (pages.DOCS / "project.md").read_text("utf-8"))


@pytest.mark.parametrize(
    ("section", "model"),
    [
        ("", configs.ProjectConfig),
        ("datasets.NAME.", configs.DatasetConfig),
        ("tokenizers.NAME.", configs.TokenizerConfig),
        ("tokenizers.NAME.notes.", NotesEntry),
        ("corpora.NAME.", configs.CorpusConfig),
        ("tasks.NAME.", configs.TaskConfig),
        ("compute.", ComputeEntry),
        ("schedule.", Schedule),
        ("", Thresholds),
    ],
)
def test_the_page_has_a_row_for_every_key(section, model):
    rows = " ".join(cell.replace(f"`{section}", "`") for cell in FIRST_CELLS if section in cell)
    keys = [field.alias or name for name, field in model.model_fields.items()]
    assert [key for key in keys if not re.search(rf"`{key}[`.]", rows)] == []


def test_the_page_has_a_row_for_every_member_of_a_project():
    listed = re.findall(r"`(\w+)[`(]", " ".join(FIRST_CELLS))
    assert {name for name in dir(Project) if not name.startswith("_")} <= set(listed)


@pytest.mark.slow
def test_the_small_project_runs_and_python_reads_each_of_its_outputs(tmp_path, monkeypatch):
    pages.follow("project.md", tmp_path)
    monkeypatch.chdir(tmp_path)
    (example,) = (block.text for block in pages.blocks("project.md") if block.language == "python")
    exec(example, names := {})
    project = names["project"]
    assert names["summary"].built == []
    assert project.collation_report("ward")["totals"]["events_kept"] == 4
    assert project.transfer_report("ward")["unknown_rate"] == 1 / 8
    tokens = project.training_export("ward").tokens.tolist()
    assert project.tokenizer("ward").decode(tokens) == [
        "BOS",
        "ADMN//urgent",
        "DSCG//expired",
        "EOS",
    ]
    assert project.labels("first_day", "ward").collect()["value"].to_list() == [True, False]
    assert project.documents("notes").collect()["text"].to_list() == ["Fever since Monday."]
