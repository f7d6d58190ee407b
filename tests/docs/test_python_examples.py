import re
from pathlib import Path

import pytest

DOCS = Path(__file__).resolve().parents[2] / "docs"


@pytest.mark.parametrize("page", ["text.md", "subwords.md", "tokenizers.md"])
def test_the_python_examples_hold(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"```python\n(.*?)```", (DOCS / page).read_text("utf-8"), re.DOTALL)
    assert any("assert" in block for block in blocks)
    exec("\n".join(blocks), {})
