"""Reading and writing a pool, given weights over its slots."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import threshold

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
        - age: (pools, 1, slots), 1 for a slot written in the last step; or of width 0
    """

    pool: Tensor
    free: Tensor
    readout: Tensor
    read_weights: Tensor
    write_weights: Tensor
    age: Tensor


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
        weights, result: (..., writers, slots)

    >>> normalise_conflicts(torch.tensor([[[1.0, 0.0], [1.0, 0.0]]]))
    tensor([[[0.5000, 0.0000],
             [0.5000, 0.0000]]])
    """
    return weights * (weights * (weights.sum(-2, keepdim=True) + WEIGHT_FLOOR).reciprocal())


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


def grow_older(age: Tensor, weights: Tensor, present: Tensor | None) -> Tensor:
    """The age of each slot after a step. A pool with no writer present does not age."""
    older = (age.detach().round() + 1).masked_fill(weights.sum(1, keepdim=True) > 0.5, 1)
    return (
        older
        if present is None
        else older.where(present.any(1, keepdim=True), age.detach().round())
    )
