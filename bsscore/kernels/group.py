"""A number type for numba that holds one complex128 value for each of `GROUP_SIZE` bins.

Code written for one bin's small matrices then solves a whole group in vector instructions. It has `+`, `-`
and `*`, `.real` and `.conjugate()`. Division, `sqrt`, `log` and `select_if_less` use only real parts (of the
divisor, the argument and the compared values).
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typeconv.castgraph import Conversion
from numba.extending import (
    lower_builtin,
    lower_cast,
    models,
    overload_attribute,
    overload_method,
    register_model,
    type_callable,
)

from bsscore.kernels.simd import empty, intrinsic
from bsscore.util.arrays import Real

GROUP_SIZE = 8

_PART = ir.VectorType(ir.DoubleType(), GROUP_SIZE)
_PARTS = ir.LiteralStructType([_PART, _PART])
_ZERO = _PART(None)
_FAST_MATH_FLAGS = (
    "contract",
    "nsz",
    "nnan",
)  # so that LLVM eliminates arithmetic on imaginary parts known to be zero


class GroupType(types.Type):
    """The numba type of `GROUP_SIZE` complex128 values, one per lane."""

    def can_convert_from(self, _: Any, other: Any) -> Any:
        """Allow implicit conversion from scalars, which are broadcast."""
        return Conversion.safe if isinstance(other, types.Number | types.Boolean) else None


_group = GroupType(f"complex128x{GROUP_SIZE}")
register_model(GroupType)(lambda manager, value_type: models.PrimitiveModel(manager, value_type, _PARTS))


def _pack(builder: Any, numbers: list[Any]) -> Any:
    """Pack one complex128 per lane into a group value."""
    parts = [_ZERO, _ZERO]
    for lane, number in enumerate(numbers):
        for k in range(2):
            parts[k] = builder.insert_element(
                parts[k], builder.extract_value(number, k), ir.IntType(32)(lane)
            )
    return cgutils.make_anonymous_struct(builder, parts)


def _cast_from_number(context: Any, builder: Any, value_type: Any, _: Any, value: Any) -> Any:
    if not isinstance(value_type, types.Complex):
        value, value_type = context.cast(builder, value, value_type, types.float64), types.float64
    return _pack(builder, [context.cast(builder, value, value_type, types.complex128)] * GROUP_SIZE)


lower_cast(types.Number, GroupType)(_cast_from_number)
lower_cast(types.Boolean, GroupType)(_cast_from_number)


def _create_lowering(formula: Callable[..., list[Any]]) -> Callable[..., Any]:
    """Lower `formula(builder, *arguments)`, whose arguments and result are (real, imaginary) pairs."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        values = [
            context.cast(builder, v, value_type, _group)
            for v, value_type in zip(args, signature.args, strict=True)
        ]
        pairs = [cgutils.unpack_tuple(builder, value, 2) for value in values]
        return cgutils.make_anonymous_struct(builder, formula(builder, *pairs))

    return lower


def _multiply(builder: Any, a: Any, b: Any) -> list[Any]:
    rr, ri, ir, ii = (builder.fmul(x, y, flags=_FAST_MATH_FLAGS) for x in a for y in b)
    return [builder.fsub(rr, ii, flags=_FAST_MATH_FLAGS), builder.fadd(ri, ir, flags=_FAST_MATH_FLAGS)]


def _define_operator(operations: tuple[Any, Any], formula: Callable[..., list[Any]]) -> None:
    for operation in operations:
        type_callable(operation)(lambda _: lambda a, b: _group if _group in (a, b) else None)
        for pair in (GroupType, GroupType), (GroupType, types.Number), (types.Number, GroupType):
            lower_builtin(operation, *pair)(_create_lowering(formula))


_define_operator(
    (operator.add, operator.iadd),
    lambda builder, a, b: [builder.fadd(a[k], b[k], flags=_FAST_MATH_FLAGS) for k in (0, 1)],
)
_define_operator(
    (operator.sub, operator.isub),
    lambda builder, a, b: [builder.fsub(a[k], b[k], flags=_FAST_MATH_FLAGS) for k in (0, 1)],
)
_define_operator((operator.mul, operator.imul), _multiply)
_define_operator(
    (operator.truediv, operator.itruediv),
    lambda builder, a, b: _multiply(builder, a, [builder.fdiv(_PART(1.0), b[0]), _ZERO]),
)


