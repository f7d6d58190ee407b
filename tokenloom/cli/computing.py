"""What a heavy command may use, from its options."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from tokenloom.cli.console import progress_bars, warn

if TYPE_CHECKING:
    from tokenloom.support.compute import Compute


@contextmanager
def computing(threads: int | None, memory: int | None, cluster: str | None) -> Iterator["Compute"]:
    from tokenloom.support.cluster import idle_warning, using_cluster
    from tokenloom.support.compute import Compute

    with (
        progress_bars() as progress,
        using_cluster(Compute.within(threads, memory, progress=progress), cluster) as compute,
    ):
        yield compute
    if message := idle_warning(compute):
        warn(message)
