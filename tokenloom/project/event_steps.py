"""The steps from a project's events and notes to its timelines."""

from collections.abc import Sequence

from tokenloom.events.stored import TIMELINES_FILE
from tokenloom.events.tuned.jobs import write_timelines
from tokenloom.project.export_step import export_step
from tokenloom.project.note_steps import NoteCorpus, note_corpora, weave_notes
from tokenloom.project.project_file import Plan
from tokenloom.project.step import Made, Step
from tokenloom.project.stored_datasets import stored_datasets
from tokenloom.project.text_steps import text_steps
from tokenloom.project.tokenizer_steps import stored_tokenizer, tokenizer_steps
from tokenloom.project.transfer_step import transfer_step
from tokenloom.support.compute import Compute
from tokenloom.support.publishing import Staging


def pair_name(dataset: str, tokenizer: str) -> str:
    return f"{dataset}@{tokenizer}"


def event_steps(plan: Plan) -> list[Step]:
    """Every step comes after those that it depends on."""
    datasets = {name: _dataset(plan, name) for name in plan.datasets}
    texts = text_steps(plan, datasets)
    steps = [step for both in datasets.values() for step in both] + texts
    lookups: dict[str, Step] = {}
    for name, tokenizer in plan.tokenizers.items():
        training = [step for dataset in tokenizer.train_on for step in datasets[dataset]]
        corpora = note_corpora(plan, name, texts)
        bins, lookups[name] = tokenizer_steps(plan, name, training, lookups, corpora)
        steps += [bins, lookups[name]]
        for dataset in tokenizer.applies_to:
            notes = [corpus for corpus in corpora if corpus.dataset == dataset]
            timelines = _tokens_times(plan, dataset, datasets[dataset], lookups[name], notes)
            steps += [timelines, transfer_step(plan, dataset, name, timelines)]
            steps.append(export_step(plan, dataset, name, timelines))
    return steps


def _dataset(plan: Plan, name: str) -> list[Step]:
    source, folder = plan.datasets[name], plan.output / "datasets" / name
    return [
        Step(step, name, folder, how.build, version=1, sources=how.files, settings=how.settings)
        for step, how in (("meds", source.events), ("subject_splits", source.splits))
    ]


def _tokens_times(
    plan: Plan, dataset: str, data: Sequence[Step], lookup: Step, notes: Sequence[NoteCorpus]
) -> Step:
    def build(staging: Staging, compute: Compute) -> Made:
        learned = stored_tokenizer(plan, lookup.partition)
        assert compute.scratch
        plain = compute.scratch / TIMELINES_FILE if notes else staging.path(TIMELINES_FILE)
        with stored_datasets(plan, [dataset]) as (collated,):
            summary = write_timelines(collated, learned, plain, compute)
        counts = {
            "timelines": summary.timelines,
            "events": summary.events,
            "tokens": summary.tokens,
            "unknown_tokens": summary.unknown_tokens,
            "words": summary.words,
        }
        if not notes:
            return Made(counts, summary.notices)
        woven = weave_notes(lookup.partition, plain, notes, learned, staging, compute)
        return Made({**counts, **woven.counts}, [*summary.notices, *woven.notices])

    pair = pair_name(dataset, lookup.partition)
    folder = plan.output / "timelines" / pair
    # Spans mean something only in the documents that they were taken from.
    read_with = [lookup, *(corpus.documents for corpus in notes)]
    upstream = [*data, *read_with, *(corpus.subwords for corpus in notes)]
    settings = {"notes": [corpus.source.corpus for corpus in notes]} if notes else {}
    return Step(
        "tokens_times",
        pair,
        folder,
        build,
        version=1,
        settings=settings,
        upstream=upstream,
        read_with=read_with,
    )
