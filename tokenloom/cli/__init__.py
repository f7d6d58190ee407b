"""The `tokenloom` command."""

import gc
import os
import sys
import warnings

from tokenloom.cli.console import fail, warn
from tokenloom.support.errors import TokenloomError, not_utf8

_INTERRUPTED = 130  # what shells expect after Ctrl-C


def main() -> None:
    """Run a command, and turn the failures that a user can mend into plain messages."""
    _restart_in_utf8()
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
    except UnicodeEncodeError as error:
        if error.reason != "surrogates not allowed":
            raise
        fail(not_utf8(error.object))
    except MemoryError:
        fail("Out of memory. Try fewer --threads.")
    except (KeyboardInterrupt, SystemExit) as stop:
        if isinstance(stop, SystemExit) and stop.code != _INTERRUPTED:
            raise
        print("Interrupted.", file=sys.stderr)
        sys.exit(_INTERRUPTED)
    finally:
        # Python would otherwise spend up to a second searching for garbage on its way out.
        gc.freeze()


def _restart_in_utf8() -> None:
    """Start again in Python's UTF-8 mode, if the locale has only ASCII and that mode is off.

    Python would otherwise turn each accent in a path or an argument into escapes, which DuckDB,
    Arrow and Polars all refuse.
    """
    if sys.getfilesystemencoding() == "ascii" and "utf8" not in sys._xoptions:
        command = [sys.executable, "-X", "utf8", *sys.orig_argv[1:]]
        os.execve(sys.executable, command, os.environ | {"PYTHONUTF8": "1"})
