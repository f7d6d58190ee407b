"""Compiled loops for encoding word by word: a table of words, and the three subword models.

Numba takes most of a second to load, and some seconds to compile these once after an install, so
import this module only when there is much text. The loops release the GIL, and check no bounds.

Strings come as UTF-8 bytes with edges: string n is `utf8[edges[n]:edges[n + 1]]`. A hash table has
a power of two of slots, of which at most half are in use. An empty slot is 0.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Kernel = TypeVar("Kernel", bound=Callable[..., Any])

_NO_MERGE = 1 << 62
_MIX = 0x2545F4914F6CDD1D  # odd, with well spread bits


def _compiled(*arguments: str) -> Callable[[Kernel], Kernel]:
    """Compile a function, or load it from disk. "int32[]" is a read-only array, "int32[:]" not."""
    types: Any = numba.types
    signature = tuple(
        types.Array(getattr(types, name), 1, "C", readonly=shape == "]") if shape else types.int64
        for name, _, shape in (each.partition("[") for each in arguments)
    )

    def compile_(function: Kernel) -> Kernel:
        jit: Any = numba.njit
        try:
            return cast(Kernel, jit(signature, nogil=True, cache=True)(function))
        except (RuntimeError, OSError):  # there is no folder that it may write its cache to
            return cast(Kernel, jit(signature, nogil=True)(function))

    return compile_


_STRINGS = ("uint8[]", "int64[]")
_PIECES = ("int64[:]", "int32[:]", "int32[:]")


@_compiled("uint8[]", "int", "int")
def _hash(utf8: Array, start: int, end: int) -> int:
    value = end - start
    for at in range(start, end):
        value = (value ^ utf8[at]) * _MIX
    return (value >> 32) & 0x7FFFFFFF


@_compiled("int64[]", *_STRINGS, *_STRINGS, "int64[:]")
def find_words(
    slots: Array, known: Array, known_edges: Array, utf8: Array, edges: Array, rows: Array
) -> None:
    """Set `rows` to each word's index among the known ones, or to -1.

    A slot holds a word's hash in its upper half, and its row plus one in the lower. Another thread
    may be filling slots meanwhile, so rows past the known ones are passed over.
    """
    mask, known_rows = len(slots) - 1, len(known_edges) - 1
    for word in range(len(edges) - 1):
        start, size = edges[word], edges[word + 1] - edges[word]
        hashed = _hash(utf8, start, start + size)
        at, found = hashed & mask, -1
        while found < 0 and slots[at]:
            row = (slots[at] & 0xFFFFFFFF) - 1
            is_candidate = slots[at] >> 32 == hashed and row < known_rows
            if is_candidate and known_edges[row + 1] - known_edges[row] == size:
                first, same = known_edges[row], 0
                while same < size and known[first + same] == utf8[start + same]:
                    same += 1
                if same == size:
                    found = row
            at = (at + 1) & mask
        rows[word] = found


@_compiled(*_STRINGS, "int", "int64[:]")
def word_entries(utf8: Array, edges: Array, first_row: int, entries: Array) -> None:
    """Make the slot of each word, numbering them from `first_row`."""
    for word in range(len(entries)):
        entries[word] = _hash(utf8, edges[word], edges[word + 1]) << 32 | (first_row + word + 1)


@_compiled("int64[:]", "int64[]")
def insert_entries(slots: Array, entries: Array) -> None:
    mask = len(slots) - 1
    for entry in entries:
        at = (entry >> 32) & mask
        while slots[at]:
            at = (at + 1) & mask
        slots[at] = entry


@_compiled("int64[]", "int64[]", "int64[]")
def totals_of_texts(rows: Array, first_words: Array, edges: Array) -> Array:
    """Add up the sizes of each text's words, as offsets. Row r has `edges[r + 1] - edges[r]`.

    Here and below, text t has the words `rows[first_words[t]:first_words[t + 1]]`.
    """
    offsets, total = np.zeros(len(first_words), np.int64), 0
    for text in range(len(first_words) - 1):
        for row in rows[first_words[text] : first_words[text + 1]]:
            total += edges[row + 1] - edges[row]
        offsets[text + 1] = total
    return offsets


@_compiled("int64[]", *_STRINGS, "uint8[:]")
def join_strings(rows: Array, utf8: Array, edges: Array, joined: Array) -> None:
    count = 0
    for row in rows:
        for position in range(edges[row], edges[row + 1]):
            joined[count] = utf8[position]
            count += 1


@_compiled("int64[]", "int64[]", "int64[]", "int32[]", "int32[]", *["int32[:]"] * 3)
def join_pieces(
    rows: Array,
    first_words: Array,
    stored: Array,
    lengths: Array,
    pieces: Array,
    ids: Array,
    starts: Array,
    ends: Array,
) -> None:
    """Join the pieces of words into those of texts, and shift their spans to suit.

    Row r has `lengths[r]` characters, and the pieces from `stored[r]`. Each piece is three numbers
    in `pieces`: its id, start and end.
    """
    count = 0
    for text in range(len(first_words) - 1):
        position = 0
        for row in rows[first_words[text] : first_words[text + 1]]:
            for piece in range(stored[row], stored[row + 1]):
                ids[count] = pieces[3 * piece]
                starts[count] = pieces[3 * piece + 1] + position
                ends[count] = pieces[3 * piece + 2] + position
                count += 1
            position += lengths[row]


# A pair table maps two integers to a third. It has each slot's key and value side by side.


@_compiled("int64[]", "int", "int")
def _slot_of(table: Array, left: int, right: int) -> int:
    """Find the index of a pair's key, or of the empty slot where it belongs."""
    key, mask = (left + 1) << 32 | right, len(table) - 2
    at = (key * _MIX >> 36) & mask
    while table[at] and table[at] != key:
        at = (at + 2) & mask
    return at


