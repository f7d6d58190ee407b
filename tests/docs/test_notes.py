import pytest

from tests.docs import pages

pytestmark = pytest.mark.slow


def test_the_page_weaves_a_note_and_traces_it(tmp_path, monkeypatch):
    pages.follow("notes.md", tmp_path)
    monkeypatch.chdir(tmp_path)
    (example,) = (block.text for block in pages.blocks("notes.md") if block.language == "python")
    exec(example, {})
