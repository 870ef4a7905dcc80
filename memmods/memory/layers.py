"""The two public layers."""

import torch
from torch import nn

from memmods.memory.base import Memory
from memmods.memory.core import InitialPool
from memmods.ops import Addressing


class SharedAddressedMemory(Memory):
    """A recurrent layer whose entities all read and write one pool (the paper's RelMem).

    What one entity writes, any entity of the same batch row can find by content from the next step
    on. No parameter depends on the number of entities or on their order.

    Args:
        input_size: Features of the input.
        hidden_size: Width of the controller and of the output MLP.
        num_layers: Layers in a stack. Each has its own pool, and each after the first adds its
            output to its input. They get copies of a controller or rule of your own.
        batch_first: ``False`` puts time before the batch in the input, flags and output.
        dropout: The probability of dropping an output of each layer but the last, in training.
        bidirectional: Give each layer a second memory that runs backwards in time. The output
            joins the two, forward first.
        slots: Vectors in a pool.
        slot_size: Length of each. Under the default rule, half is a key and half a value.
        output_size: Features of the output; ``hidden_size`` by default.
        read_heads: Independent reads per entity and step.
        chunk_size: Makes the layer parallel in time: this many steps compete for slots together.
            It then has no controller and reads by content alone. By default it goes step by step.
        controller: ``"lstm"``, ``"gru"``, ``None`` to use the input as the query, or a module
            called like ``nn.GRUCell`` or ``nn.LSTMCell``. Its input is ``[x, previous read]``, of
            width ``input_size + read_heads * slot_size``, and its state has width ``hidden_size``.
            ``"auto"`` is an LSTM here, a GRU per entity, and ``None`` with a ``chunk_size``.
        initial_pool: ``"fixed"`` starts every sequence from one pool, saved with the weights.
            ``"random"`` draws one per sequence, as the paper does. ``"random_in_training"`` is
            ``"fixed"`` in evaluation mode, which then repeats. Under the default rule, all are
            empty.
        addressing: ``"priority"`` lets a write supersede its key and displace the least valued
            slot. ``"allocating"`` fills free slots and never frees one. ``"paper"`` reads by
            content only and writes as a Neural Turing Machine does. An
            :class:`~memmods.ops.Addressing` object gives a rule of your own.
        key_strength: Learn how sharp a lookup by content is. ``False`` is Eq 15 as printed.
        conflict_normalisation: Divide a slot among the writers that aim at it (Eq 14). Without it,
            many writers can make the pool diverge.
        device: Where to create the weights.
        dtype: Their type.

    Shapes:
        - x: (batch, time, entities, input_size), or without the entity axis
        - output: (batch, time, entities, output_size), or without the entity axis
        - state.pool: (batch, slots, slot_size)

    >>> memory = SharedAddressedMemory(input_size=32, hidden_size=64)
    >>> y, state = memory(torch.randn(2, 10, 5, 32))
    >>> y.shape, state.pool.shape
    (torch.Size([2, 10, 5, 64]), torch.Size([2, 128, 16]))
    >>> y_next, state = memory.step(torch.randn(2, 5, 32), state)
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        *,
        batch_first: bool = True,
        dropout: float = 0.0,
        bidirectional: bool = False,
        slots: int = 128,
        slot_size: int = 16,
        output_size: int | None = None,
        read_heads: int = 1,
        chunk_size: int | None = None,
        controller: str | nn.Module | None = "auto",
        initial_pool: InitialPool = "fixed",
        addressing: str | Addressing = "priority",
        key_strength: bool = True,
        conflict_normalisation: bool = True,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(
            input_size,
            hidden_size,
            num_layers,
            batch_first=batch_first,
            dropout=dropout,
            bidirectional=bidirectional,
            shared=True,
            slots=slots,
            slot_size=slot_size,
            output_size=output_size,
            read_heads=read_heads,
            chunk_size=chunk_size,
            controller=controller,
            initial_pool=initial_pool,
            addressing=addressing,
            key_strength=key_strength,
            conflict_normalisation=conflict_normalisation,
            device=device,
            dtype=dtype,
        )


class PerEntityMemory(Memory):
    """A recurrent layer that gives each entity a pool of its own (the paper's EntMem).

    Entities share weights and nothing else. The arguments are those of
    :class:`SharedAddressedMemory`; with one writer to a pool, ``conflict_normalisation`` changes
    nothing.

    Shapes:
        - x: (batch, time, entities, input_size), or without the entity axis
        - output: (batch, time, entities, output_size), or without the entity axis
        - state.pool: (batch, entities, slots, slot_size)

    >>> memory = PerEntityMemory(input_size=32, hidden_size=64)
    >>> y, state = memory(torch.randn(2, 10, 32))  # in place of a batch-first nn.GRU
    >>> y.shape, state.pool.shape
    (torch.Size([2, 10, 64]), torch.Size([2, 1, 32, 16]))
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        *,
        batch_first: bool = True,
        dropout: float = 0.0,
        bidirectional: bool = False,
        slots: int = 32,
        slot_size: int = 16,
        output_size: int | None = None,
        read_heads: int = 1,
        chunk_size: int | None = None,
        controller: str | nn.Module | None = "auto",
        initial_pool: InitialPool = "fixed",
        addressing: str | Addressing = "priority",
        key_strength: bool = True,
        conflict_normalisation: bool = True,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(
            input_size,
            hidden_size,
            num_layers,
            batch_first=batch_first,
            dropout=dropout,
            bidirectional=bidirectional,
            shared=False,
            slots=slots,
            slot_size=slot_size,
            output_size=output_size,
            read_heads=read_heads,
            chunk_size=chunk_size,
            controller=controller,
            initial_pool=initial_pool,
            addressing=addressing,
            key_strength=key_strength,
            conflict_normalisation=False,
            device=device,
            dtype=dtype,
        )
