"""Reading YAML that people type.

Only `true`, `false`, `null` and plain decimal numbers are more than text, and keys are always
text. YAML 1.1 would read `010` as 8, `12:30` as 750 and `NO` as false; here they stay as typed,
and the setting that receives them decides what they mean.
"""

import re
from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from tokenloom.support.errors import TokenloomError

MAX_BYTES = 1 << 20
MAX_DEPTH = 50
# With every alias written out.
MAX_VALUES = 200_000
MAX_CHARACTERS = 10_000_000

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
# By the words of PyYAML's problem. The first that fits is used.
_REMEDIES = {
    "another document": "Remove the line of ---, since a file holds one document.",
    "escape": "Put text that holds a backslash in 'single quotes'.",
    "'`'": "Remove the ``` lines that came with the copied text.",
    "cannot start any token": "Put a value that starts with this sign in quotes.",
    "alias": 'Put a value that starts with "*" in quotes.',
    "values are not allowed": 'Check the indentation, and put a value that holds ": " in quotes.',
    "": "Check the indentation, brackets and quotes.",
}
_CURLY_QUOTE = re.compile("[\u2018\u201a\u201c\u201e].")
_SURROGATE = re.compile("[\ud800-\udfff]")


def read_yaml(path: Path | str) -> Any:
    """Read a YAML file that a person wrote. An empty file is an empty mapping."""
    content = parse_yaml(_read_bytes(Path(path)), str(path), typed=True)
    return {} if content is None else content


def parse_yaml(text: str | bytes, origin: str, typed: bool = False) -> Any:
    """Parse YAML text, which gives None if it is empty. `origin` opens any error message.

    `typed` says that a person wrote it, whose editor may have curled the quotes.
    """
    if len(text) > MAX_BYTES:
        raise TokenloomError(f"{origin}: larger than the limit of {MAX_BYTES >> 20} MiB for YAML.")
    try:
        return yaml.load(text, _TypedLoader if typed else _Loader)
    except yaml.MarkedYAMLError as error:
        raise TokenloomError(_describe(error, origin)) from None
    except yaml.reader.ReaderError as error:
        raise TokenloomError(
            f"{origin}, position {error.position}: not UTF-8 text ({error.reason}). "
            "Save the file as UTF-8."
        ) from None


def find_lines(path: Path, keys: Sequence[Sequence[str | int]]) -> list[int | None]:
    """Find the line of each nested key in a valid file, or else of its closest parent there."""
    root = yaml.compose(_read_bytes(path), _Loader)
    return [_line(root, nested) for nested in keys]


def _line(node: yaml.Node | None, keys: Sequence[str | int]) -> int | None:
    line = None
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
    where = f"{origin}, line {mark.line + 1}" if mark else origin
    if "'\\t'" in problem and "escape" not in problem:
        return f"{where}: YAML does not allow a tab here. Use spaces."
    if isinstance(error, _RefusedError):
        return f"{where}: {problem}"
    if mark and mark.buffer and (space := mark.buffer.find("\xa0", 0, mark.pointer)) >= 0:
        line = mark.buffer.count("\n", 0, space) + 1
        problem += f"; line {line} has a non-breaking space, which YAML does not read as a space"
    if error.context and error.context_mark:
        problem = f"{error.context} from line {error.context_mark.line + 1}, {problem}"
    remedy = next(remedy for words, remedy in _REMEDIES.items() if words in problem)
    return f"{where}: not valid YAML ({problem}). {remedy}"


class _RefusedError(yaml.MarkedYAMLError):
    """Well-formed YAML that is ambiguous or past a limit."""

    def __init__(self, problem: str, mark: Any) -> None:
        super().__init__(problem=problem, problem_mark=mark)


class _NodeSize(NamedTuple):
    """What a node holds, with every alias written out."""

    values: int
    characters: int
    levels: int


