"""The engine's entry points. Each chains the passes that it needs.

read -> scan -> transform -> learn breaks -> bin -> spell -> learn words -> order and write
"""

import hashlib
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from tokenloom.events.engine import findings
from tokenloom.events.engine.binning import EventTypes, bin_values
from tokenloom.events.engine.clocks import expected_clocks
from tokenloom.events.engine.code_texts import CodeTexts
from tokenloom.events.engine.planning import ShardPlan, expected_repeats, plan_shards, transform
from tokenloom.events.engine.quantiles import learn_breaks
from tokenloom.events.engine.reading import Reading, read_events, shared_reading, spill_name
from tokenloom.events.engine.scan import ScannedDataset, pool, scan
from tokenloom.events.engine.timelines import write_shards
from tokenloom.events.engine.vocabulary import learn_words
from tokenloom.events.engine.word_table import WordTable, build_word_table
from tokenloom.events.learned import Bins, Learned, with_new_codes, with_new_gaps, with_new_words
from tokenloom.events.parents import Parents, read_parents
from tokenloom.events.settings import TokenizerSettings, in_use
from tokenloom.events.stored import Footer, SplitSummary, Summary
from tokenloom.events.transforms import transforms_in_use
from tokenloom.io.collated import Collated, EventsFile, read_splits
from tokenloom.io.spill import SpillStore
from tokenloom.support.compute import Compute
from tokenloom.support.notices import Notice
from tokenloom.support.run_cache import file_identity

# The most that the passes hold at once, for rows in random order with distinct values.
_BYTES_PER_EVENT = 40
_BYTES_PER_CLOCK = 24  # at most, in an ordered shard, with the spacer before it
_BYTES_PER_ENTRY = 200  # at most, of a subject or an event type in a binned dataset


@dataclass(frozen=True)
class BinnedDataset:
    """One dataset with a type for each event, and words for each type."""

    dataset: ScannedDataset
    code_texts: CodeTexts
    event_types: EventTypes
    word_table: WordTable
    shards: list[ShardPlan]
    # The totals by split of the timelines that were written from it, by tokenizer fingerprint.
    written: dict[str, dict[str, SplitSummary]] = field(default_factory=dict)


def learn_bins(
    datasets: Sequence[Collated], settings: TokenizerSettings, compute: Compute
) -> tuple[Bins, list[Notice]]:
    """Learn each numeric code's breaks from the training subjects of these datasets."""
    bins = learn_breaks(*_read(datasets, settings, compute, to_learn=True), settings, compute)
    return bins, bins.notices()


def learn_lookup(
    datasets: Sequence[Collated], settings: TokenizerSettings, bins: Bins, compute: Compute
) -> tuple[Learned, list[Notice]]:
    """Learn the words. The notices about a dataset's own words come with its timelines."""
    binned = _bin(*_read(datasets, settings, compute, to_learn=True), bins, settings, compute)
    # A dataset's own timelines are mostly the next to be asked for.
    caches = len(datasets) == 1 and _can_cache(binned[0], compute)
    keeps_order = caches and _order_fits(binned[0].dataset, settings, compute)
    learned = _learn_words(binned, bins, settings, compute, SpillStore() if keeps_order else None)
    if caches:
        _cache(binned[0], bins, settings, compute)
    return learned, findings.missing_spacers(learned, [each.dataset for each in binned])


def extend_bins(
    base: Learned, datasets: Sequence[Collated], compute: Compute
) -> tuple[Bins, list[Notice]]:
    """Add to a tokenizer's bins those of the codes that only these datasets have."""
    bins = with_new_codes(base.bins, learn_bins(datasets, base.settings, compute)[0])
    return bins, bins.notices()


def extend_lookup(
    base: Learned, datasets: Sequence[Collated], bins: Bins, compute: Compute
) -> tuple[Learned, list[Notice]]:
    """Append to a tokenizer's words those that only these datasets have."""
    new, _ = learn_lookup(datasets, base.settings, bins, compute)
    lookup = with_new_words(base.lookup, new.lookup)
    bins = with_new_codes(base.bins, new.bins)
    extended = Learned(base.settings, bins, lookup, notes=base.notes, gaps=with_new_gaps(base, new))
    return extended, findings.outgrown_size(extended)


