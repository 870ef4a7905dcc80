"""A differentiable function of tensors as two CUDA graphs, one for each pass.

Arguments are copied in and results out, so the caller may keep any number of calls waiting for
their backward pass. Only the last has its activations; an earlier one is run again.
"""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.graph import saved_tensors_hooks

from memmods.backends.graphs import Graphs, cloned, graphs_of, settings_of
from memmods.backends.modes import (
    needs_reference,
    reference_gradients,
    saving_is_hooked,
    unreadable,
)

Function = Callable[..., Sequence[Tensor]]


def replayed_with_gradients(
    module: nn.Module, key: Hashable, function: Function, *tensors: Tensor
) -> Sequence[Tensor]:
    """``function(*tensors)``, which may depend on nothing else but what ``key`` names."""
    wanted = [torch.is_grad_enabled() and x.requires_grad for x in tensors]
    graphs, kind = graphs_of(module, tensors[0].device), tensors[0].device.type
    casting = torch.get_autocast_dtype(kind), torch.is_autocast_enabled(kind), False
    # It takes one path whether it is captured or not, and also if a backward pass runs it again.
    function = unreadable()(torch.autocast(kind, *casting)(function))
    key = key, *settings_of(tensors), *wanted
    passes = graphs.find(key, partial(Passes, graphs, function, tensors, wanted))
    # A checkpoint expects to save the same tensors again, though a capture has come between.
    if any(wanted) and (passes or saving_is_hooked()):
        return _Replay.apply(passes, function, *tensors)
    return passes.forward(tensors) if passes else function(*tensors)


class Passes:
    """The two graphs, and the tensors that they read and write."""

    def __init__(
        self, graphs: Graphs, function: Function, tensors: Sequence[Tensor], wanted: list[bool]
    ) -> None:
        self.memory, self.inputs = graphs.memory, cloned(tensors)
        leaves = [x.detach().requires_grad_(w) for x, w in zip(self.inputs, wanted, strict=True)]

        def backward(outputs: Sequence[Tensor]) -> list[Tensor | None]:
            with torch.autocast(leaves[0].device.type, enabled=False):
                ends, starts = ([x for x in xs if x.requires_grad] for xs in (outputs, leaves))
                found = iter(torch.autograd.grad(ends, starts, self.grads, allow_unused=True))
            return [next(found) if want else None for want in wanted]

        with saved_tensors_hooks(Tensor.detach, Tensor.detach), self.memory.lock:
            outputs = function(*leaves)  # libraries compile and allocate
            self.differentiable = [x.requires_grad for x in outputs]
            self.grads = cloned([x for x in outputs if x.requires_grad])
            if self.grads:
                backward(outputs)
            del outputs
            self.first, outputs = self.memory.capture(partial(function, *leaves))
            if self.grads:
                self.second, self.results = self.memory.capture(partial(backward, outputs))
        self.outputs = [x.detach() for x in outputs]

    @torch.no_grad()
    def forward(self, tensors: Sequence[Tensor], call: object = None) -> list[Tensor]:
        with self.memory.lock:
            torch._foreach_copy_(self.inputs, list(tensors))
            self.memory.replay(self.first, call)
            return cloned(self.outputs)

    def backward(
        self, tensors: Sequence[Tensor], grads: Sequence[Tensor], call: object
    ) -> list[Tensor | None]:
        given = [grad for grad, flag in zip(grads, self.differentiable, strict=True) if flag]
        with self.memory.lock:
            if self.memory.holder is not call:
                self.forward(tensors)
            torch._foreach_copy_(self.grads, given)
            self.memory.replay(self.second)
            return cloned(self.results)


class _Replay(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, passes: Passes | None, function: Function, *tensors: Tensor) -> Any:
        ctx.passes, ctx.function, ctx.call = passes, function, object()
        ctx.save_for_backward(*tensors)
        if passes is None:
            return tuple(cloned(function(*tensors)))
        outputs = passes.forward(tensors, ctx.call)
        pairs = zip(outputs, passes.differentiable, strict=True)
        ctx.mark_non_differentiable(*(x for x, flag in pairs if not flag))
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        if ctx.passes is None or needs_reference(grads):
            return None, None, *reference_gradients(ctx.function, ctx.saved_tensors, grads)
        return None, None, *ctx.passes.backward(ctx.saved_tensors, grads, ctx.call)
