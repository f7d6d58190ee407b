"""What holds for every page: its links lead somewhere, and its commands exist."""

import re
import shlex

import pytest
import typer

from tests.docs.pages import DOCS, FENCE, PAGES, blocks
from tokenloom.cli.app import COMMANDS, app

README = PAGES[0]
LINK = re.compile(r"\]\((?!https?:)([^)#\s]*)(?:#([^)\s]+))?\)")
GROUP = typer.main.get_command(app)


def prose(page):
    return FENCE.sub("", page.read_text("utf-8"))


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading).lower().replace(" ", "-") for heading in headings}


def parse(line):
    """Raises on a command or flag that does not exist, or a required one that is left out."""
    name, *arguments = shlex.split(re.split(r" [>|] ", line)[0], comments=True)
    if not name.startswith("-") and "--help" not in arguments:
        GROUP.commands[name].make_context(name, arguments)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(DOCS.parent)))
def test_links_lead_somewhere(page):
    for path, anchor in LINK.findall(prose(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_lists_every_page():
    listed = {README.parent / path for path, _ in LINK.findall(prose(README))}
    assert set(PAGES) - listed == {README}


def test_every_command_in_the_manual_is_one_that_we_take():
    scripts = [
        text
        for page in PAGES
        for kind, _, text in FENCE.findall(page.read_text("utf-8"))
        if kind == "sh"
    ]
    script = "".join(scripts).replace("\\\n", "")
    lines = re.findall(r"^(?:uv run )?tokenloom (.*)", script, re.MULTILINE)
    assert len(lines) > 40
    for line in lines:
        parse(line)


def test_every_commands_help_has_examples_that_it_takes():
    assert len(COMMANDS) == len(GROUP.commands)
    for command in GROUP.commands.values():
        lines = re.findall(r"tokenloom (.*)", command.epilog)
        assert lines, command.name
        for line in lines:
            parse(line)


def test_a_flag_that_does_not_exist_is_noticed():
    with pytest.raises(Exception, match="No such option"):
        parse("run --datasets mimic")


def test_the_architecture_page_names_files_that_exist():
    paths = re.findall(
        r"`([\w/]+(?:/|/\w+\.(?:py|yaml|txt)))`", prose(DOCS / "concepts/architecture.md")
    )
    homes = [DOCS.parent, DOCS.parent / "tokenloom", DOCS.parent / "tokenloom" / "project"]
    assert len(paths) > 20
    assert [path for path in paths if not any((home / path).exists() for home in homes)] == []


def test_the_pages_that_the_source_names_exist():
    files = [
        path
        for top in ("tokenloom", "assets", "resources", "examples", "benchmarks")
        for path in (DOCS.parent / top).rglob("*")
        if path.suffix in (".py", ".yaml", ".md")
    ]
    named = {
        page
        for path in files
        for page in re.findall(r"docs/([\w/-]+\.md)", path.read_text("utf-8"))
    }
    assert named
    assert [page for page in named if not (DOCS / page).exists()] == []


@pytest.mark.parametrize("page", ["stay", "whole-patient", "notes", "your-tables"])
def test_a_path_has_only_blocks_that_its_test_runs(page):
    found = blocks(f"paths/{page}.md")
    assert found
    assert [
        b.text for b in found if not b.title and b.language not in ("sh", "python", "text")
    ] == []
