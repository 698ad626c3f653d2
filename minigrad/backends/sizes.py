"""Sizes as people write them."""

import math
import re
from numbers import Real

UNITS = {"b": 1, "": 1} | {
    prefix + suffix: base**power
    for power, prefix in enumerate("kmgt", start=1)
    for suffix, base in (("b", 1000), ("ib", 1024))
}


def parse_size(size: float | str) -> int:
    """Bytes from a number or from text. GB is 10^9 and GiB is 2^30.

    >>> parse_size("11 GB"), parse_size("512 mib")
    (11000000000, 536870912)
    """
    if isinstance(size, Real) and not isinstance(size, bool) and 0 <= size < math.inf:
        return int(size)
    match = re.fullmatch(r"\s*(\d+\.?\d*|\.\d+)\s*([a-z]*)\s*", str(size).lower())
    if not match or match[2] not in UNITS:
        raise ValueError(
            f'Cannot read the size {size!r}. Give a number of bytes, or text such as "11 GiB", '
            '"1.5 GB" or "512 MiB". The units are B, kB, MB, GB, TB, KiB, MiB, GiB and TiB.'
        )
    return round(float(match[1]) * UNITS[match[2]])


def format_size(nbytes: float) -> str:
    """Bytes as text, to about three digits.

    >>> mg.format_size(5_788_000)
    '5.52 MiB'
    """
    for unit in ("TiB", "GiB", "MiB", "KiB"):
        amount = nbytes / UNITS[unit.lower()]
        if abs(amount) >= 1:
            return f"{amount:.{2 if abs(amount) < 10 else 1 if abs(amount) < 100 else 0}f} {unit}"
    return f"{nbytes:.0f} B"
