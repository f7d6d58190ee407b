"""Tying runs made in this process to a code location, without which the UI cannot repeat them."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

import dagster as dg


class Location(NamedTuple):
    """The defaults are those of `tokenloom ui`."""

    name: str = "tokenloom"
    repository: str = "__repository__"


def location_of(run: dg.DagsterRun) -> Location:
    origin = run.remote_job_origin
    if origin is None:
        return Location()
    return Location(origin.location_name, origin.repository_origin.repository_name)


@contextmanager
def runs_from(instance: dg.DagsterInstance, location: Location, job: str) -> Iterator[None]:
    """`execute_in_process` takes no origin, though the method that it creates its run with does."""
    # Dagster's classes for this are private. Their stored form is what it keeps stable.
    stored = {
        "__class__": "ExternalPipelineOrigin",
        "pipeline_name": job,
        "external_repository_origin": {
            "__class__": "ExternalRepositoryOrigin",
            "repository_name": location.repository,
            "repository_location_origin": {
                "__class__": "RegisteredRepositoryLocationOrigin",
                "location_name": location.name,
            },
        },
    }
    origin = dg.deserialize_value(json.dumps(stored))
    create = partial(instance.create_run_for_job, remote_job_origin=origin)  # type: ignore[arg-type]
    vars(instance)["create_run_for_job"] = create
    try:
        yield
    finally:
        del vars(instance)["create_run_for_job"]
