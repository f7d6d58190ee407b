"""What a cluster's workers run. Dask sees bytes only, so its logs cannot quote a patient's rows."""

import pickle
import traceback
from collections.abc import Callable
from functools import cache, lru_cache
from importlib.metadata import version
from pathlib import Path
from threading import Lock
from typing import Any

from tokenloom.support.errors import ClusterError

_LOADING = Lock()


@cache
def own_version() -> str:
    return version("tokenloom")


def other_version(who: str, theirs: object, ours: str) -> str:
    has = f"Tokenloom {theirs}" if isinstance(theirs, str) else "no Tokenloom"
    return f"{who} has {has}, but this machine has {ours}. Install the same version on all of them."


def run_task(address: str, client_version: str, work_file: str, task: bytes) -> bytes:
    """A result and no error, or no result and the error, pickled."""
    try:
        if own_version() != client_version:  # one that joined after the client had checked
            cause = other_version("a worker", own_version(), client_version)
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