def _define_function(formula: Callable[..., list[Any]]) -> Callable[..., Any]:
    return intrinsic(lambda _, z: (_group(z), _create_lowering(formula)))


def _define_real_function(name: str) -> Callable[..., Any]:
    def formula(builder: Any, z: Any) -> list[Any]:
        function_type = ir.FunctionType(_PART, [_PART])
        function = cgutils.get_or_insert_function(
            builder.module, function_type, f"llvm.{name}.v{GROUP_SIZE}f64"
        )
        return [builder.call(function, [z[0]]), _ZERO]

    return _define_function(formula)


sqrt, log = _define_real_function("sqrt"), _define_real_function("log")
splat = _define_function(lambda _, z: z)  # broadcasts a scalar to every lane
_get_real_part = _define_function(lambda _, z: [z[0], _ZERO])
_conjugate = _define_function(lambda builder, z: [z[0], builder.fneg(z[1])])
overload_attribute(GroupType, "real")(lambda z: lambda z: _get_real_part(z))
overload_method(GroupType, "conjugate")(lambda z: lambda z: _conjugate(z))


@intrinsic
def select_if_less(_: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """Bin by bin, `then if a < b else otherwise`."""

    def formula(builder: Any, left: Any, right: Any, if_true: Any, if_false: Any) -> list[Any]:
        return [
            builder.select(builder.fcmp_ordered("<", left[0], right[0]), if_true[k], if_false[k])
            for k in (0, 1)
        ]

    return _group(a, b, then, otherwise), _create_lowering(formula)


def _get_addresses(context: Any, builder: Any, signature: Any, args: Any) -> list[Any]:
    """Return the addresses of `array[lane, *index]`, with `lane` clamped to `len(array) - 1`."""
    array_type, index_types = signature.args[:2]
    array = context.make_array(array_type)(context, builder, args[0])
    index = zip(cgutils.unpack_tuple(builder, args[1]), index_types, strict=True)
    trailing_index = [context.cast(builder, value, index_type, types.intp) for value, index_type in index]
    size = builder.extract_value(array.shape, 0)
    last = builder.sub(size, size.type(1))
    lanes = (
        builder.select(builder.icmp_signed("<", k, last), k, last) for k in map(size.type, range(GROUP_SIZE))
    )
    return [
        cgutils.get_item_pointer(context, builder, array_type, array, [lane, *trailing_index])
        for lane in lanes
    ]


@intrinsic
def gather(_: Any, array: Any, index: Any) -> Any:
    """Load `array[:GROUP_SIZE, *index]` from a complex128 array. Excess lanes repeat its last element."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _pack(
            builder, [builder.load(address) for address in _get_addresses(context, builder, signature, args)]
        )

    return _group(array, index), lower


@intrinsic
def scatter(_: Any, array: Any, index: Any, value: Any) -> Any:
    """Store `value` in `array[:GROUP_SIZE, *index]`, of type complex128 or float64 (the real part).

    If the array is shorter, the excess lanes overwrite its last element, so they must equal that lane.
    """

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> None:
        parts = cgutils.unpack_tuple(builder, args[2], 2)
        for lane, address in enumerate(_get_addresses(context, builder, signature, args)):
            pair = [builder.extract_element(part, ir.IntType(32)(lane)) for part in parts]
            is_complex = isinstance(array.dtype, types.Complex)
            builder.store(cgutils.make_anonymous_struct(builder, pair) if is_complex else pair[0], address)

    return types.void(array, index, _group), lower


def allocate_groups(*shape: int) -> Real:
    """Allocate memory for an array of group values of `shape`; see `view_as_groups`."""
    return empty(*shape, 4 * GROUP_SIZE)


@intrinsic
def view_as_groups(_: Any, memory: Any) -> Any:
    """View `memory`, from `allocate_groups`, as an array of group values."""
    array_type = types.Array(_group, memory.ndim - 1, "C")

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        source, view = (
            context.make_array(memory)(context, builder, args[0]),
            context.make_array(array_type)(context, builder),
        )
        shape, strides = (
            cgutils.unpack_tuple(builder, sizes)[:-1] for sizes in (source.shape, source.strides)
        )
        data = builder.bitcast(source.data, view.data.type)
        context.populate_array(
            view, data=data, shape=shape, strides=strides, itemsize=strides[-1], meminfo=None
        )
        return view._getvalue()

    return array_type(memory), lower
