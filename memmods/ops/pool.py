"""Reading and writing a pool, given weights over its slots."""

from typing import NamedTuple

import torch
from torch import Tensor

WEIGHT_FLOOR = 2e-8
"""Added to a weight before it divides or enters a logarithm.

The ONNX exporter takes 1e-8 or less for zero, and would remove the addition.
"""


class PoolState(NamedTuple):
    """A batch of pools, and what each of their writers last did.

    Shapes:
        - pool: (pools, slots, size)
        - free: (pools, 1, slots), from 1 for a slot never written down to 0
        - readout: (pools, writers, heads * size)
        - read_weights: (pools, writers, heads, slots)
        - write_weights: (pools, writers, slots)
    """

    pool: Tensor
    free: Tensor
    readout: Tensor
    read_weights: Tensor
    write_weights: Tensor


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
