"""What the passes found in a dataset: notices, and the faults that stop a run."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tokenloom.events.engine.binning import EventTypes
from tokenloom.events.engine.chunks import EventChunk
from tokenloom.events.engine.code_texts import CodeTexts
from tokenloom.events.engine.scan import ScannedDataset
from tokenloom.events.engine.word_table import NO_WORD, WordTable
from tokenloom.events.learned import Learned
from tokenloom.events.settings import unmatched_patterns
from tokenloom.events.stored import SplitSummary
from tokenloom.events.words import BIRTH
from tokenloom.io import time_checks
from tokenloom.io.collated import DESCRIPTIONS_FILE, TRAINING_SPLIT
from tokenloom.io.free_text import MANY_TEXTS, SHORT_TEXT_CHARACTERS
from tokenloom.io.time_checks import (
    BIRTH_OR_DEATH_IN_ANY_SPELLING,
    spelling_warnings,
    time_warnings,
)
from tokenloom.support import arrays
from tokenloom.support.arrays import LATEST_TIME, NO_TIME, YEAR_1, YEAR_10000, Ints
from tokenloom.support.compute import Compute
from tokenloom.support.errors import TokenloomError
from tokenloom.support.notices import Notice, first_few, named, plural, worst_codes


def count_impossible_times(
    dataset: ScannedDataset, code_texts: CodeTexts, compute: Compute
) -> Counter[str]:
    """Count by code the events whose time cannot be true.

    Only the events of subjects whose first or last time is suspect are looked at.
    """
    spans, subjects = dataset.spans, dataset.subject_index.subjects

    def seconds(ticks: Ints) -> time_checks.Seconds:
        unknown = (ticks == NO_TIME) | (ticks == LATEST_TIME)
        return np.where(unknown, np.nan, ticks // arrays.ticks_per_second(dataset.time_type))

    stays = {
        name: np.asarray(subjects[name])
        for name in ("start_time", "end_time")
        if name in subjects.column_names and pa.types.is_temporal(subjects[name].type)
    }
    first, last, birth, death = map(
        seconds, (spans.first_after_birth, spans.last, spans.birth, spans.death)
    )
    suspects = np.flatnonzero(
        time_checks.suspects(first, last, birth=birth, death=death, **stays) & (spans.events > 0)
    )
    counts = Counter[str]()
    if not len(suspects):
        return counts
    batch_numbers = spans.events[suspects].cumsum() // compute.rows_per_task
    for batch in np.split(suspects, np.flatnonzero(np.diff(batch_numbers)) + 1):
        # Filled in place, since one subject may have millions of events.
        size, filled = int(spans.events[batch].sum()), 0
        (owners, codes), times = np.empty((2, size), np.int32), np.empty(size)
        for own, ticks, code_text in filter(None, (_events_of(batch, c) for c in dataset.chunks)):
            rows = slice(filled, filled := filled + len(own))
            owners[rows], times[rows], codes[rows] = own, seconds(ticks), code_texts.code[code_text]
        assert filled == size
        counts += time_checks.count_impossible(
            owners,
            times,
            pa.DictionaryArray.from_arrays(codes, code_texts.codes),
            **{name: of_subjects[owners] for name, of_subjects in stays.items()},
        )
    return counts


def _events_of(subjects: Ints, chunk: EventChunk) -> tuple[Ints, Ints, Ints] | None:
    """Give the subject, time and code-text of each event that these subjects have in the chunk."""
    members = chunk["subjects"]
    chosen = np.flatnonzero(np.isin(members, subjects))
    if not len(chosen):
        return None
    starts, ends = chunk["offsets"][chosen], chunk["offsets"][chosen + 1]
    rows = arrays.ranges(starts - starts[0], ends - starts)
    times, local_ids = (
        chunk.columns[name][starts[0] : ends[-1]][rows] for name in ("times", "local_ids")
    )
    return np.repeat(members[chosen], ends - starts), times, chunk["code_text_ids"][local_ids]


# By kind: what was counted, and the remedy. One with no remedy is a note.
_FILL_IN = "Fill it in, or remove those rows from the events."
_ABOUT_EVENTS = {
    "no_code": ("Dropped {} with no code", _FILL_IN),
    "no_subject": ("Dropped {} with no subject", _FILL_IN),
    "static_events": ("Placed {} with no time directly after BOS", ""),
    "infinite_values": (
        "Gave no bin to {} with an infinite value",
        "Look for a division by zero, and correct those values or make them null.",
    ),
    "nan_values": ("Gave no bin to {} whose value is NaN", ""),
    "out_of_range": ("Dropped the value of {}, as it is outside value_ranges", ""),
}
# The same for the subjects that `insert_age` counts.
_ABOUT_AGES = {
    "no_birth": (
        f"Gave no age to {{}} with no timed {BIRTH}.",
        f"Give each subject a {BIRTH} event, or set insert_age=false.",
    ),
    "several_births": (
        f"Counted the age of {{}} from the earliest of several {BIRTH} dates.",
        "Keep one birth for each, and check that no two people share an id.",
    ),
    "events_before_birth": ("Gave no age before the day of birth to {} with earlier events.", ""),
    "only_a_birth": (f"Made no timeline for {{}} with no event but {BIRTH}.", ""),
}
UNSEEN_SPACERS = "unseen_spacers"


def refuse_reserved_words(dataset: ScannedDataset, fused: bool) -> None:
    """Refuse a code that is spelled BOS or EOS, and such a text if it would be a word."""
    for column in ["code"] if fused else ["code", "text_value"]:
        if column in dataset.reserved_words:
            word, row = dataset.reserved_words[column]
            example = f"LAB//{word.lower()}" if column == "code" else word.lower()
            raise TokenloomError(
                f'{dataset.source.events}, column "{column}", row {row}: "{word}" is reserved for '
                f'the ends of a timeline. Rename it in the data, for example to "{example}".'
            )


def require_training_events(dataset: ScannedDataset) -> None:
    if dataset.spans.events[dataset.subject_index.trains].any():
        return
    source, found = dataset.source, ""
    if dataset.had_events[dataset.subject_index.trains].any():
        cause = f"They have only {BIRTH}, which gives no token with insert_age."
    elif not dataset.had_events.any():
        cause = "It has no row with both a subject and a code."
    elif dataset.subject_index.trains.any():
        cause = f"Check that its subject ids are spelled as in {source.splits}."
    else:
        names = sorted(dataset.subject_index.subjects["split"].unique().drop_null().to_pylist())
        cause = f'Give the split "{TRAINING_SPLIT}" to some of its subjects in {source.splits}.'
        # Private, since these are ids if the file's two columns were swapped.
        found = f"Its splits are: {first_few(names) or 'none'}."
    raise TokenloomError(
        f"{source.events}: no training subject has an event, so nothing can be learned. {cause}",
        private=found,
    )


def require_calendar_times(dataset: ScannedDataset) -> None:
    second = arrays.ticks_per_second(dataset.time_type)
    wild = (dataset.spans.first // second < YEAR_1) | (dataset.spans.last // second >= YEAR_10000)
    if wild.any():
        subject = dataset.subject_index.subjects["subject_id"][int(wild.argmax())]
        raise TokenloomError(
            f'{dataset.source.events}, column "time" goes outside the years 1 to 9999. '
            "Check the unit that it was written with.",
            private=f'One such subject is "{subject}".',
        )


def dataset_notices(dataset: ScannedDataset) -> list[Notice]:
    """Report the odd events and subjects that were found while reading."""
    has_events = dataset.had_events
    splits = dataset.subject_index.subjects["split"]
    has_split = splits.is_valid().to_numpy()
    like_train = pc.match_substring(splits, TRAINING_SPLIT).fill_null(False).to_numpy()
    about_subjects: dict[str, tuple[int | np.integer, str, str]] = {
        "subjects_without_split": (
            np.count_nonzero(has_events & ~has_split),
            "Tokenized {} with no split, and learned nothing from them.",
            "Give each a split in subject_splits.parquet, under the id that its events have.",
        ),
        "subjects_without_events": (
            dataset.subjects_with_split - np.count_nonzero(has_events & has_split),
            "Made no timeline for {} with a split but no events.",
            "",
        ),
        "splits_like_train": (
            np.count_nonzero(has_events & like_train & ~dataset.subject_index.trains),
            'Learned nothing from {} whose split resembles "train" but is spelled otherwise.',
            'Spell it "train" to learn from them, or give it a name without that word.',
        ),
    }
    for kind, about in _ABOUT_AGES.items():
        about_subjects[kind] = (dataset.anomalies.get(kind, Counter()).total(), *about)
    notices = list(dataset.file_notices)
    for kind, (template, remedy) in _ABOUT_EVENTS.items():
        notices += _about_events(kind, dataset.anomalies.get(kind), template, remedy)
    for kind in sorted(
        dataset.anomalies.keys() - {*_ABOUT_EVENTS, *_ABOUT_AGES, "impossible_times"}
    ):
        template = f"Counted {{}} as {kind.replace('_', ' ')}"
        notices += _about_events(kind, dataset.anomalies[kind], template, "")
    notices += [
        _notice(kind, int(count), template.format(plural(int(count), "subject")), remedy)
        for kind, (count, template, remedy) in about_subjects.items()
        if count
    ]
    impossible = dataset.anomalies["impossible_times"].copy()
    del impossible[BIRTH.lower()]  # It has a warning of its own, with the right remedy.
    return notices + time_warnings(impossible)


def word_notices(
    code_texts: CodeTexts, event_types: EventTypes, word_table: WordTable, learned: Learned
) -> list[Notice]:
    """Report what is doubtful about the words that this dataset's events get."""
    settings = learned.settings
    # Fused, such an event's word is unknown. Unfused, Q0 is a known word, and reads as "lowest".
    misleads = settings.bin_codes_without_breaks and not settings.fused
    notices = _about_events(
        "values_without_breaks",
        event_types.values_without_breaks,
        "Could not rank the value of {} whose code had no training values",
        "Each got Q0. To give them no bin, learn with bin_codes_without_breaks=false."
        if misleads
        else "",
    )
    if word_table.colliding_words:
        found = (
            f"Found a collision in {plural(word_table.colliding_words, 'word')}: different "
            "codes, bins or texts are spelled alike and share a token: "
            f"{first_few(word_table.colliding_codes)}."
        )
        remedy = "Rename one of each pair, in the events or with a code map."
        codes = named(word_table.colliding_codes)
        notices.append(_notice("word_collisions", word_table.colliding_words, found, remedy, codes))
    if idle := word_table.unmatched_patterns:
        found = f"Found no code for {plural(len(idle), 'pattern')}: {first_few(idle)}."
        # A pattern that fitted the training data is no mistake, though this dataset lacks its code.
        known = [*learned.bins.codes, *learned.lookup.words]
        mistaken = set(idle).intersection(unmatched_patterns(settings, known))
        remedy = (
            "A pattern must match a whole code, letter case included, and the first that matches "
            "holds. Correct or remove each."
        )
        notices.append(_notice("unmatched_patterns", len(idle), found, remedy if mistaken else ""))
    return (
        notices
        + _fallen_to_ancestors(code_texts, event_types, word_table, learned)
        + _misspelled_life_events(code_texts, event_types)
        + _free_text(code_texts, event_types, word_table, learned)
    )


