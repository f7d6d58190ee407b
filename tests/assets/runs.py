"""Running a project without Dagster, and reading what Dagster recorded of a run with it."""

import dagster as dg
from tokenloom.assets.launch import open_instance

from tokenloom.project.runner import run_pipeline


def run(project, dataset=None, force=False):
    """`Project.run` with no record in Dagster, which is most of a tiny project's time."""
    return run_pipeline(project._pipeline, dataset=dataset, force=force)


def recorded(project):
    """Everything that the project's Dagster instance holds about its runs."""
    with open_instance(project.folder) as instance:
        runs = instance.get_runs()
        assert runs
        return "\n".join(dg.serialize_value(e) for r in runs for e in instance.all_logs(r.run_id))
