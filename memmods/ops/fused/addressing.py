"""From one writer's commands to its weights over slots. The reference is ``ops/addressing.py``.

Head ``h`` reads if ``h < s.heads``, and writes otherwise. ``raw`` is the writer's commands, and
``plan`` the same after their activations. A backward function takes the gradient of the weights in
``d_weights``, and leaves that of the previous weights there and that of the scores in ``d_scores``.
"""

import math

from memmods.ops.access import GAIN
from memmods.ops.addressing import NORM_FLOOR
from memmods.ops.fused.functions import exp_negative, sigmoid, softplus
from memmods.ops.fused.lanes import (
    Lanes,
    first,
    fma,
    inlined,
    lane_numbers,
    largest,
    splat,
    sqrt,
    total,
    where,
)
from memmods.ops.fused.shape import LANES, Shape
from memmods.ops.fused.slots import add_scores, clear, dot, roll_back, softmax
from memmods.ops.fused.views import View, load, store


@inlined
def decode_write(s: Shape, plan: View, raw: View) -> None:
    """The erase vector and the gates. Like ``decode``, it spills over into what follows."""
    for j in range(s.erase, s.gates + 2, LANES):
        store(plan, j, sigmoid(load(raw, j)))


@inlined
def _gain_scale(s: Shape, j: int) -> Lanes:
    return where(lane_numbers() < s.gains_end - s.paper - j, GAIN, 1)  # none for sharpen


@inlined
def _shares_end(s: Shape) -> int:
    return s.shares + 3 * (1 if s.paper else s.heads)


@inlined
def decode(s: Shape, plan: View, raw: View) -> None:
    decode_write(s, plan, raw)
    for j in range(s.gains, s.gains_end, LANES):
        strength = lane_numbers() < s.gains + s.heads + 1 - j
        gain = fma(_gain_scale(s, j), softplus(load(raw, j)), s.paper)
        store(plan, j, gain if s.key_strength else where(strength, 1, gain))
    for j in range(s.shares, _shares_end(s), 3):
        logits = where(lane_numbers() < 3, load(raw, j), -math.inf)
        shares = exp_negative(logits - largest(logits))
        store(plan[: j + 3], j, shares / total(shares))


@inlined
def decode_backward(s: Shape, plan: View, raw: View, d_raw: View) -> None:
    """Turn ``d_raw`` from the gradient of ``plan`` into that of ``raw``."""
    for j in range(s.erase, s.gains_end, LANES):
        squashed = sigmoid(load(raw, j))
        slope = where(lane_numbers() < s.gains_end - j, _gain_scale(s, j) * squashed, 1)
        slope = where(lane_numbers() < s.gains - j, 1, slope)
        slope = where(lane_numbers() < s.gates + 2 - s.paper - j, squashed * (1 - squashed), slope)
        store(d_raw, j, slope * load(d_raw, j))
    for j in range(s.shares, _shares_end(s), 3):
        mean = plan[j] * d_raw[j] + plan[j + 1] * d_raw[j + 1] + plan[j + 2] * d_raw[j + 2]
        for share in range(j, j + 3):
            d_raw[share] = plan[share] * (d_raw[share] - mean)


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


@inlined
def read_address(weights: View, content: View, rolled: View, modes: View) -> None:
    for i in range(len(weights)):
        weights[i] = fma(modes[0], content[i], modes[1] * rolled[i])
    weights[0] += where(lane_numbers() < 1, modes[2], 0)


@inlined
def read_address_backward(
    s: Shape,
    content: View,
    rolled: View,
    modes: View,
    d_modes: View,
    d_weights: View,
    d_scores: View,
) -> None:
    mean = dot(d_weights, content)
    d_modes[0], d_modes[1] = first(mean), first(dot(d_weights, rolled))
    d_modes[2] = first(d_weights[0])
    for i in range(len(content)):
        d_scores[i] = modes[0] * content[i] * (d_weights[i] - mean)
        rolled[i] = modes[1] * d_weights[i]
    roll_back(d_weights, rolled, s.slots)


@inlined
def write_address(
    s: Shape, weights: View, scores: View, rolled: View, free: View, bonuses: View
) -> None:
    for i in range(len(weights)):
        weights[i] = fma(free[i], fma(bonuses[1], rolled[i], bonuses[0]), scores[i])
    softmax(weights, s.slots)


@inlined
def write_address_backward(
    s: Shape,
    weights: View,
    rolled: View,
    free: View,
    bonuses: View,
    d_free: View,
    d_bonuses: View,
    d_weights: View,
    d_scores: View,
) -> None:
    mean, d_vacancy, d_advance = dot(d_weights, weights), splat(0), splat(0)
    for i in range(len(weights)):
        d_scores[i] = weights[i] * (d_weights[i] - mean)
        d_free[i] += d_scores[i] * fma(bonuses[1], rolled[i], bonuses[0])
        d_bonus = d_scores[i] * free[i]
        d_vacancy += d_bonus
        d_advance += d_bonus * rolled[i]
        rolled[i] = d_bonus * bonuses[1]
    d_bonuses[0], d_bonuses[1] = first(total(d_vacancy)), first(total(d_advance))
    roll_back(d_weights, rolled, s.slots)
