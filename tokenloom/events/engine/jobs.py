"""The tuned path's entry points. Each chains the passes that it needs over one reading."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from tokenloom.events.engine import findings
from tokenloom.events.engine.binning import EventTypes, bin_values, drop_implausible
from tokenloom.events.engine.findings import count_impossible_times
from tokenloom.events.engine.planning import ShardPlan, plan_shards
from tokenloom.events.engine.quantiles import learn_breaks
from tokenloom.events.engine.scan import CodeTexts, ScannedDataset, scan
from tokenloom.events.engine.timelines import write_shards
from tokenloom.events.engine.vocabulary import learn_words
from tokenloom.events.engine.word_table import WordTable, build_word_table
from tokenloom.events.learned import Bins, Learned, with_new_codes, with_new_words
from tokenloom.events.settings import TokenizerSettings
from tokenloom.events.stored import Footer, Summary
from tokenloom.io.collated import Collated
from tokenloom.support.compute import Compute
from tokenloom.support.notices import Notice


@dataclass(frozen=True)
class BinnedDataset:
    """One dataset, read and binned by a learned tokenizer."""

    dataset: ScannedDataset
    code_texts: CodeTexts
    event_types: EventTypes
    word_table: WordTable
    shards: list[ShardPlan]


def learn_bins(
    datasets: Sequence[Collated], settings: TokenizerSettings, compute: Compute
) -> tuple[Bins, list[Notice]]:
    bins = learn_breaks(*_read(datasets, settings, compute, to_learn=True), settings, compute)
    return bins, bins.notices()


def learn_lookup(
    datasets: Sequence[Collated], settings: TokenizerSettings, bins: Bins, compute: Compute
) -> tuple[Learned, list[Notice]]:
    """The notices are empty: those about words come with each dataset's timelines."""
    read, code_texts = _read(datasets, settings, compute, to_learn=True)
    event_types, word_table = _bin(read, code_texts, bins, settings, compute)
    planned = [(dataset, plan_shards(dataset, settings, compute)) for dataset in read]
    return learn_words(planned, event_types, word_table, bins, settings, compute), []


def extend_bins(
    base: Learned, datasets: Sequence[Collated], compute: Compute
) -> tuple[Bins, list[Notice]]:
    bins = with_new_codes(base.bins, learn_bins(datasets, base.settings, compute)[0])
    return bins, bins.notices()


def extend_lookup(
    base: Learned, datasets: Sequence[Collated], bins: Bins, compute: Compute
) -> tuple[Learned, list[Notice]]:
    new, notices = learn_lookup(datasets, base.settings, bins, compute)
    lookup = with_new_words(base.lookup, new.lookup)
    bins = with_new_codes(base.bins, new.bins)
    return Learned(base.settings, bins, lookup, notes=base.notes), notices


def read_binned(dataset: Collated, learned: Learned, compute: Compute) -> BinnedDataset:
    read, code_texts = _read([dataset], learned.settings, compute, to_learn=False)
    event_types, word_table = _bin(read, code_texts, learned.bins, learned.settings, compute)
    return BinnedDataset(
        read[0],
        code_texts,
        event_types,
        word_table,
        plan_shards(read[0], learned.settings, compute),
    )


def write_binned(
    binned: BinnedDataset,
    learned: Learned,
    path: Path,
    compute: Compute,
    provenance: Callable[[], Footer] = dict,
) -> Summary:
    dataset = binned.dataset
    splits = write_shards(
        dataset, binned.shards, binned.word_table, learned, path, compute, provenance()
    )
    notices = findings.dataset_notices(dataset)
    notices += findings.word_notices(
        binned.code_texts, binned.event_types, binned.word_table, learned
    )
    return Summary(int(dataset.spans.events.sum()), len(learned.lookup), splits, notices)


def write_timelines(
    dataset: Collated,
    learned: Learned,
    path: Path,
    compute: Compute,
    provenance: Callable[[], Footer] = dict,
) -> Summary:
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
    read, code_texts = _read([dataset], tokenizer, compute, to_learn=True)
    bins = learn_breaks(read, code_texts, tokenizer, compute)
    event_types, word_table = _bin(read, code_texts, bins, tokenizer, compute)
    shards = plan_shards(read[0], tokenizer, compute)
    learned = learn_words(
        [(read[0], shards)], event_types, word_table, bins, tokenizer, compute, keep_order=True
    )
    binned = BinnedDataset(read[0], code_texts, event_types, word_table, shards)
    summary = write_binned(binned, learned, path, compute, provenance)
    summary.notices.extend(bins.notices())
    return learned, summary


def _read(
    sources: Sequence[Collated], settings: TokenizerSettings, compute: Compute, *, to_learn: bool
) -> tuple[list[ScannedDataset], CodeTexts]:
    datasets, code_texts = scan(sources, settings, compute)
    for dataset in datasets:
        findings.require_calendar_times(dataset)
        dataset.anomalies["impossible_times"] = count_impossible_times(dataset, code_texts, compute)
        if settings.value_ranges:
            drop_implausible(dataset, code_texts, settings, compute)
        if to_learn:
            findings.require_training_events(dataset)
    return datasets, code_texts


def _bin(
    datasets: list[ScannedDataset],
    code_texts: CodeTexts,
    bins: Bins,
    settings: TokenizerSettings,
    compute: Compute,
) -> tuple[EventTypes, WordTable]:
    event_types = bin_values(datasets, code_texts, bins, settings, compute)
    return event_types, build_word_table(event_types, code_texts, settings)
