"""Fuzz cleaning for a bounded time: python -m benchmarks.fuzz_cleaning [--seconds S] [--seed N]

Each case is some documents and random settings. A failing one is cut down and printed.
"""

import argparse
import sys
import time
import unicodedata
from collections.abc import Callable, Iterator
from itertools import count, groupby, pairwise
from random import Random
from typing import Any, NamedTuple

import numpy as np
import regex

from tokenloom import text as tt
from tokenloom.text.config import CLEANING_KEYS

Settings = dict[str, Any]
Check = Callable[[list[str], Settings], None]

DEFAULTS = tt.PreprocessConfiguration().model_dump()
SWITCHES = [key for key in CLEANING_KEYS if isinstance(DEFAULTS[key], bool)]
CHOICES: dict[str, list[Any]] = {
    "unicode_normalisation_form": ["none", "NFC", "NFD", "NFKC", "NFKD"],
    "emoji_handling": ["keep", "remove", "sentinel"],
    "max_char_run": [1, 2, 3],
    "url_sentinel": ["<URL>", "URL", "链接", "<U"],
    "number_sentinel": ["<NUM>", "0", "É.", "#"],
    "sentence_language": ["en", "en", "de", "ja", "ru", "el", "hy", "ar"],
    "cleaning_profile": ["classic", "classic", "clinical"],
    "tokenizer_name": ["whitespace", "unicode", "clinical", "byte", "char"],
    "preserve_empty_tokens": [False, True],
    **{key: [False, True] for key in SWITCHES},
}
# The steps that look for patterns, which the reference leaves out.
NO_PATTERNS = {
    "cleaning_profile": "classic",
    "unicode_normalisation_form": "none",
    "emoji_handling": "keep",
    "strip_html_tags": False,
    "strip_markdown": False,
    "map_confusables": False,
    "map_unicode_punctuation": False,
    "replace_numbers": False,
    "replace_urls": False,
    "replace_emails": False,
} | dict.fromkeys(("url_sentinel", "mail_sentinel", "number_sentinel", "emoji_sentinel"), "unused")

LINE_BREAKS = "\n\r\x85\u2028\u2029"
PIECES = [
    *LINE_BREAKS,
    *"     \t\x0b\x1c\xa0\u3000\0\x1b\xad\u200b\u200d\ufeff",
    *".,;:!?'\"-+*_~`<>=@&#/\\()[]|%$…“”。",
    *"aAwW019éÉİßﬁǅΣΐ½㎏한\u0430\u0661\uff21\u1100\u1161\u11a8\u0301\u0316\u0338\u0344\u0f73",
    *("\u0645\u200c", "5\0", "\n1. ", "\nBP: ", "[**a**]", "\u2075", "<sup>", "\u60a3."),
    *("\r\n", "\n\n", ". The ", "Dr. ", "b.i.d. ", "1,234.5", "-.5", "aaaa", "\u0301\u0316" * 40),
    *("🩺", "\ufe0f", "\u20e3", "🇫🇷", "👩\u200d⚕\ufe0f", "👍🏽", "©"),
    *("<URL>", "<NUM>", "http://", "HTTPS://a.b/c", "www.", "a@b.cd", "@b.cd", "&lt;URL&gt;"),
    *("<p>", "</p>", "<br>", "<td>", '<a b="', '">', "<!--", "-->", "<script>", "</script>"),
    *("&amp;", "&#0;", "&#1;", "&#13;", "&#xD800;", "&#x110000;", "&#x301;", "&nvlt;"),
    *("[a](b)", "![", "](", "```\n", "**", "~~", "\n# ", "\n> ", "\n- ", "\n---\n", "[a]: /b"),
]
# Ideographs that no step rewrites. Each is used once in a document, so its place is known.
TRACERS = "".join(map(chr, range(0x3400, 0x3440)))
ACCENT = regex.compile("[\u0300-\u036f\u1ab0-\u1aff\u1dc0-\u1dff\ufe20-\ufe2f](?<!\u0338)")
JOINED = regex.compile(r"(?=[\p{Arabic}\p{Devanagari}])[\p{L}\p{M}][\u200c\u200d]")
INVISIBLE = regex.compile(r"[\p{Cf}&&\p{Default_Ignorable_Code_Point}]", regex.V1)


class Traced(NamedTuple):
    """A cleaned character, and the raw span that it stands for."""

    character: str
    start: int
    end: int


