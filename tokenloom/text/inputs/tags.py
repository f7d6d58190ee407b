"""Spans of raw text to BIO tags on windows of tokens, and tags back to spans.

Both directions work on each document's whole run of tokens, so a span that a window's edge cuts
comes back in one piece. Positions are compared as `document << 32 | position`, which sorts across
the corpus.
"""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tokenloom.support.arrays import Ints, Mask, ranges
from tokenloom.support.errors import TokenloomError, TokenloomWarning, suggest
from tokenloom.support.notices import plural
from tokenloom.text.bundles.bundle import Origin, origin_of
from tokenloom.text.bundles.corpus import Units, without_edge_spaces
from tokenloom.text.inputs.windows import TextWindows

Span = tuple[int, int] | tuple[int, int, str]
TagNames = Sequence[str] | Mapping[int, str]

NO_LOSS = -100  # the label that PyTorch's losses ignore
_POSITION = (1 << 32) - 1
_MOST_INEXACT = 0.05  # the share of spans off the tokens' edges that suggests shifted positions
_SPAN_FORMS = "(start, end) or (start, end, label), with whole numbers and a label that is text"


class _Spans(NamedTuple):
    """The spans of all documents. A span with no label has the label ""."""

    starts: Ints
    ends: Ints
    labels: NDArray[np.object_]


def spans_to_tags(
    windows: TextWindows,
    spans: Iterable[Iterable[Any] | None] | Mapping[Any, Iterable[Any] | None],
    names: TagNames | None = None,
) -> tuple[NDArray[np.int64], list[str]]:
    """Tag the tokens that each span touches. Return the tags, and the name of each tag.

    The tags have the shape of `windows.input_ids`, and are -100 for added tokens and padding.

    Args:
        windows: From `make_windows`.
        spans: A list of spans for each of the bundle's documents, in order or by document id.
            A span is `(start, end)`, `(start, end, label)`, or a mapping with those keys.
        names: The tags to use, such as a model's `id2label`. By default they are "O", and then
            "B-label" and "I-label" for each label in sorted order.

    >>> from tokenloom.text import make_windows, preprocess_corpus
    >>> windows = make_windows(preprocess_corpus(["No chest pain."]), 4)
    >>> tags, names = spans_to_tags(windows, [[(3, 13, "sign")]])
    >>> tags.tolist(), names
    ([[0, 1, 2, -100]], ['O', 'B-sign', 'I-sign'])
    >>> tags_to_spans(windows, tags, names)
    {'0': [(3, 13, 'sign')]}
    """
    given = _read_spans(spans, origin_of(windows._level))
    labels, label_of = np.unique(given.labels, return_inverse=True)
    listed = _default_names(labels) if names is None else _listed(names)
    begins, insides = (_tags_of(prefix, labels, listed) for prefix in "BI")

    tokens, token_starts, token_ends = _visible_tokens(windows)
    own = np.flatnonzero(windows._chosen[given.starts >> 32])
    # Each span touches the visible tokens first:stop.
    first = token_ends.searchsorted(given.starts[own], "right")
    stop = token_starts.searchsorted(given.ends[own], "left")
    touches = first < stop
    own, first, stop = own[touches], first[touches], stop[touches]
    is_exact = (token_starts[first] == given.starts[own]) & (
        token_ends[stop - 1] == given.ends[own]
    )
    kept, crowded = _without_overlaps(first, stop, label_of[own], is_exact)
    _warn(int((~touches).sum()), crowded, is_exact)

    tags = np.full(len(windows._level.corpus.token_ids), listed.index("O"), np.int32)
    opening, label = tokens[first[kept]], label_of[own[kept]]
    sizes = tokens[stop[kept] - 1] + 1 - opening
    tags[ranges(opening, sizes)] = insides[label].repeat(sizes)
    tags[opening] = begins[label]
    return windows._spread(tags, NO_LOSS, np.int64), listed


