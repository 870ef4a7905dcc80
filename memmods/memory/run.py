"""A layer's pass over checked inputs: project, loop by the fastest means, merge."""

from functools import partial
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from memmods.memory.chunks import run_in_chunks
from memmods.memory.controllers import CellController, GatedController
from memmods.memory.layout import Layout
from memmods.ops.access import Bank, access
from memmods.ops.dispatch import fast_access, fast_unroll
from memmods.ops.recurrence import Carry, Frames, Machine, unroll

if TYPE_CHECKING:
    from memmods.memory.base import Memory


def run(
    layer: "Memory", layout: Layout, carry: Carry, frames: Frames, trace: bool
) -> tuple[Carry, list[Tensor]]:
    """The last carry, and the output or the two traces, each of shape (time, rows, width)."""
    draws_random = layer.initial_pool == "random" or isinstance(layer.controller, CellController)
    return run_in_chunks(
        layer, partial(_run_chunk, layer, layout, trace), carry, frames, draws_random
    )


def _run_chunk(
    layer: "Memory", layout: Layout, trace: bool, carry: Carry, frames: Frames
) -> tuple[Carry, list[Tensor]]:
    controller, heads = layer.controller, layer.heads

    def present_only(rows: Tensor) -> Tensor:
        return rows if frames.present is None else rows.where(frames.present.flatten(1, 2), 0)

    def fresh() -> Bank:
        return layout.carry(layer.initial_state(layout.batch, layout.entities)).bank

    frames = frames._replace(x=controller.project(present_only(frames.x.flatten(1, 2))))
    result = None
    if not trace and isinstance(controller, GatedController):
        weights = controller.loop_weights(), (heads.weight, heads.bias)
        result = fast_unroll(*weights, heads.rules, carry, frames)
    if result is None:
        machine = Machine(controller, heads, heads.rules, access if trace else fast_access)
        result = unroll(machine, carry, frames, fresh, trace)
    carry, first, second = result
    if trace:
        outputs = [first.flatten(1, 2).flatten(2), second.flatten(1, 2)]
    else:
        outputs = [layer.merge(torch.cat([first.flatten(1, 2), second], 2))]
    return carry, [present_only(rows) for rows in outputs]
