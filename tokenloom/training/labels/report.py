"""What labelling counted, and what it warns of. It holds words and totals only."""

import operator
from collections import Counter
from dataclasses import dataclass

from tokenloom.events.patterns import matching
from tokenloom.support.arrays import Ints
from tokenloom.support.notices import Notice, first_few, named, plural, worst_codes
from tokenloom.training.labels.cutting import LONG_RECORD_YEARS, CutStatistics
from tokenloom.training.labels.plan import LabelPlan
from tokenloom.training.labels.settings import Winnowing

_MANY = 0.1  # of the labelled subjects


@dataclass(frozen=True)
class SplitCounts:
    """The counts of one split. Each array has an item per outcome."""

    positive: Ints
    censored: Ints
    in_past: Ints
    labelled: int
    empty_pasts: int
    ended: int  # not labelled, since they died or left before the cut
    timelines: int = 0

    def __add__(self, other: "SplitCounts") -> "SplitCounts":
        return SplitCounts(*map(operator.add, vars(self).values(), vars(other).values()))


@dataclass(frozen=True)
class LabelSummary:
    """What labelling wrote, for summaries and warnings."""

    outcomes: list[str]
    splits: dict[str, SplitCounts]
    outside_splits: int
    notices: list[Notice]

    @property
    def counts(self) -> dict[str, int]:
        splits = self.splits.values()
        return {
            "subjects": sum(split.labelled for split in splits),
            "never_reach_cut": sum(split.timelines - split.labelled for split in splits),
            "outside_splits": self.outside_splits,
            "outcomes": len(self.outcomes),
            "positive_labels": sum(int(split.positive.sum()) for split in splits),
            "censored_labels": sum(int(split.censored.sum()) for split in splits),
            "ended_before_cut": sum(split.ended for split in splits),  # part of never_reach_cut
        }

    def describe(self) -> str:
        counts = self.counts
        outside = f"; {self.outside_splits:,} in no listed split" if self.outside_splits else ""
        headline = (
            f"{plural(counts['subjects'], 'subject')} labelled for "
            f"{plural(counts['outcomes'], 'outcome')}; "
            f"{counts['never_reach_cut']:,} never reach the cut{outside}"
        )
        return f"{headline}\n{as_text(self._rows())}"

    def markdown(self) -> str:
        return as_markdown(self._rows())

    def _rows(self) -> list[list[str]]:
        splits = self.splits.values()
        ended = ["of which died or left before it", *(f"{each.ended:,}" for each in splits)]
        return [
            ["split", *self.splits],
            ["subjects labelled", *(f"{split.labelled:,}" for split in splits)],
            ["never reach the cut", *(f"{each.timelines - each.labelled:,}" for each in splits)],
            *([ended] if any(each.ended for each in splits) else []),
            *(
                [word, *(_prevalence(split, index) for split in splits)]
                for index, word in enumerate(self.outcomes)
            ),
        ]


def _prevalence(counts: SplitCounts, index: int) -> str:
    positive = int(counts.positive[index])
    share = f" ({positive / counts.labelled:.1%})" if counts.labelled else ""
    besides = {"censored": counts.censored[index], "already had it": counts.in_past[index]}
    return f"{positive:,}{share}" + "".join(f", {n:,} {what}" for what, n in besides.items() if n)


