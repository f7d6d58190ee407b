"""Score sentence breaks on the model-written test notes, beside medspaCy's.

Example: python -m benchmarks.sentences --medspacy ENV/bin/python

medspaCy pins its own spaCy and NumPy, so it runs from an environment of its own. The score is for
the breaks inside paragraphs, since a blank line leaves nothing to decide.
"""

import argparse
import json
import re
import subprocess
from collections.abc import Sequence
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

from benchmarks import harness
from tokenloom.text import get_raw_spans, preprocess_corpus

NOTES = Path(__file__).parents[1] / "tests/text/notes"
PARTS = ("tuning", "held_out")
MARK = "¦"

_MEDSPACY = """
import json, sys
import medspacy
nlp = medspacy.load(medspacy_enable=["medspacy_tokenizer", "medspacy_pyrush"])
starts = [
    [s.end_char - len(s.text.lstrip()) for s in nlp(text).sents if s.text.strip()]
    for text in json.load(sys.stdin)
]
print(json.dumps(starts))
"""

Starts = Sequence[Sequence[int]]


class Score(NamedTuple):
    right: int
    false: int
    missed: int

    @property
    def f1(self) -> float:
        return 2 * self.right / (2 * self.right + self.false + self.missed)


def read_notes(part: str) -> tuple[list[str], Starts]:
    """Read the notes of one file, and where their labelled sentences start."""
    marked = re.split(r"(?m)^=== .*\n", (NOTES / f"{part}.txt").read_text("utf-8"))[1:]
    starts = [list(accumulate(map(len, note.split(MARK)[:-1]))) for note in marked]
    return [note.replace(MARK, "") for note in marked], starts


def by_tokenloom(texts: list[str], profile: str) -> Starts:
    bundles = (preprocess_corpus([text], {"cleaning_profile": profile}) for text in texts)
    return [get_raw_spans(bundle, "sentence")[:, 0].tolist() for bundle in bundles]


def by_medspacy(texts: list[str], python: Path) -> Starts:
    run = subprocess.run(
        [python, "-c", _MEDSPACY], input=json.dumps(texts), capture_output=True, text=True
    )
    if run.returncode:
        raise SystemExit(f"medspaCy failed:\n{run.stderr}")
    starts: Starts = json.loads(run.stdout.splitlines()[-1])
    return starts


def score(texts: list[str], found: Starts, labelled: Starts) -> Score:
    def inner(starts: Starts) -> set[tuple[int, int]]:
        return {
            (number, start)
            for number, (text, own) in enumerate(zip(texts, starts, strict=True))
            for start in own
            if not re.search(r"(?:\A|\n\s*\n)\s*\Z", text[:start])
        }

    ours, theirs = inner(found), inner(labelled)
    return Score(len(ours & theirs), len(ours - theirs), len(theirs - ours))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--medspacy", type=Path, help="a Python that has medspacy installed")
    args = parser.parse_args()
    rows = []
    for part in PARTS:
        texts, labelled = read_notes(part)
        found = {profile: by_tokenloom(texts, profile) for profile in ("clinical", "classic")}
        if args.medspacy:
            found["medspaCy"] = by_medspacy(texts, args.medspacy)
        for name, starts in found.items():
            result = score(texts, starts, labelled)
            counts = {key: str(count) for key, count in result._asdict().items()}
            rows.append({"notes": part, "rules": name, **counts, "F1": f"{result.f1:.3f}"})
    print(harness.markdown_table(rows))


if __name__ == "__main__":
    main()
