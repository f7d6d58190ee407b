"""Writing the large tables of a `tokenizer.yaml`, and reading them back in bulk.

PyYAML needs most of a minute for a million words. The reader here accepts only rows as they were
written, and explains nothing: whatever it declines goes to the parser in `tokenizer_file.py`.
"""

import io
import json
import operator
import re
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain
from json.encoder import encode_basestring
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tokenloom.events.learned import WITHHELD, Bins, Learned, Lookup, optional_counts
from tokenloom.events.words import UNKNOWN
from tokenloom.support.arrays import Ints, offsets_of

# A string that means the same in JSON and in YAML. That excludes escapes of surrogates.
_KEY = (
    r'"(?:[^"\\\x00-\x1f\x7f-\x9f\x{2028}\x{2029}\x{feff}\x{fffe}\x{ffff}]'
    r'|\\["\\bfnrt]|\\u[0-9a-cef][0-9a-f]{3})*"'
)
_TOKEN = r"\d{1,18}"
_COUNT = rf"(?:{_TOKEN}|null)"
_BREAK = r"-?(?:\d{1,20}\.\d{1,24}(?:e[-+]\d\d)?|\.inf)"
_VALUES = {  # in the order of the file
    "bins": rf"\[(?:{_BREAK}(?:, {_BREAK})*)?\]",
    "bin_counts": rf"\[{_COUNT}(?:, {_COUNT})*\]",
    "decoding": r'"[-+.0-9e ]*"',
    "subjects": r'"[-0-9 ]*"',
    "counts": _COUNT,
    "lookup": _TOKEN,
}
# Each of their lists is one string, because cocoa refuses a file of more than 10,000 YAML nodes.
PACKED = ("decoding", "subjects")
# No line of it can end the mapping that the tables continue.
_HEADER = re.compile(rb"format_version: [ -~]*\n(?:[ #a-z][ -~]*\n|\n)*")
_LONGEST_PLAIN_KEY = 1020  # bytes, of the 1,024 that YAML allows without a "?"
NO_COUNT = "-"
# JSON leaves these bare, but YAML forbids them or reads them as line breaks.
_UNPRINTABLE = re.compile("[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")
_LONGEST_WRITTEN_KEY = 250  # characters; YAML allows 1,024, which some parsers count in bytes


def format_tables(learned: Learned) -> str:
    """Write all that follows the settings in a tokenizer's file."""
    bins, lookup = learned.bins, learned.lookup
    words, codes = [_key(word) for word in lookup.words], [_key(code) for code in bins.codes]
    # `lookup` is last, so that a file cut short has lost words that `counts` still lists.
    parts = [_table("bins", codes, map(_floats, bins.breaks))]
    if bins.counts is not None:
        parts.append(_table("bin_counts", codes, map(_count_list, bins.counts)))
    parts += [_decoding_section(learned), _subjects_section(learned)]
    if lookup.counts is not None:
        parts.append(_table("counts", words, ("null" if n is None else n for n in lookup.counts)))
    return "".join([*parts, _table("lookup", words, range(len(words)))])


def _subjects_section(learned: Learned) -> str:
    """Write the subject counts: words by token, codes in byte order, and bins code by code."""
    bins, words = learned.bins, learned.lookup.subjects
    if words is None or bins.subjects is None or bins.code_subjects is None:
        return ""
    by_bin = chain.from_iterable(each.tolist() for each in bins.subjects)
    lists = {
        "words": _join_counts(words),
        "codes": _join_counts(bins.code_subjects),
        "bins": _join_counts(by_bin),
    }
    return _packed("subjects", lists)