def as_text(rows: list[list[str]]) -> str:
    """Lay out a table in aligned columns."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def as_markdown(rows: list[list[str]]) -> str:
    """Lay out a table, whose first row is its header, in Markdown. Its cells stay plain text."""
    header, *body = ([_escape_markdown(cell) for cell in row] for row in rows)
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *body])


def _escape_markdown(cell: str) -> str:
    return "".join(f"\\{c}" if c in "\\`*[]<>|&!~$" else c for c in " ".join(cell.split()))


def cut_notices(
    stats: CutStatistics, by_split: dict[str, SplitCounts], plan: LabelPlan
) -> list[Notice]:
    """Gather the warnings and notes about the cuts of one run."""
    return [
        *_bare_dates(stats, plan),
        *_early_starts(stats, plan),
        *_long_records(stats, by_split),
        *_left_out(stats, by_split, plan),
        *_empty_splits(by_split, plan),
    ]


def absent_outcomes(stats: CutStatistics, plan: LabelPlan) -> list[Notice]:
    """Warn of outcomes that the tokenizer knows and no timeline has. Give it all timelines."""
    found = [word for word, count in zip(plan.words, stats.word_counts[0], strict=True) if count]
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


def _bare_dates(stats: CutStatistics, plan: LabelPlan) -> list[Notice]:
    """Warn of words with no time of day that fall on the day of a cut or of a horizon's end."""
    _, off_midnight, on_boundary_days = stats.word_counts
    of_words = zip(plan.words, on_boundary_days, off_midnight, strict=True)
    counts = Counter({word: int(count) for word, count, timed in of_words if count and not timed})
    message = (
        f"These words have dates but no time of day, and {plural(counts.total(), 'event')} of "
        f"theirs fell on the day of a cut or of a horizon's end: {worst_codes(counts)}. Counted "
        "at midnight, they may be on the wrong side of it. Collate them with fix_date_to_time, "
        "or give them the last second of their day in the source."
    )
    return [Notice("date_only", counts.total(), message, codes=named(counts))] if counts else []


def _early_starts(stats: CutStatistics, plan: LabelPlan) -> list[Notice]:
    """Warn if `duration_s` is often counted from well before admission."""
    if (duration := plan.settings.threshold.duration_s) is None:
        return []
    known, count, too_soon = stats.early_starts.tolist()
    if not count or (count < _MANY * known and not too_soon):
        return []
    message = (
        f"threshold.duration_s counts from the first event, which for {count:,} of "
        f"{plural(known, 'subject')} is over an hour before start_time in the splits file"
        + (f", and puts {plural(too_soon, 'cut')} at or before it" if too_soon else "")
        + f". To count from start_time, set threshold: {{after_start_time_s: {duration:.15g}}}."
    )
    return [Notice("events_before_start", count, message)]


def _long_records(stats: CutStatistics, by_split: dict[str, SplitCounts]) -> list[Notice]:
    """Warn if a cut by time, which suits one stay, is often made in a record of years."""
    labelled, count = sum(split.labelled for split in by_split.values()), stats.long_records
    message = (
        f"The records of {count:,} of {plural(labelled, 'subject')} span over {LONG_RECORD_YEARS} "
        "years, but a cut by time gives each subject one prediction, counted from the record's "
        "start and not from any stay. To predict at each admission or discharge, use an ACES task: "
        "`tokenloom label --aces`, or `aces` under a project's tasks. See docs/concepts/labels.md."
    )
    return [Notice("long_records", count, message)] if count and count >= _MANY * labelled else []


def _left_out(
    stats: CutStatistics, by_split: dict[str, SplitCounts], plan: LabelPlan
) -> list[Notice]:
    notices = []
    if count := sum(split.ended for split in by_split.values()):
        message = f"Left out {plural(count, 'subject')} whose cut follows MEDS_DEATH or end_time."
        notices.append(Notice("ended_before_cut", count, message, needs_action=False))
    if count := sum(split.empty_pasts for split in by_split.values()):
        message = f"tokens_past is empty for {plural(count, 'subject')}, first seen after the cut."
        notices.append(Notice("empty_pasts", count, message, needs_action=False))
    if count := stats.no_start:
        by_start = plan.settings.threshold.after_start_time_s is not None
        lack = (
            "start_time in the splits file. Fill it in, or use threshold.duration_s."
            if by_start
            else "timed event other than MEDS_BIRTH."
        )
        message = f"Left out {plural(count, 'subject')} with no {lack}"
        notices.append(Notice("no_start", count, message, needs_action=by_start))
    return notices


def _empty_splits(by_split: dict[str, SplitCounts], plan: LabelPlan) -> list[Notice]:
    empty = [split for split, counts in by_split.items() if not counts.labelled]
    # The default lists three splits, and a dataset need not have them all.
    expected = (
        plan.settings.splits == Winnowing().splits
        and len(empty) < len(by_split)
        and not any(by_split[split].timelines for split in empty)
    )
    names = ", ".join(empty)
    message = (
        f"No subject is in {names}, so those files are empty."
        if expected
        else f"No subject reaches the cut in {names}, so those files are empty. Choose another "
        "threshold, or list only the other splits under splits."
    )
    return [Notice("empty_splits", len(empty), message, not expected)] if empty else []
