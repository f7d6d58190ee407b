"""Reading the sections of `tokenizer.yaml` from YAML's event stream.

A loader would read the words `no` and `007` as a boolean and a number, hide a repeated word,
forget line numbers, and hold gigabytes of nodes for a large vocabulary.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import yaml

from tokenloom.support.errors import TokenloomError
from tokenloom.support.versions import check_version
from tokenloom.support.yaml_files import parse_yaml

FORMAT_VERSION = 1

_TABLES = ("lookup", "counts", "bins", "bin_counts", "subjects")
_DEEPEST_SETTING = 16
_IF_EDITED = "If it was edited or pasted, look for a tab, a non-breaking space or a ``` line."


class Entry(NamedTuple):
    key: str
    value: str | list[str]
    line: int


@dataclass(frozen=True)
class Sections:
    origin: str
    tables: dict[str, dict[str, Entry]] = field(default_factory=dict)
    values: dict[str, Any] = field(default_factory=dict)

    def error(self, entry: Entry, problem: str) -> TokenloomError:
        return TokenloomError(
            f"{self.origin}, line {entry.line}: this entry {problem}.",
            private=f'The entry is "{entry.key}".',
        )


def read_sections(text: str | bytes, origin: str) -> Sections:
    sections = Sections(origin)
    try:
        events = yaml.parse(text, Loader=yaml.CBaseLoader)
        opening = [next(events, None) for _ in ("stream", "document", "mapping")][-1]
        if not isinstance(opening, yaml.MappingStartEvent):
            raise TokenloomError(f"{origin} is empty, or is not a saved tokenizer. {_IF_EDITED}")
        while not isinstance(key := next(events), yaml.MappingEndEvent):
            name = _scalar(origin, key)
            if name in sections.tables or name in sections.values:
                raise TokenloomError(f'{origin}, line {_line(key)}: "{name}" appears twice.')
            if name in _TABLES:
                sections.tables[name] = _table(sections, events)
            else:
                sections.values[name] = _value(origin, name, events)
            if name == "format_version":  # ours have it first, and cocoa's have none
                check_version(origin, sections.values[name], FORMAT_VERSION, "learn it again")
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise TokenloomError(
            f"{origin}, line {line}: not valid YAML: {error.problem}. {_IF_EDITED}"
        ) from error
    except yaml.YAMLError as error:
        raise TokenloomError(f"{origin} is not YAML text in UTF-8.") from error
    return sections


def _line(event: Any) -> int:
    return int(event.start_mark.line) + 1


def _scalar(origin: str, event: yaml.Event) -> str:
    if not isinstance(event, yaml.ScalarEvent):
        raise TokenloomError(f"{origin}, line {_line(event)}: expected one word or number here.")
    return event.value


def _table(sections: Sections, events: Iterator[yaml.Event]) -> dict[str, Entry]:
    origin = sections.origin
    table: dict[str, Entry] = {}
    opening = next(events)
    if isinstance(opening, yaml.ScalarEvent) and opening.value in ("null", "~", ""):
        return table
    if not isinstance(opening, yaml.MappingStartEvent):
        raise TokenloomError(f"{origin}, line {_line(opening)}: expected a mapping here.")
    while not isinstance(key := next(events), yaml.MappingEndEvent):
        value: str | list[str]
        if isinstance(event := next(events), yaml.SequenceStartEvent):
            value = []
            while not isinstance(item := next(events), yaml.SequenceEndEvent):
                value.append(_scalar(origin, item))
        else:
            value = _scalar(origin, event)
        entry = Entry(_scalar(origin, key), value, _line(key))
        if (first := table.setdefault(entry.key, entry)) is not entry:
            raise sections.error(entry, f"repeats that of line {first.line}")
    return table


def _value(origin: str, name: str, events: Iterator[yaml.Event]) -> Any:
    """A small section, read by the same rules as any settings file."""
    taken: list[yaml.Event] = [yaml.StreamStartEvent(), yaml.DocumentStartEvent()]
    depth = 0
    for event in events:
        taken.append(event)
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        if depth > _DEEPEST_SETTING:
            raise TokenloomError(
                f"{origin}, line {_line(event)}: nested more than {_DEEPEST_SETTING} levels deep."
            )
        if depth == 0:
            break
    text = yaml.emit([*taken, yaml.DocumentEndEvent(), yaml.StreamEndEvent()])
    return parse_yaml(text, f"{origin}, {name}")
