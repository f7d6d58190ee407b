"""The steps from a dataset's events to its timelines."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from tokenloom.collated.dataset import Collated
from tokenloom.events.bins import Bins
from tokenloom.events.tokenizer_file import read_tokenizer, write_tokenizer
from tokenloom.events.tuned.jobs import (
    TIMELINES_FILE,
    TOKENIZER_FILE,
    learn_bins,
    learn_lookup,
    write_timelines,
)
from tokenloom.project.project_file import Plan
from tokenloom.project.step import Made, Step
from tokenloom.support.compute import Compute
from tokenloom.support.errors import TokenloomError
from tokenloom.support.publishing import Staging

BINS_FILE = "bins.parquet"
LOOKUP_FILE = "lookup.parquet"


def pair_name(dataset: str, tokenizer: str) -> str:
    return f"{dataset}@{tokenizer}"


def event_steps(plan: Plan) -> list[Step]:
    """Every step comes after those that it depends on."""
    datasets = {name: _dataset(plan, name) for name in plan.datasets}
    steps = [step for both in datasets.values() for step in both]
    for name, tokenizer in plan.tokenizers.items():
        bins = _bins(plan, name, [step for d in tokenizer.train_on for step in datasets[d]])
        lookup = _lookup(plan, bins)
        steps += [bins, lookup]
        steps += [_tokens_times(plan, d, datasets[d], lookup) for d in tokenizer.applies_to]
    return steps


def _dataset(plan: Plan, name: str) -> list[Step]:
    source, folder = plan.datasets[name], plan.output / "datasets" / name
    return [
        Step(step, name, folder, how.build, version=1, sources=how.files, settings=how.settings)
        for step, how in (("meds", source.events), ("subject_splits", source.splits))
    ]


def _bins(plan: Plan, name: str, training: Sequence[Step]) -> Step:
    tokenizer = plan.tokenizers[name]

    def build(staging: Staging, compute: Compute) -> Made:
        with _stored(plan, tokenizer.train_on) as datasets:
            bins, notices = learn_bins(datasets, tokenizer.settings, compute)
        bins.write_parquet(staging.path(BINS_FILE))
        counts = {"numeric_codes": len(bins), "collapsed_codes": len(bins.collapsed_codes())}
        return Made(counts, notices)

    folder = plan.output / "tokenizers" / name
    settings = tokenizer.settings.model_dump(mode="json")
    return Step("bins", name, folder, build, version=1, settings=settings, upstream=training)


def _lookup(plan: Plan, bins: Step) -> Step:
    tokenizer = plan.tokenizers[bins.partition]

    def build(staging: Staging, compute: Compute) -> Made:
        breaks = Bins.read_parquet(bins.folder / BINS_FILE)
        with _stored(plan, tokenizer.train_on) as datasets:
            learned, notices = learn_lookup(datasets, tokenizer.settings, breaks, compute)
        learned.lookup.write_parquet(staging.path(LOOKUP_FILE), learned.fingerprint)
        write_tokenizer(learned, staging.path(TOKENIZER_FILE))
        return Made({"words": len(learned.lookup)}, notices)

    upstream = [*bins.upstream, bins]
    return replace(bins, name="lookup", build=build, version=1, upstream=upstream, read_with=[bins])


def _tokens_times(plan: Plan, dataset: str, data: Sequence[Step], lookup: Step) -> Step:
    def build(staging: Staging, compute: Compute) -> Made:
        learned = read_tokenizer(lookup.folder / TOKENIZER_FILE)
        with _stored(plan, [dataset]) as (collated,):
            summary = write_timelines(collated, learned, staging.path(TIMELINES_FILE), compute)
        counts = {
            "timelines": summary.timelines,
            "events": summary.events,
            "tokens": summary.tokens,
            "unknown_tokens": summary.unknown_tokens,
            "words": summary.words,
        }
        return Made(counts, summary.notices)

    pair = pair_name(dataset, lookup.partition)
    folder = plan.output / "timelines" / pair
    return Step(
        "tokens_times", pair, folder, build, version=1, upstream=[*data, lookup], read_with=[lookup]
    )


@contextmanager
def _stored(plan: Plan, names: Sequence[str]) -> Iterator[list[Collated]]:
    """The stored datasets. An error about one names its source, which is the file to mend."""
    stored = [Collated.in_folder(plan.output / "datasets" / name) for name in names]
    try:
        yield stored
    except TokenloomError as error:
        message = error.shareable
        for name, copy in zip(names, stored, strict=True):
            if source := plan.datasets[name].copied_from:
                message = message.replace(str(copy.events), str(source.events))
                message = message.replace(str(copy.splits), str(source.splits))
        raise TokenloomError(message, error.private) from error
