"""The bulk reader of tokenizer.yaml gives what the YAML parser gives, or leaves the file to it."""

import random
import re

import numpy as np
import pytest

from tokenloom import TokenloomError
from tokenloom.events.learned import WITHHELD, Bins, Learned, Lookup
from tokenloom.events.settings import load_settings
from tokenloom.events.tokenizer_file import from_yaml, read_any_yaml, read_as_written, to_yaml

PIECES = [
    *"a \t\n\r\"'\\/:,#?[]{}-&*!%\0\x1b\x7f\x85\xa0é\u2028\u2029\ufeff\uffff\ud7ff😀",
    *('": ', ": 1\n", "null", "no", "007", ".inf", "\nlookup:\n", "\\u0041", "---"),
    *("x" * 245, "😀" * 247, "y" * 1100),
]
BREAKS = [-np.inf, -3e38, -1.5, -0.0, 0.0, 1e-45, 1e-5, 1.2345e-4, 0.1, 7, 1e15, 1e16, np.inf]
EDITS = [
    *(piece.encode() for piece in PIECES),
    *(
        b"",
        b"0",
        b"9" * 19,
        b"e+99",
        b"-",
        b"\xff",
        b"\\ud83d\\ude00",
        b"\n...\n",
        b"\n\n",
        b", 1.0",
    ),
]


def make_tokenizer(seed):
    draw = random.Random(seed)

    def words(most):
        made = ("".join(draw.choices(PIECES, k=draw.randrange(4))) for _ in range(most))
        return list(dict.fromkeys(made))

    def counts(size, unknown):
        return draw.choices([unknown, 0, 1, 12, 10**17], k=size)

    codes, vocabulary = sorted(words(draw.randrange(4))), ("UNK", *words(draw.randrange(6)))
    breaks = [np.sort(np.float32(draw.choices(BREAKS, k=draw.randrange(4)))) for _ in codes]
    by_bin = [[np.array(counts(len(own) + 1, WITHHELD)) for own in breaks] for _ in range(2)]
    by_word = [tuple(counts(len(vocabulary), None)) for _ in range(2)]
    known = draw.randrange(3)  # nothing, counts, or counts and subjects
    bins = (
        Bins(codes, breaks, *by_bin[:known], counts(len(codes), WITHHELD))
        if known == 2
        else Bins(codes, breaks, *by_bin[:known])
    )
    settings = load_settings({"n_bins": 4, "tie_aware_bins": True})
    return Learned(settings, bins, Lookup(vocabulary, *by_word[:known]))


def outcome(read, text):
    try:
        learned = read(text, "tokenizer.yaml")
    except TokenloomError as error:
        return error.shareable, error.private
    bins = learned.bins
    arrays = [
        lists and [(each.dtype, each.tobytes()) for each in lists]
        for lists in (bins.breaks, bins.counts, bins.subjects)
    ]
    return learned.fingerprint, learned.lookup, bins.codes, arrays, bins.code_subjects


@pytest.mark.parametrize("seed", range(4))
def test_all_that_we_write_is_read_in_bulk(seed):
    for learned in map(make_tokenizer, range(seed * 25, seed * 25 + 25)):
        text = to_yaml(learned, True).encode()
        found = outcome(read_as_written, text)
        assert found == outcome(read_any_yaml, text)
        assert found[0] == learned.fingerprint


@pytest.mark.slow
def test_an_edited_file_gives_the_parsers_result_or_error():
    draw = random.Random(0)
    for learned in map(make_tokenizer, range(20)):
        text = to_yaml(learned, True).encode()
        tables = text.index(b"\nbins:")
        places = [tables + m.start() for m in re.finditer(rb"[^xy\x80-\xff]", text[tables:])]
        lines = text.splitlines(keepends=True)
        for _ in range(5):
            at, line = draw.choice(places), draw.randrange(text.count(b"\n", 0, tables), len(lines))
            for edited in (
                text[:at] + draw.choice(EDITS) + text[at + draw.randrange(2) :],
                text[:at],
                b"".join(
                    lines[:line] + lines[line : line + 1] * draw.choice([0, 2]) + lines[line + 1 :]
                ),
            ):
                assert outcome(from_yaml, edited) == outcome(read_any_yaml, edited)