def reference(raw: str, settings: Settings) -> list[Traced]:
    """The cleaning steps that need no pattern, one character at a time."""
    text = [Traced(character, at, at + 1) for at, character in enumerate(raw)]
    if settings["squeeze_repeat_chars"]:
        most = settings["max_char_run"]
        text = _joined(text, lambda before, c: _squeezable(c) and before.endswith(c * most))
    text = _digits_parted(text, settings)
    spelling = {own.start for before, own in pairwise(text) if JOINED.match(before[0] + own[0])}
    if settings["lowercase"]:  # a final sigma depends on its neighbours
        lowered = iter(_spelled(text).lower())
        text = [own._replace(character=next(lowered)) for own in text for _ in own[0].lower()]
    if settings["strip_accents"]:
        text = _joined(text, lambda _, c: bool(ACCENT.match(c)))
    if settings["normalise_whitespace"] or not settings["preserve_newlines"]:
        text = _joined(text, lambda before, c: before.endswith("\r") and c == "\n")
    text = [
        own._replace(character=c)
        for own in text
        for c in (own.character if own.start in spelling else _changed(own.character, settings))
    ]
    if settings["collapse_spaces"]:
        runs = [list(run) for _, run in groupby(text, lambda own: _is_blank(own.character))]
        text = []
        for at, run in enumerate(runs):
            beside = _spelled(text[-1:] + [own[0] for own in runs[at + 1 : at + 2]])
            if not _is_blank(run[0].character):
                text += run
            elif not set(beside) & set(LINE_BREAKS):
                text += run[:1]
    if settings["trim_edges"]:
        spelled = _spelled(text)
        text = text[len(spelled) - len(spelled.lstrip()) : len(spelled.rstrip())]
    return text


def _digits_parted(text: list[Traced], settings: Settings) -> list[Traced]:
    """Turn each run of invisible characters that would be deleted between digits into a space."""
    marks_kept = settings | {"remove_punctuation": False}
    kinds = "".join(
        "d" if c.isdecimal() else "x" * bool(_changed(c, marks_kept)) or "i" for c, *_ in text
    )
    text = text.copy()
    for run in reversed(list(regex.finditer("(?<=d)i+(?=d)", kinds))):
        text[run.start() : run.end()] = [
            Traced(" ", text[run.start()].start, text[run.end() - 1].end)
        ]
    return text


def _spelled(text: list[Traced]) -> str:
    return "".join(own.character for own in text)


def _squeezable(character: str) -> bool:
    return not (character.isdigit() or character.isspace())


def _is_blank(character: str) -> bool:
    return character.isspace() and character not in LINE_BREAKS


def _joined(text: list[Traced], joins: Callable[[str, str], bool]) -> list[Traced]:
    kept: list[Traced] = []
    spelled = _spelled(text)
    for at, own in enumerate(text):
        if not joins(spelled[:at], own.character):
            kept.append(own)
        elif kept:
            kept[-1] = kept[-1]._replace(end=own.end)
    return kept


def _changed(character: str, settings: Settings) -> str:
    category = unicodedata.category(character)
    if character in LINE_BREAKS and not settings["preserve_newlines"]:
        return " "
    if character.isspace():
        plain = "\n" if character in LINE_BREAKS else " "
        return plain if settings["normalise_whitespace"] else character
    if (
        (settings["remove_control_characters"] and category == "Cc")
        or (settings["remove_zero_width_chars"] and INVISIBLE.match(character))
        or (settings["remove_punctuation"] and category.startswith("P"))
    ):
        return ""
    apart = unicodedata.normalize("NFD", character)
    if settings["strip_accents"] and category.startswith("L") and ACCENT.search(apart):
        return ACCENT.sub("", apart)
    return character


def traced(texts: list[str], settings: Settings) -> list[list[Traced]]:
    """What Tokenloom gives, in the form of the reference."""
    spans = iter(tt.get_raw_spans(tt.preprocess_corpus(texts, settings), "character").tolist())
    return [[Traced(c, *next(spans)) for c in text] for text in tt.clean_documents(texts, settings)]


def text_and_spans_equal_the_reference(texts: list[str], settings: Settings) -> None:
    settings = settings | NO_PATTERNS
    assert traced(texts, settings) == [reference(raw, settings) for raw in texts]


def no_document_affects_another(texts: list[str], settings: Settings) -> None:
    def spans(some: list[str]) -> list[list[Any]]:
        bundle = tt.preprocess_corpus(some, settings)
        return [tt.get_raw_spans(bundle, level).tolist() for level in bundle.levels]

    texts = texts[:6]  # each costs a whole run
    alone = zip(*(spans([text]) for text in texts), strict=True)
    assert spans(texts) == [[span for own in level for span in own] for level in alone]


