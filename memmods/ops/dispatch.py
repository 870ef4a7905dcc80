"""The two seams at which a fused kernel replaces the reference: one access, or a whole run.

``MEMMODS_KERNELS=0`` in the environment turns every kernel off. ``MEMMODS_KERNELS=1`` compiles the
CPU kernels at their first use, however short the job.
"""

import os

import torch
from torch import Tensor

from memmods.ops.access import Bank, access
from memmods.ops.cells import CellWeights
from memmods.ops.fallback import plain
from memmods.ops.fused.build import INSTALLED, repays
from memmods.ops.fused.sequence import fused_access, fused_unroll
from memmods.ops.heads import Rules
from memmods.ops.kernels.choice import triton_applies
from memmods.ops.kernels.op import triton_access
from memmods.ops.recurrence import Carry, Frames


def kernels_allowed() -> bool:
    """Whether the user has left the kernels on."""
    return os.environ.get("MEMMODS_KERNELS") != "0"


def fast_access(
    bank: Bank, commands: Tensor, present: Tensor | None, rules: Rules
) -> tuple[Bank, Tensor | None]:
    """``access`` by the fastest means. A kernel does not report the applied write weights."""
    if kernels_allowed() and triton_applies(bank):
        return triton_access(bank, commands, present, rules), None
    if _suits_cpu(commands, *bank) and _worth_it(bank, 1):
        return fused_access(bank, commands, present, rules), None
    return access(bank, commands, present, rules)


def fast_unroll(
    cell: CellWeights, heads: tuple[Tensor, Tensor], rules: Rules, carry: Carry, frames: Frames
) -> tuple[Carry, Tensor, Tensor] | None:
    """``unroll`` for an LSTM or GRU as one kernel, or None if the caller should loop.

    ``heads`` is the weight and bias of the heads, and ``frames.x`` the projected input.
    """
    tensors = frames.x, *cell, *heads, *carry.bank, carry.hidden, carry.cell
    if frames.restart is not None or not _suits_cpu(*tensors) or triton_applies(carry.bank):
        return None
    (steps, rows, _), size = frames.x.shape, carry.hidden.shape[1]
    if size > 256 and steps < 4 and rows < size // 2:
        return None  # too little work to repay packing the weights
    if rows > 256 and 2 * carry.bank.pool.shape[0] <= torch.get_num_threads():
        return None  # a pool takes one thread, while PyTorch's products take them all
    if not _worth_it(carry.bank, steps):
        return None
    return fused_unroll(cell, heads, rules, carry, frames)


def _worth_it(bank: Bank, steps: int) -> bool:
    if os.environ.get("MEMMODS_KERNELS") == "1":
        return True
    work = steps * (0.5 + bank.write_weights.numel() * bank.pool.shape[2] / 2e5)
    return repays("backward" if torch.is_grad_enabled() else "forward", work)


def _suits_cpu(x: Tensor, *rest: Tensor | None) -> bool:
    return plain(x, *rest) and kernels_allowed() and x.numel() > 0 and INSTALLED
