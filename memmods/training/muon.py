"""Muon (Jordan et al. 2024): momentum whose singular values are all brought near 1.

:class:`torch.optim.Muon` multiplies in bfloat16, which is 30 times slower on a CPU without
instructions for it. This takes the same step in the weights' own precision.
"""

from collections.abc import Iterable

import torch
from torch import Tensor

from memmods.backends.linear import linear, summed_outer

MOMENTUM = 0.9
ROUNDS, QUINTIC = 5, (3.4445, -4.775, 2.0315)  # of the Newton-Schulz iteration
ADAM_RMS = 0.2  # the usual size of AdamW's step, so that one learning rate serves both


def orthogonalised(matrix: Tensor) -> Tensor:
    """The same singular vectors, with all but the faintest singular values near 1."""
    if matrix.shape[0] < matrix.shape[1]:
        return orthogonalised(matrix.T).T
    a, b, c = QUINTIC
    matrix = (matrix / matrix.norm().clamp(min=1e-7)).contiguous()
    for _ in range(ROUNDS):
        gram = summed_outer(matrix, matrix)
        factor = torch.addmm(gram, gram, gram, beta=b, alpha=c)
        matrix = linear(matrix, factor).add_(matrix, alpha=a)
    return matrix


class Muon(torch.optim.Optimizer):
    """Steps weight matrices by their orthogonalised Nesterov momentum, with decoupled decay."""

    def __init__(self, matrices: Iterable[Tensor], lr: float, weight_decay: float) -> None:
        super().__init__([{"params": list(matrices)}], {"lr": lr, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        for weight in group["params"]:
            if weight.grad is None:
                continue
            if not (state := self.state[weight]):
                state["momentum"] = torch.zeros_like(weight)
            momentum = state["momentum"].lerp_(weight.grad, 1 - MOMENTUM)
            update = orthogonalised(weight.grad.lerp(momentum, MOMENTUM))
            weight.mul_(1 - group["lr"] * group["weight_decay"])
            weight.sub_(update, alpha=group["lr"] * ADAM_RMS * max(weight.shape) ** 0.5)
