"""Tasks in ACES's YAML language: `reading` gives a `task`, which `extraction` runs on events."""

from tokenloom.training.tasks.aces.reading import read_task
from tokenloom.training.tasks.aces.task import AcesTask

__all__ = ["AcesTask", "read_task"]