def _decoding_section(learned: Learned) -> str:
    """Write what only `to_events` needs: bins code by code, rising spacers, and words by token."""
    lists = {}
    if learned.bins.medians:
        medians = pa.array(np.concatenate(learned.bins.medians), from_pandas=True)
        texts = medians.cast(pa.string()).fill_null(NO_COUNT)  # the shortest that read back equal
        lists["bin_medians"] = " ".join(texts.to_pylist())
    if learned.gaps:
        lists["spacer_medians"] = _join_counts(map(learned.gaps.get, learned.settings.spacers))
    if learned.lookup.text_lengths:
        lists["text_lengths"] = _join_counts(learned.lookup.text_lengths)
    return _packed("decoding", lists) if lists else ""


def _packed(section: str, lists: dict[str, str]) -> str:
    return f"{section}:\n" + "".join(f'  {name}: "{text}"\n' for name, text in lists.items())


def _join_counts(counts: Iterable[int | None]) -> str:
    return " ".join(NO_COUNT if count in (None, WITHHELD) else str(count) for count in counts)


def _key(word: str) -> str:
    quoted = encode_basestring(word)
    if not quoted.isprintable():
        quoted = _UNPRINTABLE.sub(lambda match: f"\\u{ord(match[0]):04x}", quoted)
    return quoted if len(quoted) <= _LONGEST_WRITTEN_KEY else f"? {quoted}\n  "


def _floats(values: NDArray[np.float32]) -> str:
    # YAML 1.1 reads "1e-05" and "inf" as text.
    text = str(values.tolist()).replace("inf", ".inf")
    return re.sub(r"(?<![\d.])(\d)e", r"\1.0e", text) if "e" in text else text


def _count_list(values: NDArray[np.int64]) -> str:
    return str(values.tolist()).replace(str(WITHHELD), "null")


def _table(name: str, keys: list[str], values: Iterable[object]) -> str:
    text = io.StringIO()  # `join` would first hold every row as a string of its own
    text.write(f"{name}:\n" if keys else f"{name}: {{}}\n")
    text.writelines(f"  {key}: {value}\n" for key, value in zip(keys, values, strict=True))
    return text.getvalue()


class NotAsWrittenError(Exception):
    """The file has been edited or comes from elsewhere, so it needs a YAML parser."""


@dataclass(frozen=True)
class Tables:
    """A file's bins and lookup, and its other sections as YAML."""

    bins: Bins
    lookup: Lookup
    rest: bytes


def read_tables(text: bytes) -> Tables:
    """Read the tables that have a row per code or word, or raise `NotAsWrittenError`."""
    header, sections = _cut_sections(text)
    _require(_HEADER.fullmatch(header) and {"bins", "lookup"} <= sections.keys())
    rest = header
    for name in PACKED:
        if (body := sections.pop(name, None)) is not None:
            _require_rows(body, "[a-z_]+", _VALUES[name])
            rest += f"{name}:\n".encode() + body
    rows = {name: _split_rows(body, _VALUES[name]) for name, body in sections.items()}
    return Tables(
        _bins(rows["bins"], rows.get("bin_counts")),
        _lookup(rows["lookup"], rows.get("counts")),
        rest,
    )


def split_at(values: NDArray[Any], offsets: Ints) -> list[NDArray[Any]]:
    """Cut an array between each offset and the next, several times faster than `np.split`.

    >>> split_at(np.arange(3), np.array([0, 2, 2, 3]))
    [array([0, 1]), array([], dtype=int64), array([2])]
    """
    edges = offsets.tolist()
    return list(map(values.__getitem__, map(slice, edges, edges[1:])))


@dataclass(frozen=True)
class _Rows:
    keys: pa.Array  # in their quotes
    values: pa.Array

    def words(self) -> list[str]:
        keys = pa.LargeListArray.from_arrays([0, len(self.keys)], self.keys)
        joined = pc.binary_join(keys, pa.scalar(",", pa.large_string()))[0].as_py()
        return list(json.loads(f"[{joined}]"))


def _require(condition: object) -> None:
    if not condition:
        raise NotAsWrittenError


