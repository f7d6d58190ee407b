"""What Dagster records of a built step: counts, columns, pictures and the results of checks."""

from collections.abc import Iterator, Sequence
from typing import Any

import dagster as dg
import pyarrow as pa
import pyarrow.parquet as pq
from tokenloom.assets.checks import CHECKS
from tokenloom.assets.columns import COLUMNS, MAIN_TABLES
from tokenloom.assets.pictures import PICTURES

from tokenloom.events.transfer.report import HTML_FILE
from tokenloom.project.outputs.manifest import Manifest
from tokenloom.project.stages.building import Outcome
from tokenloom.project.stages.step import Step
from tokenloom.support.notices import Notice


def describe(
    step: Step, outcome: Outcome, notices: Sequence[Notice] = ()
) -> dg.MaterializeResult[None]:
    """`notices` are those to show: the manifest's, less the warnings of earlier steps."""
    manifest = outcome.manifest
    return dg.MaterializeResult(
        data_version=dg.DataVersion(manifest.fingerprint),
        check_results=list(_check_results(step, manifest)),
        metadata={
            **_pages(step, manifest),
            **manifest.counts,
            **_table(step, manifest),
            "bytes": sum(record.size for record in manifest.files.values()),
            "notices": len(manifest.notices),
            **_messages(notices),
            "folder": dg.MetadataValue.path(step.folder),
            "work": f"Built because {'; '.join(outcome.reasons)}."
            if outcome.reasons
            else "None: it was up to date.",
        },
    )


def _messages(notices: Sequence[Notice]) -> dict[str, Any]:
    """As plain text, since they quote the user's codes."""
    groups = {
        "warnings": [notice.message for notice in notices if notice.needs_action],
        "remarks": [notice.message for notice in notices if not notice.needs_action],
    }
    return {name: dg.MetadataValue.text("\n".join(told)) for name, told in groups.items() if told}


def _pages(step: Step, manifest: Manifest) -> dict[str, Any]:
    pages = {name: draw(step) for name, draw in PICTURES.get(step.name, {}).items()}
    if manifest.accounting:
        pages["row_accounting"] = manifest.accounting.entries
    if manifest.findings:
        pages["summary"] = manifest.findings.summary
    shown = {name: dg.MetadataValue.md(page) for name, page in pages.items() if page}
    if HTML_FILE in manifest.files:
        return {**shown, "page": dg.MetadataValue.path(step.folder / HTML_FILE)}
    return shown


def _table(step: Step, manifest: Manifest) -> dict[str, Any]:
    if (name := MAIN_TABLES.get(step.name)) not in manifest.files:
        return {}
    with pq.ParquetFile(step.folder / str(name)) as file:
        columns = [
            dg.TableColumn(field.name, _type_name(field.type), COLUMNS.get(field.name))
            for field in file.schema_arrow
        ]
        return {
            "dagster/row_count": file.metadata.num_rows,
            "dagster/column_schema": dg.TableSchema(columns),
        }


def _type_name(kind: pa.DataType) -> str:
    return str(kind).replace("element: ", "").replace("large_", "")


def _check_results(step: Step, manifest: Manifest) -> Iterator[dg.AssetCheckResult]:
    warn = dg.AssetCheckSeverity.WARN
    severity = dg.AssetCheckSeverity.ERROR if step.must_pass else warn
    for own in manifest.findings.checks if manifest.findings else []:
        yield dg.AssetCheckResult(
            check_name=own.name, passed=own.passed, severity=severity, description=own.description
        )
    for check in CHECKS.get(step.name, []):
        passed, found = check.judge(step, manifest)
        yield dg.AssetCheckResult(
            check_name=check.name, passed=passed, severity=warn, description=found
        )
