"""The two steps of a tokenizer, `bins` and `lookup`, however it comes about."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from tokenloom.events.engine import jobs
from tokenloom.events.learned import Bins, Learned
from tokenloom.events.settings import TokenizerSettings, identity
from tokenloom.events.stored import TOKENIZER_FILE
from tokenloom.events.tokenizer_file import read_tokenizer, write_tokenizer
from tokenloom.io.publishing import Staging
from tokenloom.project.file.config import Extends, ProjectConfig
from tokenloom.project.stages.notes import NoteCorpus, with_range
from tokenloom.project.stages.pinning import pin
from tokenloom.project.stages.replacing import keep_and_compare
from tokenloom.project.stages.step import Step, StepResult
from tokenloom.project.stages.stored_datasets import stored_datasets
from tokenloom.project.stages.tokenizer_store import BINS_FILE, LOOKUP_FILE, TokenizerStore
from tokenloom.support.compute import Compute
from tokenloom.support.notices import Notice


def tokenizer_steps(
    plan: ProjectConfig,
    name: str,
    training: Sequence[Step],
    lookups: Mapping[str, Step],
    corpora: Sequence[NoteCorpus],
) -> tuple[Step, Step]:
    """`lookups` holds the base's, if this tokenizer extends another."""
    origin, store = plan.tokenizers[name].origin, TokenizerStore(plan.output, name)
    # One corpus gives the subwords, so that a pinned tokenizer can take on further ones.
    notes, first = plan.tokenizers[name].notes, corpora[:1]
    settings = identity(origin) if isinstance(origin, TokenizerSettings) else {}
    base = [lookups[origin.base]] if isinstance(origin, Extends) else []

    def build_bins(staging: Staging, compute: Compute) -> StepResult:
        made, notices = _make_bins(plan, name, compute)
        made.write_parquet(staging.path(BINS_FILE))
        counts = {"numeric_codes": len(made), "collapsed_codes": len(made.collapsed_codes())}
        return StepResult(counts, notices)

    def build_lookup(staging: Staging, compute: Compute) -> StepResult:
        learned, notices = _make_lookup(plan, name, compute)
        learned = with_range(plan, name, learned, first)
        learned.lookup.write_parquet(staging.path(LOOKUP_FILE), learned.fingerprint)
        write_tokenizer(learned, staging.path(TOKENIZER_FILE), not isinstance(origin, Path))
        counts = {"words": len(learned.lookup)}
        if isinstance(origin, Extends):
            counts["added_words"] = counts["words"] - len(
                stored_tokenizer(plan, origin.base).lookup
            )
        changes = keep_and_compare(plan, name, learned)
        return StepResult({**counts, **changes.counts}, [*notices, *changes.notices])

    bins = Step(
        "bins",
        name,
        plan.output,
        build_bins,
        version=2,
        sources=lambda: {"frozen tokenizer": origin} if isinstance(origin, Path) else {},
        # A pin reads the inputs of both steps from one record, so `bins` has those of notes too.
        settings=settings | ({"notes.max_tokens": notes.max_tokens} if notes else {}),
        upstream=[*training, *base, *(corpus.subwords for corpus in first)],
    )
    pinned = plan.tokenizers[name].pinned
    if pinned:
        bins = pin(bins, store)
    lookup = replace(
        bins,
        name="lookup",
        build=build_lookup,
        upstream=[*bins.upstream, bins],
        read_with=[bins],
        after_publishing=store.copy_to_spare,
    )
    return bins, pin(lookup, store) if pinned else lookup


def stored_tokenizer(plan: ProjectConfig, name: str) -> Learned:
    return read_tokenizer(TokenizerStore(plan.output, name).file)


def _make_bins(plan: ProjectConfig, name: str, compute: Compute) -> tuple[Bins, list[Notice]]:
    origin = plan.tokenizers[name].origin
    if isinstance(origin, Path):
        return read_tokenizer(origin).bins, []
    with stored_datasets(plan, plan.tokenizers[name].train_on) as datasets:
        if isinstance(origin, Extends):
            return jobs.extend_bins(stored_tokenizer(plan, origin.base), datasets, compute)
        return jobs.learn_bins(datasets, origin, compute)


def _make_lookup(plan: ProjectConfig, name: str, compute: Compute) -> tuple[Learned, list[Notice]]:
    origin = plan.tokenizers[name].origin
    if isinstance(origin, Path):
        return read_tokenizer(origin), []
    bins = Bins.read_parquet(TokenizerStore(plan.output, name).folder / BINS_FILE)
    with stored_datasets(plan, plan.tokenizers[name].train_on) as datasets:
        if isinstance(origin, Extends):
            return jobs.extend_lookup(stored_tokenizer(plan, origin.base), datasets, bins, compute)
        return jobs.learn_lookup(datasets, origin, bins, compute)
