"""What labelling counted, and what it warns of. It holds words and totals only."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokenloom.io.time_checks import Seconds, count_impossible, suspects, time_warnings
from tokenloom.support.arrays import Ints
from tokenloom.support.compute import Compute
from tokenloom.support.notices import Notice, first_few, plural, worst_codes
from tokenloom.training.labels.bounds import NEVER
from tokenloom.training.labels.cutting import Survey
from tokenloom.training.labels.plan import Plan
from tokenloom.training.labels.scan import events_of, matching
from tokenloom.training.labels.settings import Winnowing


@dataclass
class Tally:
    """One split. The arrays have an item per outcome."""

    positive: NDArray[np.int64]
    censored: NDArray[np.int64]
    in_past: NDArray[np.int64]
    timelines: int = 0
    labelled: int = 0
    empty_pasts: int = 0
    ended: int = 0  # not labelled, since they died or left before the cut

    @classmethod
    def empty(cls, outcomes: int, timelines: int) -> "Tally":
        positive, censored, in_past = np.zeros((3, outcomes), np.int64)
        return cls(positive, censored, in_past, timelines)


@dataclass(frozen=True)
class Labelled:
    outcomes: list[str]
    splits: dict[str, Tally]
    outside_splits: int
    notices: list[Notice]

    @property
    def counts(self) -> dict[str, int]:
        tallies = self.splits.values()
        return {
            "subjects": sum(tally.labelled for tally in tallies),
            "never_reach_cut": sum(tally.timelines - tally.labelled for tally in tallies),
            "outside_splits": self.outside_splits,
            "outcomes": len(self.outcomes),
            "positive_labels": sum(int(tally.positive.sum()) for tally in tallies),
            "censored_labels": sum(int(tally.censored.sum()) for tally in tallies),
            "ended_before_cut": sum(tally.ended for tally in tallies),  # part of never_reach_cut
        }

    def describe(self) -> str:
        counts, rows = self.counts, self._rows()
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        outside = f"; {self.outside_splits:,} in no listed split" if self.outside_splits else ""
        headline = (
            f"{plural(counts['subjects'], 'subject')} labelled for "
            f"{plural(counts['outcomes'], 'outcome')}; "
            f"{counts['never_reach_cut']:,} never reach the cut{outside}"
        )
        return "\n".join([headline, *lines])

    def markdown(self) -> str:
        header, *body = ([_as_text(cell) for cell in row] for row in self._rows())
        return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *body])

    def _rows(self) -> list[list[str]]:
        tallies = self.splits.values()
        ended = ["of which died or left before it", *(f"{each.ended:,}" for each in tallies)]
        return [
            ["split", *self.splits],
            ["subjects labelled", *(f"{tally.labelled:,}" for tally in tallies)],
            ["never reach the cut", *(f"{each.timelines - each.labelled:,}" for each in tallies)],
            *([ended] if any(each.ended for each in tallies) else []),
            *(
                [word, *(_prevalence(tally, place) for tally in tallies)]
                for place, word in enumerate(self.outcomes)
            ),
        ]


def _prevalence(tally: Tally, place: int) -> str:
    positive = int(tally.positive[place])
    share = f" ({positive / tally.labelled:.1%})" if tally.labelled else ""
    besides = {"censored": tally.censored[place], "already had it": tally.in_past[place]}
    return f"{positive:,}{share}" + "".join(f", {n:,} {what}" for what, n in besides.items() if n)


def _as_text(cell: str) -> str:
    return "".join(f"\\{c}" if c in "\\`*[]<>|&!~$" else c for c in " ".join(cell.split()))


_EARLY_S = 3600  # Triage and registration come this long before admission, and move a cut little.
_MANY = 0.1  # of the labelled subjects
_TOKENS_PER_PASS = 4_000_000  # bounds the memory for the events of subjects with suspect times


def check_cuts(
    survey: Survey, tallies: dict[str, Tally], plan: Plan, compute: Compute
) -> list[Notice]:
    """Everything that the user should hear about the cuts of one run."""
    return [
        *_impossible_times(survey, plan, compute),
        *_bare_dates(survey, plan),
        *_early_starts(survey, plan),
        *_left_out(survey, tallies, plan),
        *_empty_splits(tallies, plan),
    ]


def absent_outcomes(survey: Survey, plan: Plan) -> list[Notice]:
    """Warn of outcomes that only the tokenizer knows, given a survey of all the timelines."""
    found = [word for word, count in zip(plan.words, survey.occurrences, strict=True) if count]
    absent = [
        f'"{pattern}"'
        for pattern in plan.settings.outcome_tokens
        if matching(plan.outcomes, [pattern]) and not matching(found, [pattern])
    ]
    message = (
        f"No event of this dataset matches {first_few(absent)} of outcome_tokens, though the "
        "tokenizer has such words, so all their labels are false. If the dataset spells an outcome "
        "otherwise, rename it in a code map. If it does not record one, leave that out."
    )
    return [Notice("absent_outcomes", len(absent), message)] if absent else []


def _impossible_times(survey: Survey, plan: Plan, compute: Compute) -> list[Notice]:
    def seconds(ticks: Ints) -> Seconds:
        return np.where(ticks == NEVER, np.nan, ticks / plan.ticks(1))

    bounds, rows = plan.bounds, survey.rows
    start, end = seconds(bounds.start[rows]), seconds(bounds.end[rows])
    flagged = suspects(
        seconds(survey.first),
        seconds(survey.last),
        start_time=start,
        end_time=end,
        birth=seconds(bounds.birth[rows]),
        death=seconds(bounds.death[rows]),
    ).nonzero()[0]
    passes = survey.lengths[flagged].cumsum() // _TOKENS_PER_PASS
    counts: Counter[str] = Counter()
    for number in np.unique(passes):
        some = flagged[passes == number]
        ids = plan.subjects["subject_id"].take(rows[some]).cast(pa.string()).combine_chunks()
        events = events_of(plan.events, ids, compute)
        owners = events["subject_id"].replace_strict(ids.to_pylist(), some).to_numpy()
        times = seconds(events["time"].fill_null(NEVER).to_numpy())
        counts += count_impossible(
            owners, times, events["code"], start_time=start[owners], end_time=end[owners]
        )
    return time_warnings(counts)


def _bare_dates(survey: Survey, plan: Plan) -> list[Notice]:
    of_words = zip(plan.words, survey.on_boundary_days, survey.off_midnight, strict=True)
    counts = Counter({word: int(count) for word, count, timed in of_words if count and not timed})
    message = (
        f"These words have dates but no time of day, and {plural(counts.total(), 'event')} of "
        f"theirs fell on the day of a cut or of a horizon's end: {worst_codes(counts)}. Counted "
        "at midnight, they may be on the wrong side of it. Collate them with fix_date_to_time, "
        "or give them the last second of their day in the source."
    )
    return [Notice("date_only", counts.total(), message)] if counts else []


def _early_starts(survey: Survey, plan: Plan) -> list[Notice]:
    """Warn if `duration_s` is often counted from well before admission."""
    if (duration := plan.settings.threshold.duration_s) is None:
        return []
    start = plan.bounds.start[survey.rows]
    known = survey.labelled & (start != NEVER)
    cut, start = survey.cut[known], start[known]
    early = cut - plan.ticks(duration) + plan.ticks(_EARLY_S) < start
    count, too_soon = int(early.sum()), int((early & (cut <= start)).sum())
    if not count or (count < _MANY * len(cut) and not too_soon):
        return []
    message = (
        f"threshold.duration_s counts from the first event, which for {count:,} of "
        f"{plural(len(cut), 'subject')} is over an hour before start_time in the splits file"
        + (f", and puts {plural(too_soon, 'cut')} at or before it" if too_soon else "")
        + f". To count from start_time, set threshold: {{after_start_time_s: {duration:.15g}}}."
    )
    return [Notice("events_before_start", count, message)]


def _left_out(survey: Survey, tallies: dict[str, Tally], plan: Plan) -> list[Notice]:
    notices = []
    if count := sum(tally.ended for tally in tallies.values()):
        message = f"Left out {plural(count, 'subject')} whose cut follows MEDS_DEATH or end_time."
        notices.append(Notice("ended_before_cut", count, message, needs_action=False))
    if count := sum(tally.empty_pasts for tally in tallies.values()):
        message = f"tokens_past is empty for {plural(count, 'subject')}, first seen after the cut."
        notices.append(Notice("empty_pasts", count, message, needs_action=False))
    if plan.starts is not None and (count := int((plan.starts[survey.rows] == NEVER).sum())):
        by_start = plan.settings.threshold.after_start_time_s is not None
        lack = (
            "start_time in the splits file. Fill it in, or use threshold.duration_s."
            if by_start
            else "timed event other than MEDS_BIRTH."
        )
        message = f"Left out {plural(count, 'subject')} with no {lack}"
        notices.append(Notice("no_start", count, message, needs_action=by_start))
    return notices


def _empty_splits(tallies: dict[str, Tally], plan: Plan) -> list[Notice]:
    empty = [split for split, tally in tallies.items() if not tally.labelled]
    # The default lists three splits, and a dataset need not have them all.
    expected = (
        plan.settings.splits == Winnowing().splits
        and len(empty) < len(tallies)
        and not any(tallies[split].timelines for split in empty)
    )
    names = ", ".join(empty)
    message = (
        f"No subject is in {names}, so those files are empty."
        if expected
        else f"No subject reaches the cut in {names}, so those files are empty. Choose another "
        "threshold, or list only the other splits under splits."
    )
    return [Notice("empty_splits", len(empty), message, not expected)] if empty else []
