"""The step from a dataset's events, and any notes, to its timelines."""

from collections.abc import Sequence

from tokenloom.events.engine.jobs import write_timelines
from tokenloom.events.stored import TIMELINES_FILE
from tokenloom.io.publishing import Staging
from tokenloom.project.file.config import ProjectConfig
from tokenloom.project.file.outline import pair_name
from tokenloom.project.stages.notes import NoteCorpus, weave_notes
from tokenloom.project.stages.step import Step, StepResult
from tokenloom.project.stages.stored_datasets import stored_datasets
from tokenloom.project.stages.tokenizers import stored_tokenizer
from tokenloom.support.compute import Compute


def timelines_step(
    plan: ProjectConfig,
    dataset: str,
    data: Sequence[Step],
    lookup: Step,
    notes: Sequence[NoteCorpus],
) -> Step:
    def build(staging: Staging, compute: Compute) -> StepResult:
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
            return StepResult(counts, summary.notices)
        woven = weave_notes(lookup.partition, plain, notes, learned, staging, compute)
        return StepResult({**counts, **woven.counts}, [*summary.notices, *woven.notices])

    pair = pair_name(dataset, lookup.partition)
    # Spans mean something only in the documents that they were taken from.
    read_with = [lookup, *(corpus.documents for corpus in notes)]
    upstream = [*data, *read_with, *(corpus.subwords for corpus in notes)]
    settings = {"notes": [corpus.source.corpus for corpus in notes]} if notes else {}
    return Step(
        "tokens_times",
        pair,
        plan.output,
        build,
        version=2,
        settings=settings,
        upstream=upstream,
        read_with=read_with,
    )
