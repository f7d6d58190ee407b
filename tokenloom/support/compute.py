"""Running independent tasks on this machine's cores, and reporting how far they are."""

import os
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import TypeVar

_SWITCH_SECONDS = 2**-13

Task = TypeVar("Task")
Result = TypeVar("Result")

Progress = Callable[[str, int, int], None]
"""Called with a stage's name, its finished tasks, and its total or 0 if that is unknown."""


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
        """Results in task order, with progress."""
        self.progress(stage, 0, len(tasks))
        for done, result in enumerate(self.stream(work, tasks), 1):
            yield result
            self.progress(stage, done, len(tasks))

    def stream(self, work: Callable[[Task], Result], tasks: Iterable[Task]) -> Iterator[Result]:
        """Results in task order. Few tasks run ahead of the consumer, which bounds memory."""
        pool = ThreadPoolExecutor(self.threads)
        # Threads take turns between short calls into libraries: the usual 5 ms leaves a core idle.
        usual_interval = sys.getswitchinterval()
        sys.setswitchinterval(_SWITCH_SECONDS)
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
            if usual_interval > _SWITCH_SECONDS:  # else an overlapping stream restores it
                sys.setswitchinterval(usual_interval)
