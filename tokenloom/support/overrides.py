"""Changing settings from the command line: `key=value`, `a.b=c`, `a.0.b=c` and `~key`."""

from collections.abc import Mapping, Sequence
from typing import Any

from tokenloom.support.errors import TokenloomError, suggest
from tokenloom.support.yaml_files import MAX_DEPTH, parse_yaml


def apply_overrides(data: Mapping[str, Any], overrides: Sequence[str]) -> dict[str, Any]:
    """A copy of `data` with the overrides applied in turn. Values are YAML, and go by `merge`."""
    result: dict[str, Any] = _copy(data)
    for override in overrides:
        _apply(result, override)
    return result


def merge(old: Any, new: Any) -> Any:
    """A mapping given for a mapping adds to it, key by key. Any other value replaces the old."""
    if isinstance(old, Mapping) and isinstance(new, Mapping):
        return {**old, **{key: merge(old.get(key), value) for key, value in new.items()}}
    return new


def override_keys(override: str) -> list[str]:
    """The keys that an override names, outermost first."""
    path, equals, _ = override.partition("=")
    keys = [key.strip() for key in path.removeprefix("~").split(".")]
    if bool(equals) == path.startswith("~") or not all(keys):
        raise TokenloomError(
            f'override "{override}": write key=value to set a key, or ~key to delete one.'
        )
    if len(keys) > MAX_DEPTH:
        raise TokenloomError(f"An override is nested deeper than the limit of {MAX_DEPTH} levels.")
    return keys


def _apply(data: dict[str, Any], override: str) -> None:
    origin = f'override "{override}"'
    deleting = override.startswith("~")
    keys = override_keys(override)
    parent: Any = data
    for depth, key in enumerate(keys):
        slot = _slot(parent, key, f'{origin}: "{".".join(keys[:depth])}"')
        if isinstance(parent, dict):
            if deleting and slot not in parent:
                raise TokenloomError(f'{origin}: no key "{key}". {suggest(key, map(str, parent))}')
            parent.setdefault(slot, None)
        if depth < len(keys) - 1:
            if parent[slot] is None:
                parent[slot] = {}
            parent = parent[slot]
    if deleting:
        del parent[slot]
    else:
        text = override.partition("=")[2]
        # YAML reserves these signs, but users mean a time format or a delimiter by them.
        value = text if text.startswith("%") or text in ("|", ",") else parse_yaml(text, origin)
        parent[slot] = merge(parent[slot], _copy(value))


def _slot(parent: Any, key: str, place: str) -> str | int:
    if isinstance(parent, dict):
        return key
    if not isinstance(parent, list):
        raise TokenloomError(f"{place} is a single value, with no keys inside it.")
    if key not in map(str, range(len(parent))):
        raise TokenloomError(
            f'{place} is a list of {len(parent)} items, numbered from 0, with no item "{key}".'
        )
    return int(key)


def _copy(value: Any) -> Any:
    # Unlike deepcopy, this parts values that share a YAML anchor, so an override changes only one.
    if isinstance(value, Mapping):
        return {key: _copy(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_copy(item) for item in value]
    return value
