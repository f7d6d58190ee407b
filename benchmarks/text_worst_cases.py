"""Cleaning time on long lines made to slow patterns down: python -m benchmarks.text_worst_cases

Each line is cleaned and split at two lengths. Linear time shows as a growth near 1: the same cost
for each character at both. Exits with 1 if any line grows by more than MAX_GROWTH.
"""

import argparse
import time
from typing import Any

from tokenloom.text.cleaned import Cleaned
from tokenloom.text.cleaning import clean
from tokenloom.text.config import PreprocessConfiguration, apply_profile
from tokenloom.text.segmenting import split_words

MAX_GROWTH = 4  # Quadratic time gives 10. Outgrowing the processor's caches gives up to 3.
EVERY_STEP: dict[str, Any] = {
    "unicode_normalisation_form": "NFKC",
    "strip_html_tags": True,
    "strip_markdown": True,
    "map_confusables": True,
    "emoji_handling": "sentinel",
    "replace_numbers": True,
    "map_unicode_punctuation": True,
}
# Squeezing is apart, since it would shorten most lines before later steps saw them.
SETTINGS: dict[str, dict[str, Any]] = {
    "default": {},
    "squeeze": {"squeeze_repeat_chars": True},
    "others": EVERY_STEP,
    "clinical": {"cleaning_profile": "clinical"},
}
REPEATED = [
    *"a<@.[*&1 \n`_>",
    "\u0301\u0316",
    "\u0f73",
    "\u03a3'",
    "\U0001f468\u200d",
    *("a@", "a.", "1,", "&#", "<!--", "<script>", '<a b="', "[a](", "*a ", "www.a(", "<URL>"),
    *("[**", "-=", "a/", "1. ", "a\n", "(a. ", "<a>", "5\0"),
]
# What opens a pattern, and what then keeps it going to the end of the line.
OPENED = [
    ("<a", " b=c"),
    ("<!--", "-"),
    ("<script>", "<"),
    ("```\n", "a\n"),
    ("_", "a_a "),
    ("[a](", "()"),
    ("http://a", "()"),
    ("a@", "a."),
    ("@ ", "a"),
    ("1", ",000"),
]


def nanoseconds_per_character(text: str, config: PreprocessConfiguration) -> float:
    start = time.perf_counter()
    split_words(Cleaned(clean([text], config)), config)
    return (time.perf_counter() - start) * 1e9 / len(text)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bytes", type=int, default=10_000_000, help="of the longer line")
    parser.add_argument("--settings", choices=SETTINGS, nargs="+", default=list(SETTINGS))
    options = parser.parse_args()
    worst = 0.0
    print(f"{'line':32}{'settings':10}{'ns/character':>14}{'growth':>8}")
    for opening, unit in [("", unit) for unit in REPEATED] + OPENED:
        count = options.bytes // len(unit.encode())
        for name in options.settings:
            config = apply_profile(PreprocessConfiguration(**SETTINGS[name]))
            short, long = (
                nanoseconds_per_character(opening + unit * n, config) for n in (count // 10, count)
            )
            worst = max(worst, long / short)
            print(f"{opening + unit * 2!a:32}{name:10}{long:14.0f}{long / short:8.1f}", flush=True)
    return int(worst > MAX_GROWTH)


if __name__ == "__main__":
    raise SystemExit(main())
