"""The `tokenloom` command."""

import gc
import os
import sys
import warnings

from tokenloom.cli.console import fail, warn
from tokenloom.support.errors import TokenloomError

_INTERRUPTED = 130  # what shells expect after Ctrl-C

# Libraries read these when they are imported.
_TUNING = {
    # Nothing here multiplies matrices, and starting a BLAS thread per core slows every command.
    "OPENBLAS_NUM_THREADS": "1",
    # Arrow's and Polars' allocators otherwise return each batch's memory, and fault it in again.
    "ARROW_DEFAULT_MEMORY_POOL": "system",
    "_RJEM_MALLOC_CONF": "dirty_decay_ms:5000,muzzy_decay_ms:0,oversize_threshold:0",
}


def main() -> None:
    """Run a command, and turn the failures that a user can mend into plain messages."""
    for name, value in _TUNING.items():
        os.environ.setdefault(name, value)
    # Imports make many objects and no garbage, and the default has them searched again and again.
    gc.set_threshold(100_000)
    warnings.showwarning = lambda message, *_, **__: warn(str(message))
    try:
        # Imported here so that Ctrl-C during start-up is handled too.
        from tokenloom.cli.app import app

        app(prog_name="tokenloom")
    except TokenloomError as error:
        fail(str(error))
    except OSError as error:
        # Typer has already dealt with a closed pipe, by leaving quietly.
        cause = error.strerror or str(error)
        fail(f"{error.filename}: {cause}" if error.filename else cause)
    except MemoryError:
        fail("Out of memory. Try fewer --threads.")
    except (KeyboardInterrupt, SystemExit) as stop:
        if isinstance(stop, SystemExit) and stop.code != _INTERRUPTED:
            raise
        print("Interrupted.", file=sys.stderr)
        sys.exit(_INTERRUPTED)
