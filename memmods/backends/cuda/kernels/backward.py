# mypy: allow-untyped-defs
"""The kernel of the backward pass. It recomputes every address from the step's inputs."""

import triton
import triton.language as tl

from memmods.backends.cuda.kernels.addressing import (
    allocating_backward,
    read_address,
    read_address_backward,
    turing_backward,
    write_address,
)
from memmods.backends.cuda.kernels.blocks import (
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
from memmods.backends.cuda.kernels.functions import (
    similarity_backward,
    unit_length,
    unit_length_backward,
)
from memmods.backends.cuda.kernels.update import load_sums, load_write, sum_writes, update_backward


@triton.jit(do_not_specialize=["tile_stride", "writers", "pool_stride", "writer_stride"])
def step_backward(
    pools, frees, reads, read_weights, write_weights, interfaces, pool_sums,
    d_new_pools, d_new_frees, d_new_reads, d_new_read_weights, d_new_write_weights,
    d_pools, d_frees, d_reads, d_read_weights, d_write_weights, d_interfaces,
    tile_stride, writers, present, pool_stride, writer_stride, C: tl.constexpr,
):  # fmt: skip
    """The gradients of one tile's writers, and the tile's term of its pool's gradients.

    The terms of successive tiles lie ``tile_stride`` apart in ``d_pools`` and ``d_frees``.
    """
    index, tile, row, real, here = locate(writers, present, pool_stride, writer_stride, C)
    interface, d_interface, slot = (
        interfaces + row * C.width,
        d_interfaces + row * C.width,
        all_slots(C),
    )
    inside = real & (slot < C.slots)
    pool, free = load_pool(pools, frees, index, slot, C)
    unit_pool, scale = unit_length(pool, 0)

    previous = load_previous(write_weights + row * C.slots, slot, real, here, C)
    weights, gated, lookup, memo = write_address(
        interface, here, slot, previous, free, unit_pool, C
    )
    erase, add = load_write(interface, here, C)
    if C.tiled:
        sums = load_sums(pool_sums, index, slot, slot < C.slots, C)
    else:
        sums = sum_writes(gated, erase, add, C)
    d_pool, d_free = load_pool(d_new_pools, d_new_frees, index, slot, C)
    d_gated, d_erase, d_add, d_pool, d_free = update_backward(
        d_pool, d_free, pool, free, sums, gated, erase, add, C
    )
    store_vector(d_interface + C.erase, d_erase * erase * (1 - erase), real, C)
    if C.tiled:  # these two do not depend on the tile, so only the first counts them
        d_pool, d_free = tl.where(tile == 0, d_pool, 0.0), tl.where(tile == 0, d_free, 0.0)

    d_kept = tl.load(d_new_write_weights + row * C.slots + slot, mask=inside, other=0.0)
    d_weights, d_gated = tl.where(here, d_kept, 0.0), tl.where(here, d_gated, 0.0)
    if C.ntm:
        d_scores, d_previous, d_vacant = turing_backward(
            d_weights, d_gated, weights, memo, d_interface, real, slot, previous, C
        )
    else:
        d_scores, d_previous, d_vacant = allocating_backward(
            d_weights, d_gated, weights, memo, d_interface, real, previous, free, C
        )
    d_previous = tl.where(here, d_previous, d_kept)
    store_previous(d_write_weights + row * C.slots, slot, d_previous, real, here, C)
    d_strength_at = d_interface + C.write_strength
    d_key, d_unit_pool = similarity_backward(d_scores, lookup, d_strength_at, real, unit_pool, C)
    if C.ntm:
        store_vector(d_interface + C.write_key, d_key, real, C)
    else:  # the add vector is the key
        d_add += d_key
    store_vector(d_interface + C.add, d_add, real, C)

    for head in range(C.heads):
        at = row * C.heads + head
        last = load_previous(read_weights + at * C.slots, slot, real, here, C)
        reading, content, search = read_address(interface, head, here, slot, last, unit_pool, C)
        d_read = load_vector(d_new_reads + at * C.size, real, C)
        if present is not None:
            store_vector(d_reads + at * C.size, tl.where(here, 0.0, d_read), real, C)
            d_read = tl.where(here, d_read, 0.0)
        d_pool += spread(d_read, reading, C)
        d_held = tl.load(d_new_read_weights + at * C.slots + slot, mask=inside, other=0.0)
        d_reading = tl.where(here, d_held, 0.0) + match(d_read, pool, C)
        d_last, d_searched = read_address_backward(
            d_reading, content, search, interface, d_interface, head, real, here, slot, last,
            unit_pool, C,
        )  # fmt: skip
        d_last = tl.where(here, d_last, d_held)
        store_previous(d_read_weights + at * C.slots, slot, d_last, real, here, C)
        d_unit_pool += d_searched

    d_pool += unit_length_backward(unit_pool, scale, d_unit_pool, 0)
    term = tile.to(tl.int64) * tile_stride
    store_pool(d_pools + term, d_frees + term, index, slot, d_pool, d_free + d_vacant, C)
