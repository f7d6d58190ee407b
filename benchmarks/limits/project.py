"""The limits of the project file."""

import json
from collections.abc import Callable
from pathlib import Path

from benchmarks.limits.case import Case
from tokenloom.project.file.outline import MAX_BASES, MAX_NOTE_TOKENS, MAX_STEPS

_ONE = {"a": {"collated": "data"}}
_STEPS_OF_A_DATASET = 7  # with its own tokenizer


def _status(**sections: object) -> Callable[[Path], list[str]]:
    def prepare(folder: Path) -> list[str]:
        (folder / "tokenloom.yaml").write_text(json.dumps({"datasets": _ONE} | sections), "utf-8")
        return ["status"]

    return prepare


def _datasets(count: int) -> dict[str, object]:
    return {f"d{n}": {"collated": f"data/{n}"} for n in range(count)}


def _chain(bases: int) -> dict[str, object]:
    extensions = {f"t{n + 1}": {"train_on": "a", "extends": f"t{n}"} for n in range(bases)}
    return {"t0": {"train_on": "a"}} | extensions


_MOST = MAX_STEPS // _STEPS_OF_A_DATASET
_CROSSED = {f"t{n}": {"train_on": list(_datasets(300))} for n in range(300)}
_LONG_NOTES = {"t": {"train_on": "a", "notes": {"corpora": "n", "max_tokens": MAX_NOTE_TOKENS + 1}}}

CASES = [
    Case(f"a project of {_MOST:,} datasets", _status(datasets=_datasets(_MOST))),
    Case(f"a project of {_MOST + 1:,} datasets", _status(datasets=_datasets(_MOST + 1)), "limit"),
    Case(
        "300 tokenizers on each of 300 datasets",
        _status(datasets=_datasets(300), tokenizers=_CROSSED),
        "limit",
    ),
    Case(f"a tokenizer with {MAX_BASES} bases", _status(tokenizers=_chain(MAX_BASES))),
    Case(
        f"a tokenizer with {MAX_BASES + 1} bases",
        _status(tokenizers=_chain(MAX_BASES + 1)),
        "limit",
    ),
    Case("a name of 100 characters", _status(datasets={"a" * 100: _ONE["a"]})),
    Case("a name of 101 characters", _status(datasets={"a" * 101: _ONE["a"]}), "up to 100"),
    Case("a folder name of 256 bytes", _status(output="x" * 256), "limit"),
    Case("notes of over a million subwords", _status(tokenizers=_LONG_NOTES), "max_tokens"),
]
