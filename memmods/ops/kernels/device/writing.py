# mypy: allow-untyped-defs
"""The two write addresses, and their derivatives.

Each address returns the weights, those weights after the write gate, and a memo for its derivative.
Each derivative stores its own commands' gradients, and returns those of the scores, of ``previous``
and of ``free``. ``previous`` comes from ``load_previous``.
"""

import triton
import triton.language as tl

from memmods.ops.kernels.device.blocks import load_number
from memmods.ops.kernels.device.functions import (
    GAIN,
    WEIGHT_FLOOR,
    inner,
    load_shares,
    load_softplus,
    shares_backward,
    similarity,
    softmax,
    softmax_backward,
)


@triton.jit
def write_address(command, here, slot, previous, free, unit_pool, F: tl.constexpr):
    """The form's address. An absent writer's gated weights are zero."""
    key_start, strength_at = command + F.write_key, command + F.write_strength
    scores, lookup = similarity(key_start, strength_at, here, unit_pool, F)
    if F.paper:
        weights, gated, memo = turing(scores, command, here, slot, previous, F)
    else:
        weights, gated, memo = allocating(scores, command, here, slot, previous, free, F)
    return weights, tl.where(here, gated, 0.0), lookup, memo


@triton.jit
def allocating(scores, command, here, slot, previous, free, F: tl.constexpr):
    """Eq 15 with a bonus for free slots, gated by how free each slot is."""
    vacancy, vacancy_slope = load_softplus(command + F.vacancy, here)
    advance, advance_slope = load_softplus(command + F.advance, here)
    fill = tl.sigmoid(load_number(command + F.fill, here))
    overwrite = tl.sigmoid(load_number(command + F.overwrite, here))
    vacancy, advance = vacancy * GAIN, advance * GAIN
    weights = softmax(scores + (vacancy + advance * previous) * free, slot, F)
    memo = vacancy, vacancy_slope * GAIN, advance, advance_slope * GAIN, fill, overwrite
    return weights, weights * (overwrite + (fill - overwrite) * free), memo


@triton.jit
def allocating_backward(
    d_weights, d_gated, weights, memo, d_command, real, previous, free, F: tl.constexpr
):
    vacancy, vacancy_slope, advance, advance_slope, fill, overwrite = memo
    d_gate = d_gated * weights
    tl.store(d_command + F.fill, inner(d_gate, free) * fill * (1 - fill), mask=real)
    d_overwrite = inner(d_gate, 1 - free) * overwrite * (1 - overwrite)
    tl.store(d_command + F.overwrite, d_overwrite, mask=real)
    d_weights += d_gated * (overwrite + (fill - overwrite) * free)
    d_scores = softmax_backward(weights, d_weights)
    tl.store(d_command + F.vacancy, inner(d_scores, free) * vacancy_slope, mask=real)
    d_bonus = d_scores * free
    tl.store(d_command + F.advance, inner(d_bonus, previous) * advance_slope, mask=real)
    d_free = d_gate * (fill - overwrite) + d_scores * (vacancy + advance * previous)
    return d_scores, d_bonus * advance, tl.sum(d_free, 0, keep_dims=True)


@triton.jit
def neighbours(weights, slot, F: tl.constexpr):
    """For each slot, the weight of the one before it and of the one after it, round the pool."""
    slot = tl.broadcast_to(slot, weights.shape)
    before = tl.where(slot == 0, F.slots - 1, slot - 1)
    after = tl.where(slot + 1 >= F.slots, 0, slot + 1)
    return tl.gather(weights, before, 1), tl.gather(weights, after, 1)


@triton.jit
def turing(scores, command, here, slot, previous, F: tl.constexpr):
    """The Neural Turing Machine's address: interpolate, shift, sharpen. It has no write gate."""
    gate = tl.sigmoid(load_number(command + F.gate, here))
    back, stay, forward = load_shares(command + F.shift, here)
    sharpen, sharpen_slope = load_softplus(command + F.sharpen, here)
    content = softmax(scores, slot, F)
    mixed = gate * content + (1 - gate) * previous
    before, after = neighbours(mixed, slot, F)
    shifted = stay * mixed + back * after + forward * before + WEIGHT_FLOOR
    weights = softmax((1 + sharpen) * tl.log(shifted), slot, F)
    memo = content, mixed, shifted, gate, back, stay, forward, 1 + sharpen, sharpen_slope
    return weights, weights, memo


@triton.jit
def turing_backward(
    d_weights, d_gated, weights, memo, d_command, real, slot, previous, F: tl.constexpr
):
    content, mixed, shifted, gate, back, stay, forward, sharpen, sharpen_slope = memo
    d_exponent = softmax_backward(weights, d_weights + d_gated)
    tl.store(d_command + F.sharpen, inner(d_exponent, tl.log(shifted)) * sharpen_slope, mask=real)
    d_shifted = d_exponent * sharpen / shifted
    d_before, d_after = neighbours(d_shifted, slot, F)
    d_back, d_stay = inner(d_before, mixed), inner(d_shifted, mixed)
    d_forward = inner(d_after, mixed)
    shares_backward(d_command + F.shift, real, back, stay, forward, d_back, d_stay, d_forward)
    d_mixed = stay * d_shifted + back * d_before + forward * d_after
    tl.store(d_command + F.gate, inner(d_mixed, content - previous) * gate * (1 - gate), mask=real)
    d_free = tl.full(slot.shape, 0.0, tl.float32)
    return softmax_backward(content, gate * d_mixed), (1 - gate) * d_mixed, d_free
