"""What an ACES task means, once its files are read: a flat list of steps for each trigger.

A *moment* is a distinct time of one subject, with all its events. ACES calls that an event. An
*anchor* is a moment that is found for each trigger: anchor 0 is the trigger itself, and each
`Search` adds the next. Every end of a window is a fixed time from an anchor.
"""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

ANY_EVENT, RECORD_START, RECORD_END = "_ANY_EVENT", "_RECORD_START", "_RECORD_END"
SPECIAL_PREDICATES = (ANY_EVENT, RECORD_START, RECORD_END)


@dataclass(frozen=True)
class ValueBound:
    """A test of an event's numeric value, such as `< 13`."""

    operator: Literal["<", "<=", "==", ">=", ">"]
    value: float


@dataclass(frozen=True)
class Plain:
    """A predicate that counts the events with one of `codes`, or a code that `regex` finds."""

    codes: tuple[str, ...]
    regex: str | None
    bounds: tuple[ValueBound, ...]
    text: str | None


@dataclass(frozen=True)
class Derived:
    """A predicate that counts the moments at which all, or any, of its inputs hold."""

    operator: Literal["and", "or"]
    inputs: tuple[str, ...]


@dataclass(frozen=True)
class Point:
    """A time for each trigger: so many microseconds after one of its anchors."""

    anchor: int = 0
    offset: int = 0


@dataclass(frozen=True)
class Window:
    name: str
    start: Point
    end: Point
    start_inclusive: bool
    end_inclusive: bool


@dataclass(frozen=True)
class Search:
    """Finds the nearest moment with `predicate`, as a new anchor. A trigger with none is removed.

    `inclusive` says whether a moment at `origin` itself may be found.
    """

    description: str
    origin: Point
    predicate: str
    forwards: bool
    inclusive: bool
    # The window that would be empty if that happened, since it leaves out `origin`.
    empties: str | None = None


@dataclass(frozen=True)
class Count:
    """Removes the triggers whose window has `predicate` too seldom or too often."""

    description: str
    window: Window
    predicate: str
    least: int
    most: int | None


@dataclass(frozen=True)
class Label:
    """The label is whether `predicate` occurs in `window`."""

    window: Window
    predicate: str


@dataclass(frozen=True)
class AcesTask:
    """A checked task, with only the predicates that it uses."""

    predicates: Mapping[str, Plain | Derived]  # each after those that it is derived from
    demographics: Mapping[str, Plain]  # a subject needs an event with no time for each of these
    trigger: str
    steps: tuple[Search | Count, ...]
    label: Label | None
    prediction_time: Point | None  # None if no window has an `index_timestamp`
    aces_swaps_ends: bool  # whether ACES 0.7.3 would take the other end of that window
    doubtful_spans: tuple[str, ...]  # such as "6m", which is minutes but may be meant as months

    @property
    def fingerprint(self) -> str:
        """A hash that comments, layout, `metadata` and unused predicates do not change."""
        return hashlib.sha256(repr(self).encode()).hexdigest()

    def uses(self, predicate: str) -> bool:
        """Whether the trigger, a window or a derived predicate names this predicate."""
        derived = (each for each in self.predicates.values() if isinstance(each, Derived))
        return (
            predicate in (self.trigger, self.label and self.label.predicate)
            or any(step.predicate == predicate for step in self.steps)
            or any(predicate in each.inputs for each in derived)
        )
