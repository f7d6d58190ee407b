"""Changing settings on the command line: `key=value`, `a.b=c`, `a.0.b=c`, `a."b.c"=d`, `~key`."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from tokenloom.config.yaml_files import MAX_DEPTH, parse_yaml
from tokenloom.support.errors import TokenloomError, suggest

DOTTED_KEYS = """If a key of an override has a dot in it, quote that key, as in 'a."b.c"=1'."""

_KEY = re.compile(r"""\s*(?:"([^"]+)"|'([^']+)'|([^.="'\s][^.=]*))\s*(\.|=|\Z)""")


class ImpliedMapping(dict[str, Any]):
    """A mapping created by the dots of an override, which may have been meant as part of a key."""


def apply_overrides(data: Mapping[str, Any], overrides: Sequence[str]) -> dict[str, Any]:
    """Return a copy of `data` with the overrides applied in turn. Values are YAML, and are merged.

    >>> apply_overrides({"a": {"b": 1}, "c": 2}, ["a.d=[x, y]", "~c"])
    {'a': {'b': 1, 'd': ['x', 'y']}}
    """
    result: dict[str, Any] = _copy(data)
    for override in overrides:
        _apply(result, override)
    return result


def merge(old: Any, new: Any) -> Any:
    """Merge two mappings key by key, at every level. Any other `new` value replaces `old`."""
    if isinstance(old, Mapping) and isinstance(new, Mapping):
        return {**old, **{key: merge(old.get(key), value) for key, value in new.items()}}
    return new


def override_keys(override: str) -> list[str]:
    """List the keys that an override names, outermost first."""
    return _split(override)[0]


def _split(override: str) -> tuple[list[str], str | None]:
    """Split an override into its keys and its value as typed, which is None for a deletion."""
    deleting = override.startswith("~")
    # cocoa takes Hydra's "+key=value" for "key=value".
    keys, at = [], 1 if deleting else len(override) - len(override.lstrip("+"))
    while found := _KEY.match(override, at):
        keys.append(found[1] or found[2] or found[3].strip())
        at = found.end()
        if len(keys) > MAX_DEPTH:
            raise TokenloomError(
                f"An override is nested deeper than the limit of {MAX_DEPTH} levels."
            )
        if found[4] == ("" if deleting else "="):
            return keys, None if deleting else override[at:]
        if found[4] != ".":
            break
    raise TokenloomError(
        f'override "{override}": write key=value to set a key, or ~key to delete one.'
    )


def _apply(data: dict[str, Any], override: str) -> None:
    origin = f'override "{override}"'
    keys, text = _split(override)
    parent: Any = data
    for depth, key in enumerate(keys):
        slot = _slot(parent, key, f'{origin}: "{".".join(keys[:depth])}"')
        if isinstance(parent, dict):
            if text is None and slot not in parent:
                advice = suggest(key, map(str, parent))
                if depth < len(keys) - 1:
                    advice += f" {DOTTED_KEYS}"
                raise TokenloomError(f'{origin}: no key "{key}". {advice}')
            parent.setdefault(slot, None)
        if depth < len(keys) - 1:
            if parent[slot] is None:
                parent[slot] = ImpliedMapping()
            parent = parent[slot]
    if text is None:
        del parent[slot]
    else:
        # YAML reserves these signs, but users mean a time format or a delimiter by them.
        as_typed = text.startswith("%") or text in ("|", ",")
        value = text if as_typed else parse_yaml(text, origin, typed=True)
        parent[slot] = merge(parent[slot], _copy(value))


def _slot(parent: Any, key: str, where: str) -> str | int:
    if isinstance(parent, dict):
        return key
    if not isinstance(parent, list):
        raise TokenloomError(f"{where} is a single value, with no keys inside it. {DOTTED_KEYS}")
    if key not in map(str, range(len(parent))):
        raise TokenloomError(
            f'{where} is a list of {len(parent)} items, numbered from 0, with no item "{key}".'
        )
    return int(key)


def _copy(value: Any) -> Any:
    # Unlike deepcopy, this separates values that share a YAML anchor, so that only one changes.
    if isinstance(value, Mapping):
        return {key: _copy(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_copy(item) for item in value]
    return value
