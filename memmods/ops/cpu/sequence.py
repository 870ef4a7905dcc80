"""A whole run of an LSTM or GRU controller and its memory as one kernel."""

from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear

from memmods.ops.access import Bank
from memmods.ops.cells import CellWeights, cell_step
from memmods.ops.cpu.calls import call, needs_reference, reference_gradients, shape, writable
from memmods.ops.heads import Rules
from memmods.ops.recurrence import Carry, Frames, Machine, unroll

_READ, _HIDDEN = 2, 5
"""Where in a flattened carry the two parts lie whose every step is an output."""


def fused_unroll(
    cell: CellWeights, heads: tuple[Tensor, Tensor], rules: Rules, carry: Carry, frames: Frames
) -> tuple[Carry, Tensor, Tensor]:
    """What ``unroll`` returns, for frames without restarts."""
    inputs = frames.x, *cell, *heads, *carry.bank, carry.hidden, carry.cell
    keep = torch.is_grad_enabled() and any(x is not None and x.requires_grad for x in inputs)
    reads, queries, *last = _Sequence.apply(rules, keep, frames.present, *inputs)
    return _carry(*last), reads, queries


def _carry(*parts: Tensor) -> Carry:
    return Carry(Bank(*parts[:_HIDDEN]), *parts[_HIDDEN:])


def _reference(rules: Rules, present: Tensor | None, x: Tensor, *rest: Tensor) -> list[Tensor]:
    heads = partial(linear, weight=rest[3], bias=rest[4])
    machine = Machine(partial(cell_step, CellWeights(*rest[:3])), heads, rules)
    last, reads, queries = unroll(machine, _carry(*rest[5:]), Frames(x, present))
    return [reads, queries, *last.bank, last.hidden, last.cell]


class _Sequence(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, rules: Rules, keep: bool, present: Tensor | None, x: Tensor, *rest: Tensor
    ) -> tuple[Tensor, ...]:
        weights, first = rest[:5], rest[5:]
        (steps, rows, _), size = x.shape, first[_HIDDEN].shape[1]
        depth = steps + 1 if keep else 2
        history = [
            x.new_empty(steps + 1 if i in (_READ, _HIDDEN) else depth, *part.shape)
            for i, part in enumerate(first)
        ]
        for past, part in zip(history, first, strict=True):
            past[0] = part
        work = [x.new_empty(depth - 1, rows, width) for width in (4 * size, len(weights[4]))]
        lstm = weights[2] is None
        ctx.rules = rules
        ctx.sizes = [*shape(_carry(*first).bank, rules), steps, size, int(lstm), depth]
        call("sequence_forward", ctx.sizes, x, present, *weights, *history, *work)
        ctx.save_for_backward(x, present, *weights, *history, *work, *first)
        last = [past[steps % past.shape[0]].clone() for past in history]
        return history[_READ][1:], history[_HIDDEN][1:], *last

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        x, present, *saved = ctx.saved_tensors
        weights, history, work, first = saved[:5], saved[5:12], saved[12:14], saved[14:]
        if needs_reference(grads):
            reference = partial(_reference, ctx.rules, present)
            return None, None, None, *reference_gradients(reference, [x, *weights, *first], grads)
        lstm = weights[2] is None
        d_first, d_x, d_commands = (
            writable(grads[2:]),
            x.new_empty(x.shape),
            work[1].new_empty(work[1].shape),
        )
        d_recurrent = d_x if lstm else torch.empty_like(d_x)
        results = *d_first, d_x, d_recurrent, d_commands
        call("sequence_backward", ctx.sizes, x, present, *saved[:14], *grads[:2], *results)

        def summed_outer(d_output: Tensor, inputs: Tensor) -> Tensor:
            return d_output.flatten(0, 1).T @ inputs.flatten(0, -2)

        with torch.autocast("cpu", enabled=False):
            d_weights = (
                summed_outer(d_x, history[_READ][:-1]),
                summed_outer(d_recurrent, history[_HIDDEN][:-1]),
                None if lstm else d_recurrent.sum((0, 1)),
                summed_outer(d_commands, history[_HIDDEN][1:]),
                d_commands.sum((0, 1)),
            )
        return None, None, None, d_x, *d_weights, *d_first
