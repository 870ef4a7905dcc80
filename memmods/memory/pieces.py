"""Long or wide runs in bounded memory: a piece at a time, recomputed in the backward pass."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.utils.checkpoint import checkpoint

from memmods.backends.modes import transformed
from memmods.ops.recurrence import Carry, Inputs, split_time

Run = Callable[[Carry, Inputs], tuple[Carry, list[Tensor]]]

TRAINING_BUDGET = 512 * 2**20
"""Bytes of activations that one call may keep for the backward pass before it recomputes."""

PIECE_BUDGET = 16 * 2**20
"""Bytes of activations to aim for in one piece."""


def run_in_pieces(
    layer: nn.Module, run: Run, carry: Carry, inputs: Inputs
) -> tuple[Carry, list[Tensor]]:
    """``run(carry, inputs)``, whose outputs are time first and whose weights are ``layer``'s."""
    steps = inputs.x.shape[0]
    if transformed() or steps == 1:
        return run(carry, inputs)
    per_step = max(1, _numbers_kept(carry, inputs) * carry.hidden.element_size())
    length = max(1, PIECE_BUDGET // per_step)
    if torch.is_grad_enabled():
        if steps * per_step <= TRAINING_BUDGET:
            return run(carry, inputs)
        # Balance the carries kept between pieces against the activations of one piece.
        length = max(length, math.isqrt(steps // 4))
        run = _recomputed(layer, run)
    if length >= steps:
        return run(carry, inputs)
    outputs = []
    for piece in split_time(inputs, length, dim=0):
        carry, output = run(carry, Inputs(*piece))
        outputs.append(output)
    return carry, [torch.cat(parts) for parts in zip(*outputs, strict=True)]


def _numbers_kept(carry: Carry, inputs: Inputs) -> int:
    """Roughly how many numbers a step keeps for the backward pass."""
    (pools, writers, chunk, _), (_, slots, size) = carry.pending.shape, carry.memory.pool.shape
    if chunk:  # a few weights for each entry, and a share of the chunk's copies of those
        entries = slots + chunk * writers
        return 3 * inputs.x[0].numel() + pools * entries * (6 * writers + 2 * size // chunk)
    # Its carry, its input, and about ten vectors as wide as the hidden state.
    return sum(part.numel() for part in (*carry.memory, inputs.x[0])) + 12 * carry.hidden.numel()


def _recomputed(layer: nn.Module, run: Run) -> Run:
    # Hold on to the weights in use now. Under `functional_call`, the layer will have its own back
    # by the time of the backward pass.
    holder = nn.ModuleDict({"layer": layer})
    holder.forward = run
    weights = dict(holder.named_parameters()) | dict(holder.named_buffers())

    def pinned(carry: Carry, inputs: Inputs) -> tuple[Carry, list[Tensor]]:
        return functional_call(holder, weights, (carry, inputs))

    return lambda carry, inputs: checkpoint(pinned, carry, inputs, use_reentrant=False)
