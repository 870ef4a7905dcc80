"""The allocating rule and its gradient. The reference is ``ops/allocating.py``."""

from memmods.backends.cpu.config import Config
from memmods.backends.cpu.simd.lanes import first, fma, inlined, lane_numbers, splat, total, where
from memmods.backends.cpu.simd.rows import dot, roll_back, roll_on, softmax
from memmods.backends.cpu.simd.views import View


@inlined
def address(
    c: Config, h: int, weights: View, previous: View, free: View, decoded: View, rows: View
) -> None:
    scores, rolled = rows[3], rows[4]
    roll_on(rolled, previous, c.slots)
    if h < c.heads:
        read_address(weights, scores, rolled, decoded[c.shares + 3 * h :])
    else:
        write_address(c, weights, scores, rolled, free, decoded[c.gains + h + 1 :])


@inlined
def address_backward(
    c: Config,
    h: int,
    weights: View,
    previous: View,
    free: View,
    decoded: View,
    rows: View,
    d_weights: View,
    d_free: View,
    d_raw: View,
) -> None:
    content, rolled, d_scores = rows[3], rows[4], rows[6]
    roll_on(rolled, previous, c.slots)
    if h < c.heads:
        at = c.shares + 3 * h
        read_address_backward(c, content, rolled, decoded[at:], d_raw[at:], d_weights, d_scores)
    else:
        at = c.gains + h + 1
        write_address_backward(
            c, weights, rolled, free, decoded[at:], d_free, d_raw[at:], d_weights, d_scores
        )


@inlined
def read_address(weights: View, content: View, rolled: View, modes: View) -> None:
    for i in range(len(weights)):
        weights[i] = fma(modes[0], content[i], modes[1] * rolled[i])
    weights[0] += where(lane_numbers() < 1, modes[2], 0)


@inlined
def read_address_backward(
    c: Config,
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
    roll_back(d_weights, rolled, c.slots)


@inlined
def write_address(
    c: Config, weights: View, scores: View, rolled: View, free: View, bonuses: View
) -> None:
    for i in range(len(weights)):
        weights[i] = fma(free[i], fma(bonuses[1], rolled[i], bonuses[0]), scores[i])
    softmax(weights, c.slots)


@inlined
def write_address_backward(
    c: Config,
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
    roll_back(d_weights, rolled, c.slots)
