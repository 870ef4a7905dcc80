"""One access to a memory: address, read and write. Every kernel is tested against this."""

import torch
from torch import Tensor

from memmods.ops.addressing import Addresses, Addressing, Writers
from memmods.ops.pool import PoolState, grow_older, normalise_conflicts, occupy, read, write


def access(
    state: PoolState,
    interface: Tensor,
    present: Tensor | None,
    addressing: Addressing,
    conflict_normalisation: bool,
) -> tuple[PoolState, Tensor]:
    """Read each pool as it stands, then apply the writes of all its writers at once.

    Returns the next state, and the weights with which the writes were applied.

    Shapes:
        interface: (pools, writers, width), laid out by ``addressing.widths``
        present: (pools, writers, 1), false for a writer that changes nothing; or None
        applied weights: (pools, writers, slots)
    """
    if state.pool.element_size() < 4:  # too narrow for WEIGHT_FLOOR, squared lengths and priorities
        wide = PoolState(*(part.float() for part in state))
        wide, applied = access(wide, interface.float(), present, addressing, conflict_normalisation)
        return PoolState(*(part.to(state.pool) for part in wide)), applied.to(state.pool)
    heads = addressing.split(interface, state.pool.shape[2], state.read_weights.shape[2])
    addresses = addressing(heads, state, Writers(present, conflict_normalisation))
    _check_addresses(addresses, state, addressing)
    reading, writing, erase, add, gate, free = addresses
    readout, applied = read(state.pool, reading), writing * gate
    if present is not None:
        applied = applied * present
        readout = torch.where(present, readout, state.readout)
        reading = torch.where(present.unsqueeze(-1), reading, state.read_weights)
        writing = torch.where(present, writing, state.write_weights)
    if conflict_normalisation:
        applied = normalise_conflicts(applied)
    if free is None:
        free = occupy(state.free, applied)
    elif present is not None:
        free = free.where(present.any(1, keepdim=True), state.free)
    age = grow_older(state.age, applied, present) if addressing.keeps_age else state.age
    return PoolState(
        write(state.pool, applied, erase, add), free, readout, reading, writing, age
    ), applied


def interface_width(addressing: Addressing, size: int, heads: int) -> int:
    """How many numbers the heads must give for each writer."""
    return sum(addressing.widths(size, heads).values())


def check_interface(interface: Tensor, addressing: Addressing, size: int, heads: int) -> None:
    """The heads may have been replaced, and a kernel reads their output through a raw pointer."""
    if interface.shape[-1] != (width := interface_width(addressing, size, heads)):
        raise ValueError(
            f"expected the heads to give {width} numbers for each entity, got "
            f"{interface.shape[-1]}; replace them only by a module of the same width"
        )


def _check_addresses(addresses: Addresses, state: PoolState, addressing: Addressing) -> None:
    """A rule of the user's could otherwise broadcast its way to a wrong result."""
    vector = (*state.readout.shape[:2], state.pool.shape[2])
    shapes = state.read_weights.shape, state.write_weights.shape, vector, vector
    for name, part, shape in zip(Addresses._fields, addresses[:4], shapes, strict=False):
        if part.shape != shape:
            raise ValueError(
                f"expected {name} of shape {tuple(shape)} from {type(addressing).__name__}, got "
                f"{tuple(part.shape)}; see memmods.ops.Addresses for the axes"
            )