def read_binned(dataset: Collated, learned: Learned, compute: Compute) -> BinnedDataset:
    """Read a dataset and bin it with a learned tokenizer, unless a step of this run has."""
    bins, settings = learned.bins, learned.settings
    binned: BinnedDataset | None = None
    if compute.cache:
        binned = compute.cache.get(_key(dataset, bins, settings))
    if binned is None:
        read = _read([dataset], settings, compute, to_learn=False)
        binned = _bin(*read, bins, settings, compute)[0]
        if _can_cache(binned, compute):
            _cache(binned, bins, settings, compute)
    return binned


def write_binned(
    binned: BinnedDataset,
    learned: Learned,
    path: Path,
    compute: Compute,
    provenance: Callable[[], Footer] = dict,
) -> Summary:
    """Write a binned dataset's timelines. `provenance` gives further keys for the footer."""
    dataset = binned.dataset
    splits = write_shards(
        dataset, binned.shards, binned.word_table, learned, path, compute, provenance()
    )
    binned.written[learned.fingerprint] = splits
    notices = findings.dataset_notices(dataset)
    notices += findings.word_notices(
        binned.code_texts, binned.event_types, binned.word_table, learned
    )
    notices += findings.unknown_spacers(binned.event_types, binned.word_table, learned, splits)
    return Summary(int(dataset.events_read.sum()), len(learned.lookup), splits, notices)


def write_timelines(
    dataset: Collated,
    learned: Learned,
    path: Path,
    compute: Compute,
    provenance: Callable[[], Footer] = dict,
) -> Summary:
    """Read a dataset, and write its timelines with a learned tokenizer."""
    return write_binned(read_binned(dataset, learned, compute), learned, path, compute, provenance)


def tokenize_to(
    dataset: Collated,
    tokenizer: TokenizerSettings | Learned,
    path: Path,
    compute: Compute,
    provenance: Callable[[], Footer] = dict,
) -> tuple[Learned, Summary]:
    """Write timelines with a learned tokenizer, or with one learned now by these settings."""
    if isinstance(tokenizer, Learned):
        return tokenizer, write_timelines(dataset, tokenizer, path, compute, provenance)
    read = _read([dataset], tokenizer, compute, to_learn=True)
    bins = learn_breaks(*read, tokenizer, compute)
    binned = _bin(*read, bins, tokenizer, compute)
    scanned = binned[0].dataset
    store = (
        scanned.spill if _order_fits(scanned, tokenizer, compute) else SpillStore(compute.scratch)
    )
    learned = _learn_words(binned, bins, tokenizer, compute, store)
    summary = write_binned(binned[0], learned, path, compute, provenance)
    summary.notices.extend(bins.notices())
    if not any(notice.kind == findings.UNSEEN_SPACERS for notice in summary.notices):
        summary.notices.extend(findings.missing_spacers(learned, [scanned]))
    return learned, summary


def _read(
    sources: Sequence[Collated], settings: TokenizerSettings, compute: Compute, *, to_learn: bool
) -> tuple[list[ScannedDataset], CodeTexts]:
    """Scan, check and transform each dataset, and pool their code-texts."""
    files = [EventsFile(s.events.absolute() if compute.cluster else s.events) for s in sources]
    fits = sum(file.rows for file in files) * _BYTES_PER_EVENT <= compute.spare_memory
    spill = SpillStore(None if fits and not compute.cluster else compute.scratch)
    read = []
    for source, file in zip(sources, files, strict=True):
        splits = read_splits(source.splits, others=False)
        # The splits stand for the dataset: a mapped copy of its events has a new path each time.
        layout = (str(source.splits.absolute()), file.row_groups, compute.rows_per_task)
        name = spill_name(*layout) if spill.folder else ""
        if compute.cache:
            reading = shared_reading(file, compute)
        else:
            reading = read_events(file, spill, f"{name}-read", compute)
        scanned = scan(source, file, reading, splits, settings.shuffle_rows, spill, name, compute)
        read.append(_prepare(scanned, reading, settings, compute))
        if to_learn:
            findings.require_training_events(read[-1][0])
    return pool(read)


