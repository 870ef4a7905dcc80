"""Linear layers that multiply by oneDNN on a CPU with AVX-512, still in float32.

PyTorch's default, MKL, leaves half of an AMD processor's vector width unused.
"""

from typing import Any

import torch
from torch import Tensor, nn

from memmods.backends.modes import plain
from memmods.ops.recurrence import autocasting

WIDE_VECTORS = (
    torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"
)

LEAST_WORK = 1_500_000
"""Multiply-adds that repay the cost of a call."""

LEAST_WIDTH = 64
"""A weight gradient narrower than this does not repay transposing its rows."""


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """:func:`torch.nn.functional.linear`."""
    if not _suits(x, weight, bias) or x.numel() * len(weight) < LEAST_WORK:
        return nn.functional.linear(x, weight, bias)
    return (_Linear.apply if torch.is_grad_enabled() else _product)(x, weight, bias)


def summed_outer(a: Tensor, b: Tensor) -> Tensor:
    """The outer products of the last axes, summed over all others: a weight's gradient."""
    a, b = a.flatten(0, -2), b.flatten(0, -2)
    if min(a.shape[1], b.shape[1]) < LEAST_WIDTH:
        return a.T @ b
    # The first factor is copied, so it should be the smaller.
    return linear(a.T, b.T) if a.shape[1] <= b.shape[1] else linear(b.T, a.T).T


class Linear(nn.Linear):
    """:class:`torch.nn.Linear`, by way of :func:`linear`."""

    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)


def _suits(x: Tensor, *weights: Tensor | None) -> bool:
    return WIDE_VECTORS and plain(x, *weights) and x.dim() > 1 and not autocasting(x)


def _product(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    weight = weight if weight.T.is_contiguous() else weight.contiguous()
    bias = None if bias is None else bias.contiguous()
    return torch.ops.mkldnn._linear_pointwise.default(x, weight, bias, "none", [], "")


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        return _product(x, weight, bias).detach()  # no view, so activations can work in place

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), wanted = ctx.saved_tensors, ctx.needs_input_grad
        with torch.autocast("cpu", enabled=False):
            return (
                linear(grad, weight.T) if wanted[0] else None,
                summed_outer(grad, x) if wanted[1] else None,
                grad.flatten(0, -2).sum(0) if wanted[2] else None,
            )
