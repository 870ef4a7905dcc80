"""The kernels as operators that autograd and ``torch.compile`` know."""

from typing import Any

import torch
from torch import Tensor

from memmods.backends.base import RuleOptions
from memmods.backends.cuda import launch
from memmods.backends.cuda.launch import KernelState
from memmods.backends.modes import needs_reference, reference_gradients
from memmods.ops import Addressing, PoolState
from memmods.ops.access import access

_STATE = "Tensor pool, Tensor free, Tensor read, Tensor read_weights, Tensor write_weights"
_RULE = "str name, bool key_strength, bool conflict_normalisation"


def triton_access(
    state: PoolState,
    interface: Tensor,
    present: Tensor | None,
    addressing: Addressing,
    normalise: bool,
) -> tuple[PoolState, None]:
    """The state that ``access`` returns."""
    rule = RuleOptions.of(addressing, normalise)
    return PoolState._make(
        [*torch.ops.memmods.access(*state[:5], interface, present, *rule)[:5], state.age]
    ), None


@torch.library.custom_op(
    "memmods::access",
    mutates_args=(),
    schema=f"({_STATE}, Tensor interfaces, Tensor? present, {_RULE})"
    " -> (Tensor, Tensor, Tensor, Tensor, Tensor, Tensor)",
)
def _forward(*args: Any) -> tuple[Tensor, ...]:
    new, sums = launch.forward(KernelState(*args[:5]), args[5], args[6], RuleOptions(*args[7:]))
    return *new, sums


@_forward.register_fake
def _forward_shapes(*args: Any) -> tuple[Tensor, ...]:
    new, sums = launch.forward_outputs(KernelState(*args[:5]))
    return *new, sums


@torch.library.custom_op(
    "memmods::access_backward",
    mutates_args=(),
    schema=f"(Tensor[] d_new, Tensor[] saved, Tensor? present, {_RULE})"
    " -> (Tensor, Tensor, Tensor, Tensor, Tensor)",
)
def _backward(
    d_new: list[Tensor], saved: list[Tensor], present: Tensor | None, *rule: Any
) -> tuple[Tensor, ...]:
    return launch.backward(KernelState(*d_new), saved, present, RuleOptions(*rule))


@_backward.register_fake
def _backward_shapes(
    d_new: list[Tensor], saved: list[Tensor], present: Tensor | None, *rule: Any
) -> tuple[Tensor, ...]:
    return launch.backward_outputs(KernelState(*d_new), saved[5], present)


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    ctx.rule = RuleOptions(*inputs[7:])
    ctx.save_for_backward(*inputs[:6], output[5], inputs[6])
    ctx.mark_non_differentiable(output[5])
    ctx.set_materialize_grads(False)  # or every step would launch a fill of zeros for the sums


def _differentiate(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
    *saved, present = ctx.saved_tensors
    old, no_gradient = KernelState(*saved[:5]), [None] * (1 + len(ctx.rule))
    d_new = [
        part.new_zeros(part.shape) if grad is None else grad
        for part, grad in zip(old, grads[:5], strict=True)
    ]
    if needs_reference(d_new):

        def reference(*inputs: Tensor) -> tuple[Tensor, ...]:
            state = PoolState._make([*inputs[:5], old.free[..., :0]])
            with torch.autocast(old.pool.device.type, enabled=False):
                return access(state, inputs[5], present, *ctx.rule.reference())[0][:5]

        return *reference_gradients(reference, saved[:6], d_new), *no_gradient
    d_pools, d_read, *d_rest = _backward(d_new, saved, present, *ctx.rule)
    d_pool, d_free = d_pools.split_with_sizes([old.pool.numel(), old.free.numel()])
    d_read = None if present is None else d_read
    return d_pool.view_as(old.pool), d_free.view_as(old.free), d_read, *d_rest, *no_gradient


_forward.register_autograd(_differentiate, setup_context=_save)
