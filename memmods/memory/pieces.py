"""Long or wide runs in bounded memory: a piece at a time, recomputed in the backward pass."""

import math
from collections.abc import Callable
from typing import Any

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

GPU_SHARES = 1 / 16, 1 / 64
"""Both as shares of a GPU's memory, as small pieces would leave it waiting for launches."""


def run_in_pieces(
    layer: nn.Module, run: Run, carry: Carry, inputs: Inputs
) -> tuple[Carry, list[Tensor]]:
    """``run(carry, inputs)``, whose outputs are time first and whose weights are ``layer``'s."""
    steps = inputs.x.shape[0]
    if transformed() or steps == 1:
        return run(carry, inputs)
    per_step, whole, piece = bytes_per_step(carry, inputs), TRAINING_BUDGET, PIECE_BUDGET
    if inputs.x.is_cuda:
        whole, piece = (int(share * gpu_memory(inputs.x)) for share in GPU_SHARES)
    length = max(1, piece // per_step)
    if torch.is_grad_enabled():
        if steps * per_step <= whole:
            return run(carry, inputs)
        # Balance the carries kept between pieces against the activations of one piece.
        length = max(length, math.isqrt(steps // 4))
        run = _recomputed(layer, run)
    if length >= steps:
        return run(carry, inputs)
    return joined(run, carry, split_time(inputs, length, dim=0))


def joined(run: Run, carry: Carry, pieces: list[tuple[Any, ...]]) -> tuple[Carry, list[Tensor]]:
    """Run the pieces of a sequence in turn."""
    outputs = []
    for piece in pieces:
        carry, output = run(carry, Inputs(*piece))
        outputs.append(output)
    return carry, [torch.cat(x) if x[1:] else x[0] for x in zip(*outputs, strict=True)]


def gpu_memory(x: Tensor) -> int:
    """The bytes that the GPU of ``x`` has in all."""
    return torch.cuda.get_device_properties(x.device).total_memory


def bytes_per_step(carry: Carry, inputs: Inputs) -> int:
    """Roughly what a step keeps for the backward pass."""
    return max(1, _numbers_kept(carry, inputs) * carry.hidden.element_size())


def _numbers_kept(carry: Carry, inputs: Inputs) -> int:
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
