"""The products inside the time loop, with a weight that is packed once and used at every step.

BLAS would pack it again for each. The large products, outside the loop, are left to PyTorch.
Packed, a matrix is a view of lanes of shape (panels, inner, 2): strips that are ``PANEL`` wide.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core.cgutils import alloca_once_value, for_range, unpack_tuple
from numba.extending import intrinsic

from memmods.backends.cpu.simd import LANES, PANEL
from memmods.backends.cpu.simd.lanes import broadcast, fma, inlined, llvm, outlined
from memmods.backends.cpu.simd.views import View, load, load_column, registers, store
from memmods.backends.linear import WIDE_VECTORS

TILE = 8 if WIDE_VECTORS else 6
"""Rows that are multiplied together. Their sums fit in the registers."""

BLOCK = 16 * TILE
"""Rows that pass through every panel while they are in the cache."""


@outlined
def pack(panels: View, weight: View, transposed: bool) -> None:
    for half in range(2 * len(panels)):
        panel, start = panels[half >> 1], half * LANES
        for k in range(len(panel)):
            if transposed:
                panel[k, half & 1] = load_column(weight, start, k)
            else:
                panel[k, half & 1] = load(weight[k], start)


@intrinsic
def _multiply(_: Any, sums: Any, a: Any, panel: Any) -> Any:
    """``sums = a[:TILE] @ panel``, on whole strips, which AVX-512 holds in one register each."""
    strip = ir.VectorType(ir.FloatType(), PANEL)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        (out, _), (rows, _, inner), (strips, *_) = (unpack_tuple(builder, v) for v in values)
        out, strips = (builder.bitcast(data, strip.as_pointer()) for data in (out, strips))
        totals = {inner.type(r): alloca_once_value(builder, strip(None)) for r in range(TILE)}
        with for_range(builder, inner) as loop:
            weights = builder.load(builder.gep(strips, [loop.index]), align=4)
            for r, total in totals.items():
                place = builder.add(builder.mul(r, inner), loop.index)
                factor = broadcast(builder, builder.load(builder.gep(rows, [place])), PANEL)
                terms = factor, weights, builder.load(total)
                builder.store(llvm(builder, f"fmuladd.v{PANEL}f32", *terms, result=strip), total)
        for r, total in totals.items():
            builder.store(builder.load(total), builder.gep(out, [r]), align=4)

    return types.none(sums, a, panel), emit


@inlined
def _add_tile(out: View, base: View, a: View, panel: View, top: int, start: int) -> None:
    results = registers(16)
    _multiply(results, a[top:], panel)
    for r in range(TILE):
        source = base[min(top + r, len(base) - 1)]
        store(out[top + r], start, load(source, start) + results[2 * r])
        store(out[top + r], start + LANES, load(source, start + LANES) + results[2 * r + 1])


@inlined
def _add_row(out: View, base: View, a: View, panel: View, start: int) -> None:
    sums = registers(8)  # four pairs, so that an addition need not wait for the one before
    blocked = len(panel) & -4
    for k in range(0, blocked, 4):
        for j in range(8):
            sums[j] = fma(a[k + j // 2], panel[k + j // 2, j % 2], sums[j])
    left, right = sums[0] + sums[2] + sums[4] + sums[6], sums[1] + sums[3] + sums[5] + sums[7]
    for k in range(blocked, len(panel)):
        left, right = fma(a[k], panel[k, 0], left), fma(a[k], panel[k, 1], right)
    store(out, start, load(base, start) + left)
    store(out, start + LANES, load(base, start + LANES) + right)


@outlined
def add_product(out: View, base: View, a: View, panels: View) -> None:
    """``out = base + a @ panels``, where ``base`` may be ``out``, or one row for all."""
    for top in range(0, len(a), BLOCK):
        end = min(top + BLOCK, len(a))
        tiled = end - (end - top) % TILE
        for p in range(len(panels)):
            for r in range(top, tiled, TILE):
                _add_tile(out, base, a, panels[p], r, p * PANEL)
            for r in range(tiled, end):
                _add_row(out[r], base[min(r, len(base) - 1)], a[r], panels[p], p * PANEL)
