"""Validation of numeric and string parameters, which are passed by keyword."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np


def check_positive(**values: Any) -> None:
    """Raise `ValueError` unless all ``values`` (numbers or arrays) are positive and finite."""
    for name, value in values.items():
        numbers = np.asarray(value)
        if numbers.dtype.kind not in "iuf" or not np.all((numbers > 0) & np.isfinite(numbers)):
            description = repr(value) if numbers.ndim == 0 else "an array with invalid values"
            raise ValueError(f"{name} must be positive and finite, got {description}.")


def check_count(minimum: int = 1, /, **values: Any) -> None:
    """Raise `ValueError` unless all ``values`` are integers of at least ``minimum``."""
    for name, value in values.items():
        if not isinstance(value, Integral) or value < minimum:
            raise ValueError(f"{name} must be an integer of at least {minimum}, got {value!r}.")


def check_choice(choices: Sequence[str], /, **values: Any) -> None:
    """Raise `ValueError` unless all ``values`` are in ``choices``."""
    for name, value in values.items():
        if value not in choices:
            raise ValueError(f"{name} must be one of {', '.join(choices)}; got {value!r}.")


def to_real_array(name: str, values: Any) -> np.ndarray:
    """Convert ``values`` to a float array; raise `ValueError` if complex or not finite."""
    if np.iscomplexobj(values):
        raise ValueError(f"{name} is complex; stack its real and imaginary parts.")
    array = np.asarray(values, float)
    if not np.isfinite(array).all():
        raise ValueError(f"Found NaN or infinity in {name}; all values must be finite.")
    return array
