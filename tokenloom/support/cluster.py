"""Running tasks on a Dask cluster, which is imported and reached when first needed."""

import logging
import pickle
import re
import time
import traceback
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from functools import cache, lru_cache
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Lock
from typing import Any

from tokenloom.support import SWITCH_SECONDS
from tokenloom.support.compute import MIN_MEMORY, Compute, Result, Task
from tokenloom.support.errors import ClusterError, TokenloomError, install_command

_LOADING = Lock()
LOCAL = "local"
CONNECT_SECONDS = 5
WORKER_SECONDS = 20  # long enough for a killed worker to be restarted
_ADDRESS = re.compile(r"((tcp|tls)://)?([\w.-]+|\[[0-9a-f:]+\]):(?P<port>[0-9]{1,5})", re.I)
_NO_WEB_PAGES: dict[str, list[str]] = {
    f"distributed.{part}.http.routes": [] for part in ("scheduler", "worker")
}


def parse_address(typed: str) -> str:
    """Check a cluster's address as a user typed it. Raises ValueError."""
    if (address := typed.strip()).lower() == LOCAL:
        return LOCAL
    if not (found := _ADDRESS.fullmatch(address)) or not 0 < int(found["port"]) < 1 << 16:
        raise ValueError(
            f'"{typed}" is not a cluster. Give local, or the address of a Dask scheduler, '
            "such as tcp://scheduler:8786."
        )
    return address


