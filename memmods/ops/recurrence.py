"""The step that both layers share, controller included, and the loop over it.

A shared memory has one pool per batch row, with every entity as a writer. A per-entity memory has
one pool per entity, with one writer. The controller sees ``rows = pools * writers``.
"""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import torch
from torch import Tensor

from memmods.ops.access import access, check_interface
from memmods.ops.addressing import Addressing
from memmods.ops.pool import PoolState

Access = Callable[
    [PoolState, Tensor, Tensor | None, Addressing, bool], tuple[PoolState, Tensor | None]
]


class Carry(NamedTuple):
    """A state inside the loop. A part that a layer lacks has width 0.

    Shapes:
        hidden, cell: (rows, width)
        recent: (rows, steps, width), what the convolution before the loop has last seen
        pending: (pools, writers, chunk size, width), the writes that ``chunked`` has not committed
    """

    memory: PoolState
    hidden: Tensor
    cell: Tensor
    recent: Tensor
    pending: Tensor


class Inputs(NamedTuple):
    """The inputs of a run, time first.

    Shapes:
        x: (time, rows, width) by the time it reaches :func:`unroll`
        present, reset: (time, pools, writers, 1), or None
        reset_pool: (time, pools, 1, 1), or None
        interface: (time, rows, width), what the interface vector takes from no state; or None
    """

    x: Tensor
    present: Tensor | None = None
    reset: Tensor | None = None
    reset_pool: Tensor | None = None
    interface: Tensor | None = None


class Step(NamedTuple):
    """The parts of a step.

    ``controller`` maps a frame, the last read, hidden and cell to the query and the next cell.
    ``heads`` maps the query to the rest of the interface vector. Both are ``None`` if the layer has
    no recurrent controller. A backend may replace ``access``.
    """

    controller: Callable[[Tensor, Tensor, Tensor, Tensor], tuple[Tensor, Tensor]] | None
    heads: Callable[[Tensor], Tensor] | None
    addressing: Addressing
    conflict_normalisation: bool
    access: Access = access


def autocasting(x: Tensor) -> bool:
    """Whether autocast is on for the device of ``x``."""
    return not x.is_meta and torch.is_autocast_enabled(x.device.type)


def full_precision(x: Tensor) -> AbstractContextManager[Any]:
    """A context without autocast. Rounding in a pool would add up over a long sequence."""
    return torch.autocast(x.device.type, enabled=False) if autocasting(x) else nullcontext()


def advance(
    step: Step, carry: Carry, frame: Tensor, present: Tensor | None, given: Any
) -> tuple[Carry, Tensor, Tensor | None]:
    """One step. Returns the next carry, the query and the applied write weights."""
    memory, hidden, cell, *_ = carry
    query, interface = hidden, given
    if step.controller is not None and step.heads is not None:
        query, new_cell = step.controller(frame, memory.readout.flatten(0, 1), hidden, cell)
        interface = step.heads(query)
        check_interface(
            interface, step.addressing, memory.pool.shape[2], memory.read_weights.shape[2]
        )
        interface = interface if given is None else interface + given
        query, new_cell = query.to(hidden.dtype), new_cell.to(hidden.dtype)
        rows = None if present is None else present.flatten(0, 1)
        hidden = query if rows is None else torch.where(rows, query, hidden)
        cell = new_cell if rows is None else torch.where(rows, new_cell, cell)
    interface = interface.to(hidden.dtype).unflatten(0, memory.readout.shape[:2])
    with full_precision(interface):
        memory, applied = step.access(
            memory, interface, present, step.addressing, step.conflict_normalisation
        )
    return carry._replace(memory=memory, hidden=hidden, cell=cell), query, applied


def restart(carry: Carry, initial: Carry, writers: Tensor, pools: Tensor | None) -> Carry:
    """Take the flagged writers' own state, and the flagged pools, from ``initial``."""
    rows = writers.flatten(0, 1)
    flags = pools, pools, writers, writers.unsqueeze(-1), writers, pools, rows, rows
    parts = zip(flags, (*initial.memory, *initial[1:3]), (*carry.memory, *carry[1:3]), strict=True)
    *memory, hidden, cell = (old if at is None else new.where(at, old) for at, new, old in parts)
    return carry._replace(memory=PoolState(*memory), hidden=hidden, cell=cell)


def unroll(
    step: Step,
    carry: Carry,
    inputs: Inputs,
    initial: Callable[[], Carry] | None = None,
    trace: bool = False,
    advance: Callable[..., tuple[Carry, Tensor, Tensor | None]] = advance,
) -> tuple[Carry, Tensor, Tensor]:
    """Run every frame. Returns the last carry, the reads and the queries.

    ``initial`` supplies the state after a reset. With ``trace``, the read and write weights take
    the place of the reads and queries. All of these are arbitrary where a writer is absent.

    Shapes:
        reads: (time, pools, writers, heads * size)
        queries: (time, rows, width)
        read weights: (time, pools, writers, heads, slots)
        write weights: (time, pools, writers, slots)
    """
    steps = inputs.x.shape[0]
    columns: list[Any] = [[None] * steps if part is None else part.unbind() for part in inputs]
    first, second = [], []
    for frame, present, writers, pools, given in zip(*columns, strict=True):
        if initial is not None and writers is not None:
            carry = restart(carry, initial(), writers, pools)
        carry, query, applied = advance(step, carry, frame, present, given)
        first.append(carry.memory.read_weights if trace else carry.memory.readout)
        second.append(applied if trace and applied is not None else query)
    return carry, torch.stack(first), torch.stack(second)


def split_time(
    tensors: Iterable[Tensor | None], length: int | list[int], dim: int
) -> list[tuple[Any, ...]]:
    """Cut tensors along their time axis. With one ``length``, only the first piece may be shorter.

    >>> split_time([torch.arange(3), None], 2, dim=0)
    [(tensor([0]), None), (tensor([1, 2]), None)]
    """
    first: Any
    first, *rest = tensors
    if isinstance(length, int):
        whole, over = divmod(first.shape[dim] - 1, length)
        length = [over + 1] + [length] * whole
    columns = [[None] * len(length) if x is None else x.split(length, dim) for x in (first, *rest)]
    return list(zip(*columns, strict=True))