def missing_spacers(learned: Learned, datasets: Sequence[ScannedDataset]) -> list[Notice]:
    """Warn of the spacers that a new lookup lacks, and that data like its own could have."""
    settings, longest = learned.settings, np.inf
    # Clocks cut every gap short, but for the one after a birth.
    births = any((each.spans.birth != LATEST_TIME).any() for each in datasets)
    if settings.insert_clocks and settings.clocks and not births:
        longest = 60 * np.diff(settings.clocks, append=settings.clocks[0] + 24).max()
    bounds = zip(settings.spacer_words, settings.spacers.values(), strict=False)
    possible = [word for word, bound in bounds if bound < longest]
    return _about_spacers(possible, learned, "Such a gap will be UNK.")


def unknown_spacers(
    event_types: EventTypes,
    word_table: WordTable,
    learned: Learned,
    splits: Mapping[str, SplitSummary],
) -> list[Notice]:
    """Warn of the spacers that the lookup lacks, if the timelines have an unknown one."""
    words = learned.settings.spacer_words
    if all(map(learned.lookup.token, words)):
        return []
    unknown = (word_table.tokens(learned.lookup) == 0).sum(axis=1)
    count = sum(split.unknown_tokens for split in splits.values())
    count -= int(unknown[word_table.rank_of_type] @ event_types.events)
    what = "gaps or clocks" if unknown[word_table.rank_of_clock].any() else "gaps"
    return (
        _about_spacers(words, learned, f"Of the {what} here, {count:,} got UNK.") if count else []
    )


