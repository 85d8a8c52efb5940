"""Argument validation."""

from types import UnionType


def check_type(name: str, value: object, expected_type: type | UnionType, hint: str) -> None:
    """Raise `TypeError` unless ``value`` is an ``expected_type``; ``hint`` says what to pass."""
    if not isinstance(value, expected_type):
        raise TypeError(f"{name} is of type {type(value).__name__}; pass {hint}.")
