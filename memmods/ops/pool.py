"""Reading and writing a pool, given weights over its slots."""

import torch
from torch import Tensor
from torch.nn.functional import threshold

from memmods.ops.addressing import WEIGHT_FLOOR


def read(pool: Tensor, weights: Tensor) -> Tensor:
    """Eq 11: the weighted sum of the slots, for each head.

    Shapes:
        pool: (pools, slots, size)
        weights: (pools, writers, heads, slots)
        result: (pools, writers, heads * size)
    """
    pools, writers, heads, _ = weights.shape
    return torch.bmm(weights.flatten(1, 2), pool).view(pools, writers, heads * pool.shape[2])


def normalise_conflicts(weights: Tensor) -> Tensor:
    """Eq 14: scale each weight by its share of all that hit the same slot.

    Shapes:
        weights, result: (pools, writers, slots)

    >>> normalise_conflicts(torch.tensor([[[1.0, 0.0], [1.0, 0.0]]]))
    tensor([[[0.5000, 0.0000],
             [0.5000, 0.0000]]])
    """
    return weights * (weights * (weights.sum(1, keepdim=True) + WEIGHT_FLOOR).reciprocal())


def write(pool: Tensor, weights: Tensor, erase: Tensor, add: Tensor) -> Tensor:
    """Eq 12 and 13, summed over writers.

    Shapes:
        pool, result: (pools, slots, size)
        weights: (pools, writers, slots)
        erase, add: (pools, writers, size)
    """
    by_slot = weights.mT
    return torch.baddbmm(pool.addcmul(pool, torch.bmm(by_slot, erase), value=-1), by_slot, add)


def occupy(free: Tensor, weights: Tensor) -> Tensor:
    """How free each slot is after a write. It ends at exactly 0, not at a slow subnormal number.

    Shapes:
        free, result: (pools, 1, slots)
        weights: (pools, writers, slots)
    """
    return threshold(free.addcmul(free, weights.sum(1, keepdim=True), value=-1), WEIGHT_FLOOR, 0.0)
