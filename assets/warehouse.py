"""The `warehouse` asset: DuckDB views over every other one."""

import dagster as dg

from tokenloom.project.outputs.warehouse import write_warehouse
from tokenloom.project.pipeline import Pipeline
from tokenloom.support.errors import TokenloomError
from tokenloom.views.query import VIEWS

WAREHOUSE = "warehouse"


def warehouse_definitions(pipeline: Pipeline) -> dg.Definitions:
    @dg.asset(
        name=WAREHOUSE,
        group_name="warehouse",
        description="`tokenloom.duckdb`: views for any DuckDB client. It follows every output.",
        deps=list(dict.fromkeys(step.name for step in pipeline.steps)),
        kinds={"duckdb"},
    )
    def build() -> dg.MaterializeResult[None]:
        return dg.MaterializeResult(metadata=_written(pipeline))

    return dg.Definitions(assets=[build])


def update_warehouse(context: dg.AssetExecutionContext, pipeline: Pipeline) -> None:
    """For after another asset's work, since a run of one partition cannot include this one."""
    try:
        metadata = _written(pipeline)
    except TokenloomError as error:
        context.log.warning(error.shareable)  # the other asset's output is sound all the same
    else:
        context.instance.report_runless_asset_event(
            dg.AssetMaterialization(WAREHOUSE, metadata=metadata)
        )


def _written(pipeline: Pipeline) -> dict[str, dg.MetadataValue[str]]:
    views = "\n".join(f"- `{view.name}`: {view.comment}" for view in VIEWS)
    return {
        "file": dg.MetadataValue.path(write_warehouse(pipeline.outline)),
        "views": dg.MetadataValue.md(views),
    }