@_compiled("int64[:]", "int64[]", "int64[]", "int64[]")
def fill_merges(table: Array, lefts: Array, rights: Array, merged: Array) -> None:
    """Map each pair of ids to its rank in the upper half, and the merged id in the lower."""
    for rank in range(len(merged)):
        at = _slot_of(table, lefts[rank], rights[rank])
        table[at], table[at + 1] = (lefts[rank] + 1) << 32 | rights[rank], rank << 32 | merged[rank]


@_compiled("int64[:]", "int32[:]", *_STRINGS, "int64[]")
def fill_trie(trie: Array, id_at: Array, utf8: Array, edges: Array, ids: Array) -> None:
    """Map each node and byte to the next node. The root is 0, and `id_at` has each node's piece."""
    nodes = 0
    for piece in range(len(ids)):
        node = 0
        for position in range(edges[piece], edges[piece + 1]):
            at = _slot_of(trie, node, utf8[position])
            if not trie[at]:
                nodes += 1
                trie[at], trie[at + 1] = (node + 1) << 32 | utf8[position], nodes
            node = trie[at + 1]
        id_at[node] = ids[piece]


@_compiled("int64[]", "int32[]", "int", "uint8[]", "int", "int")
def _longest_piece(
    trie: Array, id_at: Array, node: int, utf8: Array, start: int, end: int
) -> tuple[int, int]:
    """Find the id and the end of the longest piece at `start`. The id is -1 if there is none."""
    found, found_end = -1, start
    for position in range(start, end):
        node = trie[_slot_of(trie, node, utf8[position]) + 1]
        if not node:
            break
        if id_at[node] >= 0:
            found, found_end = id_at[node], position + 1
    return found, found_end


# Each model writes the words' pieces end to end: word w has those from `offsets[w]`, with their
# `ids`, and their `ends` in bytes of the word. A word that needs the unknown token gets no piece.


