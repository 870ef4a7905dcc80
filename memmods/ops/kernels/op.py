"""The kernels as operators that autograd and ``torch.compile`` know."""

from typing import Any

import torch
from torch import Tensor

from memmods.ops.access import Bank, access
from memmods.ops.fallback import reference_gradients
from memmods.ops.heads import Rules
from memmods.ops.kernels import launch

_BANK = "Tensor pool, Tensor free, Tensor read, Tensor read_weights, Tensor write_weights"
_RULES = "int read_heads, str addressing, bool key_strength, bool conflict_normalisation"


def triton_access(bank: Bank, commands: Tensor, present: Tensor | None, rules: Rules) -> Bank:
    """The bank that ``access`` returns."""
    return Bank(*torch.ops.memmods.access(*bank, commands, present, *rules)[:5])


@torch.library.custom_op(
    "memmods::access",
    mutates_args=(),
    schema=f"({_BANK}, Tensor commands, Tensor? present, {_RULES})"
    " -> (Tensor, Tensor, Tensor, Tensor, Tensor, Tensor)",
)
def _forward(*args: Any) -> tuple[Tensor, ...]:
    new, sums = launch.forward(Bank(*args[:5]), args[5], args[6], Rules(*args[7:]))
    return *new, sums


@_forward.register_fake
def _forward_shapes(*args: Any) -> tuple[Tensor, ...]:
    new, sums = launch.forward_outputs(Bank(*args[:5]))
    return *new, sums


@torch.library.custom_op(
    "memmods::access_backward",
    mutates_args=(),
    schema=f"(Tensor[] d_new, Tensor[] saved, Tensor? present, {_RULES})"
    " -> (Tensor, Tensor, Tensor, Tensor, Tensor)",
)
def _backward(
    d_new: list[Tensor], saved: list[Tensor], present: Tensor | None, *rules: Any
) -> tuple[Tensor, ...]:
    return launch.backward(Bank(*d_new), saved, present, Rules(*rules))


@_backward.register_fake
def _backward_shapes(
    d_new: list[Tensor], saved: list[Tensor], present: Tensor | None, *rules: Any
) -> tuple[Tensor, ...]:
    return launch.backward_outputs(Bank(*d_new), saved[5], present)


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    ctx.rules = Rules(*inputs[7:])
    ctx.save_for_backward(*inputs[:6], output[5], inputs[6])
    ctx.mark_non_differentiable(output[5])
    ctx.set_materialize_grads(False)  # or every step would launch a fill of zeros for the sums


def _differentiate(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
    *saved, present = ctx.saved_tensors
    old, no_gradient = Bank(*saved[:5]), [None] * (1 + len(ctx.rules))
    d_new = [
        part.new_zeros(part.shape) if grad is None else grad
        for part, grad in zip(old, grads[:5], strict=True)
    ]
    if _needs_reference(d_new):

        def reference(*inputs: Tensor) -> Bank:
            with torch.autocast(old.pool.device.type, enabled=False):
                return access(Bank(*inputs[:5]), inputs[5], present, ctx.rules)[0]

        return *reference_gradients(reference, saved[:6], d_new), *no_gradient
    d_pools, d_read, *d_rest = _backward(d_new, saved, present, *ctx.rules)
    d_pool, d_free = d_pools.split_with_sizes([old.pool.numel(), old.free.numel()])
    d_read = None if present is None else d_read
    return d_pool.view_as(old.pool), d_free.view_as(old.free), d_read, *d_rest, *no_gradient


def _needs_reference(grads: list[Tensor]) -> bool:
    """Whether this backward pass is itself being differentiated or batched."""
    return (
        torch.is_grad_enabled()
        or torch._C._are_functorch_transforms_active()
        or any(torch._C._functorch.is_legacy_batchedtensor(grad) for grad in grads)
    )


_forward.register_autograd(_differentiate, setup_context=_save)
