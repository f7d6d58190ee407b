"""Reading YAML that people type.

Only `true`, `false`, `null` and plain decimal numbers are more than text, and keys are always
text. YAML 1.1 would read `010` as 8, `12:30` as 750 and `NO` as false; here they stay as typed,
and the setting that receives them decides what they mean.
"""

import re
from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import Any

import yaml

from tokenloom.support.errors import TokenloomError

MAX_BYTES = 1 << 20
MAX_DEPTH = 50
MAX_VALUES = 200_000  # with every alias written out

_TAG = "tag:yaml.org,2002:"
_PLAIN_VALUES = {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(0|[1-9][0-9]{0,30})",
    "float": r"[-+]?((0|[1-9][0-9]*)\.[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?",
    "merge": r"<<",
}
# cocoa's configs are written with these, and the settings check the same types anyway.
_REDUNDANT_TAGS = {_TAG + name for name in ("null", "bool", "int", "float", "seq", "map")}


def read_yaml(path: Path | str) -> Any:
    """The file's content. An empty file is an empty mapping."""
    content = parse_yaml(_read_bytes(Path(path)), str(path))
    return {} if content is None else content


def parse_yaml(text: str | bytes, origin: str) -> Any:
    """The value that `text` spells, or None if it is empty. `origin` opens any error message."""
    if len(text) > MAX_BYTES:
        raise TokenloomError(f"{origin}: larger than the limit of {MAX_BYTES >> 20} MiB for YAML.")
    try:
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        raise TokenloomError(_describe(error, origin)) from None
    except yaml.reader.ReaderError as error:
        raise TokenloomError(
            f"{origin}, position {error.position}: not UTF-8 text ({error.reason}). "
            "Save the file as UTF-8."
        ) from None


def find_line(path: Path, keys: Sequence[str | int]) -> int | None:
    """The line of a nested key in a valid file, or else of its closest parent that is there."""
    node, line = yaml.compose(_read_bytes(path), _Loader), None
    for key in keys:
        if isinstance(node, yaml.MappingNode):
            entries = {name.value: (name, value) for name, value in node.value}
        elif isinstance(node, yaml.SequenceNode):
            entries = {index: (item, item) for index, item in enumerate(node.value)}
        else:
            break
        if key not in entries:
            break
        start, node = entries[key]
        line = start.start_mark.line + 1
    return line


def _read_bytes(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(MAX_BYTES + 1)
    except OSError as error:
        raise TokenloomError(f"{path}: cannot read this file ({error.strerror}).") from None


def _describe(error: yaml.MarkedYAMLError, origin: str) -> str:
    mark, problem = error.problem_mark, error.problem or ""
    place = f"{origin}, line {mark.line + 1}" if mark else origin
    if "'\\t'" in problem:
        return f"{place}: YAML does not allow a tab here. Use spaces."
    if isinstance(error, _RefusedError):
        return f"{place}: {problem}"
    if mark and mark.buffer and (space := mark.buffer.find("\xa0", 0, mark.pointer)) >= 0:
        line = mark.buffer.count("\n", 0, space) + 1
        problem += f"; line {line} has a non-breaking space, which YAML does not read as a space"
    if error.context and error.context_mark:
        problem = f"{error.context} from line {error.context_mark.line + 1}, {problem}"
    return f"{place}: not valid YAML ({problem}). Check the indentation, brackets and quotes."


class _RefusedError(yaml.MarkedYAMLError):
    """Well-formed YAML that is ambiguous or past a limit."""

    def __init__(self, problem: str, mark: Any) -> None:
        super().__init__(problem=problem, problem_mark=mark)


class _Loader(yaml.SafeLoader):
    yaml_implicit_resolvers = {  # noqa: RUF012
        None: [(_TAG + tag, re.compile(f"(?:{form})\\Z")) for tag, form in _PLAIN_VALUES.items()]
    }

    def __init__(self, stream: str | bytes) -> None:
        super().__init__(stream)
        self._depth = 0
        self._extents: dict[yaml.Node, tuple[int, int]] = {}  # values and levels under a node

    def compose_node(self, parent: yaml.Node | None, index: Any) -> yaml.Node:
        event = self.peek_event()  # type: ignore[no-untyped-call]
        mark = event.start_mark
        tag = getattr(event, "tag", None)
        if tag in _REDUNDANT_TAGS:
            event.tag, event.implicit = None, (True, False)
        elif tag not in (None, _TAG + "str"):
            raise _RefusedError('this tag is not supported. Quote text that starts with "!".', mark)
        if isinstance(parent, yaml.SequenceNode) and _swallows_next_item(event):
            raise _RefusedError("the next item of this list is indented further. Align them.", mark)
        self._check_depth(1, mark)
        self._depth += 1
        node = super().compose_node(parent, index)
        self._depth -= 1
        assert node is not None
        if not isinstance(event, yaml.AliasEvent):
            self._extents[node] = self._measure(node)
        elif node not in self._extents:
            raise _RefusedError(f"the alias *{event.anchor} is inside its own anchor.", mark)
        values, levels = self._extents[node]
        self._check_depth(levels, mark)
        if values > MAX_VALUES:
            raise _RefusedError(
                f"more than the limit of {MAX_VALUES:,} values, with aliases written out.", mark
            )
        return node

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        self.flatten_mapping(node)
        return {key.value: self.construct_object(value, deep) for key, value in node.value}

    def _check_depth(self, levels: int, mark: Any) -> None:
        if self._depth + levels > MAX_DEPTH:
            raise _RefusedError(f"nested deeper than the limit of {MAX_DEPTH} levels.", mark)

    def _measure(self, node: yaml.Node) -> tuple[int, int]:
        if isinstance(node, yaml.ScalarNode):
            return 1, 1
        children = node.value
        if isinstance(node, yaml.MappingNode):
            _check_keys([key for key, _ in node.value])
            children = [value for _, value in node.value]
        extents = [self._extents[child] for child in children]
        return 1 + sum(v for v, _ in extents), 1 + max((n for _, n in extents), default=0)


def _swallows_next_item(event: Any) -> bool:
    # YAML joins "- a" and a further indented "- b" into the one item "a - b".
    unquoted = isinstance(event, yaml.ScalarEvent) and event.style is None
    return unquoted and event.end_mark.line > event.start_mark.line and " - " in event.value


def _check_keys(keys: Sequence[yaml.Node]) -> None:
    lines: dict[str, int] = {}
    for key in keys:
        if not isinstance(key, yaml.ScalarNode):
            raise _RefusedError("a key must be a name, not a list or a mapping.", key.start_mark)
        if key.value in lines:
            raise _RefusedError(
                f'"{key.value}" is already set on line {lines[key.value]}. Keep one of them.',
                key.start_mark,
            )
        lines[key.value] = key.start_mark.line + 1
