import re

import pytest
import typer

from tests.docs import pages, settings_page
from tokenloom import Project
from tokenloom.cli.app import app
from tokenloom.project.file.schema import keys_below, project_schema

INTERFACE = (pages.DOCS / "reference/interface.md").read_text("utf-8")
FIRST_CELLS = " ".join(re.findall(r"(?m)^\| (`.*?) \|", INTERFACE))


def test_the_tables_of_settings_are_current():
    page = settings_page.PAGE.read_text("utf-8")
    assert settings_page.filled(page) == page, "Run: python -m tests.docs.settings_page"


def test_every_setting_has_a_row():
    def described(section):
        for key, node in keys_below(section).items():
            yield rf"(?m)^\| `{key}` \|.*\| {re.escape(node['description'])}"
            yield from described(node)

    page = settings_page.PAGE.read_text("utf-8")
    assert [row for row in set(described(project_schema())) if not re.search(row, page)] == []


def test_every_command_and_member_of_a_project_has_a_row():
    listed = set(re.findall(r"`([\w-]+)[`( ]", FIRST_CELLS))
    assert {
        *typer.main.get_command(app).commands,
        *(name for name in dir(Project) if not name.startswith("_")),
    } <= listed


def test_the_example_of_an_error_holds(tmp_path):
    assert "Tokenizer" in pages.follow("reference/interface.md", tmp_path)


@pytest.mark.slow
def test_the_small_project_runs_and_python_reads_each_of_its_outputs(tmp_path):
    names = pages.follow("concepts/projects.md", tmp_path)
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
