"""Reading an ACES task file and its predicates file, and resolving the names between entries."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import create_model

from tokenloom.config.settings import Model, parse_settings, read_config
from tokenloom.config.yaml_files import find_lines
from tokenloom.support.errors import TokenloomError, nearest, suggest
from tokenloom.training.tasks.aces.syntax import (
    Boundary,
    DerivedEntry,
    PlainEntry,
    PredicatesFile,
    TaskFile,
    WindowEntry,
)
from tokenloom.training.tasks.aces.task import (
    ANY_EVENT,
    RECORD_END,
    RECORD_START,
    SPECIAL_PREDICATES,
    AcesTask,
    Count,
    Derived,
    Label,
    Plain,
    Point,
    Search,
    Window,
)

MAX_PREDICATES = 500  # that a task uses
MAX_NESTING = 50  # of derived predicates
MAX_CONSTRAINTS = 500
MAX_YEARS = 200  # from an anchor to a window's end

_MAX_OFFSET = MAX_YEARS * 36_525 * 864_000_000  # in microseconds
_RECORD_EDGES = {RECORD_START: "start of the record", RECORD_END: "end of the record"}
_PLACEHOLDER = "???"
_DEMOGRAPHICS = "patient_demographics"


def read_task(task_path: Path, predicates_path: Path | None = None) -> AcesTask:
    """Read and check a task. An entry of the predicates file replaces the task's of that name."""
    task = _read_file(TaskFile, task_path, "trigger: admission")
    files: list[tuple[Path, PredicatesFile]] = [(task_path, task)]
    if predicates_path:
        files.append((predicates_path, _read_file(PredicatesFile, predicates_path, "predicates:")))
    predicates = _Predicates(files)
    trigger = predicates.use(task.trigger, _Place(task_path, ("trigger",)))
    windows = _Windows(task.windows, predicates, _Place(task_path, ("windows",)))

    label = prediction_time = None
    if name := windows.the_one_with("label"):
        place = windows.place.at(name, "label")
        label = Label(windows.resolved[name], predicates.use(task.windows[name].label or "", place))
    swapped = False
    if name := windows.the_one_with("index_timestamp"):
        window, entry = windows.resolved[name], task.windows[name]
        prediction_time = window.start if entry.index_timestamp == "start" else window.end
        swapped = bool(entry.start and entry.start.is_internal and entry.start.offset)
    predicates.require_filled(predicates_path)
    boundaries = (end for each in task.windows.values() for end in (each.start, each.end) if end)
    return AcesTask(
        predicates.used,
        predicates.static,
        trigger,
        tuple(windows.steps),
        label,
        prediction_time,
        swapped,
        tuple(each.doubtful_span for each in boundaries if each.doubtful_span),
    )


def _read_file(model: type[Model], path: Path, example: str) -> Model:
    return parse_settings(model, *read_config(path, "", example))


@dataclass(frozen=True)
class _Place:
    """A key in a file, for messages."""

    path: Path
    keys: tuple[str, ...]

    def at(self, *keys: str) -> "_Place":
        return _Place(self.path, (*self.keys, *keys))

    def error(self, cause: str) -> TokenloomError:
        (line,) = find_lines(self.path, [self.keys])
        return TokenloomError(f"{self.path}, line {line}, {'.'.join(self.keys)}: {cause}")


class _Definition(NamedTuple):
    """A predicate as it was typed."""

    place: _Place
    content: Any

    def parse(self, model: type[Model]) -> Model:
        section, name = self.place.keys
        if isinstance(self.content, str):
            raise self.place.error(f'expected a mapping, such as "code: {self.content[:60]}".')
        # Checked at its own depth, so that a problem is reported with its line.
        fields: dict[str, Any] = {section: dict[str, model]}  # type: ignore[valid-type]
        path, content = self.place.path, {section: {name: self.content}}
        parsed = parse_settings(create_model("File", **fields), content, str(path), path)
        entry: Model = getattr(parsed, section)[name]
        return entry


def _has_placeholder(content: Any) -> bool:
    if isinstance(content, dict | list):
        return any(
            map(_has_placeholder, content.values() if isinstance(content, dict) else content)
        )
    return bool(content == _PLACEHOLDER)


