"""The format version that every stored file carries, and the refusal of a newer one."""

from collections.abc import Mapping

from tokenloom.support.errors import TokenloomError

VERSION_KEY = "tokenloom.format_version"  # in a Parquet file's key-value metadata
PARQUET_VERSION = 1  # of our Parquet outputs, which share their readers


def check_version(origin: object, found: object, current: int, remedy: str) -> None:
    """Refuse a file unless its version is from 1 to `current`.

    Call it before reading the rest, which a newer version may lay out another way.
    `remedy` is what to do besides upgrading, such as "export again".
    """
    if str(found) not in map(str, range(1, current + 1)):
        version = "no format version" if found is None else f"format version {found!s:.40}"
        raise TokenloomError(
            f"{origin} has {version}; this Tokenloom reads up to {current}. "
            f"Upgrade Tokenloom, or {remedy}."
        )


def parquet_version(metadata: Mapping[bytes, bytes] | None) -> str | None:
    """Read our format version from a Parquet footer. None if another program wrote the file."""
    found = (metadata or {}).get(VERSION_KEY.encode())
    return None if found is None else found.decode(errors="replace")


def refuse_newer(path: object, metadata: Mapping[bytes, bytes] | None) -> None:
    """Refuse a Parquet file of a newer format. One with no version is not ours, and passes."""
    if version := parquet_version(metadata):
        check_version(path, version, PARQUET_VERSION, "make the file again")
