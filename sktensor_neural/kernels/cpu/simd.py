"""Explicit vector arithmetic for numba.

Numba's auto-vectoriser cannot hold accumulators in registers across nested loops, and what it
does depends on the loop's length. These types map straight onto LLVM vectors, which LLVM
lowers to whatever the processor has. ``+ - * /`` work lane by lane, and a scalar operand is
broadcast. Offsets count elements from the start of a C-contiguous array and are not checked.

A *stack* is a tuple of vectors, one per mode. Its length is part of its type, so loops over
the modes unroll and a kernel is compiled once per order.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable
from numpy.typing import DTypeLike, NDArray

LANES = 16


def padded(n: int) -> int:
    """Round up to a whole number of vectors."""
    return -(-n // LANES) * LANES


def aligned_zeros(shape: tuple[int, ...], dtype: DTypeLike = np.float32) -> NDArray[Any]:
    """Return zeros that start on a cache line, so that no vector straddles two."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.zeros(size + 64, np.uint8)
    start = -raw.ctypes.data % 64
    return raw[start : start + size].view(dtype).reshape(shape)


def aligned_copy(array: NDArray[Any]) -> NDArray[Any]:
    """Return a copy that starts on a cache line."""
    copy = aligned_zeros(array.shape, array.dtype)
    copy[...] = array
    return copy


class Vector(types.Type):
    """The numba type of ``LANES`` numbers."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Vector({dtype})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, LANES))


FLOATS, DOUBLES = Vector(types.float32), Vector(types.float64)
_INT = ir.IntType(32)


def _operation(result: Callable[..., Any]) -> Callable[[Callable[..., Any]], Any]:
    """Make a numba function of ``emit(context, builder, signature, *values)``.

    ``result`` maps the argument types to the return type.
    """

    def define(emit: Callable[..., Any]) -> Any:
        def stub(*args: Any) -> Any:
            raise NotImplementedError(f"{emit.__name__} exists only in compiled code.")

        stub.__name__, stub.__doc__ = emit.__name__, emit.__doc__
        type_callable(stub)(lambda context: result)
        lower_builtin(stub, types.VarArg(types.Any))(
            lambda context, builder, sig, args: emit(context, builder, sig, *args)
        )
        return stub

    return define


def _broadcast(context: Any, builder: Any, value: Any, kind: Any, target: Vector) -> Any:
    if isinstance(kind, Vector):
        return value
    empty = ir.Constant(context.get_value_type(target), ir.Undefined)
    first = builder.insert_element(empty, context.cast(builder, value, kind, target.dtype), _INT(0))
    return builder.shuffle_vector(first, empty, ir.Constant(ir.VectorType(_INT, LANES), None))


def _floats(context: Any, builder: Any, sig: Any, *values: Any) -> list[Any]:
    pairs = zip(values, sig.args, strict=True)
    return [_broadcast(context, builder, value, kind, FLOATS) for value, kind in pairs]


def _llvm(builder: Any, name: str, *args: Any, flags: tuple[str, ...] = ()) -> Any:
    kind = ir.FunctionType(args[0].type, [arg.type for arg in args])
    function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{LANES}f32")
    return builder.call(function, args, fastmath=flags)


def _address(context: Any, builder: Any, sig: Any, array: Any, offset: Any) -> Any:
    data = context.make_array(sig.args[0])(context, builder, array).data
    pointer = builder.gep(data, [context.cast(builder, offset, sig.args[1], types.intp)])
    return builder.bitcast(pointer, context.get_value_type(Vector(sig.args[0].dtype)).as_pointer())


def _define_operator(function: Any, on_floats: str, on_integers: str) -> None:
    def result(a: Any, b: Any) -> Any:
        return next((kind for kind in (a, b) if isinstance(kind, Vector)), None)

    def emit(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        pairs = zip(args, sig.args, strict=True)
        a, b = (_broadcast(context, builder, *pair, sig.return_type) for pair in pairs)
        is_float = isinstance(sig.return_type.dtype, types.Float)
        return getattr(builder, on_floats if is_float else on_integers)(a, b)

    type_callable(function)(lambda context: result)
    for operands in ((Vector, Vector), (Vector, types.Number), (types.Number, Vector)):
        lower_builtin(function, *operands)(emit)


_define_operator(operator.add, "fadd", "add")
_define_operator(operator.sub, "fsub", "sub")
_define_operator(operator.mul, "fmul", "mul")
_define_operator(operator.truediv, "fdiv", "sdiv")


@_operation(lambda value: FLOATS)
def splat(context: Any, builder: Any, sig: Any, value: Any) -> Any:
    """Put one number in every lane."""
    return _floats(context, builder, sig, value)[0]


@_operation(lambda array, offset: Vector(array.dtype))
def load(context: Any, builder: Any, sig: Any, array: Any, offset: Any) -> Any:
    """Read a vector."""
    return builder.load(_address(context, builder, sig, array, offset), align=4)


@_operation(lambda array, offset, value: types.none)
def store(context: Any, builder: Any, sig: Any, array: Any, offset: Any, value: Any) -> Any:
    """Write a vector."""
    builder.store(value, _address(context, builder, sig, array, offset), align=4)
    return context.get_dummy_value()


def _prefetch(builder: Any, address: Any, to_write: bool) -> None:
    kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _INT, _INT, _INT])
    function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    pointer = builder.bitcast(address, cgutils.voidptr_t)
    builder.call(function, [pointer, _INT(int(to_write)), _INT(3), _INT(1)])


@_operation(lambda array, offset: types.none)
def prefetch(context: Any, builder: Any, sig: Any, array: Any, offset: Any) -> Any:
    """Start bringing a cache line in."""
    _prefetch(builder, _address(context, builder, sig, array, offset), False)
    return context.get_dummy_value()


@_operation(lambda array, offset: types.none)
def claim(context: Any, builder: Any, sig: Any, array: Any, offset: Any) -> Any:
    """Start bringing a cache line in to write to it, which takes it from the other cores."""
    _prefetch(builder, _address(context, builder, sig, array, offset), True)
    return context.get_dummy_value()


@_operation(lambda a, b, c: FLOATS)
def fma(context: Any, builder: Any, sig: Any, *args: Any) -> Any:
    """Return ``a * b + c``."""
    return _llvm(builder, "fmuladd", *_floats(context, builder, sig, *args))


@_operation(lambda a, b, then, otherwise: FLOATS)
def if_less(context: Any, builder: Any, sig: Any, *args: Any) -> Any:
    """Return ``then`` where ``a < b``, else ``otherwise``."""
    a, b, then, otherwise = _floats(context, builder, sig, *args)
    return builder.select(builder.fcmp_ordered("<", a, b), then, otherwise)


@_operation(lambda a, b: FLOATS)
def larger(context: Any, builder: Any, sig: Any, *args: Any) -> Any:
    """Return the larger of ``a`` and ``b``, or ``b`` if either is NaN."""
    a, b = _floats(context, builder, sig, *args)
    return builder.select(builder.fcmp_ordered("<", b, a), a, b)


@_operation(lambda x: FLOATS)
def rsqrt(context: Any, builder: Any, sig: Any, x: Any) -> Any:
    """Return ``1 / sqrt(x)`` for finite, positive ``x``, to nearly single precision."""
    root = _llvm(builder, "sqrt", x, flags=("fast",))
    return builder.fdiv(ir.Constant(x.type, [1.0] * LANES), root, flags=("fast",))


@_operation(lambda x: FLOATS)
def flush(context: Any, builder: Any, sig: Any, x: Any) -> Any:
    """Zero what is so small that its products would be denormal, and therefore slow."""
    limit = ir.Constant(x.type, [2.0**-40] * LANES)
    tiny = builder.fcmp_ordered("<", _llvm(builder, "fabs", x), limit)
    return builder.select(tiny, ir.Constant(x.type, None), x)


@_operation(lambda x: FLOATS)
def to_floats(context: Any, builder: Any, sig: Any, x: Any) -> Any:
    """Convert signed integers."""
    return builder.sitofp(x, context.get_value_type(FLOATS))


@_operation(lambda x: DOUBLES)
def to_doubles(context: Any, builder: Any, sig: Any, x: Any) -> Any:
    """Widen floats."""
    return builder.fpext(x, context.get_value_type(DOUBLES))


@_operation(lambda x: x.dtype)
def total(context: Any, builder: Any, sig: Any, x: Any) -> Any:
    """Add up the lanes, pairwise."""
    while (half := x.type.count // 2) >= 1:
        low, high = (
            builder.shuffle_vector(x, x, ir.Constant(ir.VectorType(_INT, half), list(lanes)))
            for lanes in (range(half), range(half, 2 * half))
        )
        x = builder.fadd(low, high)
    return builder.extract_element(x, _INT(0))


def _each(builder: Any, stack: Any) -> list[Any]:
    return list(cgutils.unpack_tuple(builder, stack))


def _addresses(
    context: Any, builder: Any, sig: Any, array: Any, offset: Any, stride: Any
) -> list[Any]:
    return [
        _address(context, builder, sig, array, builder.add(offset, builder.mul(stride, k)))
        for k in map(stride.type, range(len(sig.args[3])))
    ]


@_operation(lambda array, offset, stride, like: types.UniTuple(FLOATS, len(like)))
def load_stack(context: Any, builder: Any, sig: Any, *args: Any) -> Any:
    """Read ``len(like)`` vectors that lie ``stride`` apart."""
    vectors = [builder.load(at, align=4) for at in _addresses(context, builder, sig, *args[:3])]
    return context.make_tuple(builder, sig.return_type, vectors)


@_operation(lambda array, offset, stride, stack: types.none)
def store_stack(context: Any, builder: Any, sig: Any, *args: Any) -> Any:
    """Write a stack's vectors ``stride`` apart."""
    addresses = _addresses(context, builder, sig, *args[:3])
    for vector, at in zip(_each(builder, args[3]), addresses, strict=True):
        builder.store(vector, at, align=4)
    return context.get_dummy_value()


