"""Amounts of memory as people type them."""

import re
from decimal import Decimal

_SIZE = re.compile(r"([0-9]{1,18}(?:\.[0-9]*)?|\.[0-9]+)\s*(?:([kmgt])(i?))?(b?)", re.IGNORECASE)
_LEAST_BARE_BYTES = 10**8


def parse_size(typed: object) -> int:
    """In bytes. GB and G are powers of 1,000, and GiB of 1,024. Raises ValueError."""
    found = _SIZE.fullmatch(str(typed).strip())
    if not found:
        raise ValueError(f'"{typed}" is not a size. Write it like 1GB, 1.5GiB or 512MB.')
    number, prefix, binary, in_bytes = found.groups()
    if not prefix and not in_bytes and Decimal(number) < _LEAST_BARE_BYTES:
        raise ValueError(f'"{typed}" has no unit. Write {number}GB or {number}MB.')
    power = "kmgt".index(prefix.lower()) + 1 if prefix else 0
    return int(Decimal(number) * (1024 if binary else 1000) ** power)