@_compiled("int64[]", "int32[]", "int64[]", "int32[]", *_STRINGS, *_PIECES)
def byte_pairs(
    trie: Array,
    id_at: Array,
    merges: Array,
    id_of_byte: Array,
    utf8: Array,
    edges: Array,
    offsets: Array,
    ids: Array,
    ends: Array,
) -> None:
    """BPE: merge the pair of lowest rank until none is left. A word in the trie stays whole."""
    pending = np.empty(len(ids), np.int64)  # the merge of each piece with the next

    def merge_at(piece: int) -> int:
        at = _slot_of(merges, ids[piece], ids[piece + 1])
        return merges[at + 1] if merges[at] else _NO_MERGE

    for word in range(len(edges) - 1):
        start, size, first = edges[word], edges[word + 1] - edges[word], offsets[word]
        whole, end = _longest_piece(trie, id_at, 0, utf8, start, start + size)
        if whole >= 0 and end == start + size:
            ids[first], ends[first], offsets[word + 1] = whole, size, first + 1
            continue
        last = first + size - 1
        for at in range(size):
            ids[first + at], ends[first + at] = id_of_byte[utf8[start + at]], at + 1
            if ids[first + at] < 0:
                last = first - 1
        for piece in range(first, last):
            pending[piece] = merge_at(piece)
        while last > first:
            best = first
            for piece in range(first + 1, last):
                if pending[piece] < pending[best]:
                    best = piece
            if pending[best] == _NO_MERGE:
                break
            ids[best], ends[best] = pending[best] & 0xFFFFFFFF, ends[best + 1]
            for piece in range(best + 1, last):
                ids[piece], ends[piece] = ids[piece + 1], ends[piece + 1]
                pending[piece] = pending[piece + 1]
            last -= 1
            for piece in range(max(best - 1, first), min(best + 1, last)):
                pending[piece] = merge_at(piece)
        offsets[word + 1] = last + 1


@_compiled("int64[]", "int32[]", "uint8[]", *_STRINGS, *_PIECES)
def word_pieces(
    trie: Array,
    id_at: Array,
    prefix: Array,
    utf8: Array,
    edges: Array,
    offsets: Array,
    ids: Array,
    ends: Array,
) -> None:
    """WordPiece: take the longest piece each time. All but the first start with `prefix`."""
    inner = 0
    for byte in prefix:
        inner = trie[_slot_of(trie, inner, byte) + 1]
        if not inner:
            return
    for word in range(len(edges) - 1):
        position, count, root = edges[word], offsets[word], 0
        while position < edges[word + 1]:
            found, position = _longest_piece(trie, id_at, root, utf8, position, edges[word + 1])
            if found < 0:
                count = offsets[word]
                break
            ids[count], ends[count] = found, position - edges[word]
            count, root = count + 1, inner
        offsets[word + 1] = count


@_compiled("int64[]", "int32[]", "float64[]", *_STRINGS, *_PIECES)
def unigrams(
    trie: Array,
    id_at: Array,
    scores: Array,
    utf8: Array,
    edges: Array,
    offsets: Array,
    ids: Array,
    ends: Array,
) -> None:
    """Unigram: find the pieces of highest total score. On a tie, the longer last piece wins."""
    # For each position: the best score up to it, and the id and start of the last piece there.
    best, last = np.empty(len(ids) + 1, np.float64), np.empty((len(ids) + 1, 2), np.int32)
    for word in range(len(edges) - 1):
        origin, size = edges[word], edges[word + 1] - edges[word]
        for position in range(size + 1):
            best[position], last[position, 0] = 0.0, -1
        for start in range(size):
            node, known = 0, False
            for end in range(start + 1, size + 1):
                node = trie[_slot_of(trie, node, utf8[origin + end - 1]) + 1]
                if not node:
                    break
                if id_at[node] >= 0:
                    known |= end == start + 1
                    score = best[start] + scores[id_at[node]]
                    if last[end, 0] < 0 or score > best[end]:
                        best[end], last[end, 0], last[end, 1] = score, id_at[node], start
            if not known:
                size = 0
                break
        count, end = offsets[word], size
        while end:
            count, end = count + 1, last[end, 1]
        offsets[word + 1] = count
        while size:
            count -= 1
            ids[count], ends[count], size = last[size, 0], size, last[size, 1]
