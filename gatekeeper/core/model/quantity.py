"""Kubernetes quantities as exact integers.

Every amount is a number of thousandths, whatever the resource, because that is the precision at
which the API server stores a pod's requests: `0.1Gi` is stored as `107374182400m`.
"""

import math
import re
from fractions import Fraction

ONE = 1000
LARGEST = (2**63 - 1) * ONE
#: Limit (queues): Characters in a quantity. Its value is at most 2^63 - 1.
LONGEST_TEXT = 64

_DECIMAL = {"E": 10**18, "P": 10**15, "T": 10**12, "G": 10**9, "M": 10**6, "k": 10**3, "": 1}
_BINARY = {"Ei": 2**60, "Pi": 2**50, "Ti": 2**40, "Gi": 2**30, "Mi": 2**20, "Ki": 2**10}
_FRACTIONS = {"m": Fraction(1, 10**3), "u": Fraction(1, 10**6), "n": Fraction(1, 10**9)}
_SUFFIXES: dict[str, int | Fraction] = {**_DECIMAL, **_BINARY, **_FRACTIONS}
# Two digits of exponent cover every valid amount and keep `1e999999999` from being computed.
_FORM = re.compile(r"\+?([0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE]([+-]?[0-9]{1,2})|([KMGTPE]i|[numkMGTPE]?))")


def parse(text: str) -> int:
    """A quantity in thousandths, rounded up as by the API server. Raises a ValueError that shows the right form."""
    match = _FORM.fullmatch(text) if len(text) <= LONGEST_TEXT else None
    if match is None:
        raise ValueError(f"{quote(text)} is not a quantity such as 2, 0.5, 500m, 10G or 10Gi")
    number, exponent, suffix = match.groups()
    scale = Fraction(10) ** int(exponent) if exponent else _SUFFIXES[suffix]
    amount = math.ceil(Fraction(number) * scale * ONE)
    if amount > LARGEST:
        raise ValueError(f"{quote(text)} is more than the largest quantity, 2^63 - 1")
    return amount


def stored(text: str) -> int:
    """Parse a quantity that the API server has accepted. It can fail only by its size, and then gives `LARGEST`."""
    try:
        return parse(text)
    except ValueError:
        return LARGEST


def render(resource: str, amount: int) -> str:
    """An amount in Kubernetes' canonical form. Bytes take a binary suffix unless a decimal one is shorter."""
    whole, fraction = divmod(amount, ONE)
    if fraction:
        return f"{amount}m"
    if whole == 0:
        return "0"
    in_bytes = resource.endswith(("memory", "storage")) or resource.startswith("hugepages-")
    scales = _BINARY | _DECIMAL if in_bytes else _DECIMAL
    return min((f"{whole // scale}{suffix}" for suffix, scale in scales.items() if whole % scale == 0), key=len)


def quote(text: str, longest: int = 80) -> str:
    """A user's text for a message: short, and with control characters escaped."""
    return repr(text if len(text) <= longest else text[:longest] + "...")
