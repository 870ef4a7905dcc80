"""Run a kernel over a batch of pools."""

import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import torch
from torch import Tensor

from memmods.ops.fused.build import compiled
from memmods.ops.fused.shape import LANES, PANEL, WORK_ROWS, WORK_TABLES, shape_fields, vectors
from memmods.ops.heads import Rules

GROUP_ROWS = 48
"""Rows that go through all steps together: enough for a good product, few enough to cache."""

THREAD_WORK = 4_000_000
"""Multiply-adds that repay starting a thread."""


def bank_shape(rules: Rules, pool: Tensor, writers: int) -> tuple[int, int, int]:
    """The shape of one pool's bank, as ``banks`` lays it out."""
    _, slots, size = pool.shape
    return size + 1 + writers * (rules.read_heads + 1), vectors(slots), LANES


def launch(name: str, rules: Rules, inputs: Sequence[Tensor], *rest: Sequence[Tensor]) -> None:
    """Run a kernel of ``loops``. All tensors are contiguous float32, and a carry comes last."""
    (x, _, read_weight, hidden_weight, _, head_weight, _), (pool, _, read, *_) = inputs, rest[-1]
    (pools, slots, size), writers = pool.shape, read.shape[1]
    kernel, shape, tensors = compiled(name), shape_fields(rules, slots, size), (inputs, *rest)
    bank, group = bank_shape(rules, pool, writers), min(pools, -(-GROUP_ROWS // writers))
    weights = [weight.shape for weight in (read_weight, hidden_weight, head_weight)]
    shapes = [
        (WORK_TABLES, size, *bank[1:]),
        (WORK_ROWS, *bank[1:]),
        (3, (vectors(head_weight.shape[0] or x.shape[2]) + 1) * LANES),
        (group, *bank),
        (2, group * writers, hidden_weight.shape[0]),
        *(
            (-(-columns // PANEL), inner, 2, LANES)
            for columns, inner in (w if name == "forward" else reversed(w) for w in weights)
        ),
    ]

    def run(start: int, stop: int) -> None:
        scratch = [x.new_empty(part) for part in shapes]
        # Sharp addresses are full of subnormal numbers, which are slow on x86.
        flushing = sys.float_info.min / 2 == 0
        torch.set_flush_denormal(True)
        try:
            kernel(shape, start, stop, *map(_described, (scratch, *tensors)))
        finally:
            torch.set_flush_denormal(flushing)

    work = x.shape[0] * x.shape[1] * (hidden_weight.numel() + 16 * slots * size)
    threads = max(1, min(torch.get_num_threads(), pools, work // THREAD_WORK))
    if threads == 1:
        return run(0, pools)
    bounds = [pools * thread // threads for thread in range(threads + 1)]
    with ThreadPoolExecutor(threads) as executor:
        list(executor.map(run, bounds[:-1], bounds[1:]))


def _described(tensors: Sequence[Tensor]) -> tuple[tuple[int, ...], ...]:
    return tuple([(tensor.data_ptr(), *tensor.shape) for tensor in tensors])
