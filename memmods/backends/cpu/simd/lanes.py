"""A Numba type for eight floats that are computed on at once.

A pool has 8 to 128 slots, and LLVM's vectoriser does little for loops that short. ``Lanes`` take
``+ - * / <`` with each other and with numbers. No operation is reordered or fused unless the code
says ``fma``, so results do not depend on what the optimiser makes of it.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from memmods.backends.cpu.simd import LANES

type Lanes = Any
VECTOR, INTEGERS = ir.VectorType(ir.FloatType(), LANES), ir.VectorType(ir.IntType(32), LANES)

_OPTIONS = {"error_model": "numpy", "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
inlined: Any = njit(forceinline=True, **_OPTIONS)
"""Decorates a part of a kernel."""
outlined: Any = njit(**_OPTIONS)
"""Decorates a part that does enough work to be worth a call, and so is compiled only once."""


class LanesType(types.Type):
    def __init__(self, name: str, vector: ir.VectorType) -> None:
        super().__init__(name)
        self.vector = vector


lanes = LanesType("Lanes", VECTOR)
_flags = LanesType("LaneFlags", ir.VectorType(ir.IntType(1), LANES))
register_model(LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, kind.vector))


def broadcast(builder: Any, value: Any, width: int = LANES) -> Any:
    """Emit a vector with ``value`` in every lane."""
    empty = ir.VectorType(value.type, width)(None)
    vector = builder.insert_element(empty, value, ir.IntType(32)(0))
    return builder.shuffle_vector(vector, vector, ir.VectorType(ir.IntType(32), width)(0))


def llvm(builder: Any, name: str, *arguments: Any, result: Any = VECTOR) -> Any:
    """Emit a call of one of LLVM's own functions."""
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}")
    return builder.call(function, arguments)


def _lowering(emit: Callable[..., Any]) -> Callable[..., Any]:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vectors = [
            value
            if isinstance(kind, LanesType)
            else broadcast(builder, context.cast(builder, value, kind, types.float32))
            for kind, value in zip(signature.args, values, strict=True)
        ]
        return emit(builder, *vectors)

    return lower


def _operation(emit: Callable[..., Any], result: Any = lanes) -> Any:
    """A function for kernels, which takes lanes or numbers and emits ``emit(builder, *lanes)``."""

    def function(*arguments: Any) -> Any:
        raise NotImplementedError("only a kernel can call this")

    def typer(a: Any = None, b: Any = None, c: Any = None) -> Any:
        return result

    type_callable(function)(lambda context: typer)
    lower_builtin(function, types.VarArg(types.Any))(_lowering(emit))
    return function


def _operator(function: Any, emit: Callable[..., Any], result: Any = lanes) -> None:
    type_callable(function)(lambda context: lambda a, b: result if lanes in (a, b) else None)
    for pair in (LanesType, LanesType), (LanesType, types.Number), (types.Number, LanesType):
        lower_builtin(function, *pair)(_lowering(emit))


for _name, _emit in ("add", "fadd"), ("sub", "fsub"), ("mul", "fmul"), ("truediv", "fdiv"):
    _operator(getattr(operator, _name), getattr(ir.IRBuilder, _emit))
    _operator(getattr(operator, f"i{_name}"), getattr(ir.IRBuilder, _emit))
_operator(operator.lt, lambda builder, a, b: builder.fcmp_ordered("<", a, b), _flags)


def _shuffle(order: Any) -> Any:
    return _operation(lambda builder, a, b: builder.shuffle_vector(a, b, INTEGERS(list(order))))


def _folded(combine: Callable[..., Any]) -> Any:
    def emit(builder: Any, x: Any) -> Any:
        for distance in 4, 2, 1:
            partners = INTEGERS([lane ^ distance for lane in range(LANES)])
            x = combine(builder, x, builder.shuffle_vector(x, x, partners))
        return x

    return _operation(emit)


def _larger(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


def _power_of_two(builder: Any, n: Any) -> Any:
    biased = builder.fadd(n, VECTOR(2.0**23 + 127))  # leaves n + 127 in the low bits
    return builder.bitcast(builder.shl(builder.bitcast(biased, INTEGERS), INTEGERS(23)), VECTOR)


def _exponent(builder: Any, x: Any) -> Any:
    biased = builder.lshr(builder.bitcast(x, INTEGERS), INTEGERS(23))
    return builder.sitofp(builder.sub(biased, INTEGERS(127)), VECTOR)


splat = _operation(lambda builder, number: number)
lane_numbers = _operation(lambda builder: VECTOR([float(lane) for lane in range(LANES)]))
where = _operation(ir.IRBuilder.select)
larger = _operation(_larger)
fma = _operation(lambda builder, *abc: llvm(builder, "fmuladd.v8f32", *abc))
"""``a * b + c``."""
sqrt = _operation(lambda builder, x: llvm(builder, "sqrt.v8f32", x))
power_of_two = _operation(_power_of_two)
"""``2 ** n`` for a whole n from -126 to 127."""
exponent = _operation(_exponent)
"""``floor(log2(x))`` for a positive x."""
total, largest = _folded(ir.IRBuilder.fadd), _folded(_larger)
"""The sum and the maximum over the lanes, in every lane."""
one_earlier, one_later = _shuffle(range(LANES - 1, 2 * LANES - 1)), _shuffle(range(1, LANES + 1))
"""Of two vectors end to end: the lanes just before the second's, or just after the first's."""
evens, odds = _shuffle([0, 2, 8, 10, 4, 6, 12, 14]), _shuffle([1, 3, 9, 11, 5, 7, 13, 15])
"""Every other lane of two vectors, half by half."""
lows, highs = _shuffle([0, 1, 2, 3, 8, 9, 10, 11]), _shuffle([4, 5, 6, 7, 12, 13, 14, 15])
"""The first or the second halves of two vectors."""
first = _operation(lambda builder, x: builder.extract_element(x, ir.IntType(32)(0)), types.float32)
