"""A bundle's extras as JSON and a list of arrays. Nothing is ever pickled."""

import io
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from tokenloom.support.errors import TokenloomError

MAX_DEPTH = 50


def pack_extras(value: Any, arrays: list[bytes], place: str = "extras", depth: int = 0) -> Any:
    """JSON for the value. Its arrays are added to `arrays`, in NumPy's own format."""
    if depth > MAX_DEPTH:
        raise TokenloomError(f"extras are nested deeper than the limit of {MAX_DEPTH} levels.")
    if isinstance(value, np.ndarray | np.generic) and _is_plain_array(value):
        np.save(file := io.BytesIO(), value, allow_pickle=False)
        arrays.append(file.getvalue())
        return {"array" if isinstance(value, np.ndarray) else "scalar": len(arrays) - 1}
    if isinstance(value, float) and not math.isfinite(value):  # JSON has no NaN or infinity
        return {"float": str(value)}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, list | tuple):
        return [
            pack_extras(item, arrays, f"{place}[{n}]", depth + 1) for n, item in enumerate(value)
        ]
    if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
        items = {k: pack_extras(v, arrays, f"{place}[{k!r}]", depth + 1) for k, v in value.items()}
        return {"mapping": items}
    raise TokenloomError(
        f"{place} is a {type(value).__name__} that cannot be saved. Use NumPy arrays without "
        "objects or masks, JSON values, and lists or mappings of them with text keys."
    )


def unpack_extras(packed: Any, arrays: list[bytes]) -> Any:
    if isinstance(packed, list):
        return [unpack_extras(item, arrays) for item in packed]
    if not isinstance(packed, dict):
        return packed
    ((kind, content),) = packed.items()
    if kind == "mapping":
        return {key: unpack_extras(item, arrays) for key, item in content.items()}
    if kind == "float":
        return float(content)
    array = np.load(io.BytesIO(arrays[content]), allow_pickle=False)
    return array if kind == "array" else array[()]


def equal_extras(one: Any, other: Any) -> bool:
    if isinstance(one, Mapping) and isinstance(other, Mapping):
        return one.keys() == other.keys() and all(equal_extras(v, other[k]) for k, v in one.items())
    if isinstance(one, list | tuple) and isinstance(other, list | tuple):
        return len(one) == len(other) and all(map(equal_extras, one, other))
    floats = all(np.asarray(side).dtype.kind in "fcmM" for side in (one, other))
    return one is other or np.array_equal(one, other, equal_nan=floats)


def _is_plain_array(value: np.ndarray | np.generic) -> bool:
    return not value.dtype.hasobject and not hasattr(value, "mask")
