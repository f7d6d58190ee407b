"""Running independent tasks on this machine's cores or a cluster, within a memory budget."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Protocol, Self, TypeVar

import psutil

from tokenloom.support.errors import TokenloomError
from tokenloom.support.run_cache import RunCache
from tokenloom.support.scratch import scratch_folder

MIN_MEMORY = 500_000_000
_LIBRARY_BYTES = 250_000_000  # Python, the libraries, and tables with a row per subject or code
_THREAD_BYTES = 150_000_000  # one task's arrays, and the results that wait their turn
# Of a Linux container, under either version of cgroups. psutil reports the whole machine.
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")

Task = TypeVar("Task")
Result = TypeVar("Result")

Progress = Callable[[str, int, int], None]
"""Called with a stage's name, its finished tasks, and its total or 0 if that is unknown."""


def available_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def default_memory() -> int:
    """The default budget: half of the available memory, as a project runs two jobs at once."""
    available = psutil.virtual_memory().available
    for path in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):  # no such file, or "max"
            available = min(available, int(Path(path).read_bytes()))
    return max(available // 2, MIN_MEMORY)


class Cluster(Protocol):
    def run(
        self, work: Callable[[Task], Result], tasks: Iterable[Task], scratch: Path
    ) -> Iterator[Result]:
        """Run `work` on each task, and yield the results in order. Workers share `scratch`."""


def _silent(stage: str, done: int, total: int) -> None:
    """The progress of work that nobody watches."""


@dataclass(frozen=True)
class Compute:
    """The threads, memory and cluster that a job may use. Results never depend on them."""

    threads: int = field(default_factory=available_cores)
    progress: Progress = _silent
    rows_per_task: int = 1 << 19
    memory: int = field(default_factory=default_memory)  # in bytes, for this whole process
    cluster: Cluster | None = None
    scratch: Path | None = None
    cache: RunCache | None = None  # within a project's run

    @classmethod
    def within(
        cls,
        threads: int | None = None,
        memory: int | None = None,
        cluster: Cluster | None = None,
        progress: Progress | None = None,
    ) -> Self:
        """Make a `Compute` with no more threads than the memory budget allows."""
        memory = default_memory() if memory is None else memory
        if memory < MIN_MEMORY:
            raise TokenloomError(
                f"A memory budget of {memory / 1e6:,.0f} MB cannot be kept. "
                f"Give at least {MIN_MEMORY // 10**6}MB."
            )
        threads = min(threads or available_cores(), (memory - _LIBRARY_BYTES) // _THREAD_BYTES)
        return cls(threads, progress or _silent, memory=memory, cluster=cluster)

    @property
    def spare_memory(self) -> int:
        """The bytes that a job may hold from one task to the next."""
        return max(self.memory - _LIBRARY_BYTES - self.threads * _THREAD_BYTES, 0)

    @contextmanager
    def working_in(self, folder: Path, key: str) -> Iterator[Self]:
        """Yield a copy that has a scratch folder inside `folder`.

        `key` identifies the job's inputs and settings. A job that is run again under the same key
        reuses the work that it had finished.
        """
        with scratch_folder(folder, key) as scratch:
            yield replace(self, scratch=scratch)

    def map(
        self, stage: str, work: Callable[[Task], Result], tasks: Sequence[Task]
    ) -> Iterator[Result]:
        """Run `work` on each task in threads, and yield the results in order, with progress."""
        return self._reporting(stage, self.stream(work, tasks), len(tasks))

    def spread(
        self, stage: str, work: Callable[[Task], Result], tasks: Sequence[Task]
    ) -> Iterator[Result]:
        """Like `map`, but on the cluster if there is one. Tasks and results must be small."""
        if self.cluster is None or self.scratch is None:
            return self.map(stage, work, tasks)
        return self._reporting(stage, self.cluster.run(work, tasks, self.scratch), len(tasks))

    def _reporting(self, stage: str, results: Iterator[Result], total: int) -> Iterator[Result]:
        self.progress(stage, 0, total)
        for done, result in enumerate(results, 1):
            yield result
            self.progress(stage, done, total)

    def stream(self, work: Callable[[Task], Result], tasks: Iterable[Task]) -> Iterator[Result]:
        """Like `map`, but without progress, so that `tasks` may be lazy.

        Only a few tasks run ahead of the consumer, which bounds memory.
        """
        pool = ThreadPoolExecutor(self.threads)
        try:
            running: deque[Future[Result]] = deque()
            for task in tasks:
                running.append(pool.submit(work, task))
                if len(running) > self.threads + 1:
                    yield running.popleft().result()
            while running:
                yield running.popleft().result()
        finally:
            pool.shutdown(cancel_futures=True)
