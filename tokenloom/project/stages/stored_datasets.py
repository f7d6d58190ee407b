"""Reading the datasets that a project has stored."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from tokenloom.io.collated import Collated
from tokenloom.project.file.config import ProjectConfig
from tokenloom.support.errors import TokenloomError


@contextmanager
def stored_datasets(plan: ProjectConfig, names: Sequence[str]) -> Iterator[list[Collated]]:
    """An error about a stored dataset names its source, which is the file to mend."""
    stored = [Collated.in_folder(plan.output / "datasets" / name) for name in names]
    try:
        yield stored
    except TokenloomError as error:
        message = error.shareable
        for name, copy in zip(names, stored, strict=True):
            if plan.datasets[name].source.key == "collated":
                source = Collated.in_folder(plan.datasets[name].source.folder)
                message = message.replace(str(copy.events), str(source.events))
                message = message.replace(str(copy.splits), str(source.splits))
        raise TokenloomError(message, error.private) from error
