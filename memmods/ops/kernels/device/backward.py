# mypy: allow-untyped-defs
"""The kernel of the backward pass. It recomputes every address from the step's inputs."""

import triton
import triton.language as tl

from memmods.ops.kernels.device.blocks import (
    all_slots,
    load_pool,
    load_previous,
    load_vector,
    locate,
    match,
    spread,
    store_pool,
    store_previous,
    store_vector,
)
from memmods.ops.kernels.device.functions import (
    similarity_backward,
    unit_length,
    unit_length_backward,
)
from memmods.ops.kernels.device.reading import read_address, read_address_backward
from memmods.ops.kernels.device.update import load_sums, load_write, sum_writes, update_backward
from memmods.ops.kernels.device.writing import allocating_backward, turing_backward, write_address


@triton.jit(do_not_specialize=["tile_stride", "writers", "pool_stride", "writer_stride"])
def step_backward(
    pools, frees, reads, read_weights, write_weights, commands, pool_sums,
    d_new_pools, d_new_frees, d_new_reads, d_new_read_weights, d_new_write_weights,
    d_pools, d_frees, d_reads, d_read_weights, d_write_weights, d_commands,
    tile_stride, writers, present, pool_stride, writer_stride, F: tl.constexpr,
):  # fmt: skip
    """The gradients of one tile's writers, and the tile's term of its pool's gradients.

    The terms of successive tiles lie ``tile_stride`` apart in ``d_pools`` and ``d_frees``.
    """
    index, tile, row, real, here = locate(writers, present, pool_stride, writer_stride, F)
    command, d_command, slot = commands + row * F.width, d_commands + row * F.width, all_slots(F)
    inside = real & (slot < F.slots)
    pool, free = load_pool(pools, frees, index, slot, F)
    unit_pool, scale = unit_length(pool, 0)

    previous = load_previous(write_weights + row * F.slots, slot, real, here, F)
    weights, gated, lookup, memo = write_address(command, here, slot, previous, free, unit_pool, F)
    erase, add = load_write(command, here, F)
    if F.tiled:
        sums = load_sums(pool_sums, index, slot, slot < F.slots, F)
    else:
        sums = sum_writes(gated, erase, add, F)
    d_pool, d_free = load_pool(d_new_pools, d_new_frees, index, slot, F)
    d_gated, d_erase, d_add, d_pool, d_free = update_backward(
        d_pool, d_free, pool, free, sums, gated, erase, add, F
    )
    store_vector(d_command + F.erase, d_erase * erase * (1 - erase), real, F)
    if F.tiled:  # these two do not depend on the tile, so only the first counts them
        d_pool, d_free = tl.where(tile == 0, d_pool, 0.0), tl.where(tile == 0, d_free, 0.0)

    d_kept = tl.load(d_new_write_weights + row * F.slots + slot, mask=inside, other=0.0)
    d_weights, d_gated = tl.where(here, d_kept, 0.0), tl.where(here, d_gated, 0.0)
    if F.paper:
        d_scores, d_previous, d_vacant = turing_backward(
            d_weights, d_gated, weights, memo, d_command, real, slot, previous, F
        )
    else:
        d_scores, d_previous, d_vacant = allocating_backward(
            d_weights, d_gated, weights, memo, d_command, real, previous, free, F
        )
    d_previous = tl.where(here, d_previous, d_kept)
    store_previous(d_write_weights + row * F.slots, slot, d_previous, real, here, F)
    d_strength_at = d_command + F.write_strength
    d_key, d_unit_pool = similarity_backward(d_scores, lookup, d_strength_at, real, unit_pool, F)
    if F.paper:
        store_vector(d_command + F.write_key, d_key, real, F)
    else:  # the add vector is the key
        d_add += d_key
    store_vector(d_command + F.add, d_add, real, F)

    for head in range(F.heads):
        at = row * F.heads + head
        last = load_previous(read_weights + at * F.slots, slot, real, here, F)
        reading, content, search = read_address(command, head, here, slot, last, unit_pool, F)
        d_read = load_vector(d_new_reads + at * F.size, real, F)
        if present is not None:
            store_vector(d_reads + at * F.size, tl.where(here, 0.0, d_read), real, F)
            d_read = tl.where(here, d_read, 0.0)
        d_pool += spread(d_read, reading, F)
        d_held = tl.load(d_new_read_weights + at * F.slots + slot, mask=inside, other=0.0)
        d_reading = tl.where(here, d_held, 0.0) + match(d_read, pool, F)
        d_last, d_searched = read_address_backward(
            d_reading, content, search, command, d_command, head, real, here, slot, last, unit_pool,
            F,
        )  # fmt: skip
        d_last = tl.where(here, d_last, d_held)
        store_previous(d_read_weights + at * F.slots, slot, d_last, real, here, F)
        d_unit_pool += d_searched

    d_pool += unit_length_backward(unit_pool, scale, d_unit_pool, 0)
    term = tile.to(tl.int64) * tile_stride
    store_pool(d_pools + term, d_frees + term, index, slot, d_pool, d_free + d_vacant, F)
