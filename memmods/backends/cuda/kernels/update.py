# mypy: allow-untyped-defs
"""Eq 12 to 14 through sums over writers, and their derivative.

Eq 14 divides ``w * w`` by a total that depends on the slot alone, so the division can wait until
after the sums of Eq 12 and 13. Tiles of writers are then independent. Each yields four sums:

- ``erased``, ``added``: the erase and add vectors, weighted by ``w * w``; (size, slots)
- ``taken``: ``w * w`` itself; (1, slots)
- ``total``: ``w``; (1, slots)

In memory they are stacked in that order as (2 * size + 2, slots). Without conflict normalisation
``w`` stands in for ``w * w``, and nothing is divided.
"""

import triton
import triton.language as tl

from memmods.backends.cuda.kernels.blocks import blend, load_vector, match, spread
from memmods.backends.cuda.kernels.functions import WEIGHT_FLOOR


@triton.jit
def load_write(interface, here, C: tl.constexpr):
    """The erase and add vectors."""
    erase = tl.sigmoid(load_vector(interface + C.erase, here, C))
    return erase, load_vector(interface + C.add, here, C)


@triton.jit
def sum_writes(gated, erase, add, C: tl.constexpr):
    """The four sums over one tile."""
    claim = gated
    if C.normalise:
        claim = gated * gated
    taken, total = tl.sum(claim, 0, keep_dims=True), tl.sum(gated, 0, keep_dims=True)
    return spread(erase, claim, C), spread(add, claim, C), taken, total


@triton.jit
def sum_pointers(stacks, index, slot, C: tl.constexpr):
    """Where the four sums of a stack lie, and the mask of the first two."""
    feature = tl.arange(0, C.padded_size)[:, None]
    start = stacks + index * (2 * C.size + 2) * C.slots + slot
    erased, taken = start + feature * C.slots, start + 2 * C.size * C.slots
    return erased, erased + C.size * C.slots, taken, taken + C.slots, feature < C.size


@triton.jit
def load_sums(stacks, index, slot, mask, C: tl.constexpr):
    erased, added, taken, total, inside = sum_pointers(stacks, index, slot, C)
    return (
        tl.load(erased, mask=mask & inside, other=0.0),
        tl.load(added, mask=mask & inside, other=0.0),
        tl.load(taken, mask=mask, other=0.0),
        tl.load(total, mask=mask, other=0.0),
    )


@triton.jit
def store_sums(stacks, index, slot, sums, C: tl.constexpr):
    erased, added, taken, total, inside = sum_pointers(stacks, index, slot, C)
    mask = slot < C.slots
    tl.store(erased, sums[0], mask=mask & inside)
    tl.store(added, sums[1], mask=mask & inside)
    tl.store(taken, sums[2], mask=mask)
    tl.store(total, sums[3], mask=mask)


@triton.jit
def divide(sums, C: tl.constexpr):
    """The first three sums after the division of Eq 14, and one over its divisor."""
    erased, added, taken, total = sums
    share = 1 / (total + WEIGHT_FLOOR)
    if C.normalise:
        erased, added, taken = erased * share, added * share, taken * share
    return erased, added, taken, share


@triton.jit
def update(pool, free, sums, C: tl.constexpr):
    """The pool after all its writers' writes, and how free its slots then are."""
    erased, added, taken, _ = divide(sums, C)
    if not C.ntm:
        free -= free * taken
        free = tl.where(free <= WEIGHT_FLOOR, 0.0, free)
    return pool - pool * erased + added, free


@triton.jit
def update_backward(d_pool, d_free, pool, free, sums, gated, erase, add, C: tl.constexpr):
    """From the gradients after the update, those of this tile's writes and of the pool before."""
    erased, added, taken, share = divide(sums, C)
    d_erased = -d_pool * pool
    d_applied = match(erase, d_erased, C) + match(add, d_pool, C)
    rivalry = tl.sum(erased * d_erased + added * d_pool, 0, keep_dims=True)
    if not C.ntm:
        d_free = tl.where(free - free * taken <= WEIGHT_FLOOR, 0.0, d_free)
        d_applied -= d_free * free
        rivalry -= d_free * free * taken
        d_free -= d_free * taken
    applied, d_gated = gated, d_applied
    if C.normalise:  # a larger weight also shrinks every write to its slot, through the total
        applied = gated * (gated * share)
        d_gated = (2 * gated * d_applied - rivalry) * share
    d_erase, d_add = blend(applied, d_erased, C), blend(applied, d_pool, C)
    return d_gated, d_erase, d_add, d_pool - d_pool * erased, d_free