def _cut_sections(text: bytes) -> tuple[bytes, dict[str, memoryview]]:
    """Give all that comes before the first table, and each table's rows."""
    end, sections = len(text), {}
    for name in reversed(_VALUES):
        if start := text.rfind(f"\n{name}:".encode(), 0, end) + 1:
            colon = start + len(name)
            first = text.find(b"\n", colon) + 1
            _require(
                text[colon:first] == b":\n" or (text[colon:first] == b": {}\n" and first == end)
            )
            sections[name], end = memoryview(text)[first:end], start
    return text[:end], sections


def _strings(body: memoryview, ends: Ints) -> pa.Array:
    offsets = pa.py_buffer(np.append(0, ends))
    return pa.LargeStringArray.from_buffers(len(ends), offsets, pa.py_buffer(body))


def _require_rows(body: memoryview, key: str, value: str) -> None:
    whole = _strings(body, np.array([len(body)]))
    try:
        whole.validate(full=True)  # as UTF-8
    except pa.ArrowInvalid:
        raise NotAsWrittenError from None
    _require(pc.match_substring_regex(whole, rf"\A(?:  (?:{key}): {value}\n)*\z")[0].as_py())


def _split_rows(body: memoryview, value: str) -> _Rows:
    _require_rows(body, rf"{_KEY}|\? {_KEY}\n  ", value)
    data = np.frombuffer(body, np.uint8)
    ends = np.flatnonzero(data == ord("\n"))
    ends = ends[data[ends - 1] != ord('"')]  # a long key has its value on the next line
    halves = pc.split_pattern(_strings(body, ends + 1), ": ", max_splits=1, reverse=True).flatten()
    keys, values = (halves.take(np.arange(first, len(halves), 2)) for first in (0, 1))
    long_keys = keys.filter(pc.greater(pc.binary_length(keys), _LONGEST_PLAIN_KEY))
    _require(pc.starts_with(long_keys, "  ?").false_count == 0)
    return _Rows(pc.ascii_trim(keys, " ?\n"), pc.ascii_trim(values, "[]\n"))


def _items(lists: pa.Array) -> tuple[pa.Array, Ints]:
    """Give the items of all lists, and the offsets of each list among them."""
    filled = pc.if_else(pc.equal(lists, ""), pa.scalar(None, lists.type), lists)
    split = pc.split_pattern(filled, ", ")
    return split.flatten(), offsets_of(split.value_lengths().fill_null(0).to_numpy())


def _counts(texts: pa.Array) -> Ints:
    known = pc.if_else(pc.equal(texts, "null"), pa.scalar(str(WITHHELD), texts.type), texts)
    return np.array(known.cast(pa.int64()))


def _bins(rows: _Rows, count_rows: _Rows | None) -> Bins:
    codes = rows.words()
    _require(all(map(operator.lt, codes, codes[1:])))
    texts, offsets = _items(pc.replace_substring(rows.values, ".inf", "inf"))
    with np.errstate(over="ignore"):
        breaks = texts.cast(pa.float64()).to_numpy().astype(np.float32)
    # The values may fall only from one code to the next.
    _require(np.isin(np.flatnonzero(breaks[1:] < breaks[:-1]) + 1, offsets).all())
    if count_rows is None:
        return Bins(codes, split_at(breaks, offsets))
    counts, bin_offsets = _items(count_rows.values)
    _require(count_rows.keys == rows.keys and (np.diff(bin_offsets) == np.diff(offsets) + 1).all())
    return Bins(codes, split_at(breaks, offsets), split_at(_counts(counts), bin_offsets))


def _lookup(rows: _Rows, count_rows: _Rows | None) -> Lookup:
    words = tuple(rows.words())
    _require(words[:1] == (UNKNOWN,) and len(set(words)) == len(words))
    _require(np.array_equal(_counts(rows.values), np.arange(len(words))))
    if count_rows is None:
        return Lookup(words)
    _require(count_rows.keys == rows.keys)
    counts = _counts(count_rows.values)
    return Lookup(words, optional_counts(counts) if (counts != WITHHELD).any() else None)