def tags_to_spans(windows: TextWindows, tags: ArrayLike, names: TagNames) -> dict[str, list[Span]]:
    """Turn tags into raw spans, listed by document id for each document that the windows cover.

    Where windows overlap, a token's tag comes from the one in which it is nearest the middle.
    An I tag that continues nothing starts a span. No span starts or ends with white space.

    Args:
        windows: From `make_windows`.
        tags: A tag for each of `windows.input_ids`, or a model's scores, with one more axis.
        names: The name of each tag, from `spans_to_tags` or a model's `id2label`.
    """
    listed = _listed(names)
    labels, label_of = np.unique([name[2:] for name in listed], return_inverse=True)
    prefixes = np.array([name[0] for name in listed])
    tokens, token_starts, token_ends = _visible_tokens(windows)
    documents = token_starts >> 32
    merged = windows._merge(_checked_tags(windows, tags, len(listed)))
    label = np.where(prefixes == "O", -1, label_of)[merged]

    # White space is a token of its own in some vocabularies, and can end a span or begin one.
    opens = (prefixes == "B")[merged]
    opens[1:] |= label[1:] != label[:-1]
    run, label = np.cumsum(opens)[tokens], label[tokens]
    edges = np.ones(len(tokens) + 1, np.bool_)
    edges[1:-1] = (run[1:] != run[:-1]) | (documents[1:] != documents[:-1])
    # The pieces of one character share its span, and only the first can begin another.
    edges[1:-1] &= (token_starts[1:] != token_starts[:-1]) | (token_ends[1:] != token_ends[:-1])
    bounds = np.flatnonzero(edges)
    first, last = bounds[:-1], bounds[1:] - 1
    is_span = (label[first] >= 0) & windows._chosen[documents[first]]
    first, last = first[is_span], last[is_span]

    ids = origin_of(windows._level).source.documents.table["document_id"].to_pylist()
    found: dict[str, list[Span]] = {ids[n]: [] for n in np.flatnonzero(windows._chosen).tolist()}
    starts, ends = token_starts[first] & _POSITION, token_ends[last] & _POSITION
    columns = (documents[first], starts, ends, labels[label[first]])
    for document, start, end, name in zip(*(each.tolist() for each in columns), strict=True):
        found[ids[document]].append((start, end, name) if name else (start, end))
    return found


def _visible_tokens(windows: TextWindows) -> tuple[Ints, Ints, Ints]:
    """List the tokens that hold more than white space, and their raw spans without it.

    GPT-2's piece " fever" thus starts where a span of "fever" does.
    """
    origin = origin_of(windows._level)
    units, raw, first = origin.units, [np.zeros((0, 2), np.int32)], 0
    for batch in origin.source.in_batches():
        offsets = units.offsets[first : first + len(batch) + 1]
        own, first = slice(offsets[0], offsets[-1]), first + len(batch)
        given = Units(units.starts[own], units.ends[own], offsets - offsets[0])
        trimmed = without_edge_spaces(batch.documents, given)
        raw.append(batch.documents.raw_spans(trimmed.starts, trimmed.ends, trimmed.offsets))
    spans = np.concatenate(raw)
    starts, ends = Units(spans[:, 0], spans[:, 1], units.offsets).corpus_spans()
    tokens = np.flatnonzero(starts < ends)
    return tokens, starts[tokens], ends[tokens]


def _without_overlaps(first: Ints, stop: Ints, labels: Ints, is_exact: Mask) -> tuple[Ints, int]:
    """Choose spans that share no token: the longest first, then exact ones, then the earliest.

    Also count those left out, apart from repeats of a chosen one.

    >>> first, stop = np.array([0, 0, 1, 5]), np.array([1, 3, 2, 6])
    >>> kept, left_out = _without_overlaps(first, stop, np.zeros(4, int), np.ones(4, bool))
    >>> kept.tolist(), left_out
    ([1, 3], 2)
    """
    rows = np.column_stack([first, stop, labels, is_exact])
    distinct = np.unique(rows, axis=0, return_index=True)[1]  # in order of their first token
    first, stop = first[distinct], stop[distinct]
    is_crowded = np.zeros(len(first), np.bool_)
    is_crowded[1:] = first[1:] < np.maximum.accumulate(stop)[:-1]
    is_crowded[:-1] |= stop[:-1] > first[1:]
    is_kept, is_taken = ~is_crowded, np.zeros(stop.max(initial=0), np.bool_)
    order = np.lexsort((~is_exact[distinct], first - stop))
    for span in order[is_crowded[order]].tolist():
        # No span so far is shorter, so none can lie strictly inside this one.
        if not (is_taken[first[span]] or is_taken[stop[span] - 1]):
            is_taken[first[span] : stop[span]] = is_kept[span] = True
    return distinct[is_kept], int((~is_kept).sum())


def _warn(untouched: int, crowded: int, is_exact: Mask) -> None:
    messages = []
    if untouched:
        messages.append(
            f"{plural(untouched, 'span')} got no tag, for covering only white space or text that "
            "cleaning removed. Check the positions, or use cleaning_profile: clinical."
        )
    if crowded:
        messages.append(
            f"{plural(crowded, 'span')} got no tag, for sharing a token with one at least as long. "
            "A token has one tag, so tag spans that overlap in separate calls."
        )
    if (inexact := int((~is_exact).sum())) > _MOST_INEXACT * len(is_exact):
        messages.append(
            f"{plural(inexact, 'span')} of {len(is_exact):,} would not come back exactly, for not "
            "starting and ending with a token. Check that positions count the raw text's "
            "characters from 0, with the end left out, and that cleaning keeps words apart."
        )
    for message in messages:
        warnings.warn(message, TokenloomWarning, stacklevel=3)


