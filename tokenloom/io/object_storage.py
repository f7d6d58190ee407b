"""Reading sources in object storage: `s3://`, `gs://` and `az://`.

`ObjectPath` has the reading methods of `pathlib.Path`, so a reader takes either as a `SourcePath`.
The functions at the end cover what the two cannot do alike. Arrow is imported on first use.

Credentials come only from the environment. A path never holds any, so it can be shown, and sent to
a cluster's workers, which connect with their own.
"""

import glob
import hashlib
import os
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from typing import Any, Literal, NamedTuple, Self, TypeVar

from tokenloom.io.object_stores import SCHEMES, connect, explaining_failures
from tokenloom.support.errors import StorageError, TokenloomError

OBJECT_BUFFER = 4 << 20  # bytes to ask for at a time, since each request costs a round trip
_REQUESTS_AT_ONCE = 16

_URL = re.compile(r"\s*(?P<scheme>\w{2,})://(?P<bucket>[^/]*)/?(?P<key>.*?)\s*", re.DOTALL)

Kind = Literal["file", "folder"]
Result = TypeVar("Result")


class ObjectStatus(NamedTuple):
    """The fields of `os.stat_result` that tell a change. All but the size hold the version."""

    st_size: int
    st_ino: int
    st_mtime_ns: int
    st_ctime_ns: int

    @classmethod
    def of(cls, size: int, mark: bytes | int) -> Self:
        version = int.from_bytes(hashlib.sha256(repr((size, mark)).encode()).digest())
        return cls(size, version, version, version)


@dataclass(frozen=True, order=True)
class ObjectPath:
    """An object, or a prefix that stands for a folder. Any failure of the store is a StorageError.

    It is no `os.PathLike`, so that nothing can take it for a file on disk.

    >>> path = source_path("s3://hospital/raw/") / "hosp/labs.csv.gz"
    >>> str(path.parent), path.name, path.suffix
    ('s3://hospital/raw/hosp', 'labs.csv.gz', '.gz')
    """

    scheme: str
    bucket: str
    key: PurePosixPath
    _listed_as: Kind | None = field(default=None, compare=False, repr=False)  # spares a request

    def __str__(self) -> str:
        return f"{self.scheme}://{self._in_store}"

    def __truediv__(self, name: str | os.PathLike[str]) -> Self:
        return self._at(self.key / name)

    @property
    def name(self) -> str:
        return self.key.name

    @property
    def stem(self) -> str:
        return self.key.stem

    @property
    def suffix(self) -> str:
        return self.key.suffix

    @property
    def parent(self) -> Self:
        return self._at(self.key.parent)

    @property
    def parents(self) -> list[Self]:
        return [self._at(key) for key in self.key.parents]

    def with_name(self, name: str) -> Self:
        return self._at(self.key.with_name(name))

    def absolute(self) -> Self:
        return self

    def resolve(self) -> Self:
        return self

    def exists(self) -> bool:
        return self._kind() is not None

    def is_file(self) -> bool:
        return self._kind() == "file"

    def is_dir(self) -> bool:
        return self._kind() == "folder"

    def iterdir(self) -> list[Self]:
        """List a folder. Any other path has nothing in it."""
        if self._listed_as == "file":
            return []
        listings = _LISTINGS.get({})
        if self not in listings:
            listings[self] = self._list()
        return [self._at(self.key / name, kind) for name, kind in listings[self].items()]

    def _list(self) -> dict[str, Kind]:
        from pyarrow import fs

        # Of Google's subfolders, Arrow otherwise lists only those that an object marks.
        selector = fs.FileSelector(self._in_store, allow_not_found=True, recursive=self._is_google)
        with explaining_failures(self, self.scheme):
            found = self._store.get_file_info(selector)
        kinds: dict[str, Kind] = {}
        for each in found:
            name, _, below = each.path.removeprefix(f"{self._in_store}/").partition("/")
            if name in ("", ".", "..") or each.path == self._in_store:
                raise StorageError(
                    f'{self} holds objects with "//", "/./" or "/../" in their names, which cannot '
                    "be read. Rename them, or move them away."
                )
            if below or not each.is_file:
                kinds[name] = "folder"
            else:  # some tools mark a folder with an empty object of the same name
                kinds.setdefault(name, "file")
        return kinds

    def version(self) -> str:
        """Give a digest of the store's mark for the object as it is now. No data is downloaded."""
        return f"{self.stat().st_ino:064x}"

    def stat(self) -> ObjectStatus:
        with explaining_failures(self, self.scheme):
            if self._is_google:
                return self._google_status()
            with self._open() as file:
                return self._status_by_etag(file)

    @contextmanager
    def open(self, mode: Literal["rb"]) -> Iterator[Any]:
        """Open the object as an Arrow file, and refuse it if it is replaced before the block ends.

        Each read is a request of its own, so it could otherwise give parts of two versions.
        """
        with explaining_failures(self, self.scheme):
            file = self._open()
        with file:
            status = self.stat() if self._is_google else self._status_by_etag(file)
            try:
                with explaining_failures(self, self.scheme, others_too=False):
                    yield file
            except Exception:
                self._require_status(status)  # which would explain the error better
                raise
        self._require_status(status)

    def read_bytes(self) -> bytes:
        with self.open("rb") as file:
            return bytes(file.read())

    def _require_status(self, status: ObjectStatus) -> None:
        try:
            if self.stat() == status:
                return
        except FileNotFoundError:
            pass
        raise StorageError(
            f"{self} changed while it was being read. Run this again once it is complete."
        ) from None

    def _status_by_etag(self, file: Any) -> ObjectStatus:
        """Arrow gives an ETag only for an open object. A listing's times are whole seconds."""
        if not (etag := file.metadata().get("ETag")):
            raise StorageError(
                f"{self} has no ETag, so a change to it would go unnoticed. Check that the "
                "endpoint is the store's own, or copy the files to a disk."
            )
        return ObjectStatus.of(file.size(), etag)

    def _google_status(self) -> ObjectStatus:
        """Go by Google's milliseconds, since Arrow starts a download to give the generation."""
        found = self._store.get_file_info(self._in_store)
        if not found.is_file:
            raise FileNotFoundError
        return ObjectStatus.of(found.size, found.mtime_ns)

    def _kind(self) -> Kind | None:
        from pyarrow import fs

        if self._listed_as:
            return self._listed_as
        with explaining_failures(self, self.scheme):
            kind = self._store.get_file_info(self._in_store).type
        if kind == fs.FileType.NotFound:
            return None
        return "file" if kind == fs.FileType.File else "folder"

    def _open(self) -> Any:
        return self._store.open_input_file(self._in_store)

    def _at(self, key: PurePosixPath, listed_as: Kind | None = None) -> Self:
        return replace(self, key=key, _listed_as=listed_as)

    @property
    def _is_google(self) -> bool:
        return self.scheme == "gs"

    @property
    def _store(self) -> Any:
        return connect(self.scheme, self.bucket)

    @property
    def _in_store(self) -> str:
        return "/".join([self.bucket, *self.key.parts])


