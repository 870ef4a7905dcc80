"""The activations of one writer's interface vector, and the lookup by content.

``raw`` is the interface vector, and ``decoded`` the same after its activations.
"""

import math

from memmods.backends.cpu.config import Config
from memmods.backends.cpu.simd import LANES
from memmods.backends.cpu.simd.functions import exp_negative, sigmoid, softplus
from memmods.backends.cpu.simd.lanes import (
    Lanes,
    fma,
    inlined,
    lane_numbers,
    largest,
    splat,
    sqrt,
    total,
    where,
)
from memmods.backends.cpu.simd.rows import add_scores, clear
from memmods.backends.cpu.simd.views import View, load, store
from memmods.ops.addressing import GAIN, NORM_FLOOR


@inlined
def decode_write(c: Config, decoded: View, raw: View) -> None:
    """The erase vector and the gates. Like ``decode``, it spills over into what follows."""
    for j in range(c.erase, c.gates_end, LANES):
        store(decoded, j, sigmoid(load(raw, j)))


@inlined
def _gain_scale(c: Config, j: int) -> Lanes:
    return where(lane_numbers() < c.scaled_end - j, GAIN, 1)


@inlined
def decode(c: Config, decoded: View, raw: View) -> None:
    decode_write(c, decoded, raw)
    for j in range(c.gains, c.gains_end, LANES):
        strength = lane_numbers() < c.gains + c.heads + 1 - j
        gain = fma(_gain_scale(c, j), softplus(load(raw, j)), c.least_gain)
        store(decoded, j, gain if c.key_strength else where(strength, 1, gain))
    for j in range(c.shares, c.shares_end, 3):
        logits = where(lane_numbers() < 3, load(raw, j), -math.inf)
        shares = exp_negative(logits - largest(logits))
        store(decoded[: j + 3], j, shares / total(shares))


@inlined
def decode_backward(c: Config, decoded: View, raw: View, d_raw: View) -> None:
    """Turn ``d_raw`` from the gradient of ``decoded`` into that of ``raw``."""
    for j in range(c.erase, c.gains_end, LANES):
        squashed = sigmoid(load(raw, j))
        slope = where(lane_numbers() < c.gains_end - j, _gain_scale(c, j) * squashed, 1)
        slope = where(lane_numbers() < c.gains - j, 1, slope)
        slope = where(lane_numbers() < c.gates_end - j, squashed * (1 - squashed), slope)
        store(d_raw, j, slope * load(d_raw, j))
    for j in range(c.shares, c.shares_end, 3):
        mean = decoded[j] * d_raw[j] + decoded[j + 1] * d_raw[j + 1] + decoded[j + 2] * d_raw[j + 2]
        for share in range(j, j + 3):
            d_raw[share] = decoded[share] * (d_raw[share] - mean)


@inlined
def inverse_norm(key: View) -> Lanes:
    square = splat(0)
    for start in range(0, len(key), LANES):
        part = load(key, start)
        square = fma(part, part, square)
    return 1 / sqrt(total(square) + NORM_FLOOR)


@inlined
def similarity(scores: View, key: View, strength: float, pool: View, inverse_norms: View) -> None:
    """The exponent of Eq 15."""
    scale = strength * inverse_norm(key)
    clear(scores)
    add_scores(scores, key, pool)
    for i in range(len(scores)):
        scores[i] *= scale * inverse_norms[i]
