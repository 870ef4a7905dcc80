"""The paper's rule and its gradient. The reference is ``ops/paper.py``."""

from memmods.backends.cpu.config import Config
from memmods.backends.cpu.simd.functions import log
from memmods.backends.cpu.simd.lanes import first, fma, inlined, outlined, splat, total
from memmods.backends.cpu.simd.rows import clear, copy, dot, roll_back, roll_on, softmax
from memmods.backends.cpu.simd.views import View, as_floats
from memmods.ops.pool import WEIGHT_FLOOR


@inlined
def address(c: Config, h: int, weights: View, previous: View, decoded: View, rows: View) -> None:
    if h < c.heads:
        copy(as_floats(weights), as_floats(rows[3]))
    else:
        turing_address(c, weights, rows[3], previous, decoded, rows[7:])


@inlined
def address_backward(
    c: Config,
    h: int,
    weights: View,
    previous: View,
    decoded: View,
    rows: View,
    d_weights: View,
    d_raw: View,
) -> None:
    content, d_scores = rows[3], rows[6]
    if h < c.heads:
        copy(as_floats(d_scores), as_floats(d_weights))
        clear(d_weights)
    else:
        turing_address_backward(
            c, weights, content, previous, decoded, rows[7:], d_raw, d_weights, d_scores
        )
    mean = dot(d_scores, content)
    for i in range(len(content)):
        d_scores[i] = content[i] * (d_scores[i] - mean)


@outlined
def _shift(c: Config, target: View, back: float, stay: float, forward: float, spare: View) -> None:
    """Blend ``spare[0]`` with its two rotations, which are left in the other spare rows."""
    roll_back(spare[1], spare[0], c.slots)
    roll_on(spare[2], spare[0], c.slots)
    for i in range(len(target)):
        target[i] = fma(back, spare[1, i], fma(forward, spare[2, i], stay * spare[0, i]))


@outlined
def _unsharpened(
    c: Config, target: View, content: View, previous: View, decoded: View, spare: View
) -> None:
    for i in range(len(content)):
        spare[0, i] = fma(decoded[c.gates], content[i], (1 - decoded[c.gates]) * previous[i])
    _shift(c, target, decoded[c.shares], decoded[c.shares + 1], decoded[c.shares + 2], spare)


@outlined
def turing_address(
    c: Config, weights: View, content: View, previous: View, decoded: View, spare: View
) -> None:
    _unsharpened(c, weights, content, previous, decoded, spare)
    for i in range(len(weights)):
        weights[i] = decoded[c.gains_end - 1] * log(weights[i] + WEIGHT_FLOOR)
    softmax(weights, c.slots)


@outlined
def turing_address_backward(
    c: Config,
    weights: View,
    content: View,
    previous: View,
    decoded: View,
    spare: View,
    d_decoded: View,
    d_weights: View,
    d_content: View,
) -> None:
    """``d_weights`` becomes the gradient of ``previous``."""
    shifted = d_content
    _unsharpened(c, shifted, content, previous, decoded, spare)
    mean, d_sharpen = dot(d_weights, weights), splat(0)
    for i in range(len(weights)):
        d_logit, floored = weights[i] * (d_weights[i] - mean), shifted[i] + WEIGHT_FLOOR
        d_sharpen = fma(d_logit, log(floored), d_sharpen)
        d_weights[i] = d_logit * decoded[c.gains_end - 1] / floored
    d_decoded[c.gains_end - 1] = first(total(d_sharpen))
    for share, row in enumerate((1, 0, 2)):
        d_decoded[c.shares + share] = first(dot(d_weights, spare[row]))
    for i in range(len(weights)):
        spare[0, i] = d_weights[i]
    _shift(c, d_weights, decoded[c.shares + 2], decoded[c.shares + 1], decoded[c.shares], spare)
    d_gate = splat(0)
    for i in range(len(weights)):
        d_gate = fma(d_weights[i], content[i] - previous[i], d_gate)
        d_content[i] = decoded[c.gates] * d_weights[i]
        d_weights[i] *= 1 - decoded[c.gates]
    d_decoded[c.gates] = first(total(d_gate))