SourcePath = Path | ObjectPath
"""A file or folder that is only read, on disk or in a bucket."""

_LISTINGS = ContextVar[dict[ObjectPath, dict[str, Kind]]]("listings")


@contextmanager
def listing_once() -> Iterator[None]:
    """Within the block, ask a store once for each folder, however many tables are sought in it."""
    token = _LISTINGS.set({})
    try:
        yield
    finally:
        _LISTINGS.reset(token)


def is_url(typed: str) -> bool:
    return _URL.fullmatch(typed) is not None


def source_path(typed: str) -> SourcePath:
    """Read a path or URL as a user typed it. An error never repeats a URL: it may hold a secret."""
    if not (url := _URL.fullmatch(typed)):
        return Path(os.path.expanduser(typed))  # noqa: PTH111  (pathlib raises on "~5 mg")
    scheme, bucket, key = url["scheme"].lower(), url["bucket"], url["key"]
    if scheme not in SCHEMES:
        raise TokenloomError(
            f"{scheme}:// cannot be read. Give a local path, or a URL that starts with s3://, "
            "gs:// or az://."
        )
    if re.search("[:@]", bucket) or re.search(r"\?[\w-]+=", typed):
        raise TokenloomError(
            f"A URL cannot hold credentials, a port or options. Write {scheme}://bucket/folder, "
            f"and give the rest in environment variables: {SCHEMES[scheme].variables}."
        )
    if not re.fullmatch(r"[\w$][\w.-]*", bucket, re.ASCII):
        raise TokenloomError(f"A URL must start with a bucket's name: {scheme}://bucket/folder.")
    return ObjectPath(scheme, bucket, PurePosixPath(key.lstrip("/")))


def relative(path: SourcePath, folder: SourcePath) -> PurePosixPath:
    """Give the part of a path below a folder that holds it."""
    if isinstance(path, Path) and isinstance(folder, Path):
        return PurePosixPath(*path.relative_to(folder).parts)
    assert isinstance(path, ObjectPath)
    assert isinstance(folder, ObjectPath)
    return path.key.relative_to(folder.key)


def is_inside(path: SourcePath, folder: SourcePath) -> bool:
    """Whether both are on disk, and the path is in the folder once links are followed."""
    return (
        isinstance(path, Path)
        and isinstance(folder, Path)
        and path.resolve().is_relative_to(folder.resolve())
    )


def matching(folder: SourcePath, pattern: str) -> list[SourcePath]:
    """Find what a glob matches. Unlike `Path.glob`, it follows links and skips hidden names."""
    if isinstance(folder, Path):
        return [folder / name for name in glob.glob(pattern, root_dir=folder, recursive=True)]  # noqa: PTH207
    step, _, rest = pattern.partition("/")
    visible = [child for child in folder.iterdir() if step.startswith(".") or child.name[0] != "."]
    if step == "**":
        here = matching(folder, rest) if rest else [folder]
        return here + [match for child in visible for match in matching(child, pattern)]
    found: list[SourcePath] = [child for child in visible if fnmatchcase(child.name, step)]
    return [match for child in found for match in matching(child, rest)] if rest else found


def for_arrow(path: SourcePath) -> AbstractContextManager[Any]:
    """Give what Arrow's readers take: a local path, which they open themselves, or an open file."""
    return nullcontext(path) if isinstance(path, Path) else path.open("rb")


def map_files(
    function: Callable[[SourcePath], Result], paths: Iterable[SourcePath]
) -> Iterator[Result]:
    """Like `map`, but several objects are worked on at once, to hide the waits for the store."""
    waiting = deque[Future[Result]]()
    with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as threads:
        for path in paths:
            is_local = isinstance(path, Path)
            while waiting and (is_local or len(waiting) == _REQUESTS_AT_ONCE):
                yield waiting.popleft().result()
            if is_local:
                yield function(path)
            else:
                waiting.append(threads.submit(function, path))
        while waiting:
            yield waiting.popleft().result()
