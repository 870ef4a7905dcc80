"""A Numba type for a contiguous array of floats or of ``Lanes``: an address and a shape.

Unlike Numba's arrays, a view counts no references and has no strides or negative indices, which
makes it cheap to slice in an inner loop and quick to compile. It takes ``view[i]``, ``view[i, j]``,
``view[start:stop]`` and ``len(view)``. Nothing is checked, and its tensor must outlive it.
"""

import functools
import operator
from collections.abc import Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from memmods.backends.cpu.simd import LANES
from memmods.backends.cpu.simd.lanes import INTEGERS, VECTOR, broadcast, lanes, llvm

type View = Any
_INDEX = ir.IntType(64)


class ViewType(types.Type):
    def __init__(self, item: Any, axes: int) -> None:
        super().__init__(f"View{axes}{item}")
        self.item, self.axes = item, axes

    def indexed(self, index: Any) -> Any:
        if isinstance(index, types.SliceType):
            return self
        axes = self.axes - (len(index) if isinstance(index, types.BaseTuple) else 1)
        return ViewType(self.item, axes) if axes else self.item


@register_model(ViewType)
class _Model(models.StructModel):
    def __init__(self, manager: Any, kind: ViewType) -> None:
        shape = [(f"axis{axis}", types.int64) for axis in range(kind.axes)]
        super().__init__(manager, kind, [("data", types.CPointer(kind.item)), *shape])


def _open(builder: Any, view: Any) -> list[Any]:
    return cgutils.unpack_tuple(builder, view)


def _make(context: Any, builder: Any, kind: ViewType, data: Any, shape: Sequence[Any]) -> Any:
    data = builder.bitcast(data, context.get_value_type(kind.item).as_pointer())
    return cgutils.make_anonymous_struct(builder, [data, *shape])


def _locate(context: Any, builder: Any, view: Any, kind: Any, index: Any) -> tuple[Any, list[Any]]:
    """Emit the address and the shape of ``view[index]``."""
    data, *shape = _open(builder, view)
    if isinstance(kind, types.SliceType):
        start, stop, _ = _open(builder, index)
        stop = builder.select(builder.icmp_signed("<", stop, shape[0]), stop, shape[0])
        skipped = functools.reduce(builder.mul, shape[1:], start)
        return builder.gep(data, [skipped]), [builder.sub(stop, start), *shape[1:]]
    for position in _open(builder, index) if isinstance(kind, types.BaseTuple) else [index]:
        shape = shape[1:]
        data = builder.gep(data, [functools.reduce(builder.mul, shape, position)])
    return data, shape


@infer_global(operator.setitem)
class _SetItem(AbstractTemplate):
    def generic(self, arguments: Any, keywords: Any) -> Any:
        view, index, _ = arguments
        return types.none(view, index, view.item) if isinstance(view, ViewType) else None


type_callable(operator.getitem)(
    lambda context: lambda view, index: view.indexed(index) if isinstance(view, ViewType) else None
)
type_callable(len)(lambda context: lambda view: types.int64 if isinstance(view, ViewType) else None)
lower_builtin(len, ViewType)(lambda _, builder, __, values: builder.extract_value(values[0], 1))