class _Predicates:
    """Checks each predicate when it is first used, and gathers those that are."""

    def __init__(self, files: list[tuple[Path, PredicatesFile]]) -> None:
        self.used: dict[str, Plain | Derived] = {}
        self.static: dict[str, Plain] = {}
        self._defined: dict[str, _Definition] = {}
        self._depths: dict[str, int] = {}
        self._unfilled: dict[str, _Place] = {}
        demographics: dict[str, None] = {}
        for path, file in files:
            for section in ("predicates", _DEMOGRAPHICS):
                for name, content in getattr(file, section).items():
                    place = _Place(path, (section, name))
                    if name in SPECIAL_PREDICATES:
                        raise place.error("this name is built in. Choose another.")
                    if section == _DEMOGRAPHICS and name in file.predicates:
                        raise place.error("this name is under predicates too. Keep one of them.")
                    self._defined[name] = _Definition(place, content)
            demographics |= dict.fromkeys(file.patient_demographics)
        for name in filter(self._is_filled, demographics):
            self._check_room(self._defined[name].place)
            self.static[name] = self._defined[name].parse(PlainEntry).predicate()

    def require_filled(self, predicates_path: Path | None) -> None:
        """Refuse the task if it uses placeholders, and name them all."""
        if not self._unfilled:
            return
        name, place = next(iter(self._unfilled.items()))
        remedy = f"Define each under {place.keys[0]} in "
        if predicates_path is None:
            remedy += "a predicates file, and give that with the task."
        else:
            remedy += f"{predicates_path}."
            given = [n for n, each in self._defined.items() if each.place.path == predicates_path]
            if near := nearest(name, set(given) - set(self.used) - set(self._unfilled)):
                remedy += f' It has "{near}", but names must match exactly.'
        names = ", ".join(list(self._unfilled)[:30])
        raise place.error(f"{_PLACEHOLDER} is not filled in for {names}. {remedy}")

    def _is_filled(self, name: str) -> bool:
        if name not in self._unfilled and _has_placeholder(self._defined[name].content):
            self._unfilled[name] = self._defined[name].place
        return name not in self._unfilled

    def use(self, name: str, place: _Place) -> str:
        """Check a predicate that the trigger or a window names at `place`, and return its name."""
        self._resolve(name, place, ())
        if name in self.static:
            raise place.error(
                f'"{name}" is static, so it has no time. Join it to a timed predicate with '
                "and(...), or leave it under patient_demographics alone."
            )
        return name

    def _resolve(self, name: str, place: _Place, within: tuple[str, ...]) -> None:
        if name in within:
            circle = " -> ".join((*within[within.index(name) :], name))
            raise place.error(f"these predicates are derived from each other: {circle}.")
        if len(within) + self._depths.get(name, 0) > MAX_NESTING:
            raise place.error(f"derived deeper than the limit of {MAX_NESTING} levels.")
        if name in self.used or name in self.static or name in SPECIAL_PREDICATES:
            return
        if name not in self._defined:
            known = [*self._defined, *SPECIAL_PREDICATES]
            raise place.error(f'there is no predicate "{name[:100]}". {suggest(name[:100], known)}')
        if not self._is_filled(name):
            return
        definition = self._defined[name]
        if isinstance(definition.content, dict) and "expr" in definition.content:
            derived = definition.parse(DerivedEntry).expr
            for each in derived.inputs:
                self._resolve(each, definition.place.at("expr"), (*within, name))
            self._check_room(definition.place)
            self._depths[name] = 1 + max(self._depths.get(each, 0) for each in derived.inputs)
            # Subjects that lack a static predicate are removed, so for the rest it always holds.
            inputs = (ANY_EVENT if each in self.static else each for each in derived.inputs)
            self.used[name] = replace(derived, inputs=tuple(dict.fromkeys(inputs)))
            return
        self._check_room(definition.place)
        entry = definition.parse(PlainEntry)
        if entry.static:
            self.static[name] = entry.predicate()
        else:
            self.used[name] = entry.predicate()

    def _check_room(self, place: _Place) -> None:
        if len(self.used) + len(self.static) >= MAX_PREDICATES:
            raise place.error(
                f"the task uses more than the limit of {MAX_PREDICATES} predicates. "
                "Join codes with {any: [a, b]} or a regex."
            )


