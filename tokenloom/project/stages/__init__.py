"""The stages of a project. A `Stage` in any module of this package is found by itself.

Each module has a namesake in `assets/`, with one asset function for each of its stages.

`tokenloom sql` and `show` load these modules to find the outputs. To keep their start quick, a
module imports the code that builds its stage inside the function that calls it.
"""

from collections.abc import Iterator, Mapping
from importlib import import_module
from pkgutil import iter_modules

from tokenloom.project.stage import PARTITION_KINDS, Stage


def _declared() -> Iterator[Stage]:
    for found in iter_modules(__path__):
        module = import_module(f"{__name__}.{found.name}")
        yield from (value for value in vars(module).values() if isinstance(value, Stage))


STAGES: Mapping[str, Stage] = {
    stage.name: stage
    for stage in sorted(_declared(), key=lambda s: PARTITION_KINDS.index(s.partitions))
}