def _about_spacers(words: list[str], learned: Learned, outcome: str) -> list[Notice]:
    missing = [word for word in words if not learned.lookup.token(word)]
    found = f"Training never saw {plural(len(missing), 'spacer')}: {first_few(missing)}. {outcome}"
    remedy = "To give every spacer a token, learn with complete_vocabulary=true."
    return [_notice(UNSEEN_SPACERS, len(missing), found, remedy)] if missing else []


def outgrown_size(extended: Learned) -> list[Notice]:
    """Note that an extension has more words than the size that its base was given."""
    size, words = extended.settings.max_vocab_size, len(extended.lookup)
    found = (
        f"The extended tokenizer has {words:,} words. max_vocab_size limits what the base and the "
        "extension each learn, and not their sum."
    )
    return (
        [_notice("over_max_vocab_size", words - size, found, "")] if size and words > size else []
    )


def _fallen_to_ancestors(
    code_texts: CodeTexts, event_types: EventTypes, word_table: WordTable, learned: Learned
) -> list[Notice]:
    """Count the events that took an ancestor's token, or warn that none could."""
    if not learned.settings.fall_back_to_parents:
        return []
    if not len(word_table.ancestors.values):
        found = "fall_back_to_parents has no effect here, since no code has a parent."
        remedy = (
            f"Put a {DESCRIPTIONS_FILE} with code and parent_codes beside the events, or learn "
            "with fall_back_to_parents=false."
        )
        return [_notice("no_parent_codes", 1, found, remedy)]
    fell = word_table.takes_ancestor(learned.lookup)[word_table.rank_of_type]
    counts = code_texts.count_by_code(event_types.code_text[fell], event_types.events[fell])
    return _about_events("fell_back_to_parents", counts, "Gave an ancestor's token to {}", "")


