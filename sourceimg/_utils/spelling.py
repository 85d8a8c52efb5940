"""Spelling suggestions for error messages."""

from collections.abc import Iterable
from difflib import SequenceMatcher


def find_closest_match(name: str, choices: Iterable[str]) -> str:
    """Return the element of ``choices`` most similar to ``name``, ignoring case."""
    return max(choices, key=lambda c: SequenceMatcher(None, name.lower(), c.lower()).ratio())
