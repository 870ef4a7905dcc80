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
        """Time-first inputs. ``x`` stays a view, of shape (time, batch, entities, input_size)."""
        present, reset_writers = self._flags(mask), self._flags(reset)
        reset_pools = reset_writers
        if self.shared and reset is not None:
            reset_pools = reset.T[:, :, None, None] if reset.dim() == 2 else None
        return Inputs(x.transpose(0, 1), present, reset_writers, reset_pools)

    def batch_first(self, rows: Tensor) -> Tensor:
        """From (time, rows, ...) to (batch, time, entities, ...)."""
        return rows.unflatten(1, (self.batch, self.entities)).transpose(0, 1).contiguous()

    def _flags(self, flags: Tensor | None) -> Tensor | None:
        if flags is None:
            return None
        if flags.dim() == 2:
            flags = flags.unsqueeze(2).expand(-1, -1, self.entities)
        return flags.transpose(0, 1).reshape(flags.shape[1], *self.groups, 1)


def unpack(packed: PackedSequence) -> tuple[Tensor, Tensor]:
    """The padded batch, batch first and in the caller's order, and its (batch, time) mask."""
    x, lengths = pad_packed_sequence(packed, batch_first=True)
    return x, (torch.arange(x.shape[1]) < lengths[:, None]).to(x.device)


def repack(y: Tensor, mask: Tensor, like: PackedSequence) -> PackedSequence:
    """Pack ``y`` in the order of ``like``, so that their ``data`` rows correspond."""
    if like.sorted_indices is not None:
        y, mask = y[like.sorted_indices], mask[like.sorted_indices]
    data = y.transpose(0, 1)[mask.T]
    return PackedSequence(data, like.batch_sizes, like.sorted_indices, like.unsorted_indices)