@lower_builtin(operator.getitem, ViewType, types.Any)
def _get(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    data, shape = _locate(context, builder, values[0], signature.args[1], values[1])
    if shape:
        return _make(context, builder, signature.return_type, data, shape)
    return builder.load(data, align=4)


@lower_builtin(operator.setitem, ViewType, types.Any, types.Any)
def _set(context: Any, builder: Any, signature: Any, values: Any) -> None:
    data, _ = _locate(context, builder, values[0], signature.args[1], values[1])
    builder.store(values[2], data, align=4)


@intrinsic
def views(_: Any, tensors: Any) -> Any:
    """Views of float32 tensors, from a tuple with the ``(address, *shape)`` of each."""
    kinds = [ViewType(types.float32, len(tensor) - 1) for tensor in tensors]

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        made = []
        for kind, tensor in zip(kinds, _open(builder, values[0]), strict=True):
            address, *shape = _open(builder, tensor)
            data = builder.inttoptr(address, cgutils.voidptr_t)
            made.append(_make(context, builder, kind, data, shape))
        return context.make_tuple(builder, signature.return_type, made)

    return types.Tuple(kinds)(tensors), emit


def _recast(retype: Any, reshape: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data, *shape = _open(builder, values[0])
        return _make(context, builder, signature.return_type, data, reshape(builder, *shape))

    return intrinsic(lambda _, view: (retype(view)(view), emit))


flat = _recast(
    lambda view: ViewType(view.item, view.axes - 1),
    lambda builder, outer, inner, *rest: [builder.mul(outer, inner), *rest],
)
"""The view with its first two axes merged."""
as_lanes = _recast(lambda view: ViewType(lanes, view.axes - 1), lambda _, *shape: shape[:-1])
"""A view of floats whose last axis is ``LANES`` long, as a view of lanes."""
as_floats = _recast(
    lambda view: ViewType(types.float32, view.axes),
    lambda builder, *shape: [*shape[:-1], builder.mul(shape[-1], _INDEX(LANES))],
)
"""A view of lanes as a view of floats, with a longer last axis."""


@intrinsic(prefer_literal=True)
def registers(_: Any, count: Any) -> Any:
    """A local view of a constant number of lanes, all zero."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        array = ir.ArrayType(VECTOR, count.literal_value)
        data = cgutils.alloca_once_value(builder, array(None))
        return _make(context, builder, signature.return_type, data, [_INDEX(array.count)])

    return ViewType(lanes, 1)(count), emit


def _within(builder: Any, count: Any) -> Any:
    """Emit which of the lanes are among the first ``count``."""
    limit = broadcast(builder, builder.trunc(count, INTEGERS.element))
    return builder.icmp_signed("<", INTEGERS(list(range(LANES))), limit)


def _window(builder: Any, row: Any, start: Any) -> tuple[Any, Any, Any]:
    data, length = _open(builder, row)
    data = builder.bitcast(builder.gep(data, [start]), VECTOR.as_pointer())
    count = builder.sub(length, start)
    return data, builder.icmp_signed(">=", count, _INDEX(LANES)), _within(builder, count)


@intrinsic
def load(_: Any, row: Any, start: Any) -> Any:
    """``row[start : start + LANES]`` as lanes, with zeros past the end of the row."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data, _, mask = _window(builder, *values)
        return llvm(builder, "masked.load.v8f32.p0", data, INTEGERS.element(4), mask, VECTOR(None))

    return lanes(row, types.int64), emit


@intrinsic
def store(_: Any, row: Any, start: Any, value: Any) -> Any:
    """The inverse of ``load``. Lanes past the end of the row are dropped."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        data, whole, mask = _window(builder, *values[:2])
        with builder.if_else(whole) as (then, otherwise):  # a masked store is slow on AMD
            with then:
                builder.store(values[2], data, align=4)
            with otherwise:
                arguments = values[2], data, INTEGERS.element(4), mask
                llvm(builder, "masked.store.v8f32.p0", *arguments, result=ir.VoidType())

    return types.none(row, types.int64, lanes), emit


@intrinsic
def load_column(_: Any, matrix: Any, start: Any, column: Any) -> Any:
    """``matrix[start : start + LANES, column]`` as lanes, with zeros past the last row."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        matrix, start, column = values
        data, height, width = _open(builder, matrix)
        result = VECTOR(None)
        for lane in range(LANES):
            row = builder.add(start, _INDEX(lane))
            row = builder.select(builder.icmp_signed("<", row, height), row, _INDEX(0))
            item = builder.load(builder.gep(data, [builder.add(builder.mul(row, width), column)]))
            result = builder.insert_element(result, item, INTEGERS.element(lane))
        return builder.select(_within(builder, builder.sub(height, start)), result, VECTOR(None))

    return lanes(matrix, types.int64, types.int64), emit