def _read_spans(spans: Iterable[Any] | Mapping[Any, Any], origin: Origin) -> _Spans:
    lengths = origin.source.documents.table["raw_length"].to_pylist()
    starts, ends, labels = [], [], []
    for document, own in _by_document(spans, origin):
        try:
            parsed = [_as_span(span) for span in (() if own is None else own)]
        except (TypeError, ValueError, KeyError):
            raise TokenloomError(
                f"The spans of document {document} are not a list of {_SPAN_FORMS}."
            ) from None
        for start, end, label in parsed:
            if not 0 <= start < end <= lengths[document]:
                raise TokenloomError(
                    f"({start}, {end}) is no span of document {document}, which has "
                    f"{plural(lengths[document], 'character')}. A span runs forward from 0, and "
                    "leaves its end out. Check that the spans are in the documents' order."
                )
            starts.append(document << 32 | start)
            ends.append(document << 32 | end)
            labels.append(label)
    return _Spans(np.array(starts, np.int64), np.array(ends, np.int64), np.array(labels, object))


def _by_document(spans: Iterable[Any] | Mapping[Any, Any], origin: Origin) -> list[tuple[int, Any]]:
    """Pair each list of spans with its document's index."""
    if isinstance(spans, Mapping):
        index = origin.index_of_id
        if unknown := [name for name in map(str, spans) if name not in index]:
            raise TokenloomError(
                f"The spans name {plural(len(unknown), 'document')} that the bundle lacks. "
                "Use its document_ids as the keys.",
                private=f'The first is "{unknown[0][:200]}".',
            )
        return [(index[str(name)], own) for name, own in spans.items()]
    if len(listed := list(enumerate(spans))) != len(origin.source):
        raise TokenloomError(
            f"There are {plural(len(listed), 'list')} of spans, and the bundle has "
            f"{plural(len(origin.source), 'document')}. Give a list for each, whatever its "
            "split, or a mapping from document ids."
        )
    return listed


def _as_span(span: Any) -> tuple[int, int, str]:
    if isinstance(span, Mapping):
        # A label under another key would be lost without a word.
        has_label = len(span.keys() - {"text"}) > 2
        span = [span["start"], span["end"], *([span["label"]] if has_label else [])]
    start, end, label = span if len(span) == 3 else (*span, "")
    if not (isinstance(start, Integral) and isinstance(end, Integral) and isinstance(label, str)):
        raise TypeError
    return int(start), int(end), label


def _tag_name(prefix: str, label: str) -> str:
    return f"{prefix}-{label}" if label else prefix


def _default_names(labels: Iterable[str]) -> list[str]:
    return ["O", *(_tag_name(prefix, label) for label in labels for prefix in "BI")]


def _listed(names: TagNames) -> list[str]:
    """Check the names of the tags, and list them. A model's JSON has its ids as text."""
    if isinstance(names, Mapping):
        by_id = {str(tag): name for tag, name in names.items()}
        names = [by_id.get(str(tag), "") for tag in range(len(names))]
    listed = list(names)
    odd = [n for n in listed if n not in ("O", "B", "I") and str(n)[:2] not in ("B-", "I-")]
    if odd or "O" not in listed:
        problem = f"{odd[0]!r} is not a BIO tag" if odd else 'They have no "O"'
        raise TokenloomError(
            f'names must give each tag from 0 as "O", "B-label" or "I-label". {problem}. '
            "Give the names from spans_to_tags, or a model's id2label."
        )
    return listed


def _tags_of(prefix: str, labels: Iterable[str], names: list[str]) -> Ints:
    """Find each label's tag with this prefix."""
    tags = {name: tag for tag, name in enumerate(names)}
    wanted = [_tag_name(prefix, label) for label in labels]
    if missing := [name for name in wanted if name not in tags]:
        raise TokenloomError(f'names has no tag "{missing[0]}". {suggest(missing[0], names)}')
    return np.array([tags[name] for name in wanted], np.int32)


def _checked_tags(windows: TextWindows, tags: ArrayLike, count: int) -> Ints:
    array, shape = np.asarray(tags), windows._is_text.shape
    if array.shape == (*shape, count):
        array = array.argmax(axis=2)
    if array.shape != shape or array.dtype.kind not in "iu":
        raise TokenloomError(
            f"The tags are {array.dtype} of shape {array.shape}. Give integers of shape {shape}, "
            f"or scores of shape {(*shape, count)}, with the windows in their order."
        )
    own = array[windows._is_text]
    if len(odd := own[(own < 0) | (own >= count)]):
        raise TokenloomError(
            f"A token of text has the tag {odd[0]}, and names has only 0 to {count - 1}. "
            "Check that the tags and names belong to these windows."
        )
    return array
