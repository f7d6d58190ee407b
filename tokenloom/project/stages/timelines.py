"""`tokens_times` and `transfer_report`: a dataset's timelines, and how well its tokenizer fits."""

from collections import Counter
from dataclasses import asdict
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tokenloom.events.stored import TIMELINES_FILE
from tokenloom.io.publishing import Staging
from tokenloom.project.inspection import (
    bar_chart,
    count_values,
    of_all,
    owners,
    prefix_chart,
    same_lengths,
    spread_rows,
)
from tokenloom.project.manifest import CheckRecord, Findings, Manifest, read_manifest
from tokenloom.project.rare_codes import common_codes, report_for_dagster
from tokenloom.project.stage import (
    PartitionKey,
    Stage,
    StageCheck,
    Step,
    StepResult,
    Verdict,
    with_upstream,
)
from tokenloom.support.compute import Compute
from tokenloom.support.notices import Notice

if TYPE_CHECKING:
    from tokenloom.project.pipeline import Pipeline

_PAGE = "transfer_report.html"
_FLAGS_NAMED = 5
_TRAINS = pc.field("split") == "train"


def _timelines_step(pipeline: "Pipeline", key: PartitionKey) -> Step:
    """One timeline of tokens and their times for each subject."""
    from tokenloom.events.engine.jobs import write_timelines
    from tokenloom.project.notes import note_corpora, weave_notes

    lookup = pipeline.step("lookup", key.tokenizer)
    notes = [c for c in note_corpora(pipeline, key.tokenizer) if c.dataset == key.dataset]

    def build(staging: Staging, compute: Compute) -> StepResult:
        learned = pipeline.stored_tokenizer(key.tokenizer)
        assert compute.scratch
        plain = compute.scratch / TIMELINES_FILE if notes else staging.path(TIMELINES_FILE)
        with pipeline.stored_datasets([key.dataset]) as (collated,):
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
        woven = weave_notes(key.tokenizer, plain, notes, learned, staging, compute)
        return StepResult({**counts, **woven.counts}, [*summary.notices, *woven.notices])

    # Spans mean something only in the documents that they were taken from.
    read_with = [lookup, *(corpus.documents for corpus in notes)]
    subwords = [corpus.subwords for corpus in notes]
    return Step(
        TOKENS_TIMES,
        key.name,
        pipeline.output,
        build,
        settings={"notes": [step.partition for step in subwords]} if notes else {},
        upstream=[*pipeline.dataset_steps(key.dataset), *read_with, *subwords],
        read_with=read_with,
    )


def _split_overlap(step: Step, manifest: Manifest) -> Verdict:
    splits = frozenset(s for s in with_upstream(step.read_with) if s.name == "subject_splits")
    if not splits:
        return True, "Nothing to compare: the tokenizer is pinned, or comes from elsewhere."
    trained = _training_subjects(splits, tuple(manifest.inputs[s.label] for s in step.read_with))
    held = _subjects(step.input("subject_splits"), ~_TRAINS)
    shared = Counter(trained["dataset"].filter(pc.is_in(trained["id"], held)).to_pylist())
    if found := [f"{count:,} in {name}" for name, count in sorted(shared.items())]:
        return False, (
            f"Of {len(held):,} subjects outside train, some have the id of a training subject: "
            f"{', '.join(found)}. If they are the same people, give each one split everywhere."
        )
    return True, f"None of {len(held):,} subjects outside train has a training subject's id."


@lru_cache(maxsize=1)
def _training_subjects(splits: frozenset[Step], fingerprints: tuple[str, ...]) -> pa.Table:
    """Each `id` that a tokenizer learned from, and its `dataset`.

    They are read once for all of its timelines, and again when the `fingerprints` change.
    """
    ids = {step.partition: _subjects(step, _TRAINS) for step in splits}
    names = pa.array(list(ids)).take(
        np.repeat(np.arange(len(ids)), [len(own) for own in ids.values()])
    )
    return pa.table({"id": pa.concat_arrays(ids.values()), "dataset": names})


def _subjects(splits: Step, which: pc.Expression) -> pa.Array:
    table = pq.read_table(splits.file, columns=["subject_id", "split"])
    return table.filter(which)["subject_id"].cast(pa.large_string()).combine_chunks()


def _timeline_shape(step: Step, manifest: Manifest) -> Verdict:
    path, counts = step.file, manifest.counts
    rows = pq.read_metadata(path).num_rows
    stored = (rows, count_values(path, "tokens"), count_values(path, "times"))
    if stored != (counts["timelines"], counts["tokens"], counts["tokens"]):
        return False, "The file has other numbers of timelines, tokens or times than were written."
    words, seen = pq.read_metadata(step.input("lookup").file).num_rows, 0
    for _, batch in spread_rows(path, ["tokens", "times"]):
        seen += len(batch)
        if not same_lengths(batch):
            return False, "A timeline has other numbers of tokens and of times."
        tokens = batch["tokens"].flatten()
        if pc.less(tokens, words).true_count < len(tokens):
            return False, "A token is outside the tokenizer's words."
        times, row = batch["times"].flatten(), owners(batch["times"])
        earlier = pc.less(times[1:], times[:-1]).fill_null(False).to_numpy(zero_copy_only=False)
        if (earlier & (row[1:] == row[:-1])).any():
            return False, "A timeline goes back in time."
    checked = of_all(seen, rows, "timelines")
    return True, f"The totals agree. Tokens are in the lookup and times in order in {checked}."


