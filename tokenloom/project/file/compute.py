"""The project file's `compute` section."""

from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field

from tokenloom.config.settings import Integer, Settings
from tokenloom.config.sizes import parse_size
from tokenloom.support.cluster import parse_address
from tokenloom.support.compute import Compute
from tokenloom.support.errors import TokenloomError


def _budget(typed: object) -> int:
    try:
        return Compute.within(memory=parse_size(typed)).memory
    except TokenloomError as error:
        raise ValueError(str(error)) from error


class ComputeEntry(Settings):
    threads: Annotated[Integer, Field(ge=1)] | None = None
    memory: Annotated[int, BeforeValidator(_budget, json_schema_input_type=int | str)] | None = None
    cluster: Annotated[str, AfterValidator(parse_address)] | None = None
