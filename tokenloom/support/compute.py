"""Running independent tasks on this machine's cores, and reporting how far they are."""

import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import TypeVar

Task = TypeVar("Task")
Result = TypeVar("Result")

Progress = Callable[[str, int, int], None]
"""Called with a stage's name, its finished tasks and its total."""


def available_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def _silent(stage: str, done: int, total: int) -> None:
    """The progress of work that nobody watches."""


@dataclass(frozen=True)
class Compute:
    """What a job may use. Results never depend on it."""

    threads: int = field(default_factory=available_cores)
    progress: Progress = _silent
    rows_per_task: int = 1 << 19

    def map(
        self, stage: str, work: Callable[[Task], Result], tasks: Sequence[Task]
    ) -> Iterator[Result]:
        """Results in task order. Few tasks run ahead of the consumer, which bounds memory."""
        self.progress(stage, 0, len(tasks))
        pool = ThreadPoolExecutor(self.threads)
        try:
            ahead = self.threads + 1
            running: deque[Future[Result]] = deque(pool.submit(work, t) for t in tasks[:ahead])
            for index in range(len(tasks)):
                result = running.popleft().result()
                if index + ahead < len(tasks):
                    running.append(pool.submit(work, tasks[index + ahead]))
                yield result
                self.progress(stage, index + 1, len(tasks))
        finally:
            pool.shutdown(cancel_futures=True)
