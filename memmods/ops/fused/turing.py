"""The paper's write address and its gradient. The reference is ``turing_address``.

``plan`` holds a writer's commands after their activations, and ``spare`` is three rows of scratch.
"""

from memmods.ops.addressing import WEIGHT_FLOOR
from memmods.ops.fused.functions import log
from memmods.ops.fused.lanes import first, fma, outlined, splat, total
from memmods.ops.fused.shape import Shape
from memmods.ops.fused.slots import dot, roll_back, roll_on, softmax
from memmods.ops.fused.views import View


@outlined
def _shift(s: Shape, target: View, back: float, stay: float, forward: float, spare: View) -> None:
    """Blend ``spare[0]`` with its two rotations, which are left in the other spare rows."""
    roll_back(spare[1], spare[0], s.slots)
    roll_on(spare[2], spare[0], s.slots)
    for i in range(len(target)):
        target[i] = fma(back, spare[1, i], fma(forward, spare[2, i], stay * spare[0, i]))


@outlined
def _unsharpened(
    s: Shape, target: View, content: View, previous: View, plan: View, spare: View
) -> None:
    for i in range(len(content)):
        spare[0, i] = fma(plan[s.gates], content[i], (1 - plan[s.gates]) * previous[i])
    _shift(s, target, plan[s.shares], plan[s.shares + 1], plan[s.shares + 2], spare)


@outlined
def turing_address(
    s: Shape, weights: View, content: View, previous: View, plan: View, spare: View
) -> None:
    _unsharpened(s, weights, content, previous, plan, spare)
    for i in range(len(weights)):
        weights[i] = plan[s.gains_end - 1] * log(weights[i] + WEIGHT_FLOOR)
    softmax(weights, s.slots)


@outlined
def turing_address_backward(
    s: Shape,
    weights: View,
    content: View,
    previous: View,
    plan: View,
    spare: View,
    d_plan: View,
    d_weights: View,
    d_content: View,
) -> None:
    """``d_weights`` becomes the gradient of ``previous``."""
    shifted = d_content
    _unsharpened(s, shifted, content, previous, plan, spare)
    mean, d_sharpen = dot(d_weights, weights), splat(0)
    for i in range(len(weights)):
        d_logit, floored = weights[i] * (d_weights[i] - mean), shifted[i] + WEIGHT_FLOOR
        d_sharpen = fma(d_logit, log(floored), d_sharpen)
        d_weights[i] = d_logit * plan[s.gains_end - 1] / floored
    d_plan[s.gains_end - 1] = first(total(d_sharpen))
    for share, row in enumerate((1, 0, 2)):
        d_plan[s.shares + share] = first(dot(d_weights, spare[row]))
    for i in range(len(weights)):
        spare[0, i] = d_weights[i]
    _shift(s, d_weights, plan[s.shares + 2], plan[s.shares + 1], plan[s.shares], spare)
    d_gate = splat(0)
    for i in range(len(weights)):
        d_gate = fma(d_weights[i], content[i] - previous[i], d_gate)
        d_content[i] = plan[s.gates] * d_weights[i]
        d_weights[i] *= 1 - plan[s.gates]
    d_plan[s.gates] = first(total(d_gate))
