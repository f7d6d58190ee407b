"""The `warehouse` asset: DuckDB views over every other one."""

import dagster as dg
from tokenloom.assets.graph import ProjectGraph
from tokenloom.assets.metadata import warehouse_metadata

from tokenloom.project.outputs import write_warehouse


def warehouse_asset(project: ProjectGraph) -> dg.AssetsDefinition:
    names, pipeline = project.names, project.pipeline

    @dg.asset(
        key=names.key("warehouse"),
        group_name=names.prefixed("warehouse"),
        deps=list(dict.fromkeys(names.key(step.name) for step in pipeline.steps)),
        kinds={"duckdb"},
    )
    def warehouse() -> dg.MaterializeResult[None]:
        """`tokenloom.duckdb`: views for any DuckDB client. It follows every output."""
        write_warehouse(pipeline.config)
        return dg.MaterializeResult(metadata=warehouse_metadata(pipeline))

    return warehouse
