"""The kernels as differentiable functions of tensors: a whole run, or one access."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import linear

from memmods.backends.base import Call, RuleOptions
from memmods.backends.cpu.buffers import empty
from memmods.backends.cpu.config import config_of
from memmods.backends.cpu.launch import launch, state_shape
from memmods.backends.linear import summed_outer
from memmods.backends.modes import needs_reference, plain, reference_gradients
from memmods.ops import Addressing, PoolState
from memmods.ops.access import access
from memmods.ops.cells import cell_step
from memmods.ops.recurrence import Carry, Inputs, Step, unroll

_NO_MATRIX = torch.empty(0, 0, dtype=torch.float32, device="cpu")


class Operands(NamedTuple):
    """What a run is differentiated by, beside its carry. Without a controller, ``x`` is empty."""

    x: Tensor
    given: Tensor  # the interface vector before the heads add to it: for each row, or their bias
    read_weight: Tensor | None = None
    hidden_weight: Tensor | None = None
    hidden_bias: Tensor | None = None
    head_weight: Tensor | None = None
    rule_weights: Tensor | None = None


class Fixed(NamedTuple):
    """The rest of a run. ``initial`` is the flat carry after a reset, if there is one."""

    rule: RuleOptions
    present: Tensor | None
    reset: Tensor | None = None
    reset_pool: Tensor | None = None
    initial: Sequence[Tensor] = ()


OPERANDS = len(Operands._fields)


def fused_unroll(call: Call, run: Callable[..., Sequence[Tensor]]) -> tuple[Carry, Tensor, Tensor]:
    """What ``unroll`` returns. ``run`` is :func:`run` or an operator that stands for it."""
    step, carry, (x, present, reset, reset_pool, given) = call[:3]
    weights: list[Any] = [None] * 4
    if call.weights is None:
        x = carry.hidden.new_empty(*x.shape[:2], 0)
    else:
        *weights, bias = call.weights
        if bias is not None:
            given = bias.view(1, 1, -1) if given is None else given + bias
    assert given is not None
    rule = RuleOptions.of(step.addressing, step.conflict_normalisation)
    fixed = Fixed(rule, present, reset, reset_pool, () if reset is None else _flat(call.initial()))
    operands = Operands._make([x, given, *weights, weights_of(step.addressing)])
    reads, queries, *last = run(fixed, *operands, *_flat(carry))
    return carry._replace(memory=PoolState(*last[:6]), hidden=last[6], cell=last[7]), reads, queries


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
    given = interface.reshape(1, -1, interface.shape[2])
    none = given.new_empty(given.shape[1], 0)
    operands = Operands(none[None], given, rule_weights=weights_of(addressing))
    fixed = Fixed(RuleOptions.of(addressing, normalise), None if present is None else present[None])
    return PoolState(*run(fixed, *operands, *state, none, none)[2:8]), None


def weights_of(addressing: Addressing) -> Tensor | None:
    """The parameter of a built-in rule, if it has one."""
    return getattr(addressing, "lag_scores", None)


def _flat(carry: Carry) -> tuple[Tensor, ...]:
    return *carry.memory, carry.hidden, carry.cell


def wants_gradient(tensors: Sequence[Tensor | None]) -> bool:
    return torch.is_grad_enabled() and any(x is not None and x.requires_grad for x in tensors)


def run(fixed: Fixed, *tensors: Any) -> Sequence[Tensor]:
    """``tensors`` are the operands and a flat carry. Returns the reads, queries and last carry."""
    if wants_gradient(tensors):
        return _Run.apply(fixed, *tensors)
    return run_forward(fixed, tensors, keep=False)[0]


def _inputs(fixed: Fixed, tensors: Sequence[Any]) -> tuple[list[Tensor], list[Tensor]]:
    """What both kernels read, and the carry after a reset.

    Flags are floats, a missing weight is empty, and a vector is a matrix of one row.
    """
    (x, given, *weights), carry = tensors[:OPERANDS], tensors[OPERANDS:]
    steps, rows, _ = x.shape
    shapes = (steps, rows), (steps, rows), (steps, len(carry[0]))
    flags = [
        x.new_full(shape, usual) if flag is None else flag.reshape(shape).float()
        for flag, shape, usual in zip(fixed[1:4], shapes, (1, 0, 0), strict=True)
    ]
    matrices = [_NO_MATRIX if w is None else w if w.dim() == 2 else w[None] for w in weights]
    inputs, initial = (x, given, *flags, *matrices), fixed.initial or carry
    return [part.contiguous() for part in inputs], [part.contiguous() for part in initial]


def run_forward(
    fixed: Fixed, tensors: Sequence[Any], keep: bool, fake: bool = False
) -> tuple[list[Tensor], list[Tensor]]:
    """The outputs and the history, which with ``keep`` holds all that the backward pass needs.

    With ``fake`` they have their shapes and no values.
    """
    (inputs, initial), first = _inputs(fixed, tensors), [x.contiguous() for x in tensors[OPERANDS:]]
    x, (pool, _, read, read_weights, _, _, hidden, cell) = inputs[0], first
    (steps, rows, _), (pools, writers, read_size) = x.shape, read.shape
    config = config_of(fixed.rule, pool.shape[1], pool.shape[2], read_weights.shape[2])
    shapes = [
        (steps + 1, rows, read_size),
        (steps + 1, *hidden.shape),
        (steps + 1 if keep else 1, *cell.shape),
        (steps + 1 if keep else 0, pools, *state_shape(config, writers)),
        (steps if keep else 1, rows, 4 * hidden.shape[1]),  # the gates
        (steps if keep else 1, rows, len(inputs[8])),  # the interface vectors
    ]
    history = [x.new_empty(shape) if fake else empty(x, *shape) for shape in shapes]
    last = [torch.empty_like(part) for part in first]
    if not fake:
        launch("forward", fixed.rule, inputs, history, initial, first, last)
    return [history[0][1:].view(steps, *read.shape), history[1][1:], *last], history


def run_backward(
    fixed: Fixed, tensors: Sequence[Any], history: Sequence[Tensor], grads: Sequence[Tensor]
) -> list[Tensor | None]:
    """The gradient of each of ``tensors``."""
    operands, (inputs, initial) = Operands(*tensors[:OPERANDS]), _inputs(fixed, tensors)
    reads, hiddens = history[0][:-1], history[1]
    d_x, gru = empty(inputs[0], *inputs[0].shape), operands.hidden_bias is not None
    d_recurrent = empty(d_x, *d_x.shape) if gru else d_x
    d_interface = empty(d_x, *d_x.shape[:2], operands.given.shape[2])
    d_rule = d_x.new_zeros(len(initial[0]), inputs[-1].shape[1])  # by pool, as threads share none
    d_outputs = grads[0].flatten(1, 2).contiguous(), grads[1].contiguous()
    d_carry = [grad.clone(memory_format=torch.contiguous_format) for grad in grads[2:]]
    d_steps = *d_outputs, d_x, d_recurrent, d_interface, d_rule
    launch("backward", fixed.rule, inputs, history, initial, d_steps, d_carry)
    d_carry[5].zero_()  # an age has no gradient
    d_weights: list[Tensor | None] = [None] * 4
    if operands.head_weight is not None:
        before = hiddens[:-1]
        if fixed.reset is not None:
            reset = fixed.reset.flatten(1, 2)
            reads, before = (
                initial[2].flatten(0, 1).where(reset, reads),
                initial[6].where(reset, before),
            )
        with torch.autocast("cpu", enabled=False):
            d_weights = [
                summed_outer(d_x, reads),
                summed_outer(d_recurrent, before),
                d_recurrent.sum((0, 1)) if gru else None,
                summed_outer(d_interface, hiddens[1:]),
            ]
    d_rule_weights = None if operands.rule_weights is None else d_rule.sum(0)
    return [
        d_x,
        d_interface.sum_to_size(operands.given.shape),
        *d_weights,
        d_rule_weights,
        *d_carry,
    ]


def _reference(fixed: Fixed, *tensors: Any) -> list[Tensor]:
    o, (addressing, normalise) = Operands(*tensors[:OPERANDS]), fixed.rule.reference()
    if o.rule_weights is not None:
        del addressing.lag_scores
        addressing.lag_scores = o.rule_weights

    def controller(x: Tensor, read: Tensor, hidden: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
        return cell_step(linear(read, tensors[2], x), linear(hidden, *tensors[3:5]), hidden, cell)

    def carry(*parts: Tensor) -> Carry:
        return Carry(PoolState(*parts[:6]), parts[6], parts[7], _NO_MATRIX, _NO_MATRIX)

    step = Step(None, None, addressing, normalise)
    if o.head_weight is not None:
        step = step._replace(controller=controller, heads=partial(linear, weight=o.head_weight))
    given = o.given.expand(*o.x.shape[:2], -1)
    inputs = Inputs(o.x, fixed.present, fixed.reset, fixed.reset_pool, given)
    last, *outputs = unroll(step, carry(*tensors[OPERANDS:]), inputs, lambda: carry(*fixed.initial))
    return [*outputs, *_flat(last)]


class _Run(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, fixed: Fixed, *tensors: Any) -> tuple[Any, ...]:
        outputs, history = run_forward(fixed, tensors, keep=True)
        ctx.rule, ctx.count, ctx.initial = fixed.rule, len(tensors), fixed.initial
        ctx.save_for_backward(*fixed[1:4], *tensors, *history)
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        present, reset, reset_pool, *saved = ctx.saved_tensors
        fixed, tensors = (
            Fixed(ctx.rule, present, reset, reset_pool, ctx.initial),
            saved[: ctx.count],
        )
        if needs_reference(grads) or not plain(*grads):
            return None, *reference_gradients(partial(_reference, fixed), tensors, grads)
        return None, *run_backward(
            fixed, tensors, [x.contiguous() for x in saved[ctx.count :]], grads
        )
