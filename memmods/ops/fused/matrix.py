"""The products inside the time loop, with a weight that is packed once and used at every step.

BLAS would pack it again for each. The large products, outside the loop, are left to PyTorch.
Packed, a matrix is a view of lanes of shape (panels, inner, 2): strips that are ``PANEL`` wide.
"""

from memmods.ops.fused.lanes import fma, inlined, outlined
from memmods.ops.fused.shape import LANES, PANEL
from memmods.ops.fused.views import View, load, load_column, registers, store

TILE, SUMS = 6, 12
"""Rows that are multiplied together. Their sums, two each, fit in AVX2's registers."""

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


@inlined
def _add_tile(out: View, base: View, a: View, panel: View, top: int, start: int) -> None:
    sums = registers(SUMS)
    for k in range(len(panel)):
        for r in range(TILE):
            sums[2 * r] = fma(a[top + r, k], panel[k, 0], sums[2 * r])
            sums[2 * r + 1] = fma(a[top + r, k], panel[k, 1], sums[2 * r + 1])
    results = registers(SUMS)  # a copy, since an index that varies keeps it out of registers
    for j in range(SUMS):
        results[j] = sums[j]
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
