"""Keeps one string object for a name that many records have."""

from functools import lru_cache


@lru_cache(2**15)
def intern(text: str) -> str:
    """Not `sys.intern`, which in Python 3.12 would keep for good every name that a pod has made up."""
    return text
