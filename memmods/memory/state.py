"""What a memory carries from step to step, and what it can report about a run."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

_EMPTY = torch.empty(0, device="cpu")


class MemoryState(NamedTuple):
    """Everything a memory layer remembers. Layers return a new state and never change one.

    A part that the layer lacks is empty: ``cell`` for a GRU, ``hidden`` too for
    ``controller=None``, the last three under the older rules, ``pending`` without a ``chunk_size``,
    and the last read and write with one. Input without an entity axis has a state with one entity.
    In a stack, every part has an axis of ``num_layers * directions`` after the batch.

    Shapes:
        - pool: (batch, slots, slot_size) if shared, else (batch, entities, slots, slot_size)
        - free: the shape of ``pool`` less its last axis; 1 for a slot never written, 0 at best
        - hidden, cell: (batch, entities, hidden_size); ``hidden`` is the controller's output
        - readout: (batch, entities, read_heads * slot_size), the last read
        - read_weights: (batch, entities, read_heads, slots)
        - write_weights: (batch, entities, slots)
        - age: the shape of ``free``; 1 for a slot written in the last step
        - recent: (batch, entities, 3, width), the heads' last outputs, for the convolution
        - pending: (batch, entities, chunk_size, slot_size + 2), the writes of an unfinished chunk

    >>> from memmods import SharedAddressedMemory
    >>> state = SharedAddressedMemory(8, 16).initial_state(batch=4, entities=3)
    >>> state.detach().index_select([0, 0]).pool.shape
    torch.Size([2, 128, 16])
    """

    # No name may begin another, or torch.export garbles its guards.
    pool: Tensor
    free: Tensor
    hidden: Tensor
    cell: Tensor
    readout: Tensor
    read_weights: Tensor
    write_weights: Tensor
    age: Tensor = _EMPTY
    recent: Tensor = _EMPTY
    pending: Tensor = _EMPTY

    def detach(self) -> "MemoryState":
        """The same values, cut from the graph, as truncated backpropagation needs."""
        return MemoryState(*(part.detach() for part in self))

    def to(self, *args: Any, **kwargs: Any) -> "MemoryState":
        """The state on another device or in another dtype, as :meth:`torch.Tensor.to`."""
        return MemoryState(*(part.to(*args, **kwargs) for part in self))

    def index_select(self, rows: Tensor | Sequence[int]) -> "MemoryState":
        """The state of the given batch rows, which may repeat."""
        index = torch.as_tensor(rows, device=self.pool.device)
        return MemoryState(*(x.index_select(0, index) if x.dim() > 1 else x for x in self))


class MemoryTrace(NamedTuple):
    """Where each entity read and wrote at each step; zero where it was absent.

    ``read`` sums to at most one over slots, and to less where a read found nothing. ``write`` is
    the weight with which the write was applied, so it too sums to at most one. With a
    ``chunk_size``, the slots are followed by the places in which a chunk's writes wait. A stack's
    trace has an axis of ``num_layers * directions`` after the batch.

    Shapes:
        - read: (batch, time, entities, read_heads, slots)
        - write: (batch, time, entities, slots)
    """

    read: Tensor
    write: Tensor


torch.serialization.add_safe_globals([MemoryState, MemoryTrace])  # so that torch.load opens them
