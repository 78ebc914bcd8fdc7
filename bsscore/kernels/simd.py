"""A vector of `LANES` float32 values for numba, with arithmetic, loads and stores.

LLVM vectorises simple loops by itself, but not loops that keep a block of sums in registers, which is where
the speed of the matrix products and the FFT comes from. LLVM maps these vectors onto any processor.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from bsscore.util.arrays import Real

LANES = 16 if binding.get_host_cpu_features().get("avx512f") else 8
STEP = 2 * LANES  # kernels process two vectors of frames at a time

_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_INTEGERS = ir.VectorType(ir.IntType(32), LANES)
_FAST_MATH_FLAGS = ("contract", "nsz")


def round_up_frames(n_frames: int) -> int:
    """Return the smallest multiple of `STEP` that is at least `n_frames`."""
    return -(-n_frames // STEP) * STEP


def empty(*shape: int) -> Real:
    """Return an uninitialised float32 array that is aligned to a 64-byte cache line."""
    size = math.prod(shape)
    memory = np.empty(size + 16, np.float32)
    start = -memory.ctypes.data % 64 // 4
    return memory[start : start + size].reshape(shape)


def zeros(*shape: int) -> Real:
    """Return a float32 array of zeros that is aligned to a 64-byte cache line."""
    array = empty(*shape)
    array.fill(0)
    return array


class VectorType(types.Type):
    """The numba type of a vector of `LANES` float32 values."""


_vector = VectorType(f"float32x{LANES}")
register_model(VectorType)(lambda manager, value_type: models.PrimitiveModel(manager, value_type, _FLOATS))


def _broadcast_arguments(context: Any, builder: Any, signature: Any, args: Any) -> list[Any]:
    """Return the arguments as vectors; a scalar is broadcast to every lane."""

    def broadcast(value: Any, value_type: Any) -> Any:
        scalar = context.cast(builder, value, value_type, types.float32)
        first = builder.insert_element(_FLOATS(ir.Undefined), scalar, ir.IntType(32)(0))
        return builder.shuffle_vector(first, first, _INTEGERS(None))

    return [
        v if value_type == _vector else broadcast(v, value_type)
        for v, value_type in zip(args, signature.args, strict=True)
    ]


def _define_operator(operations: tuple[Any, Any], instruction: str) -> None:
    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return getattr(builder, instruction)(
            *_broadcast_arguments(context, builder, signature, args), flags=_FAST_MATH_FLAGS
        )

    for operation in operations:
        type_callable(operation)(lambda _: lambda a, b: _vector if _vector in (a, b) else None)
        for pair in (VectorType, VectorType), (VectorType, types.Number), (types.Number, VectorType):
            lower_builtin(operation, *pair)(lower)


_define_operator((operator.add, operator.iadd), "fadd")
_define_operator((operator.sub, operator.isub), "fsub")
_define_operator((operator.mul, operator.imul), "fmul")
_define_operator((operator.truediv, operator.itruediv), "fdiv")

intrinsic: Callable[[Callable[..., Any]], Callable[..., Any]] = extending.intrinsic


def _get_address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    array_type, *index_types = signature.args[:3]
    array = context.make_array(array_type)(context, builder, args[0])
    index = [context.cast(builder, i, k, types.intp) for i, k in zip(args[1:3], index_types, strict=True)]
    row = cgutils.get_item_pointer(context, builder, array_type, array, [index[0], index[1].type(0)])
    return builder.bitcast(builder.gep(row, [index[1]]), _FLOATS.as_pointer())


@intrinsic
def load(_: Any, array: Any, row: Any, column: Any) -> Any:
    """`array[row, column : column + LANES]`, of a float32 matrix whose rows are contiguous."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_get_address(context, builder, signature, args), align=4, typ=_FLOATS)

    return _vector(array, row, column), lower


@intrinsic
def store(_: Any, array: Any, row: Any, column: Any, value: Any) -> Any:
    """`array[row, column : column + LANES] = value`."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[3], _get_address(context, builder, signature, args), align=4)

    return types.void(array, row, column, _vector), lower


@intrinsic
def prefetch(_: Any, array: Any, row: Any, column: Any) -> Any:
    """Prefetch `array[row, column]` into the cache. The index may be out of bounds."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address, int32 = _get_address(context, builder, signature, args), ir.IntType(32)
        function_type = ir.FunctionType(ir.VoidType(), [address.type, int32, int32, int32])
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        builder.call(function, [address, int32(0), int32(2), int32(1)])  # read, L2, data cache

    return types.void(array, row, column), lower


@intrinsic
def splat(_: Any, number: Any) -> Any:
    """Broadcast the scalar `number` to every lane."""
    return _vector(number), lambda *arguments: _broadcast_arguments(*arguments)[0]


def _define_reduction(instruction: str, start: float) -> Callable[..., Any]:
    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        function_type = ir.FunctionType(ir.FloatType(), [ir.FloatType(), _FLOATS])
        name = f"llvm.vector.reduce.{instruction}.v{LANES}f32"
        reduce = cgutils.get_or_insert_function(builder.module, function_type, name)
        return builder.call(reduce, [ir.FloatType()(start), args[0]], fastmath=("reassoc",))

    return intrinsic(lambda _, value: (types.float32(value), lower))


sum_lanes, multiply_lanes = _define_reduction("fadd", -0.0), _define_reduction("fmul", 1.0)


@intrinsic
def select_if_less(_: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """Lane by lane, `then if a < b else otherwise`."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        left, right, if_true, if_false = _broadcast_arguments(context, builder, signature, args)
        return builder.select(builder.fcmp_ordered("<", left, right), if_true, if_false)

    return _vector(a, b, then, otherwise), lower


@intrinsic
def split_exponent(_: Any, value: Any) -> Any:
    """Return (mantissa in [1, 2), base-2 exponent) of each lane, which must be positive and normal."""
    pair = types.UniTuple(_vector, 2)

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        bits = builder.bitcast(args[0], _INTEGERS)
        mantissa = builder.or_(builder.and_(bits, _INTEGERS(0x7FFFFF)), _INTEGERS(0x3F800000))
        exponent = builder.sub(builder.lshr(bits, _INTEGERS(23)), _INTEGERS(127))
        parts = [builder.bitcast(mantissa, _FLOATS), builder.sitofp(exponent, _FLOATS)]
        return context.make_tuple(builder, pair, parts)

    return pair(value), lower
