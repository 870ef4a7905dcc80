# mypy: allow-untyped-defs
"""The read and write addresses of both rules, and their derivatives.

A write address returns the weights, those weights after the write gate, and a memo for its
derivative. That stores the gradients of its own inputs, and returns those of the scores, of
``previous`` and of ``free``. ``previous`` comes from ``load_previous``.
"""

import triton
import triton.language as tl

from memmods.backends.cuda.kernels.blocks import load_number, store_vector
from memmods.backends.cuda.kernels.functions import (
    GAIN,
    WEIGHT_FLOOR,
    inner,
    load_shares,
    load_softplus,
    shares_backward,
    similarity,
    similarity_backward,
    softmax,
    softmax_backward,
)


@triton.jit
def write_address(interface, here, slot, previous, free, unit_pool, C: tl.constexpr):
    """The rule's address. An absent writer's gated weights are zero."""
    key_start, strength_at = interface + C.write_key, interface + C.write_strength
    scores, lookup = similarity(key_start, strength_at, here, unit_pool, C)
    if C.ntm:
        weights, gated, memo = turing(scores, interface, here, slot, previous, C)
    else:
        weights, gated, memo = allocating(scores, interface, here, slot, previous, free, C)
    return weights, tl.where(here, gated, 0.0), lookup, memo


@triton.jit
def allocating(scores, interface, here, slot, previous, free, C: tl.constexpr):
    """Eq 15 with a bonus for free slots, gated by how free each slot is."""
    vacancy, vacancy_slope = load_softplus(interface + C.vacancy, here)
    advance, advance_slope = load_softplus(interface + C.advance, here)
    fill = tl.sigmoid(load_number(interface + C.fill, here))
    overwrite = tl.sigmoid(load_number(interface + C.overwrite, here))
    vacancy, advance = vacancy * GAIN, advance * GAIN
    weights = softmax(scores + (vacancy + advance * previous) * free, slot, C)
    memo = vacancy, vacancy_slope * GAIN, advance, advance_slope * GAIN, fill, overwrite
    return weights, weights * (overwrite + (fill - overwrite) * free), memo


@triton.jit
def allocating_backward(
    d_weights, d_gated, weights, memo, d_interface, real, previous, free, C: tl.constexpr
):
    vacancy, vacancy_slope, advance, advance_slope, fill, overwrite = memo
    d_gate = d_gated * weights
    tl.store(d_interface + C.fill, inner(d_gate, free) * fill * (1 - fill), mask=real)
    d_overwrite = inner(d_gate, 1 - free) * overwrite * (1 - overwrite)
    tl.store(d_interface + C.overwrite, d_overwrite, mask=real)
    d_weights += d_gated * (overwrite + (fill - overwrite) * free)
    d_scores = softmax_backward(weights, d_weights)
    tl.store(d_interface + C.vacancy, inner(d_scores, free) * vacancy_slope, mask=real)
    d_bonus = d_scores * free
    tl.store(d_interface + C.advance, inner(d_bonus, previous) * advance_slope, mask=real)
    d_free = d_gate * (fill - overwrite) + d_scores * (vacancy + advance * previous)
    return d_scores, d_bonus * advance, tl.sum(d_free, 0, keep_dims=True)


@triton.jit
def neighbours(weights, slot, C: tl.constexpr):
    """For each slot, the weight of the one before it and of the one after it, round the pool."""
    slot = tl.broadcast_to(slot, weights.shape)
    before = tl.where(slot == 0, C.slots - 1, slot - 1)
    after = tl.where(slot + 1 >= C.slots, 0, slot + 1)
    return tl.gather(weights, before, 1), tl.gather(weights, after, 1)


@triton.jit
def turing(scores, interface, here, slot, previous, C: tl.constexpr):
    """The Neural Turing Machine's address: interpolate, shift, sharpen. It has no write gate."""
    gate = tl.sigmoid(load_number(interface + C.gate, here))
    back, stay, forward = load_shares(interface + C.shift, here)
    sharpen, sharpen_slope = load_softplus(interface + C.sharpen, here)
    content = softmax(scores, slot, C)
    mixed = gate * content + (1 - gate) * previous
    before, after = neighbours(mixed, slot, C)
    shifted = stay * mixed + back * after + forward * before + WEIGHT_FLOOR
    weights = softmax((1 + sharpen) * tl.log(shifted), slot, C)
    memo = content, mixed, shifted, gate, back, stay, forward, 1 + sharpen, sharpen_slope
    return weights, weights, memo


@triton.jit
def turing_backward(
    d_weights, d_gated, weights, memo, d_interface, real, slot, previous, C: tl.constexpr
):
    content, mixed, shifted, gate, back, stay, forward, sharpen, sharpen_slope = memo
    d_exponent = softmax_backward(weights, d_weights + d_gated)
    tl.store(d_interface + C.sharpen, inner(d_exponent, tl.log(shifted)) * sharpen_slope, mask=real)
    d_shifted = d_exponent * sharpen / shifted
    d_before, d_after = neighbours(d_shifted, slot, C)
    d_back, d_stay = inner(d_before, mixed), inner(d_shifted, mixed)
    d_forward = inner(d_after, mixed)
    shares_backward(d_interface + C.shift, real, back, stay, forward, d_back, d_stay, d_forward)
    d_mixed = stay * d_shifted + back * d_before + forward * d_after
    tl.store(
        d_interface + C.gate, inner(d_mixed, content - previous) * gate * (1 - gate), mask=real
    )
    d_free = tl.full(slot.shape, 0.0, tl.float32)
    return softmax_backward(content, gate * d_mixed), (1 - gate) * d_mixed, d_free


@triton.jit
def read_address(interface, head, here, slot, previous, unit_pool, C: tl.constexpr):
    """The weights, and what their derivative needs. ``previous`` comes from ``load_previous``."""
    key_start, strength_at = (
        interface + C.read_key + head * C.size,
        interface + C.read_strength + head,
    )
    scores, lookup = similarity(key_start, strength_at, here, unit_pool, C)
    content = softmax(scores, slot, C)
    weights = content
    if not C.ntm:
        search, follow, rewind = load_shares(interface + C.modes + 3 * head, here)
        weights = search * content + follow * previous + tl.where(slot == 0, rewind, 0.0)
    return weights, content, lookup


@triton.jit
def read_address_backward(
    d_weights, content, lookup, interface, d_interface, head, real, here, slot, previous, unit_pool,
    C: tl.constexpr,
):  # fmt: skip
    """Store the head's interface gradients, and return those of ``previous`` and the unit pool."""
    if C.ntm:
        d_content = d_weights
        d_previous = tl.full(d_weights.shape, 0.0, tl.float32)
    else:
        search, follow, rewind = load_shares(interface + C.modes + 3 * head, here)
        d_search, d_follow = inner(d_weights, content), inner(d_weights, previous)
        d_rewind = tl.sum(tl.where(slot == 0, d_weights, 0.0), 1, keep_dims=True)
        d_modes = d_interface + C.modes + 3 * head
        shares_backward(d_modes, real, search, follow, rewind, d_search, d_follow, d_rewind)
        d_content, d_previous = search * d_weights, follow * d_weights
    d_scores = softmax_backward(content, d_content)
    d_strength_at = d_interface + C.read_strength + head
    d_key, d_unit_pool = similarity_backward(d_scores, lookup, d_strength_at, real, unit_pool, C)
    store_vector(d_interface + C.read_key + head * C.size, d_key, real, C)
    return d_previous, d_unit_pool
