"""A mapping whose values are made when first asked for."""

from collections.abc import Callable, Iterator, Mapping, MutableMapping
from typing import TypeVar

Key = TypeVar("Key")
Value = TypeVar("Value")


class LazyMapping(MutableMapping[Key, Value]):
    """The byte and character levels, and their maps, take many times the text's own memory."""

    def __init__(self, items: Mapping[Key, Value], advice: str) -> None:
        self._advice = advice
        self._makers: dict[Key, Callable[[], Value] | None] = dict.fromkeys(items)
        self._made: dict[Key, Value] = {}
        if isinstance(items, LazyMapping):
            self._makers |= items._makers
            items = items._made
        self._made |= items

    def __getitem__(self, key: Key) -> Value:
        if key not in self._made:
            make = self._makers.get(key)
            if make is None:
                raise KeyError(f"{key!r} is not among {list(self)}. {self._advice.format(key)}")
            self._made[key] = make()
        return self._made[key]

    def __setitem__(self, key: Key, value: Value) -> None:
        self._makers[key], self._made[key] = None, value

    def __delitem__(self, key: Key) -> None:
        del self._makers[key]
        self._made.pop(key, None)

    def __contains__(self, key: object) -> bool:
        return key in self._makers

    def __iter__(self) -> Iterator[Key]:
        return iter(self._makers)

    def __len__(self) -> int:
        return len(self._makers)

    def __repr__(self) -> str:
        return "{" + ", ".join(f"{key!r}: ..." for key in self) + "}"


def promise(mapping: LazyMapping[Key, Value], key: Key, make: Callable[[], Value]) -> None:
    """Add the key, unless it is there."""
    mapping._makers.setdefault(key, make)


def made(mapping: LazyMapping[Key, Value]) -> Mapping[Key, Value]:
    """The items whose values exist already."""
    return mapping._made