def _misspelled_life_events(code_texts: CodeTexts, event_types: EventTypes) -> list[Notice]:
    alike = pc.match_substring_regex(code_texts.codes, BIRTH_OR_DEATH_IN_ANY_SPELLING)
    ids = event_types.code_text
    chosen = alike.fill_null(False).to_numpy(zero_copy_only=False)[code_texts.code[ids]]
    return spelling_warnings(code_texts.count_by_code(ids[chosen], event_types.events[chosen]))


def _free_text(
    code_texts: CodeTexts, event_types: EventTypes, word_table: WordTable, learned: Learned
) -> list[Notice]:
    """Warn of long texts, or very many, that the lookup holds word for word."""
    is_long = pc.greater(pc.utf8_length(code_texts.texts), SHORT_TEXT_CHARACTERS).fill_null(False)
    if len(code_texts.texts) <= MANY_TEXTS and not is_long.true_count:
        return []
    spelling = word_table.spelling[word_table.rank_of_type]
    last_words = spelling[np.arange(len(spelling)), (spelling != NO_WORD).sum(axis=1) - 1]
    in_lookup = pc.is_in(word_table.words, pa.array(learned.lookup.words, word_table.words.type))
    kept = np.unique(event_types.code_text[in_lookup.to_numpy(zero_copy_only=False)[last_words]])
    kept = kept[code_texts.texts.is_valid().to_numpy(zero_copy_only=False)[code_texts.text[kept]]]
    what = ""
    if len(np.unique(code_texts.text[kept])) <= MANY_TEXTS:
        kept = kept[is_long.to_numpy(zero_copy_only=False)[code_texts.text[kept]]]
        what = f" of over {SHORT_TEXT_CHARACTERS} characters"
    if not len(kept):
        return []
    counts = code_texts.count_by_code(kept, np.ones_like(kept))
    found = (
        f"The vocabulary holds {plural(len(kept), 'distinct text')}{what} from text_value: "
        f"{worst_codes(counts)}. Each is written "
        "word for word into tokenizer.yaml and an exported tokenizer.json, and may name a patient."
    )
    remedy = (
        "To leave rare texts out, learn with min_training_subjects=5 or more. Or keep free text "
        'out of the events: import MEDS with text_value set to "short", or collate without it.'
    )
    return [_notice("free_text", len(kept), found, remedy, named(counts))]


def _about_events(
    kind: str, counts: Counter[str] | None, template: str, remedy: str
) -> list[Notice]:
    if not counts:
        return []
    codes = "" if kind == "no_code" else f": {worst_codes(counts)}"
    found = template.format(plural(counts.total(), "event")) + f"{codes}."
    return [_notice(kind, counts.total(), found, remedy, named(counts) if codes else ())]


def _notice(kind: str, count: int, found: str, remedy: str, codes: tuple[str, ...] = ()) -> Notice:
    """Make a warning if there is a remedy, and otherwise a note."""
    return Notice(kind, count, f"{found} {remedy}".rstrip(), bool(remedy), codes)
