"""The spacer tokens that stand for a gap. Equals the reference's `insert_time_spacers`."""

import numpy as np

from tokenloom.events.settings import MAX_SPACERS, TokenizerSettings
from tokenloom.support.arrays import Ints
from tokenloom.support.errors import TokenloomError


def find_spacers(minutes: Ints, settings: TokenizerSettings) -> tuple[Ints, Ints, Ints]:
    """List the spacers of these gaps, in order. A negative gap has none.

    For each spacer it gives the index of its gap, its index in `settings.spacers`, and the
    minutes that it stands for.

    >>> settings = TokenizerSettings(
    ...     insert_spacers=True, repeat_spacers=True, spacers={"5m": 5, "1h": 60}
    ... )
    >>> [each.tolist() for each in find_spacers(np.array([2, 30, 130]), settings)]
    [[1, 2, 2, 2], [0, 1, 1, 0], [30, 60, 60, 10]]
    """
    bounds = np.array(list(settings.spacers.values()))
    gaps = np.flatnonzero(minutes >= bounds[0])
    minutes = minutes[gaps]
    labels = bounds[1:].searchsorted(minutes, "left")
    longest = int(bounds[-1])
    if not settings.repeat_spacers or not len(long := np.flatnonzero(minutes > longest)):
        return gaps, labels, minutes

    repeats, rest = np.divmod(minutes[long], longest)
    if repeats.max() > MAX_SPACERS:
        raise too_many_spacers()
    has_rest = rest >= bounds[0]
    sizes = np.ones(len(gaps), np.int64)
    sizes[long] = repeats + has_rest
    minutes[long] = longest
    gaps, labels, minutes = gaps.repeat(sizes), labels.repeat(sizes), minutes.repeat(sizes)
    ends, rest = sizes.cumsum()[long[has_rest]] - 1, rest[has_rest]
    labels[ends], minutes[ends] = bounds[1:].searchsorted(rest, "left"), rest
    return gaps, labels, minutes


def too_many_spacers(private: str = "") -> TokenloomError:
    return TokenloomError(
        f"With repeat_spacers, one subject's times span more than the limit of {MAX_SPACERS:,} "
        "spacers. Remove its placeholder dates, such as 9999-12-31, or add a longer spacer.",
        private=private,
    )
