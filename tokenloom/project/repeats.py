"""Giving each of a project's warnings once, though several steps meet the same fault."""

from collections.abc import Mapping, Sequence

from tokenloom.project.stages.step import Step, with_upstream
from tokenloom.support.notices import Notice, is_repeat

_DATASET_STEPS = ("meds", "subject_splits")
_READ_STEPS = (*_DATASET_STEPS, "documents", "tokens_times")


def without_repeats(notices: Mapping[Step, Sequence[Notice]]) -> dict[Step, list[Notice]]:
    """Each step's notices, less the warnings that a step before it gives."""
    kept: dict[Step, list[Notice]] = {}
    # This puts a step after those that it reads, whichever of them a run had to build.
    for step in sorted(
        filter(notices.get, notices), key=lambda step: (len(with_upstream([step])), step.label)
    ):
        kept[step] = untold(step, notices[step], {other: notices[other] for other in kept})
    return {step: kept.get(step, []) for step in notices}


def untold(
    step: Step, own: Sequence[Notice], others: Mapping[Step, Sequence[Notice]]
) -> list[Notice]:
    """The step's notes, and those of its warnings that the others do not give of its datasets.

    A warning is a repeat if it has the same words. So is one of a kind that was given for the
    events, documents or timelines that the step reads, since each reader words a fault its own way.
    """
    messages, kinds = set[str](), set[str]()
    for other, theirs in others.items():
        if share_datasets(step, other):
            warnings = [notice for notice in theirs if notice.needs_action]
            messages.update(notice.message for notice in warnings)
            if other in step.upstream and other.name in _READ_STEPS:
                kinds.update(notice.kind for notice in warnings)
    return [
        notice
        for notice in dict.fromkeys(own)
        if not (notice.needs_action and (notice.message in messages or is_repeat(notice, kinds)))
    ]


def share_datasets(step: Step, other: Step) -> bool:
    """Whether both make or read the same datasets. One seen only through a tokenizer is not."""
    ours, theirs = (
        {near.partition for near in (each, *each.upstream) if near.name in _DATASET_STEPS}
        for each in (step, other)
    )
    return bool(ours) and ours == theirs
