"""What Dagster shows of an asset: its checks, and each materialisation's metadata."""

import warnings
from collections.abc import Sequence
from typing import Any

import dagster as dg

from tokenloom.project.outputs import WAREHOUSE_FILE
from tokenloom.project.pipeline import Pipeline
from tokenloom.project.runner import Outcome
from tokenloom.project.stage import Stage, Step
from tokenloom.project.summary import report_step
from tokenloom.support.notices import Notice
from tokenloom.views.query import VIEWS


def check_specs(
    key: dg.AssetKey, stage: Stage, steps: Sequence[Step], partitions: dg.StaticPartitionsDefinition
) -> list[dg.AssetCheckSpec]:
    """Declare a stage's checks. They are blocking if they must pass for any of its partitions."""
    with warnings.catch_warnings(action="ignore", category=dg.PreviewWarning):
        return [
            dg.AssetCheckSpec(
                check.name,
                asset=key,
                description=check.description,
                blocking=any(step.must_pass for step in steps),
                partitions_def=partitions,
            )
            for check in stage.checks
        ]


def describe(
    step: Step, outcome: Outcome, notices: Sequence[Notice] = ()
) -> tuple[dict[str, Any], list[dg.AssetCheckResult]]:
    """The metadata and check results of a step that is up to date, with the notices to show."""
    report = report_step(step, outcome.manifest)
    metadata: dict[str, Any] = {name: dg.MetadataValue.md(md) for name, md in report.pages.items()}
    if report.page:
        metadata["page"] = dg.MetadataValue.path(report.page)
    metadata |= report.counts
    if report.rows is not None:
        columns = [dg.TableColumn(*column) for column in report.columns]
        metadata["dagster/row_count"] = report.rows
        metadata["dagster/column_schema"] = dg.TableSchema(columns)
    metadata |= {"bytes": report.size, "notices": len(outcome.manifest.notices)}
    for name, needs_action in (("warnings", True), ("remarks", False)):
        if messages := [n.message for n in notices if n.needs_action == needs_action]:
            # Plain text, since they quote the user's codes.
            metadata[name] = dg.MetadataValue.text("\n".join(messages))
    metadata["folder"] = dg.MetadataValue.path(step.folder)
    reasons = "; ".join(outcome.reasons)
    metadata["work"] = f"Built because {reasons}." if reasons else "None: it was up to date."
    # Only an error stops a run, even where the check is blocking for another partition's sake.
    return metadata, [
        dg.AssetCheckResult(
            check_name=check.name,
            passed=check.passed,
            description=check.description,
            severity=dg.AssetCheckSeverity.ERROR if check.blocking else dg.AssetCheckSeverity.WARN,
        )
        for check in report.checks
    ]


def warehouse_metadata(pipeline: Pipeline) -> dict[str, Any]:
    views = "\n".join(f"- `{view.name}`: {view.comment}" for view in VIEWS)
    return {
        "file": dg.MetadataValue.path(pipeline.output / WAREHOUSE_FILE),
        "views": dg.MetadataValue.md(views),
    }
