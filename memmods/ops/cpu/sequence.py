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
        depths = [steps - 1 if keep else min(steps - 1, 2)] * len(first)
        depths[_READ] = depths[_HIDDEN] = steps + 1
        between: list[Any] = [
            x.new_empty(depth, *part.shape) if depth else None
            for depth, part in zip(depths, first, strict=True)
        ]
        last = [x.new_empty(part.shape) for part in first]
        widths = 4 * size, weights[4].shape[0]
        work = [x.new_empty(steps if keep else 1, rows, width) for width in widths]
        ctx.rules = rules
        ctx.sizes = [*shape(_carry(*first).bank, rules), steps, size, weights[2] is None, keep]
        call("sequence_forward", ctx.sizes, x, present, *weights, *first, *between, *last, *work)
        ctx.save_for_backward(x, present, *weights, *first, *between, *last, *work)
        return between[_READ][1:], between[_HIDDEN][1:], *last

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        x, present, *saved = ctx.saved_tensors
        weights, first, between, commands = saved[:5], saved[5:12], saved[12:19], saved[-1]
        if needs_reference(grads):
            reference = partial(_reference, ctx.rules, present)
            return None, None, None, *reference_gradients(reference, [x, *weights, *first], grads)
        lstm = weights[2] is None
        d_first = writable(grads[2:])
        d_x, d_commands = x.new_empty(x.shape), torch.empty_like(commands)
        d_recurrent = d_x if lstm else torch.empty_like(d_x)
        results = *d_first, d_x, d_recurrent, d_commands
        call("sequence_backward", ctx.sizes, x, present, *saved, *grads[:2], *results)

        def summed_outer(d_output: Tensor, inputs: Tensor) -> Tensor:
            return d_output.flatten(0, 1).T @ inputs.flatten(0, -2)

        with torch.autocast("cpu", enabled=False):
            d_weights = (
                summed_outer(d_x, between[_READ][:-1]),
                summed_outer(d_recurrent, between[_HIDDEN][:-1]),
                None if lstm else d_recurrent.sum((0, 1)),
                summed_outer(d_commands, between[_HIDDEN][1:]),
                d_commands.sum((0, 1)),
            )
        return None, None, None, d_x, *d_weights, *d_first