class _Loader(yaml.SafeLoader):
    """A loader with the plain values above, which refuses duplicate keys and enforces limits."""

    yaml_implicit_resolvers = {  # noqa: RUF012
        None: [(_TAG + tag, re.compile(f"(?:{form})\\Z")) for tag, form in _PLAIN_VALUES.items()]
    }

    def __init__(self, stream: str | bytes) -> None:
        super().__init__(stream)
        self._depth = 0
        self._sizes: dict[yaml.Node, _NodeSize] = {}

    def fetch_more_tokens(self) -> None:
        try:
            super().fetch_more_tokens()
        except (ValueError, OverflowError):  # as from chr() of "\\UFFFFFFFF"
            mark = self.get_mark()
            raise _RefusedError("this escape or number is out of range.", mark) from None

    def compose_node(self, parent: yaml.Node | None, index: Any) -> yaml.Node:
        event = self.peek_event()  # type: ignore[no-untyped-call]
        mark = event.start_mark
        tag = getattr(event, "tag", None)
        if tag in _REDUNDANT_TAGS:
            event.tag, event.implicit = None, (True, False)
        elif tag not in (None, _TAG + "str"):
            raise _RefusedError('this tag is not supported. Quote text that starts with "!".', mark)
        if isinstance(event, yaml.ScalarEvent) and (fault := _scalar_fault(event, parent)):
            raise _RefusedError(fault, mark)
        self._check_depth(1, mark)
        self._depth += 1
        node = super().compose_node(parent, index)
        self._depth -= 1
        assert node is not None
        if not isinstance(event, yaml.AliasEvent):
            self._sizes[node] = self._measure(node)
        elif node not in self._sizes:
            raise _RefusedError(f"the alias *{event.anchor} is inside its own anchor.", mark)
        size = self._sizes[node]
        self._check_depth(size.levels, mark)
        if size.values > MAX_VALUES or size.characters > MAX_CHARACTERS:
            raise _RefusedError(
                f"more than the limit of {MAX_VALUES:,} values or {MAX_CHARACTERS:,} characters, "
                "with aliases written out.",
                mark,
            )
        return node

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        self.flatten_mapping(node)
        return {key.value: self.construct_object(value, deep) for key, value in node.value}

    def _check_depth(self, levels: int, mark: Any) -> None:
        if self._depth + levels > MAX_DEPTH:
            raise _RefusedError(f"nested deeper than the limit of {MAX_DEPTH} levels.", mark)

    def _measure(self, node: yaml.Node) -> _NodeSize:
        if isinstance(node, yaml.ScalarNode):
            return _NodeSize(1, len(node.value), 1)
        keys, children = [], node.value
        if isinstance(node, yaml.MappingNode):
            keys, children = [key for key, _ in node.value], [value for _, value in node.value]
            _check_keys(keys)
        inside = [self._sizes[child] for child in children]
        return _NodeSize(
            1 + sum(size.values for size in inside),
            sum(len(key.value) for key in keys) + sum(size.characters for size in inside),
            1 + max((size.levels for size in inside), default=0),
        )


class _TypedLoader(_Loader):
    """A loader for what a person typed, which also refuses curly quotes."""

    def compose_scalar_node(self, anchor: Any) -> yaml.ScalarNode:
        node = super().compose_scalar_node(anchor)
        if node.style is None and _CURLY_QUOTE.match(node.value):
            raise _RefusedError(
                'YAML does not read curly quotes as quotes. Use straight ones (").', node.start_mark
            )
        return node


def _scalar_fault(event: Any, parent: yaml.Node | None) -> str | None:
    """Say why a value that YAML accepts is not what its writer meant, if it is not."""
    if _SURROGATE.search(event.value):
        return "this escape is half of a character. Type the character itself."
    if event.style is not None:
        return None
    # YAML joins "- a" and a further indented "- b" into the one item "a - b".
    spans_lines = event.end_mark.line > event.start_mark.line
    if isinstance(parent, yaml.SequenceNode) and spans_lines and " - " in event.value:
        return "the next item of this list is indented further. Align them."
    return None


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
