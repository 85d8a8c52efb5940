"""Numba decorators and small linear-algebra kernels for compiled inner loops."""

from typing import Any

import numpy as np
from numba import njit

# Reassociation lets sums vectorize; infinities and NaN keep their IEEE semantics.
_OPTIONS: dict[str, Any] = {
    "cache": True,
    "fastmath": {"reassoc", "contract"},
    "error_model": "numpy",
}

# Called from Python. Releases the GIL, so that threads run concurrently.
entry_point = njit(nogil=True, **_OPTIONS)
# Called from compiled code only; must not allocate. Reference counting is disabled, because on
# arrays shared between threads it costs more than the arithmetic.
_NO_NRT: dict[str, Any] = {"_nrt": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
kernel = njit(**_OPTIONS, **_NO_NRT)
# For small kernels that take tuples of many arrays, which a call would pass field by field.
inlined = njit(forceinline=True, **_OPTIONS, **_NO_NRT)
# Expanded in its caller before compilation, which saves optimizing all its callees once more.
expanded = njit(inline="always")


@kernel
def dot(left: np.ndarray, right: np.ndarray, size: int) -> float:
    """Return the inner product of the first ``size`` values."""
    total = 0.0
    for index in range(size):
        total += left[index] * right[index]
    return total


@kernel
def add_scaled(target: np.ndarray, factor: float, values: np.ndarray) -> None:
    """Add ``factor * values`` to ``target``."""
    for index in range(len(target)):
        target[index] += factor * values[index]


@inlined
def _multiply_three_by_three(
    left: np.ndarray, right: np.ndarray, first: int, out: np.ndarray
) -> None:
    """Compute a 3 × 3 block of ``left @ right.T``, loading each value only once."""
    xa = xb = xc = ya = yb = yc = za = zb = zc = 0.0
    xs, ys, zs = left[0], left[1], left[2]
    first_row, second_row, third_row = right[first], right[first + 1], right[first + 2]
    for index in range(len(xs)):
        x, y, z = xs[index], ys[index], zs[index]
        a, b, c = first_row[index], second_row[index], third_row[index]
        xa, xb, xc = xa + x * a, xb + x * b, xc + x * c
        ya, yb, yc = ya + y * a, yb + y * b, yc + y * c
        za, zb, zc = za + z * a, zb + z * b, zc + z * c
    out[0, first], out[0, first + 1], out[0, first + 2] = xa, xb, xc
    out[1, first], out[1, first + 1], out[1, first + 2] = ya, yb, yc
    out[2, first], out[2, first + 1], out[2, first + 2] = za, zb, zc


@inlined
def _multiply_three_by_one(
    left: np.ndarray, values: np.ndarray, column: int, out: np.ndarray
) -> None:
    x = y = z = 0.0
    xs, ys, zs = left[0], left[1], left[2]
    for index in range(len(xs)):
        value = values[index]
        x, y, z = x + xs[index] * value, y + ys[index] * value, z + zs[index] * value
    out[0, column], out[1, column], out[2, column] = x, y, z


@inlined
def multiply_transposed(left: np.ndarray, right: np.ndarray, out: np.ndarray) -> None:
    """Write ``left @ right.T`` into the top left corner of ``out``."""
    blocked = len(right) - len(right) % 3 if len(left) == 3 else 0
    for first in range(0, blocked, 3):
        _multiply_three_by_three(left, right, first, out)
    for column in range(blocked, len(right)):
        if len(left) == 3:
            _multiply_three_by_one(left, right[column], column, out)
            continue
        for row in range(len(left)):
            out[row, column] = dot(left[row], right[column], left.shape[1])
