"""Threads, the memory budget and the cluster as a Dagster resource."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import dagster as dg
from pydantic import Field

from tokenloom.config.settings import parse_settings
from tokenloom.project.file.config import ComputeEntry
from tokenloom.support.cluster import using_cluster
from tokenloom.support.compute import Compute

COMPUTE_KEY = "tokenloom_compute"


class ComputeResource(dg.ConfigurableResource[Compute]):
    """What a run may use. Results do not depend on it."""

    threads: int | None = Field(None, description="One per core if left out.")
    memory: str | None = Field(None, description="The budget, such as 4GB.")
    cluster: str | None = Field(None, description="local, or a Dask scheduler's address.")

    @contextmanager
    def yield_for_execution(self, context: dg.InitResourceContext) -> Iterator[Any]:
        entry = parse_settings(ComputeEntry, dict(self), f"resources.{COMPUTE_KEY}")
        with using_cluster(Compute.within(entry.threads, entry.memory), entry.cluster) as compute:
            yield compute
