"""Following a page of the manual as its reader would.

A fenced block marked `title="PATH"` is a file to save. A `sh` block holds commands to run, a
`python` block holds code to run, and a `text` block is part of what the block above it prints.
Other blocks are only read.
"""

import contextlib
import io
import os
import re
import shlex
import subprocess
import sysconfig
from pathlib import Path
from typing import NamedTuple

DOCS = Path(__file__).resolve().parents[2] / "docs"
PAGES = [DOCS.parent / "README.md", *sorted(DOCS.rglob("*.md"))]
FENCE = re.compile(r'^```(\w*)(?: title="([^"]+)")?\n(.*?)^```$', re.MULTILINE | re.DOTALL)


class Block(NamedTuple):
    language: str
    title: str
    text: str


def blocks(page):
    return [Block(*found) for found in FENCE.findall((DOCS / page).read_text(encoding="utf-8"))]


def follow(page, folder, skip=()):
    """Save the page's files in `folder`, run its blocks there, and give the names that they define.

    `skip` lists programs whose commands are not run.
    """
    printed, names = "", {}
    for language, title, text in blocks(page):
        if title:
            (folder / title).parent.mkdir(parents=True, exist_ok=True)
            (folder / title).write_text(text, encoding="utf-8")
        elif language == "sh":
            lines = text.replace("\\\n", "").splitlines()
            commands = filter(None, (shlex.split(line, comments=True) for line in lines))
            printed = "".join(run(words, folder) for words in commands if words[0] not in skip)
        elif language == "python":
            with contextlib.chdir(folder), contextlib.redirect_stdout(io.StringIO()) as output:
                exec(text, names)
            printed = output.getvalue()
        elif language == "text":
            assert _squeeze(text) in _squeeze(printed), f"{page} shows\n{text}but got\n{printed}"
    return names


def run(words, folder):
    result = subprocess.run(
        [Path(sysconfig.get_path("scripts"), words[0]), *words[1:]],
        cwd=folder,
        env={name: value for name, value in os.environ.items() if name != "TOKENLOOM_PROJECT"},
        capture_output=True,
        encoding="utf-8",
    )
    assert result.returncode == 0, f"{shlex.join(words)}\n{result.stderr}"
    return result.stdout + result.stderr


def _squeeze(text):
    return " ".join(text.split())
