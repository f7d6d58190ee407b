"""Settings of the whole process that make a command faster. The library never changes them."""

import os
import re
import sys
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from tokenloom.support import SWITCH_SECONDS

_ALWAYS = {
    # Nothing here multiplies matrices, and starting a BLAS thread per core slows every command.
    "OPENBLAS_NUM_THREADS": "1",
    # Arrow's and Polars' allocators otherwise return each batch's memory, and fault it in again.
    "ARROW_DEFAULT_MEMORY_POOL": "system",
    "_RJEM_MALLOC_CONF": "dirty_decay_ms:5000,muzzy_decay_ms:0,oversize_threshold:0",
}
# On AMD's Zen 4, NumPy's AVX-512 sort takes five times as long as its AVX2 one.
_ZEN_3_OR_4 = re.compile(r"AuthenticAMD\s+cpu family\s*: 25\b|Family 25\b.*AuthenticAMD")


def tune() -> None:
    """Set the thread switch interval, and the variables that libraries read on import.

    A variable that the user has set keeps its value.
    """
    sys.setswitchinterval(SWITCH_SECONDS)
    for name, value in _ALWAYS.items():
        os.environ.setdefault(name, value)
    if sorts_slowly(_processor()) and _numpy_can_choose():
        os.environ.setdefault("NPY_DISABLE_CPU_FEATURES", avx512_names())


def sorts_slowly(processor: str) -> bool:
    return _ZEN_3_OR_4.search(processor) is not None


def avx512_names() -> str:
    from importlib.metadata import version

    if tuple(map(int, version("numpy").split(".")[:2])) >= (2, 4):
        return "X86_V4 AVX512_ICL"
    return "AVX512F AVX512CD AVX512_SKX AVX512_CLX AVX512_CNL AVX512_ICL"


def _processor() -> str:
    """As Linux describes it, or else as Windows does."""
    with suppress(OSError), Path("/proc/cpuinfo").open(encoding="latin-1") as described:
        return described.read(200)
    return os.environ.get("PROCESSOR_IDENTIFIER", "")


def _numpy_can_choose() -> bool:
    """A NumPy compiled for this very processor fails to load if told to do without a feature.

    Its own wheels are not, and only they have `numpy.libs` beside the package.
    """
    spec = find_spec("numpy")
    if spec is None or spec.origin is None or "NPY_ENABLE_CPU_FEATURES" in os.environ:
        return False
    return Path(spec.origin).parent.with_name("numpy.libs").is_dir()
