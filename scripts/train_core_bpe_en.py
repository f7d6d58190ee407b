"""Train the built-in tokenizer core_bpe_en on WordNet 3.0. The same input gives the same bytes.

Example: python scripts/train_core_bpe_en.py
"""

import argparse
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from tokenloom.text.training import train

BUILTIN = Path(__file__).parents[1] / "tokenloom" / "text" / "subwords" / "builtin"
PIECES = 8_192
PARTS_OF_SPEECH = ("noun", "verb", "adj", "adv")
NUMBER_REPEATS = 500
CREDIT = """\
core_bpe_en.json was trained on the glosses of WordNet 3.0, a lexical database of English made at
Princeton University (https://wordnet.princeton.edu). WordNet's licence follows.

"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--wordnet",
        type=Path,
        default=Path("/usr/share/wordnet"),
        help="the folder with data.noun; the default comes with Debian's wordnet-base",
    )
    parser.add_argument("--out", type=Path, default=BUILTIN, help="the folder to write to")
    args = parser.parse_args()
    files = [args.wordnet / f"data.{part}" for part in PARTS_OF_SPEECH]
    if missing := [file for file in files if not file.is_file()]:
        sys.exit(f"{missing[0]} is missing. Install wordnet-base, or give --wordnet.")

    texts = [list(as_prose(file)) for file in files]
    tokenizer = train([*texts, numbers()], "byte_bpe", PIECES, min_frequency=2)
    args.out.mkdir(parents=True, exist_ok=True)
    (args.out / "core_bpe_en.json").write_bytes(f"{tokenizer.to_str()}\n".encode())
    (args.out / "core_bpe_en.NOTICE").write_bytes((CREDIT + licence(files[0])).encode())


def as_prose(file: Path) -> Iterator[str]:
    """Glosses are in lower case, so some are given the capitals of sentences and headings."""
    lines = file.read_text(encoding="ascii").splitlines()
    glosses = (line.partition(" | ")[2] for line in lines if not line.startswith(" "))
    for number, gloss in enumerate(glosses):
        phrases = [phrase.strip(' "') for phrase in gloss.split(";")]
        if number % 100 == 0:
            yield " ".join(phrases).upper()
        elif number % 20 == 0:
            yield re.sub(r"(?<= )[a-z]", lambda letter: letter[0].upper(), " ".join(phrases))
        elif number % 2 == 0:
            yield " ".join(f"{phrase[:1].upper()}{phrase[1:]}." for phrase in phrases)
        else:
            yield gloss.strip()


def numbers() -> list[str]:
    """Glosses have few numbers. These make a piece of each with up to two digits."""
    return [f"{number:02} {number}" for number in range(100)] * NUMBER_REPEATS


def licence(file: Path) -> str:
    """Each data file opens with it, in numbered lines."""
    lines = re.findall(r"^  \d+ (.*?) *$", file.read_text(encoding="ascii"), re.MULTILINE)
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    main()
