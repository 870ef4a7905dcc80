"""The kernels as differentiable functions of tensors: a whole run, or one access."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear

from memmods.ops.access import Bank
from memmods.ops.cells import CellWeights, cell_step
from memmods.ops.fallback import needs_reference, reference_gradients
from memmods.ops.fused.launch import bank_shape, launch
from memmods.ops.heads import Rules
from memmods.ops.linear import summed_outer
from memmods.ops.recurrence import Carry, Frames, Machine, unroll

_NO_WEIGHTS = (None,) * 5
_NO_MATRIX = torch.empty(0, 0, dtype=torch.float32, device="cpu")


def fused_unroll(
    cell: CellWeights, heads: tuple[Tensor, Tensor], rules: Rules, carry: Carry, frames: Frames
) -> tuple[Carry, Tensor, Tensor]:
    """What ``unroll`` returns, for frames without restarts."""
    state = *carry.bank, carry.hidden, carry.cell
    reads, queries, *last = _run(rules, frames.present, frames.x, *cell, *heads, *state)
    return _carry(*last), reads, queries


def fused_access(bank: Bank, commands: Tensor, present: Tensor | None, rules: Rules) -> Bank:
    """The bank that ``access`` returns: a run of one step, without a controller."""
    x = commands.reshape(1, -1, commands.shape[2])
    empty, present = x.new_empty(x.shape[1], 0), None if present is None else present.unsqueeze(0)
    return Bank(*_run(rules, present, x, *_NO_WEIGHTS, *bank, empty, empty)[2:7])


def _run(rules: Rules, present: Tensor | None, *tensors: Any) -> Sequence[Tensor]:
    """``tensors`` are x, five weights and a carry. Returns the reads, queries and last carry."""
    if torch.is_grad_enabled() and any(x is not None and x.requires_grad for x in tensors):
        return _Run.apply(rules, present, *tensors)
    return _forward(rules, present, tensors, keep=False)[0]


def _carry(*parts: Tensor) -> Carry:
    return Carry(Bank(*parts[:5]), *parts[5:])


def _inputs(present: Tensor | None, x: Tensor, *weights: Tensor | None) -> list[Tensor]:
    """What both kernels read. A missing weight is empty, and a bias is a matrix of one row."""
    flags = x.new_ones(x.shape[:2]) if present is None else present.flatten(1).float()
    matrices = [_NO_MATRIX if w is None else w if w.dim() == 2 else w[None] for w in weights]
    return [part.contiguous() for part in (x, flags, *matrices)]


def _forward(
    rules: Rules, present: Tensor | None, tensors: Sequence[Any], keep: bool
) -> tuple[list[Tensor], list[Tensor]]:
    """The outputs and the history, which with ``keep`` holds all that the backward pass needs."""
    inputs, first = _inputs(present, *tensors[:6]), [part.contiguous() for part in tensors[6:]]
    x, (pool, _, read, _, _, hidden, cell) = inputs[0], first
    (steps, rows, _), (pools, writers, read_size) = x.shape, read.shape
    history = [
        x.new_empty(steps + 1, rows, read_size),
        x.new_empty(steps + 1, *hidden.shape),
        x.new_empty(steps + 1 if keep else 1, *cell.shape),
        x.new_empty(steps + 1 if keep else 0, pools, *bank_shape(rules, pool, writers)),
        x.new_empty(steps if keep else 1, rows, 4 * hidden.shape[1]),  # the gates
        x.new_empty(steps if keep else 1, rows, inputs[5].shape[0]),  # the commands
    ]
    last = [torch.empty_like(part) for part in first]
    launch("forward", rules, inputs, history, first, last)
    return [history[0][1:].view(steps, *read.shape), history[1][1:], *last], history


def _reference(rules: Rules, present: Tensor | None, x: Tensor, *rest: Any) -> list[Tensor]:
    machine = Machine(lambda frame, read, hidden, cell: (frame, cell), lambda query: query, rules)
    if rest[0] is not None:
        heads = partial(linear, weight=rest[3], bias=rest[4])
        machine = Machine(partial(cell_step, CellWeights(*rest[:3])), heads, rules)
    last, reads, queries = unroll(machine, _carry(*rest[5:]), Frames(x, present))
    return [reads, queries[..., : last.hidden.shape[1]], *last.bank, last.hidden, last.cell]


class _Run(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rules: Rules, present: Tensor | None, *tensors: Any) -> tuple[Any, ...]:
        outputs, history = _forward(rules, present, tensors, keep=True)
        ctx.rules = rules
        ctx.save_for_backward(present, *tensors, *history)
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        present, *saved = ctx.saved_tensors
        tensors, history = saved[:13], [part.contiguous() for part in saved[13:]]
        if needs_reference(grads):
            reference = partial(_reference, ctx.rules, present)
            return None, None, *reference_gradients(reference, tensors, grads)
        inputs, controlled, gru = (
            _inputs(present, *tensors[:6]),
            *(tensors[i] is not None for i in (1, 3)),
        )
        reads, hiddens, *_, commands = history
        d_x = torch.empty_like(inputs[0])
        d_recurrent = torch.empty_like(d_x) if gru else d_x
        d_commands = torch.empty_like(commands) if controlled else d_x
        d_outputs = grads[0].flatten(1, 2).contiguous(), grads[1].contiguous()
        d_carry = [grad.clone(memory_format=torch.contiguous_format) for grad in grads[2:]]
        d_steps = *d_outputs, d_x, d_recurrent, d_commands
        launch("backward", ctx.rules, inputs, history, d_steps, d_carry)
        if not controlled:
            return None, None, d_x, *_NO_WEIGHTS, *d_carry
        with torch.autocast("cpu", enabled=False):
            d_weights = (
                summed_outer(d_x, reads[:-1]),
                summed_outer(d_recurrent, hiddens[:-1]),
                d_recurrent.sum((0, 1)) if gru else None,
                summed_outer(d_commands, hiddens[1:]),
                d_commands.sum((0, 1)),
            )
        return None, None, d_x, *d_weights, *d_carry
