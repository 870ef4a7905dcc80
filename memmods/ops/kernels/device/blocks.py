# mypy: allow-untyped-defs
"""Finding a program's tile, moving its blocks to and from memory, and multiplying them."""

import triton
import triton.language as tl

PRECISION = tl.constexpr("tf32x3")
"""Three tensor-core products that together keep nearly all the bits of float32."""


@triton.jit
def locate(writers, present, pool_stride, writer_stride, F: tl.constexpr):
    """This program's pool and tile, and for each of its writers the row, ``real`` and ``here``."""
    tiles = (writers + F.rows - 1) // F.rows
    index = (tl.program_id(0) // tiles).to(tl.int64)
    tile = tl.program_id(0) % tiles
    writer = tile * F.rows + tl.arange(0, F.rows)[:, None]
    real = writer < writers
    here = real
    if present is not None:
        flag = present + index * pool_stride + writer.to(tl.int64) * writer_stride
        here = real & (tl.load(flag, mask=real, other=0) != 0)
    return index, tile, index * writers + writer, real, here


@triton.jit
def load_number(pointer, mask):
    """A number per writer."""
    return tl.load(pointer, mask=mask, other=0.0)


@triton.jit
def load_vector(start, mask, F: tl.constexpr):
    """A vector per writer."""
    feature = tl.arange(0, F.padded_size)[None, :]
    return tl.load(start + feature, mask=mask & (feature < F.size), other=0.0)


@triton.jit
def store_vector(start, vector, mask, F: tl.constexpr):
    feature = tl.arange(0, F.padded_size)[None, :]
    tl.store(start + feature, vector, mask=mask & (feature < F.size))


@triton.jit
def all_slots(F: tl.constexpr):
    return tl.arange(0, F.padded_slots)[None, :]


@triton.jit
def load_previous(start, slot, real, here, F: tl.constexpr):
    """A writer's last weights: rolled by one for allocating addressing, unless it is absent.

    The slot that wraps round is loaded apart. With a modulus in the index, Triton would not see
    that the slots are neighbours, and would not coalesce the load.
    """
    if F.paper:
        weights = tl.load(start + slot, mask=real & (slot < F.slots), other=0.0)
    else:
        roll = here.to(tl.int32)
        inside = real & (slot >= roll) & (slot < F.slots)
        weights = tl.load(start - roll + slot, mask=inside, other=0.0)
        weights = tl.where(slot < roll, load_number(start + (F.slots - 1), here), weights)
    return weights


@triton.jit
def store_previous(start, slot, weights, real, here, F: tl.constexpr):
    """The inverse of ``load_previous``, for a gradient."""
    if F.paper:
        tl.store(start + slot, weights, mask=real & (slot < F.slots))
    else:
        roll = here.to(tl.int32)
        tl.store(start - roll + slot, weights, mask=real & (slot >= roll) & (slot < F.slots))
        tl.store(start + (F.slots - 1) + slot, weights, mask=slot < roll)


@triton.jit
def load_pool(pools, frees, index, slot, F: tl.constexpr):
    """The given slots of one pool, and how free they are."""
    feature = tl.arange(0, F.padded_size)[:, None]
    inside = (slot < F.slots) & (feature < F.size)
    start = pools + index * F.slots * F.size
    pool = tl.load(start + (slot * F.size + feature), mask=inside, other=0.0)
    return pool, tl.load(frees + index * F.slots + slot, mask=slot < F.slots, other=0.0)


@triton.jit
def store_pool(pools, frees, index, slot, pool, free, F: tl.constexpr):
    feature = tl.arange(0, F.padded_size)[:, None]
    inside = (slot < F.slots) & (feature < F.size)
    tl.store(pools + index * F.slots * F.size + (slot * F.size + feature), pool, mask=inside)
    tl.store(frees + index * F.slots + slot, free, mask=slot < F.slots)


@triton.jit
def match(vectors, pool, F: tl.constexpr):
    """Each writer's vector times each slot: (rows, slots)."""
    if F.rows == 1:
        product = tl.sum(tl.trans(vectors) * pool, 0, keep_dims=True)
    else:
        product = tl.dot(vectors, pool, input_precision=PRECISION)
    return product


@triton.jit
def blend(weights, pool, F: tl.constexpr):
    """Each writer's weighted sum of the slots: (rows, size).

    The slots are split among the warps. In one plain product with so narrow a result, every warp
    would hold all the weights, and run out of registers.
    """
    if F.rows == 1:
        product = tl.sum(weights * pool, 1)[None, :]
    else:
        SPAN: tl.constexpr = F.padded_slots // F.splits
        left = tl.permute(tl.reshape(weights, (F.rows, F.splits, SPAN)), (1, 0, 2))
        right = tl.permute(tl.reshape(pool, (F.padded_size, F.splits, SPAN)), (1, 2, 0))
        product = tl.sum(tl.dot(left, right, input_precision=PRECISION), 0)
    return product


@triton.jit
def spread(vectors, weights, F: tl.constexpr):
    """Each slot's weighted sum of the writers' vectors: (size, slots)."""
    if F.rows == 1:
        product = tl.trans(vectors) * weights
    else:
        product = tl.dot(tl.trans(vectors), weights, input_precision=PRECISION)
    return product
