"""What the passes found in a dataset: notices, and the faults that stop a run."""

from collections import Counter

import numpy as np
import pyarrow.compute as pc

from tokenloom.collated.dataset import TRAINING_SPLIT
from tokenloom.events.tuned.binning import Phrases
from tokenloom.events.tuned.phrasebook import Phrasebook
from tokenloom.events.tuned.scan import Dataset
from tokenloom.support import arrays
from tokenloom.support.arrays import NO_TIME
from tokenloom.support.errors import TokenloomError
from tokenloom.support.notices import Notice, first_few, plural, worst_codes

_LONGEST_LIFE_SECONDS = int(120 * 365.25 * 86_400)
_YEAR_1, _YEAR_10000 = -62_135_596_800, 253_402_300_800  # in seconds from the epoch

_ABOUT_EVENTS = {
    "no_code": "Dropped {} with no code",
    "no_subject": "Dropped {} with no subject",
    "static_events": "Placed {} with no time directly after BOS",
    "infinite_values": "Gave no bin to {} with an infinite value",
    "nan_values": "Gave no bin to {} whose value is NaN",
    "out_of_range": "Dropped the value of {}, as it is outside value_ranges",
    "values_without_breaks": "Could not rank the value of {} whose code had no training values",
}


def require_training_events(dataset: Dataset) -> None:
    if dataset.spans.events[dataset.roster.trains].any():
        return
    source, found = dataset.source, ""
    if not dataset.spans.events.any():
        cause = "It has no row with both a subject and a code."
    elif dataset.roster.trains.any():
        cause = f"Check that its subject ids are spelled as in {source.splits}."
    else:
        names = sorted(dataset.roster.subjects["split"].unique().drop_null().to_pylist())
        cause = f'Give the split "{TRAINING_SPLIT}" to some of its subjects in {source.splits}.'
        # Private, since these are ids if the file's two columns were swapped.
        found = f"Its splits are: {first_few(names) or 'none'}."
    raise TokenloomError(
        f"{source.events}: no training subject has an event, so nothing can be learned. {cause}",
        private=found,
    )


def require_calendar_times(dataset: Dataset) -> None:
    second = arrays.ticks_per_second(dataset.time_type)
    wild = (dataset.spans.first // second < _YEAR_1) | (dataset.spans.last // second >= _YEAR_10000)
    if wild.any():
        subject = dataset.roster.subjects["subject_id"][int(wild.argmax())]
        raise TokenloomError(
            f'{dataset.source.events}, column "time" goes outside the years 1 to 9999. '
            "Check the unit that it was written with.",
            private=f'One such subject is "{subject}".',
        )


def dataset_notices(dataset: Dataset) -> list[Notice]:
    spans = dataset.spans
    has_events = spans.events > 0
    splits = dataset.roster.subjects["split"]
    has_split = splits.is_valid().to_numpy()
    like_train = pc.match_substring(splits, TRAINING_SPLIT).fill_null(False).to_numpy()
    second = arrays.ticks_per_second(dataset.time_type)
    timed = spans.last != NO_TIME
    lengths = spans.last[timed] // second - spans.first[timed] // second
    about_subjects = {
        "subjects_without_split": (
            np.count_nonzero(has_events & ~has_split),
            "Tokenized {} with no split, and learned nothing from them.",
        ),
        "subjects_without_events": (
            dataset.subjects_with_split - np.count_nonzero(has_events & has_split),
            "Made no timeline for {} with a split but no events.",
        ),
        "splits_like_train": (
            np.count_nonzero(has_events & like_train & ~dataset.roster.trains),
            'Learned nothing from {} whose split resembles "train" but is spelled otherwise.',
        ),
        "long_timelines": (
            np.count_nonzero(lengths > _LONGEST_LIFE_SECONDS),
            "Found {} with times over 120 years apart: look for placeholder dates.",
        ),
    }
    return (
        dataset.file_notices
        + _event_notices(dataset.flaws)
        + [
            Notice(kind, int(count), message.format(plural(int(count), "subject")))
            for kind, (count, message) in about_subjects.items()
            if count
        ]
    )


def word_notices(phrases: Phrases, book: Phrasebook) -> list[Notice]:
    notices = _event_notices({"values_without_breaks": phrases.values_without_breaks})
    if book.colliding_words:
        message = (
            f"Found a collision in {plural(book.colliding_words, 'word')}: different codes, bins "
            f"or texts are spelled alike and share a token: {first_few(book.colliding_codes)}."
        )
        notices.append(Notice("word_collisions", book.colliding_words, message))
    if idle := book.unmatched_patterns:
        message = (
            f"Found no code for {plural(len(idle), 'pattern')}: {first_few(idle)}. A pattern must "
            "match a whole code, letter case included, and the first that matches holds."
        )
        notices.append(Notice("unmatched_patterns", len(idle), message))
    return notices


def _event_notices(flaws: dict[str, Counter[str]]) -> list[Notice]:
    notices = []
    for kind, template in _ABOUT_EVENTS.items():
        if counts := flaws.get(kind):
            codes = "" if kind == "no_code" else f": {worst_codes(counts)}"
            message = template.format(plural(counts.total(), "event")) + f"{codes}."
            notices.append(Notice(kind, counts.total(), message))
    return notices
