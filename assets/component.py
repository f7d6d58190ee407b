"""A Tokenloom project as a Dagster Component, for a deployment's `defs.yaml`."""

from pathlib import Path

import dagster as dg
from pydantic import Field
from tokenloom.assets.definitions import project_definitions
from tokenloom.resources.compute import ComputeResource

__all__ = ["TokenloomComponent"]


class _Compute(dg.Model, dg.Resolvable):
    threads: int | None = Field(None, description="One per core if left out.")
    memory: str | None = Field(None, description="The budget, such as 4GB.")
    cluster: str | None = Field(None, description="local, or a Dask scheduler's address.")


class TokenloomComponent(dg.Component, dg.Model, dg.Resolvable):
    """The assets, checks, jobs, automation and resources of a Tokenloom project.

    Example:
        type: tokenloom.assets.component.TokenloomComponent
        attributes:
          folder: "{{ context.project_root }}/study"
    """

    folder: str = Field(
        description="The folder with tokenloom.yaml. A relative path starts beside defs.yaml."
    )
    key_prefix: str | None = Field(None, description="Lets several projects share a deployment.")
    compute: _Compute | None = Field(None, description="Replaces the project file's compute.")

    def build_defs(self, context: dg.ComponentLoadContext) -> dg.Definitions:
        folder = context.path / Path(self.folder).expanduser()
        compute = ComputeResource(**self.compute.model_dump()) if self.compute else None
        return project_definitions(folder, compute, key_prefix=self.key_prefix)
