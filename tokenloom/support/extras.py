"""What to tell a user who lacks an optional library."""

from importlib.metadata import requires


def install_command(extra: str) -> str:
    """Names the extra's libraries, since the extra itself can be installed only from a clone."""
    lines = (line.partition(";") for line in requires("tokenloom") or ())
    needed = [needs for needs, _, when in lines if f'"{extra}"' in when.replace("'", '"')]
    return "pip install " + " ".join(f'"{needs.strip()}"' for needs in needed)
