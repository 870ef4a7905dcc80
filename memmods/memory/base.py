"""Everything that the two memory layers have in common."""

from functools import partial
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from memmods.backends import Call, Selection, select
from memmods.backends.linear import Linear
from memmods.backends.modes import unmodified
from memmods.checks import check_choice, check_count, check_mask
from memmods.memory.checks import check_input, check_state
from memmods.memory.chunks import run_in_chunks
from memmods.memory.controllers import build_controller
from memmods.memory.heads import Heads
from memmods.memory.layout import Layout, repack, unpack
from memmods.memory.pretrained import StartsItself
from memmods.memory.state import MemoryState, MemoryTrace
from memmods.ops import Addressing
from memmods.ops.recurrence import Carry, Inputs, Step

POOL_DEVIATION = 0.1
"""Standard deviation of a pool before any write."""


class Memory(StartsItself):
    """A controller, its heads and a pool. Subclasses say whether entities share the pool."""

    shared: bool
    first_pool: Tensor

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        slots: int,
        slot_size: int,
        output_size: int | None,
        read_heads: int,
        controller: str | nn.Module | None,
        initial_pool: Literal["fixed", "random"],
        addressing: Addressing,
        conflict_normalisation: bool,
        **factory: Any,
    ) -> None:
        super().__init__()
        self.input_size, self.hidden_size = input_size, hidden_size
        self.slots, self.slot_size, self.read_heads = slots, slot_size, read_heads
        self.output_size = hidden_size if output_size is None else output_size
        for name, size in self._sizes().items():
            check_count(name, size)
        check_choice("initial_pool", initial_pool, ["fixed", "random"])
        self.initial_pool, self.conflict_normalisation = initial_pool, conflict_normalisation
        read_size = read_heads * slot_size
        self.controller = build_controller(
            controller, input_size, read_size, hidden_size, **factory
        )
        self.addressing = addressing
        self.heads = Heads(
            self.controller.query_size, addressing, slot_size, read_heads, self.shared, **factory
        )
        self.merge = nn.Sequential(
            Linear(read_size + self.controller.query_size, hidden_size, **factory),
            nn.ELU(),
            Linear(hidden_size, self.output_size, **factory),
        )
        self.register_buffer("first_pool", torch.empty(slots, slot_size, **factory))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw new weights and a new starting pool. A cell or rule of your own is left alone."""
        for module in (self.controller, self.heads, *self.merge):
            if hasattr(module, "reset_parameters"):
                module.reset_parameters()  # type: ignore[operator]
        nn.init.normal_(self.first_pool, std=POOL_DEVIATION)

    def initial_state(self, batch: int, entities: int = 1) -> MemoryState:
        """The state before the first step, which ``state=None`` stands for."""
        like = self.first_pool
        pool, free, hidden, cell, read, reading, writing = self._state_shapes(batch, entities)
        start = self.addressing.start_slot % self.slots
        address = (torch.arange(self.slots, device=like.device) == start).to(like.dtype)
        return MemoryState(
            like.expand(pool).clone()
            if self.initial_pool == "fixed"
            else POOL_DEVIATION * torch.randn(pool, dtype=like.dtype, device=like.device),
            like.new_ones(free),
            like.new_zeros(hidden),
            like.new_zeros(cell),
            like.new_zeros(read),
            address.expand(reading).clone(),
            address.expand(writing).clone(),
        )

    def forward(
        self,
        x: Tensor | PackedSequence,
        state: MemoryState | None = None,
        mask: Tensor | None = None,
        reset: Tensor | None = None,
    ) -> tuple[Any, MemoryState]:
        """Run a sequence. Returns the output at every step and the state after the last.

        Args:
            x: The input. Without the entity axis there is one entity, and the output lacks that
                axis too. A ``PackedSequence`` gives a ``PackedSequence``.
            state: Where to start from; ``None`` for :meth:`initial_state`.
            mask: True where an entity is present. An absent entity writes nothing, keeps its state
                and outputs zeros; its input may be NaN.
            reset: True to restart before that step. With an entity axis it restarts each flagged
                entity's own state and leaves a shared pool alone. Without one it restarts the whole
                batch row, shared pool included.

        Shapes:
            - x: (batch, time, entities, input_size) or (batch, time, input_size)
            - mask, reset: (batch, time, entities) or (batch, time)
            - output: the shape of ``x``, with ``output_size`` last
        """
        if isinstance(x, PackedSequence):
            if mask is not None:
                raise ValueError(
                    "expected no mask with a PackedSequence, got one; pad x or drop it"
                )
            padded, mask = unpack(x)
            y, state = self.forward(padded, state, mask, reset)
            return repack(y, mask, x), state
        self._check(x, mask, reset, ("batch", "time"))
        (y,), state = self._run(x, state, mask, reset, trace=False)
        return (y if x.dim() == 4 else y.squeeze(2)), state

    def step(
        self,
        x: Tensor,
        state: MemoryState | None = None,
        mask: Tensor | None = None,
        reset: Tensor | None = None,
    ) -> tuple[Tensor, MemoryState]:
        """Run one frame: :meth:`forward` without the time axis.

        Shapes:
            - x: (batch, entities, input_size) or (batch, input_size)
            - mask, reset: (batch, entities) or (batch,)
            - output: the shape of ``x``, with ``output_size`` last
        """
        self._check(x, mask, reset, ("batch",))
        mask, reset = (None if flags is None else flags.unsqueeze(1) for flags in (mask, reset))
        (y,), state = self._run(x.unsqueeze(1), state, mask, reset, trace=False)
        return y.view(*x.shape[:-1], self.output_size), state

    def trace(
        self,
        x: Tensor,
        state: MemoryState | None = None,
        mask: Tensor | None = None,
        reset: Tensor | None = None,
    ) -> MemoryTrace:
        """Run a sequence as :meth:`forward` does, and return where each entity read and wrote.

        The result always has an entity axis.
        """
        self._check(x, mask, reset, ("batch", "time"))
        (read, write), _ = self._run(x, state, mask, reset, trace=True)
        return MemoryTrace(read.unflatten(3, (self.read_heads, self.slots)), write)

    def explain(
        self,
        x: Tensor,
        state: MemoryState | None = None,
        mask: Tensor | None = None,
        reset: Tensor | None = None,
    ) -> Selection:
        """Which backend :meth:`forward` would run these arguments on, and why no faster one."""
        self._check(x, mask, reset, ("batch", "time"))
        backend, declined = select(self._call(*self._arrange(x, state, mask, reset), trace=False))
        return Selection(backend.name, declined)

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={size}" for name, size in self._sizes().items())

    def _run(
        self,
        x: Tensor,
        state: MemoryState | None,
        mask: Tensor | None,
        reset: Tensor | None,
        trace: bool,
    ) -> tuple[list[Tensor], MemoryState]:
        layout, carry, inputs = self._arrange(x, state, mask, reset)
        run = partial(self._run_chunk, layout, trace=trace)
        carry, outputs = run_in_chunks(self, run, carry, inputs)
        return [layout.batch_first(rows) for rows in outputs], layout.state(carry)

    def _run_chunk(
        self, layout: Layout, carry: Carry, inputs: Inputs, trace: bool
    ) -> tuple[Carry, list[Tensor]]:
        """The last carry, and the output or the two traces, each of shape (time, rows, width)."""
        call = self._call(layout, carry, inputs, trace)
        carry, first, second = select(call)[0].run(call)
        if trace:
            outputs = [first.flatten(1, 2).flatten(2), second.flatten(1, 2)]
        else:
            outputs = [self.merge(torch.cat([first.flatten(1, 2), second], 2))]
        return carry, [_present_only(rows, inputs) for rows in outputs]

    def _arrange(
        self, x: Tensor, state: MemoryState | None, mask: Tensor | None, reset: Tensor | None
    ) -> tuple[Layout, Carry, Inputs]:
        x = x if x.dim() == 4 else x.unsqueeze(2)
        layout = Layout(x.shape[0], x.shape[2], self.shared)
        return (
            layout,
            layout.carry(self._checked_state(state, layout)),
            layout.inputs(x, mask, reset),
        )

    def _checked_state(self, state: MemoryState | None, layout: Layout) -> MemoryState:
        if state is None:  # checked too, as a subclass may override it
            state = self.initial_state(layout.batch, layout.entities)
        check_state(state, self._state_shapes(layout.batch, layout.entities), self.first_pool)
        return state

    def _call(self, layout: Layout, carry: Carry, inputs: Inputs, trace: bool) -> Call:
        def initial() -> Carry:
            return layout.carry(self._checked_state(None, layout))

        controller, heads, weights = self.controller, self.heads, None
        x = controller.project(_present_only(inputs.x.flatten(1, 2), inputs))
        if unmodified(heads, Heads, nn.Linear):
            cell = controller.loop_weights()
            weights = None if cell is None else (*cell, heads.weight, heads.bias)
        step = Step(controller, heads, self.addressing, self.conflict_normalisation)
        return Call(step, carry, inputs._replace(x=x), initial, trace, weights)

    def _check(
        self, x: Tensor, mask: Tensor | None, reset: Tensor | None, leading: tuple[str, ...]
    ) -> None:
        check_input(x, leading, self.input_size, self.first_pool)
        for name, flags in ("mask", mask), ("reset", reset):
            if flags is not None:
                check_mask(name, flags, x, len(leading))

    def _sizes(self) -> dict[str, int]:
        names = "input_size", "hidden_size", "slots", "slot_size", "output_size", "read_heads"
        return {name: getattr(self, name) for name in names}

    def _state_shapes(self, batch: int, entities: int) -> list[tuple[int, ...]]:
        pools, each = Layout(batch, entities, self.shared).pool_axes, (batch, entities)
        return [
            (*pools, self.slots, self.slot_size),
            (*pools, self.slots),
            (*each, self.controller.hidden_size),
            (*each, self.controller.cell_size),
            (*each, self.read_heads * self.slot_size),
            (*each, self.read_heads, self.slots),
            (*each, self.slots),
        ]


def _present_only(rows: Tensor, inputs: Inputs) -> Tensor:
    return rows if inputs.present is None else rows.where(inputs.present.flatten(1, 2), 0)