def _timeline_lengths(step: Step) -> str:
    path = step.file
    doublings: Counter[int] = Counter()
    for _, batch in spread_rows(path, ["tokens"]):
        lengths = pc.list_value_length(batch["tokens"]).to_numpy()
        doublings.update(np.log2(np.maximum(lengths, 1)).astype(int).tolist())
    spanned = range(min(doublings, default=0), max(doublings, default=-1) + 1)
    seen = of_all(doublings.total(), pq.read_metadata(path).num_rows, "timelines")
    rows = [(f"{2**n:,} to {2 ** (n + 1) - 1:,} tokens", doublings[n]) for n in spanned]
    return bar_chart(f"Lengths of {seen}", rows)


TOKENS_TIMES = Stage(
    name="tokens_times",
    version=2,
    partitions="pairs",
    folder="timelines/{}",
    main_file=TIMELINES_FILE,
    make_step=_timelines_step,
    columns={
        "subject_id": "Whose timeline this belongs to.",
        "tokens": "The tokens in order.",
        "times": "The time of each token.",
        "numeric_values": "The number behind each token, if it has one.",
        "hours_to_end_time": "Hours from each token to the subject's `end_time`.",
    },
    checks=[
        StageCheck(
            "split_overlap",
            "No subject outside `train` has the id of one that the tokenizer learned from.",
            _split_overlap,
        ),
        StageCheck(
            "timeline_shape",
            "Each token is in the lookup and has a time, and times never go back.",
            _timeline_shape,
        ),
    ],
    pictures={"timeline_lengths": _timeline_lengths},
    views="pairs",
    warns_for_readers=True,
)


def _report_step(pipeline: "Pipeline", key: PartitionKey) -> Step:
    """How well the tokenizer fits: unknown codes, units and bins."""
    from tokenloom.events.code_maps.drafts import DRAFT_KEPT
    from tokenloom.events.code_maps.rules import read_code_map
    from tokenloom.events.engine.jobs import read_binned
    from tokenloom.events.transfer.jobs import write_report

    thresholds = pipeline.config.tokenizers[key.tokenizer].thresholds
    map_path = pipeline.config.datasets[key.dataset].code_map
    timelines = pipeline.step("tokens_times", key.name)

    def build(staging: Staging, compute: Compute) -> StepResult:
        learned = pipeline.stored_tokenizer(key.tokenizer)
        applied = read_code_map(map_path) if map_path else None
        with pipeline.stored_datasets([key.dataset]) as (data,):
            binned = read_binned(data, learned, compute)
            report = write_report(
                binned,
                learned,
                staging,
                compute,
                thresholds,
                title=key.name,
                applied=applied,
                descriptions=data.descriptions(),
                pair=(key.dataset, key.tokenizer),
            )
        shown = report_for_dagster(report)
        findings = Findings(
            summary=shown.markdown(),
            flagged=[f"{flag.code}: {flag.reason}" for flag in report.flagged[:_FLAGS_NAMED]],
            checks=[CheckRecord(**asdict(check)) for check in shown.checks(thresholds)],
        )
        notices = [*report.notices(), *_keep_draft(step, staging)]
        return StepResult(report.counts(), notices, findings=findings)

    advice = (
        f"Read {timelines.folder / _PAGE}, then give the dataset a code_map, "
        "or change the tokenizer's transfer thresholds, which have fail: true."
    )
    step = Step(
        TRANSFER_REPORT,
        key.name,
        pipeline.output,
        build,
        settings=thresholds.model_dump(mode="json"),
        upstream=[*timelines.upstream, timelines],
        read_with=timelines.read_with,
        blocking_advice=advice if thresholds.fail else None,
        one_off_notices=[DRAFT_KEPT],
    )
    return step


def _keep_draft(step: Step, staging: Staging) -> list[Notice]:
    """Save a draft code map that the user has edited, before a new draft replaces it."""
    from tokenloom.events.code_maps.drafts import keep_edited_draft
    from tokenloom.events.transfer.report import DRAFT_FILE

    manifest = read_manifest(step.manifest_path)
    record = manifest.files.get(DRAFT_FILE) if manifest else None
    advice = (
        f"To apply it, move it out of {step.folder.relative_to(step.root).as_posix()}/ in the "
        "output folder, and name it as the dataset's code_map."
    )
    return keep_edited_draft(step.folder, staging, record.sha256 if record else None, advice)


def _recorded_check(name: str, description: str) -> StageCheck:
    """A check that the report made as it was built, and whose verdict is in the manifest."""

    def judge(_: Step, manifest: Manifest) -> Verdict:
        assert manifest.findings
        return next((c.passed, c.description) for c in manifest.findings.checks if c.name == name)

    return StageCheck(name, description, judge)


def _events_by_prefix(step: Step) -> str:
    codes = pq.read_table(step.file, columns=["code", "events"]).to_pydict()
    counted = zip(codes["code"], codes["events"], strict=True)
    return prefix_chart("Events by prefix", counted, common_codes(step))


TRANSFER_REPORT = Stage(
    name="transfer_report",
    version=3,
    partitions="pairs",
    folder="timelines/{}",
    main_file="transfer_codes.parquet",
    make_step=_report_step,
    columns={
        "code": "What happened. Its prefix is the part before the first `//`.",
        "events": "The dataset's events with this code.",
        "tokens": "The number of the code's tokens.",
        "unknown_rate": "The share of the code's tokens that are unknown.",
        "flag": "The kind of trouble, if the code is flagged.",
        "reason": "Why it is flagged.",
        "description": "The code in words, if the dataset describes it.",
    },
    checks=[
        _recorded_check(
            "unknown_rate",
            "The share of unknown tokens is within the tokenizer's `transfer.max_unknown_rate`.",
        ),
        _recorded_check(
            "flagged_codes",
            "The number of flagged codes is within the tokenizer's `transfer.max_flagged`.",
        ),
    ],
    pictures={"events_by_prefix": _events_by_prefix},
    page=_PAGE,
    views="reports",
)
