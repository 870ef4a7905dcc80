"""``access`` as one kernel, for use under any controller."""

from typing import Any

import torch
from torch import Tensor

from memmods.ops.access import Bank, access
from memmods.ops.cpu.calls import call, needs_reference, reference_gradients, shape, writable
from memmods.ops.heads import Rules


def fused_access(bank: Bank, commands: Tensor, present: Tensor | None, rules: Rules) -> Bank:
    """The bank that ``access`` returns."""
    return Bank(*_Step.apply(rules, present, commands, *bank))


class _Step(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, rules: Rules, present: Tensor | None, commands: Tensor, *old: Tensor
    ) -> tuple[Tensor, ...]:
        new = [part.new_empty(part.shape) for part in old]
        ctx.rules, ctx.sizes = rules, shape(Bank(*old), rules)
        call("step_forward", ctx.sizes, *old, commands, present, *new)
        # The backward pass reads only the new `free` and write weights.
        ctx.save_for_backward(*old, commands, present, None, new[1], None, None, new[4])
        return tuple(new)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        saved = ctx.saved_tensors
        *old, commands, present = saved[:7]
        if needs_reference(grads):

            def reference(commands: Tensor, *bank: Tensor) -> Bank:
                return access(Bank(*bank), commands, present, ctx.rules)[0]

            return None, None, *reference_gradients(reference, [commands, *old], grads)
        d_old, d_commands = writable(grads), commands.new_empty(commands.shape)
        call("step_backward", ctx.sizes, *saved, *d_old, d_commands)
        return None, None, d_commands, *d_old
