# mypy: allow-untyped-defs
"""Activations and the lookup by content, each beside its derivative."""

import triton
import triton.language as tl

from memmods.backends.cuda.kernels.blocks import blend, load_number, load_vector, match, spread
from memmods.ops.addressing import GAIN as _GAIN
from memmods.ops.addressing import NORM_FLOOR as _NORM_FLOOR
from memmods.ops.pool import WEIGHT_FLOOR as _WEIGHT_FLOOR

GAIN = tl.constexpr(_GAIN)
NORM_FLOOR = tl.constexpr(_NORM_FLOOR)
WEIGHT_FLOOR = tl.constexpr(_WEIGHT_FLOOR)


@triton.jit
def inner(first, second):
    """The inner product of each row with its partner."""
    return tl.sum(first * second, 1, keep_dims=True)


@triton.jit
def load_softplus(pointer, here):
    """The softplus of a number per writer, and its slope."""
    x = load_number(pointer, here)
    return tl.maximum(x, 0.0) + tl.log(1 + tl.exp(-tl.abs(x))), tl.sigmoid(x)


@triton.jit
def load_shares(start, here):
    """The softmax of three neighbouring numbers per writer."""
    a, b, c = load_number(start, here), load_number(start + 1, here), load_number(start + 2, here)
    top = tl.maximum(tl.maximum(a, b), c)
    a, b, c = tl.exp(a - top), tl.exp(b - top), tl.exp(c - top)
    scale = 1 / (a + b + c)
    return a * scale, b * scale, c * scale


@triton.jit
def shares_backward(d_start, real, a, b, c, d_a, d_b, d_c):
    """Store the gradient of the three numbers behind the shares ``a``, ``b`` and ``c``."""
    mean = a * d_a + b * d_b + c * d_c
    tl.store(d_start, a * (d_a - mean), mask=real)
    tl.store(d_start + 1, b * (d_b - mean), mask=real)
    tl.store(d_start + 2, c * (d_c - mean), mask=real)


@triton.jit
def softmax(scores, slot, C: tl.constexpr):
    """Weights over the slots, zero on the padding."""
    scores = tl.where(slot < C.slots, scores, float("-inf"))
    powers = tl.exp(scores - tl.max(scores, 1, keep_dims=True))
    return powers * (1 / tl.sum(powers, 1, keep_dims=True))


@triton.jit
def softmax_backward(weights, d_weights):
    return weights * (d_weights - inner(weights, d_weights))


@triton.jit
def unit_length(vectors, AXIS: tl.constexpr):
    """The vectors along an axis scaled to length one, and the scale."""
    scale = tl.rsqrt(tl.sum(vectors * vectors, AXIS, keep_dims=True) + NORM_FLOOR)
    return vectors * scale, scale


@triton.jit
def unit_length_backward(unit, scale, d_unit, AXIS: tl.constexpr):
    return scale * (d_unit - unit * tl.sum(unit * d_unit, AXIS, keep_dims=True))


@triton.jit
def similarity(key_start, strength_at, here, unit_pool, C: tl.constexpr):
    """The exponent of Eq 15, and what its derivative needs."""
    key, scale = unit_length(load_vector(key_start, here, C), 1)
    if C.key_strength:
        strength, slope = load_softplus(strength_at, here)
        strength, slope = strength * GAIN, slope * GAIN
        if C.ntm:
            strength += 1
    else:
        strength = tl.full((C.rows, 1), 1.0, tl.float32)
        slope = tl.full((C.rows, 1), 0.0, tl.float32)
    return match(key * strength, unit_pool, C), (key, scale, strength, slope)


@triton.jit
def similarity_backward(d_scores, lookup, d_strength_at, real, unit_pool, C: tl.constexpr):
    """Store the strength's gradient, and return those of the key and of the unit pool."""
    key, scale, strength, slope = lookup
    pull = blend(d_scores, unit_pool, C)
    tl.store(d_strength_at, slope * inner(key, pull), mask=real)
    d_key = strength * unit_length_backward(key, scale, pull, 1)
    return d_key, spread(key * strength, d_scores, C)