@_operation(lambda like: types.UniTuple(FLOATS, len(like)))
def zero_stack(context: Any, builder: Any, sig: Any, like: Any) -> Any:
    """Return ``len(like)`` vectors of zeros."""
    return ir.Constant(context.get_value_type(sig.return_type), None)


@_operation(lambda a, b, start: FLOATS)
def dot(context: Any, builder: Any, sig: Any, a: Any, b: Any, start: Any) -> Any:
    """Return ``start + sum(a[k] * b[k])``."""
    for x, y in zip(_each(builder, a), _each(builder, b), strict=True):
        start = _llvm(builder, "fmuladd", x, y, start)
    return start


@_operation(lambda a, x, y: x)
def axpy(context: Any, builder: Any, sig: Any, a: Any, x: Any, y: Any) -> Any:
    """Return the stack ``a * x[k] + y[k]``."""
    pairs = zip(_each(builder, x), _each(builder, y), strict=True)
    vectors = [_llvm(builder, "fmuladd", a, *pair) for pair in pairs]
    return context.make_tuple(builder, sig.return_type, vectors)


@_operation(lambda a, x: x)
def scale(context: Any, builder: Any, sig: Any, a: Any, x: Any) -> Any:
    """Return the stack ``a * x[k]``."""
    vectors = [builder.fmul(a, vector) for vector in _each(builder, x)]
    return context.make_tuple(builder, sig.return_type, vectors)
