"""The kernels as differentiable functions of tensors: a whole run, or one access."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear

from memmods.backends.base import Call, RuleOptions
from memmods.backends.cpu.launch import launch, state_shape
from memmods.backends.linear import summed_outer
from memmods.backends.modes import needs_reference, plain, reference_gradients
from memmods.ops import Addressing, PoolState
from memmods.ops.access import access
from memmods.ops.cells import cell_step
from memmods.ops.recurrence import Carry, Inputs, Step, unroll

_NO_WEIGHTS = (None,) * 5
_NO_MATRIX = torch.empty(0, 0, dtype=torch.float32, device="cpu")


def fused_unroll(call: Call) -> tuple[Carry, Tensor, Tensor]:
    """What ``unroll`` returns, for inputs without resets."""
    assert call.weights is not None
    rule = RuleOptions.of(call.step.addressing, call.step.conflict_normalisation)
    tensors = call.inputs.x, *call.weights, *call.carry.memory, call.carry.hidden, call.carry.cell
    reads, queries, *last = _run(rule, call.inputs.present, *tensors)
    return _carry(*last), reads, queries


def fused_access(
    state: PoolState,
    interface: Tensor,
    present: Tensor | None,
    addressing: Addressing,
    normalise: bool,
) -> tuple[PoolState, Tensor | None]:
    """The state that ``access`` returns: a run of one step, without a controller."""
    if not plain(interface):  # the heads are modules, which may return anything
        return access(state, interface, present, addressing, normalise)
    rule, x = RuleOptions.of(addressing, normalise), interface.reshape(1, -1, interface.shape[2])
    empty, present = x.new_empty(x.shape[1], 0), None if present is None else present.unsqueeze(0)
    return PoolState(*_run(rule, present, x, *_NO_WEIGHTS, *state, empty, empty)[2:7]), None


def _run(rule: RuleOptions, present: Tensor | None, *tensors: Any) -> Sequence[Tensor]:
    """``tensors`` are x, five weights and a carry. Returns the reads, queries and last carry."""
    if torch.is_grad_enabled() and any(x is not None and x.requires_grad for x in tensors):
        return _Run.apply(rule, present, *tensors)
    return _forward(rule, present, tensors, keep=False)[0]


def _carry(*parts: Tensor) -> Carry:
    return Carry(PoolState(*parts[:5]), *parts[5:])


def _inputs(present: Tensor | None, x: Tensor, *weights: Tensor | None) -> list[Tensor]:
    """What both kernels read. A missing weight is empty, and a bias is a matrix of one row."""
    flags = x.new_ones(x.shape[:2]) if present is None else present.flatten(1).float()
    matrices = [_NO_MATRIX if w is None else w if w.dim() == 2 else w[None] for w in weights]
    return [part.contiguous() for part in (x, flags, *matrices)]


def _forward(
    rule: RuleOptions, present: Tensor | None, tensors: Sequence[Any], keep: bool
) -> tuple[list[Tensor], list[Tensor]]:
    """The outputs and the history, which with ``keep`` holds all that the backward pass needs."""
    inputs, first = _inputs(present, *tensors[:6]), [part.contiguous() for part in tensors[6:]]
    x, (pool, _, read, read_weights, _, hidden, cell) = inputs[0], first
    (steps, rows, _), (pools, _, read_size) = x.shape, read.shape
    history = [
        x.new_empty(steps + 1, rows, read_size),
        x.new_empty(steps + 1, *hidden.shape),
        x.new_empty(steps + 1 if keep else 1, *cell.shape),
        x.new_empty(steps + 1 if keep else 0, pools, *state_shape(pool, read_weights)),
        x.new_empty(steps if keep else 1, rows, 4 * hidden.shape[1]),  # the gates
        x.new_empty(steps if keep else 1, rows, inputs[5].shape[0]),  # the interface vectors
    ]
    last = [torch.empty_like(part) for part in first]
    launch("forward", rule, inputs, history, first, last)
    return [history[0][1:].view(steps, *read.shape), history[1][1:], *last], history


def _reference(rule: RuleOptions, present: Tensor | None, x: Tensor, *rest: Any) -> list[Tensor]:
    def controller(x: Tensor, read: Tensor, hidden: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
        if rest[0] is None:
            return x, cell
        return cell_step(linear(read, rest[0], x), linear(hidden, *rest[1:3]), hidden, cell)

    def heads(query: Tensor) -> Tensor:
        return query if rest[3] is None else linear(query, *rest[3:5])

    step = Step(controller, heads, *rule.reference())
    last, reads, queries = unroll(step, _carry(*rest[5:]), Inputs(x, present))
    return [reads, queries[..., : last.hidden.shape[1]], *last.memory, last.hidden, last.cell]


class _Run(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, rule: RuleOptions, present: Tensor | None, *tensors: Any
    ) -> tuple[Any, ...]:
        outputs, history = _forward(rule, present, tensors, keep=True)
        ctx.rule = rule
        ctx.save_for_backward(present, *tensors, *history)
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        present, *saved = ctx.saved_tensors
        tensors, history = saved[:13], [part.contiguous() for part in saved[13:]]
        if needs_reference(grads) or not plain(*grads):
            reference = partial(_reference, ctx.rule, present)
            return None, None, *reference_gradients(reference, tensors, grads)
        inputs, controlled, gru = (
            _inputs(present, *tensors[:6]),
            *(tensors[i] is not None for i in (1, 3)),
        )
        reads, hiddens, *_, interface = history
        d_x = torch.empty_like(inputs[0])
        d_recurrent = torch.empty_like(d_x) if gru else d_x
        d_interface = torch.empty_like(interface) if controlled else d_x
        d_outputs = grads[0].flatten(1, 2).contiguous(), grads[1].contiguous()
        d_carry = [grad.clone(memory_format=torch.contiguous_format) for grad in grads[2:]]
        d_steps = *d_outputs, d_x, d_recurrent, d_interface
        launch("backward", ctx.rule, inputs, history, d_steps, d_carry)
        if not controlled:
            return None, None, d_x, *_NO_WEIGHTS, *d_carry
        with torch.autocast("cpu", enabled=False):
            d_weights = (
                summed_outer(d_x, reads[:-1]),
                summed_outer(d_recurrent, hiddens[:-1]),
                d_recurrent.sum((0, 1)) if gru else None,
                summed_outer(d_interface, hiddens[1:]),
                d_interface.sum((0, 1)),
            )
        return None, None, d_x, *d_weights, *d_carry
