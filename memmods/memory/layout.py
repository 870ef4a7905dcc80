"""Between the caller's sequences, padded or packed, and the loop's (time, pools, writers)."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence, pad_packed_sequence

from memmods.memory.state import MemoryState
from memmods.ops import PoolState
from memmods.ops.recurrence import Carry, Inputs


class Layout(NamedTuple):
    """How the entities of a batch are grouped into pools."""

    batch: int
    entities: int
    shared: bool

    @property
    def groups(self) -> tuple[int, int]:
        """The number of pools, and of writers to each."""
        return (self.batch, self.entities) if self.shared else (self.batch * self.entities, 1)

    @property
    def pool_axes(self) -> tuple[int, ...]:
        """The axes of a state's pool that come before its slots."""
        return (self.batch,) if self.shared else (self.batch, self.entities)

    def carry(self, state: MemoryState) -> Carry:
        """The state as the loop wants it."""
        pool, free, hidden, cell, *own, age, recent, pending = state
        if not self.shared:
            pool, free, age = (part.flatten(0, 1) for part in (pool, free, age))
            *own, pending = (part.flatten(0, 1).unsqueeze(1) for part in (*own, pending))
        readout, reading, writing = own
        memory = PoolState(pool, free.unsqueeze(1), readout, reading, writing, age.unsqueeze(1))
        return Carry(
            memory, hidden.flatten(0, 1), cell.flatten(0, 1), recent.flatten(0, 1), pending
        )

    def state(self, carry: Carry) -> MemoryState:
        """The inverse of :meth:`carry`."""
        (pool, free, *own, age), hidden, cell, recent, pending = carry
        axes, free, age = (self.batch, self.entities), free.squeeze(1), age.squeeze(1)
        if not self.shared:
            pool, free, age = (part.unflatten(0, axes) for part in (pool, free, age))
            *own, pending = (part.squeeze(1).unflatten(0, axes) for part in (*own, pending))
        hidden, cell, recent = (part.unflatten(0, axes) for part in (hidden, cell, recent))
        return MemoryState._make([pool, free, hidden, cell, *own, age, recent, pending])

    def inputs(self, x: Tensor, mask: Tensor | None, reset: Tensor | None) -> Inputs:
        """From time-first arguments. ``x`` keeps its shape, (time, batch, entities, input_size)."""
        present, reset_writers = self._flags(mask), self._flags(reset)
        reset_pools = reset_writers
        if self.shared and reset is not None:
            reset_pools = reset[:, :, None, None] if reset.dim() == 2 else None
        return Inputs(x, present, reset_writers, reset_pools)

    def _flags(self, flags: Tensor | None) -> Tensor | None:
        if flags is None:
            return None
        if flags.dim() == 2:
            flags = flags.unsqueeze(2).expand(-1, -1, self.entities)
        return flags.reshape(flags.shape[0], *self.groups, 1)


def backwards(inputs: Inputs) -> Inputs:
    """The inputs of the reverse direction, which restarts as it enters an episode from its end."""
    x, present, *resets = (part if part is None else part.flip(0) for part in inputs[:4])
    resets = [r if r is None else torch.cat([torch.zeros_like(r[:1]), r[:-1]]) for r in resets]
    return Inputs._make([x, present, *resets, None])


def unpack(packed: PackedSequence) -> tuple[Tensor, Tensor]:
    """The padded batch, time first and in the caller's order, and its (time, batch) mask."""
    x, lengths = pad_packed_sequence(packed)
    return x, (torch.arange(len(x))[:, None] < lengths).to(x.device)


def repack(y: Tensor, mask: Tensor, like: PackedSequence) -> PackedSequence:
    """Pack ``y`` in the order of ``like``, so that their ``data`` rows correspond."""
    if like.sorted_indices is not None:
        y, mask = y[:, like.sorted_indices], mask[:, like.sorted_indices]
    return PackedSequence(y[mask], like.batch_sizes, like.sorted_indices, like.unsorted_indices)