def _prepare(
    dataset: ScannedDataset, reading: Reading, settings: TokenizerSettings, compute: Compute
) -> tuple[ScannedDataset, CodeTexts]:
    """Check a scanned dataset's words and times, and run the transforms."""
    findings.refuse_reserved_words(dataset, settings.fused)
    findings.require_calendar_times(dataset)
    impossible = findings.count_impossible_times(dataset, reading.code_texts, compute)
    dataset = replace(dataset, anomalies=dataset.anomalies | {"impossible_times": impossible})
    return transform(dataset, reading.code_texts, settings, compute)


def _bin(
    datasets: list[ScannedDataset],
    code_texts: CodeTexts,
    bins: Bins,
    settings: TokenizerSettings,
    compute: Compute,
) -> list[BinnedDataset]:
    """Bin the datasets together, so that they share their event types."""
    datasets, event_types = bin_values(datasets, code_texts, bins, settings, compute)
    binned: list[BinnedDataset] = []
    previous: Parents | None = None
    for dataset in datasets:
        # Each follows its own parents, so only then do they need word tables of their own.
        if (parents := read_parents(dataset.source, settings)) != previous:
            words, previous = build_word_table(event_types, code_texts, settings, parents), parents
        shards = plan_shards(dataset, settings, compute)
        binned.append(BinnedDataset(dataset, code_texts, event_types, words, shards))
    return binned


def _learn_words(
    binned: list[BinnedDataset],
    bins: Bins,
    settings: TokenizerSettings,
    compute: Compute,
    order_store: SpillStore | None,
) -> Learned:
    planned = [(each.dataset, each.shards, each.word_table) for each in binned]
    code_texts, event_types = binned[0].code_texts, binned[0].event_types
    return learn_words(planned, code_texts, event_types, bins, settings, compute, order_store)


def _order_fits(dataset: ScannedDataset, settings: TokenizerSettings, compute: Compute) -> bool:
    """Whether all ordered shards fit in memory. Long timelines have far more clocks than events."""
    clocks = expected_clocks(dataset, settings.clocks).sum() if settings.insert_clocks else 0
    repeats = expected_repeats(dataset, settings).sum() if settings.repeat_spacers else 0
    size = dataset.spans.events.sum() * _BYTES_PER_EVENT + (clocks + repeats) * _BYTES_PER_CLOCK
    return bool(size <= compute.spare_memory)


def _can_cache(binned: BinnedDataset, compute: Compute) -> bool:
    # What was spilled is in the step's own folder, which goes when the step ends.
    return compute.cache is not None and binned.dataset.spill.folder is None


def _cache(
    binned: BinnedDataset, bins: Bins, settings: TokenizerSettings, compute: Compute
) -> None:
    """Offer a binned dataset to the run's later steps. The reading under it is counted already."""
    assert compute.cache
    dataset = binned.dataset
    copied = settings.shuffle_rows or transforms_in_use(settings)
    size = sum(c.bytes_in_memory if copied else c["type_keys"].nbytes for c in dataset.chunks)
    size += sum(each[:].nbytes for plan in binned.shards for each in (plan.ordered or {}).values())
    size += _BYTES_PER_ENTRY * (len(dataset.subject_index) + len(binned.event_types.of_key))
    compute.cache.put(_key(dataset.source, bins, settings), binned, size)


def _key(source: Collated, bins: Bins, settings: TokenizerSettings) -> Hashable:
    """Identify a binned dataset by all that decides it."""
    digest = hashlib.sha256(repr((in_use(settings), list(bins.codes))).encode())
    for breaks in bins.breaks:
        digest.update(np.append(breaks, np.nan).tobytes())
    files = [source.events, source.splits]
    if settings.fall_back_to_parents and source.descriptions_file.exists():
        files.append(source.descriptions_file)
    return source, *map(file_identity, files), digest.digest()
