"""A numba SIMD type of 64 bytes, held in vector registers: 16 floats or 8 doubles.

With arrays, numba would store a running sum of rows to memory after every term.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, overload, register_model

FLOAT_LANES, DOUBLE_LANES = 16, 8
# Callers do not pass the first argument of these functions, which mypy cannot know.
_primitive: Callable[[Callable], Any] = intrinsic


def allocate_aligned(*shape: int) -> np.ndarray:
    """Return double-precision zeros whose vectors do not straddle cache lines."""
    memory = np.zeros(math.prod(shape) + DOUBLE_LANES)
    start = -(memory.ctypes.data // memory.itemsize) % DOUBLE_LANES
    return memory[start : start + math.prod(shape)].reshape(shape)


class _VectorType(types.Type):
    def __init__(self, dtype: types.Float) -> None:
        super().__init__(f"Lanes({dtype})")
        self.is_double = dtype == types.float64


def _get_llvm_type(vector: _VectorType) -> ir.VectorType:
    if vector.is_double:
        return ir.VectorType(ir.DoubleType(), DOUBLE_LANES)
    return ir.VectorType(ir.FloatType(), FLOAT_LANES)


register_model(_VectorType)(
    lambda manager, kind: models.PrimitiveModel(manager, kind, _get_llvm_type(kind))
)


def _get_row_pointer(context: Any, builder: Any, kind: Any, rows: Any, index: Any) -> Any:
    vector = _get_llvm_type(_VectorType(kind.dtype))
    start = context.make_array(kind)(context, builder, rows).data
    offset = builder.mul(index, index.type(vector.count))
    return builder.bitcast(builder.gep(start, [offset]), vector.as_pointer())


@_primitive
def load_row(_: Any, rows: Any, index: Any) -> Any:
    """``rows[index]``, of a C-ordered array with one column per lane."""
    vector, kind = _VectorType(rows.dtype), rows.dtype[:, ::1]

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        pointer = _get_row_pointer(context, builder, kind, *values)
        return builder.load(pointer, align=4, typ=_get_llvm_type(vector))

    return vector(kind, types.intp), emit


@_primitive
def store_row(_: Any, rows: Any, index: Any, lanes: Any) -> Any:
    """``rows[index] = lanes``."""
    kind = rows.dtype[:, ::1]

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        builder.store(values[2], _get_row_pointer(context, builder, kind, *values[:2]), align=4)

    return types.void(kind, types.intp, _VectorType(rows.dtype)), emit


@_primitive
def broadcast_scalar(_: Any, number: Any) -> Any:
    """Return a vector with ``number`` in every lane; of single precision unless it is a double."""
    dtype = types.float64 if number == types.float64 else types.float32
    vector = _get_llvm_type(_VectorType(dtype))

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        first = builder.insert_element(vector(None), values[0], ir.IntType(32)(0))
        zeros = ir.VectorType(ir.IntType(32), vector.count)(None)
        return builder.shuffle_vector(first, first, zeros)

    return _VectorType(dtype)(dtype), emit


def _register_operator(symbol: Callable, instruction: str) -> None:
    @_primitive
    def apply(_: Any, left: Any, right: Any) -> Any:
        def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
            return getattr(builder, instruction)(*values, flags=["contract"])

        return left(left, left), emit

    overload(symbol)(
        lambda a, b: (lambda a, b: apply(a, b)) if isinstance(a, _VectorType) and a == b else None
    )


_register_operator(operator.add, "fadd")
_register_operator(operator.sub, "fsub")
_register_operator(operator.mul, "fmul")