def tracers_survive_and_point_to_themselves(texts: list[str], settings: Settings) -> None:
    for raw, cleaned in zip(texts, traced(texts, settings), strict=True):
        assert all(0 <= start < end <= len(raw) for _, start, end in cleaned)
        assert all(a.start <= b.start and a.end <= b.end for a, b in pairwise(cleaned))
        found = [(c, start) for c, start, _ in cleaned if c in TRACERS]
        planted = [(c, at) for at, c in enumerate(raw) if c in TRACERS]
        may_go = settings["strip_html_tags"] or settings["strip_markdown"]
        assert set(found) <= set(planted) if may_go else found == planted


def words_span_their_characters(texts: list[str], settings: Settings) -> None:
    bundle = tt.preprocess_corpus(texts, settings)
    characters = [own for text in traced(texts, settings) for own in text]
    strings = bundle.levels["word"].vocabulary.id_to_token_strings
    word_of = bundle.alignments["character", "word"].alignment
    assert all(characters[at].character.isspace() for at in np.flatnonzero(word_of < 0))
    words = zip(tt.get_token_ids(bundle, "word"), tt.get_raw_spans(bundle, "word"), strict=True)
    for number, (token, span) in enumerate(words):
        own = [characters[at] for at in np.flatnonzero(word_of == number)]
        assert strings[token] == _spelled(own)
        assert not own or span.tolist() == [own[0].start, own[-1].end]
    for level in tt.LEVEL_TO_OFFSETS_FIELD:
        tt.validate_offsets(bundle.levels["word"].corpus, level)


def default_cleaning_is_done_in_one_pass(texts: list[str], _: Settings) -> None:
    classic = {"cleaning_profile": "classic"}
    once = tt.clean_documents(texts, classic)
    assert tt.clean_documents(once, classic) == once


CHECKS: list[Check] = [
    text_and_spans_equal_the_reference,
    no_document_affects_another,
    tracers_survive_and_point_to_themselves,
    words_span_their_characters,
    default_cleaning_is_done_in_one_pass,
]


def cases(seed: int) -> Iterator[tuple[Check, list[str], Settings]]:
    random = Random(seed)
    for number in count():
        # A few pieces at a time meet each other far more often than all at once.
        pieces = random.sample(PIECES, random.choice([3, 8, 30]))
        if random.random() < 0.2:  # a batch that fits in one byte a character has its own path
            pieces = [piece for piece in PIECES if max(piece) <= "\xff"]
        else:
            pieces += [
                "",
                chr(random.choice([random.randrange(0x3400), random.randrange(0xF900, 0x20000)])),
            ]
        texts = [
            "".join(random.choice(pieces) or TRACERS[at] for at in range(random.randrange(30)))
            for _ in range(random.choice([1, 3, 60, 60]))
        ]
        settings = {key: random.choice(values) for key, values in CHOICES.items()}
        settings["remove_punctuation"] &= settings["cleaning_profile"] != "clinical"
        yield CHECKS[number % len(CHECKS)], texts, settings


def fault(check: Check, texts: list[str], settings: Settings) -> str | None:
    try:
        check(texts, settings)
    except KeyboardInterrupt:
        raise
    except BaseException as error:  # a panic in a Rust library is no Exception
        return repr(error)
    return None


def smaller(texts: list[str], settings: Settings) -> Iterator[tuple[list[str], Settings]]:
    for key in settings:
        if settings[key] != DEFAULTS[key]:
            yield texts, settings | {key: DEFAULTS[key]}
    for number, text in enumerate(texts):
        before, after = texts[:number], texts[number + 1 :]
        if before or after:
            yield before + after, settings
        for size in (32, 8, 1):
            for at in range(0, len(text), size):
                yield [*before, text[:at] + text[at + size :], *after], settings


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=90)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    deadline, done, failed = time.monotonic() + arguments.seconds, 0, set()
    for check, texts, settings in cases(arguments.seed):
        if time.monotonic() > deadline:
            break
        done += check not in failed
        if check in failed or not fault(check, texts, settings):
            continue
        failed.add(check)
        while time.monotonic() < deadline and (
            less := next((case for case in smaller(texts, settings) if fault(check, *case)), None)
        ):
            texts, settings = less
        changed = {key: value for key, value in settings.items() if value != DEFAULTS[key]}
        print(f"{check.__name__}: {fault(check, texts, settings)}\n  {texts!a}\n  {changed!a}")
    print(
        f"{done:,} cases with seed {arguments.seed}; {len(failed)} of {len(CHECKS)} checks failed."
    )
    sys.exit(bool(failed))


if __name__ == "__main__":
    main()
