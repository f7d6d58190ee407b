"""Running a job that writes files. Folder commands and a project's steps all go through `Job`."""

import hashlib
import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

from tokenloom.io.object_storage import SourcePath, listing_once, map_files
from tokenloom.io.permissions import create_like_sources
from tokenloom.io.publishing import Staging, publish, temporary_folder
from tokenloom.support.compute import Compute
from tokenloom.support.errors import TokenloomError
from tokenloom.support.scratch import scratch_folder


class Job:
    """Work that reads source files and writes into one folder: all of its files, or none.

        job = Job(folder, sources=lambda: [events])
        with job.run(compute) as (staging, compute):
            write_counts(events, staging.path("counts.parquet"), compute)

    Args:
        folder: Where the files go.
        sources: Lists the files that the job reads. If one is changed, added or removed after
            the job is created, the job is refused.
        resume_key: All else that decides the result, such as settings, as JSON values. With it,
            the scratch folder outlives a crash, and an identical job reuses the finished shards.
        name: Jobs of different names share `folder` and keep each other's scratch folders.
    """

    def __init__(
        self,
        folder: Path,
        sources: Callable[[], Iterable[SourcePath]] = tuple,
        *,
        resume_key: object = None,
        name: str = "",
    ) -> None:
        self._folder, self._sources = folder, sources
        self._resume_key, self._name = resume_key, name
        self._stamps = _stamps(sources)

    @contextmanager
    def run(self, compute: Compute) -> Iterator[tuple[Staging, Compute]]:
        """Give the place to write, and `compute` with a scratch folder. Commit on success."""
        create_like_sources(self._folder, self._stamps.keys)
        with self._scratch() as scratch, publish(self._folder) as staging:
            try:
                yield staging, replace(compute, scratch=scratch)
            except (TokenloomError, OSError):
                # A half-written source explains the error better than the error does.
                self._refuse_changed_sources()
                raise
            self._refuse_changed_sources()

    def _scratch(self) -> AbstractContextManager[Path]:
        if self._resume_key is None:
            return temporary_folder(self._folder)
        # Stamps stand in for contents, since the key is needed before a hash could be ready.
        stamps = sorted((str(path.absolute()), stamp) for path, stamp in self._stamps.items())
        described = json.dumps([version("tokenloom"), stamps, self._resume_key])
        digest = hashlib.sha256(described.encode()).hexdigest()
        return scratch_folder(self._folder, f"{self._name}.{digest}")

    def _refuse_changed_sources(self) -> None:
        # A new link or mode moves the status time and leaves the contents, so it is not compared.
        before, now = (
            {(str(path), stamp.size, stamp.modified) for path, stamp in stamps.items()}
            for stamps in (self._stamps, _stamps(self._sources))
        )
        if changed := before ^ now:
            raise TokenloomError(
                f"{min(changed)[0]} changed while it was being read. "
                "Run this again once it is complete."
            )


class _Stamp(NamedTuple):
    size: int
    modified: int
    status_changed: int  # moves at any write, even one that sets the other time back


def _stamps(sources: Callable[[], Iterable[SourcePath]]) -> dict[SourcePath, _Stamp]:
    with listing_once():
        return {path: stamp for path, stamp in map_files(_stamped, sources()) if stamp}


def _stamped(path: SourcePath) -> tuple[SourcePath, _Stamp | None]:
    try:
        status = path.stat()
    except OSError:  # what is wrong with a file is for its reader to say
        return path, None
    return path, _Stamp(status.st_size, status.st_mtime_ns, status.st_ctime_ns)
