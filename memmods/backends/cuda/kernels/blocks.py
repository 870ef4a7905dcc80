# mypy: allow-untyped-defs
"""Finding a program's tile, moving its blocks to and from memory, and multiplying them."""

import triton
import triton.language as tl

PRECISION = tl.constexpr("tf32x3")
"""Three tensor-core products that together keep nearly all the bits of float32."""


@triton.jit
def locate(writers, present, pool_stride, writer_stride, C: tl.constexpr):
    """This program's pool and tile, and for each of its writers the row, ``real`` and ``here``."""
    tiles = (writers + C.rows - 1) // C.rows
    index = (tl.program_id(0) // tiles).to(tl.int64)
    tile = tl.program_id(0) % tiles
    writer = tile * C.rows + tl.arange(0, C.rows)[:, None]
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
def load_vector(start, mask, C: tl.constexpr):
    """A vector per writer."""
    feature = tl.arange(0, C.padded_size)[None, :]
    return tl.load(start + feature, mask=mask & (feature < C.size), other=0.0)


@triton.jit
def store_vector(start, vector, mask, C: tl.constexpr):
    feature = tl.arange(0, C.padded_size)[None, :]
    tl.store(start + feature, vector, mask=mask & (feature < C.size))


@triton.jit
def all_slots(C: tl.constexpr):
    return tl.arange(0, C.padded_slots)[None, :]


@triton.jit
def load_previous(start, slot, real, here, C: tl.constexpr):
    """A writer's last weights: rolled by one for allocating addressing, unless it is absent.

    The slot that wraps round is loaded apart. With a modulus in the index, Triton would not see
    that the slots are neighbours, and would not coalesce the load.
    """
    if C.ntm:
        weights = tl.load(start + slot, mask=real & (slot < C.slots), other=0.0)
    else:
        roll = here.to(tl.int32)
        inside = real & (slot >= roll) & (slot < C.slots)
        weights = tl.load(start - roll + slot, mask=inside, other=0.0)
        weights = tl.where(slot < roll, load_number(start + (C.slots - 1), here), weights)
    return weights


@triton.jit
def store_previous(start, slot, weights, real, here, C: tl.constexpr):
    """The inverse of ``load_previous``, for a gradient."""
    if C.ntm:
        tl.store(start + slot, weights, mask=real & (slot < C.slots))
    else:
        roll = here.to(tl.int32)
        tl.store(start - roll + slot, weights, mask=real & (slot >= roll) & (slot < C.slots))
        tl.store(start + (C.slots - 1) + slot, weights, mask=slot < roll)


@triton.jit
def load_pool(pools, frees, index, slot, C: tl.constexpr):
    """The given slots of one pool, and how free they are."""
    feature = tl.arange(0, C.padded_size)[:, None]
    inside = (slot < C.slots) & (feature < C.size)
    start = pools + index * C.slots * C.size
    pool = tl.load(start + (slot * C.size + feature), mask=inside, other=0.0)
    return pool, tl.load(frees + index * C.slots + slot, mask=slot < C.slots, other=0.0)


@triton.jit
def store_pool(pools, frees, index, slot, pool, free, C: tl.constexpr):
    feature = tl.arange(0, C.padded_size)[:, None]
    inside = (slot < C.slots) & (feature < C.size)
    tl.store(pools + index * C.slots * C.size + (slot * C.size + feature), pool, mask=inside)
    tl.store(frees + index * C.slots + slot, free, mask=slot < C.slots)


@triton.jit
def match(vectors, pool, C: tl.constexpr):
    """Each writer's vector times each slot: (rows, slots)."""
    if C.rows == 1:
        product = tl.sum(tl.trans(vectors) * pool, 0, keep_dims=True)
    else:
        product = tl.dot(vectors, pool, input_precision=PRECISION)
    return product


@triton.jit
def blend(weights, pool, C: tl.constexpr):
    """Each writer's weighted sum of the slots: (rows, size).

    The slots are split among the warps. In one plain product with so narrow a result, every warp
    would hold all the weights, and run out of registers.
    """
    if C.rows == 1:
        product = tl.sum(weights * pool, 1)[None, :]
    else:
        SPAN: tl.constexpr = C.padded_slots // C.splits
        left = tl.permute(tl.reshape(weights, (C.rows, C.splits, SPAN)), (1, 0, 2))
        right = tl.permute(tl.reshape(pool, (C.padded_size, C.splits, SPAN)), (1, 2, 0))
        product = tl.sum(tl.dot(left, right, input_precision=PRECISION), 0)
    return product


@triton.jit
def spread(vectors, weights, C: tl.constexpr):
    """Each slot's weighted sum of the writers' vectors: (size, slots)."""
    if C.rows == 1:
        product = tl.trans(vectors) * weights
    else:
        product = tl.dot(tl.trans(vectors), weights, input_precision=PRECISION)
    return product
