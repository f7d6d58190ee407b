"""What labelling counted. It holds words and totals only, so it is safe for logs."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tokenloom.support.notices import Notice, plural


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
