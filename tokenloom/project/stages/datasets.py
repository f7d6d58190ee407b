"""`meds` and `subject_splits`: a dataset's events and splits, from any kind of source."""

from collections import Counter
from typing import TYPE_CHECKING

from tokenloom.io.collated import EVENTS_FILE, SPLITS_FILE, read_splits
from tokenloom.io.publishing import Staging
from tokenloom.project.manifest import Accounting, Manifest
from tokenloom.project.stage import PartitionKey, Stage, StageCheck, Step, StepResult, Verdict
from tokenloom.support.compute import Compute

if TYPE_CHECKING:
    from tokenloom.project.pipeline import Pipeline

_MOST_DROPPED = 0.05
# Reasons for dropping a row that the config itself gives, and lines that hold no data.
_ASKED_FOR = {
    "blank_row",
    "closing_line",
    "filtered_out",
    "duplicate",
    "outside_start_and_end",
    "before_lookback",
    "after_lookahead",
}


def _meds_step(pipeline: "Pipeline", key: PartitionKey) -> Step:
    """A dataset's events, from raw tables, a MEDS folder or collated files."""
    from tokenloom.project.code_maps import with_code_map

    dataset = pipeline.config.datasets[key.name]
    source = with_code_map(dataset.source, dataset.code_map)

    def build(staging: Staging, compute: Compute) -> StepResult:
        written = source.write_events(staging, compute)
        accounting = None
        if report := written.report:
            accounting = Accounting(totals=report.describe(), entries=report.describe_entries())
        return StepResult(written.counts, written.notices, accounting)

    return Step(MEDS, key.name, pipeline.output, build, source.event_files, source.event_settings())


def _splits_step(pipeline: "Pipeline", key: PartitionKey) -> Step:
    """Each subject's split. Only `train` subjects are learned from."""
    from tokenloom.sources.collating.splits import SPLITS_MOVED
    from tokenloom.sources.meds.layout import STANDARD_SPLITS

    source = pipeline.config.datasets[key.name].source

    def build(staging: Staging, compute: Compute) -> StepResult:
        notices = source.write_splits(staging.path(SPLITS_FILE), step.file, compute)
        splits = read_splits(staging.path(SPLITS_FILE), others=False)["split"]
        sizes = {size["values"]: size["counts"] for size in splits.value_counts().to_pylist()}
        by_split = {f"{split}_subjects": sizes.get(split, 0) for split in STANDARD_SPLITS}
        return StepResult({"subjects": len(splits), **by_split}, notices)

    step = Step(
        SUBJECT_SPLITS,
        key.name,
        pipeline.output,
        build,
        source.split_files,
        source.split_settings(),
        one_off_notices=[SPLITS_MOVED],
    )
    return step


def _dropped_rows(step: Step, manifest: Manifest) -> Verdict:
    from tokenloom.sources.accounting import REPORT_FILE, read_report

    if REPORT_FILE not in manifest.files:
        return True, "Nothing to count: collated events are stored whole."
    totals = read_report(step.folder / REPORT_FILE)["totals"]
    lost = Counter({k: n for k, n in totals["rows_dropped"].items() if k not in _ASKED_FOR})
    rows = totals["rows_read"] + totals["rows_added_by_joins"]
    share = lost.total() / max(rows, 1)
    reasons = "".join(f" {why.replace('_', ' ').capitalize()}: {n:,}." for why, n in lost.items())
    found = f"{lost.total():,} of {rows:,} rows ({share:.1%}) were dropped unasked."
    return share <= _MOST_DROPPED, found + reasons


MEDS = Stage(
    name="meds",
    version=2,
    partitions="datasets",
    folder="datasets/{}",
    main_file=EVENTS_FILE,
    make_step=_meds_step,
    columns={
        "subject_id": "Whose timeline this belongs to.",
        "code": "What happened. Its prefix is the part before the first `//`.",
        "numeric_value": "The event's number, if it has one.",
        "text_value": "The event's text, if it has one.",
        "time": "When the event happened, if it has a time.",
    },
    checks=[
        StageCheck(
            "dropped_rows",
            f"At most {_MOST_DROPPED:.0%} of the source's rows are dropped unasked.",
            _dropped_rows,
        )
    ],
    views="datasets",
    warns_for_readers=True,
)

SUBJECT_SPLITS = Stage(
    name="subject_splits",
    version=2,
    partitions="datasets",
    folder="datasets/{}",
    main_file=SPLITS_FILE,
    make_step=_splits_step,
    columns={
        "subject_id": "Whose timeline this belongs to.",
        "split": "Only `train` is learned from.",
        "start_time": "When the subject's record starts.",
        "end_time": "When the subject's record ends.",
    },
    views="datasets",
    warns_for_readers=True,
)
