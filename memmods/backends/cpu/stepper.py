"""The PyTorch side of ``frame``. Every line here is paid for at each step of a stream."""

import functools
import math
import threading
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from memmods.backends.base import RuleOptions
from memmods.backends.cpu import INSTALLED
from memmods.backends.cpu.config import config_of
from memmods.backends.cpu.launch import call, compiled, step_scratch
from memmods.backends.modes import kernels_are_off, plain_addresses
from memmods.ops.priority import LAGS, PriorityAddressing

MOST_WORK = 6_000_000
"""Multiply-adds beyond which matrix products over all rows repay the calls that start them."""

MOST_ROWS = 64


class Sizes(NamedTuple):
    """All that the shapes of a layer's weights and state depend on."""

    key_strength: bool
    conflict_normalisation: bool
    input: int
    inner: int
    output: int
    slots: int
    slot_size: int
    heads: int
    hidden: int
    cell: int


class Plan(NamedTuple):
    """What all calls with the same sizes share. Its scratch belongs to one thread."""

    config: tuple[int, ...]
    table: Any  # for the weights, x, the state, the mask, y, the next state and the scratch
    shapes: list[tuple[int, ...] | None]  # what the weights must have
    everyone: Tensor
    scratch: list[Tensor]


def may_fuse_step() -> bool:
    """Whether it is worth gathering the arguments of :func:`fused_step`."""
    return INSTALLED and not (
        torch.is_grad_enabled() or torch.is_autocast_enabled("cpu") or kernels_are_off()
    )


def fused_step(
    sizes: Sizes,
    groups: tuple[int, int],
    weights: Sequence[Tensor | None],
    x: Tensor,
    state: Sequence[Tensor],
    present: Tensor | None,
) -> tuple[Tensor, list[Tensor]] | None:
    """The output and the next state, or ``None`` if the kernel cannot or should not run.

    ``groups`` counts the pools and the writers of each. ``weights`` are in the order of ``frame``.
    The shapes of the other arguments have been checked.
    """
    plan = _plan(sizes, *groups, threading.get_ident())
    if plan is None:
        return None
    x, flags = x.contiguous(), plan.everyone if present is None else present.float().contiguous()
    addresses = plain_addresses([*weights, x, *state, flags])
    if addresses is None or [w if w is None else w.shape for w in weights] != plan.shapes:
        return None
    y, new = x.new_empty(*x.shape[:-1], sizes.output), list(map(torch.empty_like, state))
    addresses += map(Tensor.data_ptr, (y, *new))
    plan.table[: len(addresses), 0] = addresses
    call(compiled("frame", True), plan.config, plan.table)
    return y, new


@functools.lru_cache(64)
def _plan(s: Sizes, pools: int, writers: int, thread: int) -> Plan | None:
    rule, rows = RuleOptions("priority", *s[:2]), pools * writers
    width, read = rule.columns(s.slot_size, s.heads)["width"], s.heads * s.slot_size
    gates, joined = (4 if s.cell else 3) * s.hidden, read + (s.hidden or s.input)
    steps = PriorityAddressing.input_steps
    weights: list[Any] = [(LAGS,), (width, s.input), (width,), (steps, width)]
    weights += [(s.inner, joined), (s.inner,), (s.output, s.inner), (s.output,)]
    cell = [(gates, s.input), (gates,), (gates, read), (gates, s.hidden)]
    weights += [*cell, None if s.cell else (gates,), (width, s.hidden)] if s.hidden else [None] * 6
    work = rows * sum(math.prod(shape) for shape in weights if shape)
    if not 0 < rows <= MOST_ROWS or (rows > 1 and work > MOST_WORK):
        return None
    by_slot, by_writer = (pools, 1, s.slots), (pools, writers)
    state: list[Any] = [(pools, s.slots, s.slot_size), by_slot, (rows, s.hidden), (rows, s.cell)]
    state += [(*by_writer, read), (*by_writer, s.heads, s.slots), (*by_writer, s.slots), by_slot]
    state += [(rows, steps - 1, width), None]
    config = config_of(rule, s.slots, s.slot_size, s.heads)
    work_shapes, one_state = step_scratch(config, writers, width)
    spare = *work_shapes, one_state, (writers, width), (3, 4 * s.hidden), (joined,), (s.inner,)
    everyone = torch.ones(rows, dtype=torch.float32, device="cpu")
    scratch = [everyone.new_empty(shape) for shape in spare]
    shapes = [*weights, (rows, s.input), *state, (rows,), (rows, s.output), *state, *spare]
    table = np.array([(0, *(shape or ()), 0, 0, 0, 0)[:5] for shape in shapes], np.int64)
    table[-len(scratch) :, 0] = [part.data_ptr() for part in scratch]
    return Plan(tuple(config), table, weights, everyone, scratch)
