"""Running a user's tokenizer, and checking what it returns."""

from collections.abc import Callable, Iterable, Mapping, Set
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokenloom.support.errors import TokenloomError
from tokenloom.text.segmenting.locating import locate

Tokenizer = Callable[[str], Any]


def tokens_with_spans(tokenizer: Tokenizer, text: str) -> tuple[pa.Array, NDArray[np.int32]]:
    """The tokens of one text, and an (n, 2) array of spans that are in order and in range."""
    if not callable(own_spans := getattr(tokenizer, "spans", None)):
        tokens = _strings(tokenizer, tokenizer(text))
        return tokens, np.array(locate(tokens.to_pylist(), text), np.int32).reshape(-1, 2)

    result = own_spans(text)
    if not isinstance(result, tuple | list) or len(result) != 3:
        raise _refusal(tokenizer, "must return (tokens, starts, ends) from spans()")
    tokens = _strings(tokenizer, result[0])
    starts, ends = (_positions(tokenizer, given, len(tokens)) for given in result[1:])
    if ((starts < 0) | (ends < starts) | (ends > len(text))).any():
        raise _refusal(
            tokenizer,
            "gave a span that is reversed or outside the text. Count code points from 0, not bytes",
        )
    # The pieces of one character share a span, and added tokens have (0, 0): the first keeps it.
    edges = np.maximum.accumulate(np.column_stack((starts, ends)).ravel())
    return tokens, edges.astype(np.int32).reshape(-1, 2)


def _strings(tokenizer: Tokenizer, result: object) -> pa.Array:
    wanted = "must return a sequence of strings, but returned"
    if isinstance(result, str | bytes | Mapping | Set) or not isinstance(result, Iterable):
        raise _refusal(tokenizer, f"{wanted} {type(result).__name__}")
    tokens = list(result)
    if others := [kind.__name__ for kind in set(map(type, tokens)) if not issubclass(kind, str)]:
        raise _refusal(tokenizer, f"{wanted} one that holds {min(others)}")
    try:
        return pa.array(tokens, pa.large_string())
    except UnicodeEncodeError:
        raise _refusal(tokenizer, "returned a token with half of a surrogate pair") from None


def _positions(tokenizer: Tokenizer, given: Any, count: int) -> NDArray[np.int64]:
    positions = np.asarray(given)
    if positions.shape != (count,) or (count and positions.dtype.kind not in "iu"):
        raise _refusal(tokenizer, "must give one integer start and end per token from spans()")
    return positions.astype(np.int64)


def _refusal(tokenizer: Tokenizer, problem: str) -> TokenloomError:
    name = getattr(tokenizer, "__name__", type(tokenizer).__name__)
    return TokenloomError(f"tokenizer_name: {name} {problem}.")