@contextmanager
def using_cluster(compute: Compute, address: str | None) -> Iterator[Compute]:
    """Yield `compute` with the cluster at `address`. A local one takes half of the memory."""
    if address is None:
        yield compute
        return
    with open_cluster(address, compute.threads, compute.memory // 2) as cluster:
        if cluster.address == LOCAL:
            if compute.memory < 2 * MIN_MEMORY:
                raise TokenloomError(
                    f"A local cluster cannot keep a memory budget of {compute.memory / 1e6:,.0f} "
                    f"MB. Give at least {2 * MIN_MEMORY // 10**6}MB, or use no cluster."
                )
            own = Compute.within(compute.threads, compute.memory // 2)
            compute = replace(compute, threads=own.threads, memory=own.memory)
        yield replace(compute, cluster=cluster)


def idle_warning(compute: Compute) -> str | None:
    """A warning if a cluster was asked for and never used."""
    if isinstance(compute.cluster, DaskCluster) and not compute.cluster.used:
        return "This work has no tasks for a cluster, so all of it ran in this process."
    return None


def open_cluster(
    address: str, threads: int | None = None, memory: int | None = None
) -> "closing[DaskCluster]":
    """Prepare to use a cluster. A local one divides `threads` and `memory` among its workers."""
    try:
        address = parse_address(address)
    except ValueError as error:
        raise TokenloomError(str(error)) from error
    if find_spec("distributed") is None:
        raise TokenloomError(f"A cluster needs the Dask library. Run: {install_command('cluster')}")
    return closing(DaskCluster(address, threads, memory))


class DaskCluster:
    """A Dask client that connects on first use, and fails clearly where Dask would hang."""

    def __init__(self, address: str, threads: int | None, memory: int | None) -> None:
        self.address = address
        self.used = False
        self._threads, self._memory = threads, memory
        self._client: Any = None
        self._failure: ClusterError | None = None
        self._opened = ExitStack()

    def close(self) -> None:
        self._opened.close()

    def run(
        self, work: Callable[[Task], Result], tasks: Iterable[Task], scratch: Path
    ) -> Iterator[Result]:
        """Yield the results in order. Few tasks run ahead of the consumer, to bound memory.

        `work` may be large, so it reaches the workers once, as a file in `scratch`.
        """
        import cloudpickle

        if self._failure:  # so that a project's other steps do not each wait to find out
            raise self._failure
        self.used = True
        work_file = scratch.absolute() / f"work-{uuid.uuid4().hex}"
        shared = (self.address, own_version(), str(work_file))
        running: deque[Any] = deque()
        try:
            self._client = self._client or self._connect()
            work_file.write_bytes(cloudpickle.dumps(work))
            slots = self._await_workers()
            for number, task in enumerate(tasks, 1):
                with self._explaining_failures():
                    packed = cloudpickle.dumps(task)
                    running.append(self._client.submit(run_task, *shared, packed, pure=False))
                if number % (4 * slots) == 0:  # workers may join or leave
                    slots = self._await_workers()
                while len(running) > 2 * slots + 1:
                    yield self._next_result(running)
            while running:
                yield self._next_result(running)
        finally:
            running.clear()  # which releases the tasks that have not started
            work_file.unlink(missing_ok=True)

    def _next_result(self, running: deque[Any]) -> Any:
        result, error = pickle.loads(self._wait_for(running.popleft()))
        if error is None:
            return result
        # The caller may now remove the scratch folder, so nothing must still be writing there.
        with suppress(ClusterError):
            for future in running:
                self._wait_for(future)
        raise error

    def _wait_for(self, future: Any) -> bytes:
        while True:
            with self._explaining_failures(), suppress(TimeoutError):
                return bytes(future.result(timeout=1))
            self._await_workers()

    def _await_workers(self) -> int:
        """Wait for a worker, and count the workers' threads. Dask itself would wait for ever."""
        deadline = time.monotonic() + WORKER_SECONDS
        while time.monotonic() < deadline:
            with self._explaining_failures():
                threads = self._client.nthreads(callback_timeout=WORKER_SECONDS)
            if threads:
                return int(sum(threads.values()))
            time.sleep(0.1)
        raise self._fail(
            f"it has had no workers for {WORKER_SECONDS} seconds. "
            f"Start some with `dask worker {self._client.scheduler.address}`."
        )

    @contextmanager
    def _explaining_failures(self) -> Iterator[None]:
        from distributed import KilledWorker
        from distributed.client import ClosedClientError

        try:
            if self._client.status != "running":
                raise ConnectionError
            yield
        except KilledWorker as error:
            raise self._fail(
                "one task killed every worker that tried it, probably for lack of memory. "
                "Give the workers more, or fewer threads each."
            ) from error
        except (OSError, CancelledError, ClosedClientError) as error:
            raise self._fail("the connection was lost. Run again once it is back.") from error

    def _fail(self, cause: str) -> ClusterError:
        self._failure = ClusterError(f"The cluster at {self.address}: {cause}")
        return self._failure

    def _connect(self) -> Any:
        from distributed import Client

        target = self._start_local() if self.address == LOCAL else self.address
        try:
            client: Any = Client(target, timeout=CONNECT_SECONDS, set_as_default=False)
            self._opened.callback(client.close)
            # Asked with the standard library's function, since they may lack ours.
            workers = client.run(version, "tokenloom", on_error="return")
        except (OSError, TypeError) as error:  # the latter for tls:// without certificates
            raise self._fail(
                f"it cannot be reached ({error}). Check the address, and that its scheduler runs."
            ) from error
        versions = {f"the worker {at}": theirs for at, theirs in workers.items()}
        try:
            versions["the scheduler"] = client.run_on_scheduler(version, "tokenloom")
        except ImportError:
            versions["the scheduler"] = None
        for who, theirs in versions.items():
            # A worker that died meanwhile is no reason to stop.
            if isinstance(theirs, str | ImportError | None) and theirs != own_version():
                raise self._fail(_version_mismatch(who, theirs, own_version()))
        return client

    def _start_local(self) -> Any:
        import dask.config
        from distributed import LocalCluster

        whole = Compute.within(self._threads, self._memory)
        workers = min(whole.threads, whole.memory // MIN_MEMORY)
        each = Compute.within(whole.threads // workers, whole.memory // workers)
        self._opened.enter_context(dask.config.set(_NO_WEB_PAGES))
        cluster: Any = LocalCluster(
            n_workers=workers,
            threads_per_worker=each.threads,
            memory_limit=0,  # tasks keep to the budget, and a worker that Dask paused would hang
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
            local_directory=self._opened.enter_context(TemporaryDirectory(prefix="tokenloom-")),
            preload=[f"import sys; sys.setswitchinterval({SWITCH_SECONDS})"],
            silence_logs=logging.CRITICAL,
        )
        return self._opened.enter_context(cluster)


def run_task(address: str, client_version: str, work_file: str, task: bytes) -> bytes:
    """Run one task on a worker. Returns `(result, None)` or `(None, error)`, pickled."""
    try:
        if own_version() != client_version:  # one that joined after the client had checked
            cause = _version_mismatch("a worker", own_version(), client_version)
            raise ClusterError(f"The cluster at {address}: {cause}")
        with _LOADING:
            work = _load(address, work_file)
        return pickle.dumps((work(pickle.loads(task)), None))
    except BaseException as error:  # a panic in a Rust library is no Exception
        error.add_note("On a worker:\n" + "".join(traceback.format_tb(error.__traceback__)))
        try:
            pickle.loads(packed := pickle.dumps((None, error)))
        except Exception:
            packed = pickle.dumps((None, RuntimeError("".join(traceback.format_exception(error)))))
        return packed


@lru_cache(maxsize=2)
def _load(address: str, work_file: str) -> Callable[[Any], Any]:
    try:
        packed = Path(work_file).read_bytes()
    except OSError as error:
        raise ClusterError(
            f"The cluster at {address}: a worker cannot read {Path(work_file).parent} "
            f"({error.strerror}). Workers must run as you, and see the inputs and outputs "
            "under the same paths as this machine."
        ) from error
    work: Callable[[Any], Any] = pickle.loads(packed)
    return work


@cache
def own_version() -> str:
    return version("tokenloom")


def _version_mismatch(who: str, theirs: object, ours: str) -> str:
    has = f"Tokenloom {theirs}" if isinstance(theirs, str) else "no Tokenloom"
    return f"{who} has {has}, but this machine has {ours}. Install the same version on all of them."
