# mypy: allow-untyped-defs
"""The address of one read head, and its derivative."""

import triton
import triton.language as tl

from memmods.ops.kernels.device.blocks import store_vector
from memmods.ops.kernels.device.functions import (
    inner,
    load_shares,
    shares_backward,
    similarity,
    similarity_backward,
    softmax,
    softmax_backward,
)


@triton.jit
def read_address(command, head, here, slot, previous, unit_pool, F: tl.constexpr):
    """The weights, and what their derivative needs. ``previous`` comes from ``load_previous``."""
    key_start, strength_at = command + F.read_key + head * F.size, command + F.read_strength + head
    scores, lookup = similarity(key_start, strength_at, here, unit_pool, F)
    content = softmax(scores, slot, F)
    weights = content
    if not F.paper:
        search, follow, rewind = load_shares(command + F.modes + 3 * head, here)
        weights = search * content + follow * previous + tl.where(slot == 0, rewind, 0.0)
    return weights, content, lookup


@triton.jit
def read_address_backward(
    d_weights, content, lookup, command, d_command, head, real, here, slot, previous, unit_pool,
    F: tl.constexpr,
):  # fmt: skip
    """Store the head's command gradients, and return those of ``previous`` and the unit pool."""
    if F.paper:
        d_content = d_weights
        d_previous = tl.full(d_weights.shape, 0.0, tl.float32)
    else:
        search, follow, rewind = load_shares(command + F.modes + 3 * head, here)
        d_search, d_follow = inner(d_weights, content), inner(d_weights, previous)
        d_rewind = tl.sum(tl.where(slot == 0, d_weights, 0.0), 1, keep_dims=True)
        d_modes = d_command + F.modes + 3 * head
        shares_backward(d_modes, real, search, follow, rewind, d_search, d_follow, d_rewind)
        d_content, d_previous = search * d_weights, follow * d_weights
    d_scores = softmax_backward(content, d_content)
    d_strength_at = d_command + F.read_strength + head
    d_key, d_unit_pool = similarity_backward(d_scores, lookup, d_strength_at, real, unit_pool, F)
    store_vector(d_command + F.read_key + head * F.size, d_key, real, F)
    return d_previous, d_unit_pool
