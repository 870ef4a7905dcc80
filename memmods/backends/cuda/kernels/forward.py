# mypy: allow-untyped-defs
"""The kernels of the forward pass."""

import triton
import triton.language as tl

from memmods.backends.cuda.kernels.addressing import read_address, write_address
from memmods.backends.cuda.kernels.blocks import (
    all_slots,
    blend,
    load_pool,
    load_previous,
    load_vector,
    locate,
    store_pool,
    store_vector,
)
from memmods.backends.cuda.kernels.functions import unit_length
from memmods.backends.cuda.kernels.update import (
    load_sums,
    load_write,
    store_sums,
    sum_writes,
    update,
)


@triton.jit(do_not_specialize=["writers", "pool_stride", "writer_stride"])
def step_forward(
    pools, frees, reads, read_weights, write_weights,
    new_pools, new_frees, new_reads, new_read_weights, new_write_weights,
    interfaces, tile_sums, writers, present, pool_stride, writer_stride, C: tl.constexpr,
):  # fmt: skip
    """Address and read for one tile. Update the pool too, unless other tiles write to it."""
    index, _, row, real, here = locate(writers, present, pool_stride, writer_stride, C)
    interface, slot = interfaces + row * C.width, all_slots(C)
    inside = real & (slot < C.slots)
    pool, free = load_pool(pools, frees, index, slot, C)
    unit_pool = unit_length(pool, 0)[0]

    for head in range(C.heads):
        at = row * C.heads + head
        last = load_previous(read_weights + at * C.slots, slot, real, here, C)
        reading = read_address(interface, head, here, slot, last, unit_pool, C)[0]
        tl.store(new_read_weights + at * C.slots + slot, tl.where(here, reading, last), mask=inside)
        read = blend(reading, pool, C)
        if present is not None:
            read = tl.where(here, read, load_vector(reads + at * C.size, real & ~here, C))
        store_vector(new_reads + at * C.size, read, real, C)

    previous = load_previous(write_weights + row * C.slots, slot, real, here, C)
    weights, gated, _lookup, _memo = write_address(
        interface, here, slot, previous, free, unit_pool, C
    )
    weights = tl.where(here, weights, previous)
    tl.store(new_write_weights + row * C.slots + slot, weights, mask=inside)
    erase, add = load_write(interface, here, C)
    sums = sum_writes(gated, erase, add, C)
    if C.tiled:
        store_sums(tile_sums, tl.program_id(0).to(tl.int64), slot, sums, C)
    else:
        pool, free = update(pool, free, sums, C)
        store_pool(new_pools, new_frees, index, slot, pool, free, C)


@triton.jit(do_not_specialize=["tiles"])
def join_tiles(
    pools, frees, new_pools, new_frees, tile_sums, pool_sums, tiles,
    TILES: tl.constexpr, SLOTS: tl.constexpr, C: tl.constexpr,
):  # fmt: skip
    """For ``SLOTS`` slots of one pool, add up the tiles' sums in a fixed order and update them."""
    index = tl.program_id(0).to(tl.int64)
    slot = tl.program_id(1) * SLOTS + tl.arange(0, SLOTS)[None, :]
    erased = tl.full((TILES, C.padded_size, SLOTS), 0.0, tl.float32)
    taken = tl.full((TILES, 1, SLOTS), 0.0, tl.float32)
    added, total = erased, taken
    first = 0
    while first < tiles:  # the interpreter cannot run a `range` of run-time length
        tile = first + tl.arange(0, TILES)[:, None, None]
        mask = (tile < tiles) & (slot < C.slots)
        part = load_sums(tile_sums, index * tiles + tile, slot, mask, C)
        erased, added = erased + part[0], added + part[1]
        taken, total = taken + part[2], total + part[3]
        first += TILES
    sums = tl.sum(erased, 0), tl.sum(added, 0), tl.sum(taken, 0), tl.sum(total, 0)
    store_sums(pool_sums, index, slot, sums, C)
    pool, free = load_pool(pools, frees, index, slot, C)
    pool, free = update(pool, free, sums, C)
    store_pool(new_pools, new_frees, index, slot, pool, free, C)