class _Windows:
    """Turns windows into steps: in the file's order, but each after the one that it refers to."""

    def __init__(
        self, entries: Mapping[str, WindowEntry], predicates: _Predicates, place: _Place
    ) -> None:
        self.place = place
        self.resolved: dict[str, Window] = {}
        self.steps: list[Search | Count] = []
        self._entries, self._predicates = entries, predicates
        if sum(len(entry.has) for entry in entries.values()) > MAX_CONSTRAINTS:
            raise place.error(f"more than the limit of {MAX_CONSTRAINTS} constraints under has.")
        for name in entries:
            self._resolve(name, ())

    def the_one_with(self, key: str) -> str | None:
        """Name the window that sets this key, if one does."""
        names = [name for name, entry in self._entries.items() if getattr(entry, key)]
        if len(names) > 1:
            place = self.place.at(names[1], key)
            raise place.error(f'the window "{names[0]}" has one too. Keep one of them.')
        return names[0] if names else None

    def _resolve(self, name: str, within: tuple[str, ...]) -> Window:
        if name in self.resolved:
            return self.resolved[name]
        entry, place = self._entries[name], self.place.at(name)
        if name in within:
            circle = " -> ".join((*within[within.index(name) :], name))
            raise place.error(f"these windows refer to each other, not to the trigger: {circle}.")

        # One end is tied to something outside the window, and the other is found from that one.
        forwards = entry.start is not None and not entry.start.is_internal
        tied, free = (entry.start, entry.end) if forwards else (entry.end, entry.start)
        tied_key, free_key = ("start", "end") if forwards else ("end", "start")
        assert tied
        origin = Point()
        if tied.window is not None:
            if tied.window not in self._entries:
                hint = suggest(tied.window, self._entries)
                raise place.at(tied_key).error(f'there is no window "{tied.window}". {hint}')
            other = self._resolve(tied.window, (*within, name))
            origin = other.start if tied.point == "start" else other.end
        near = self._move(origin, tied, place.at(tied_key))
        # As in ACES, the end that is searched for decides whether it may coincide with the other.
        inclusive = entry.end_inclusive if forwards else entry.start_inclusive
        empties = name if free and entry.start_inclusive != entry.end_inclusive else None
        edge = RECORD_END if forwards else RECORD_START
        free = free or Boundary(None, tied_key, predicate=edge, forwards=forwards)
        far = self._move(near, free, place.at(free_key), inclusive, empties)

        start, end = (near, far) if forwards else (far, near)
        window = Window(name, start, end, entry.start_inclusive, entry.end_inclusive)
        for predicate, (least, most) in entry.has.items():
            self._predicates.use(predicate, place.at("has", predicate))
            description = f"{name} has {_describe_counts(least, most)} {predicate}"
            self.steps.append(Count(description, window, predicate, least, most))
        self.resolved[name] = window
        return window

    def _move(
        self,
        origin: Point,
        boundary: Boundary,
        place: _Place,
        inclusive: bool = False,
        empties: str | None = None,
    ) -> Point:
        """Give the point that `boundary` makes of `origin`, and add its search to the steps."""
        if boundary.predicate is None:
            if abs(offset := origin.offset + boundary.offset) > _MAX_OFFSET:
                raise place.error(f"further than the limit of {MAX_YEARS} years from its event.")
            return Point(origin.anchor, offset)
        predicate = self._predicates.use(boundary.predicate, place)
        _, window, key = place.keys
        which = "next" if boundary.forwards else "previous"
        goal = _RECORD_EDGES.get(predicate, f"{which} {predicate}")
        description = f"{window} {key}s at the {goal}"
        self.steps.append(
            Search(description, origin, predicate, boundary.forwards, inclusive, empties)
        )
        return Point(sum(isinstance(step, Search) for step in self.steps))


def _describe_counts(least: int, most: int | None) -> str:
    if most is None:
        return f"at least {least}"
    if least == most:
        return f"exactly {most}" if most else "no"
    return f"{least} to {most}" if least else f"at most {most}"
