"""How both layers are called: shapes, checks, and stacks of layers and directions."""

import copy
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from memmods.backends import Selection, select
from memmods.backends.modes import autocast_is_slower, may_leave_graph, run_eagerly
from memmods.checks import check_count, check_mask
from memmods.memory.checks import check_dropout, check_input, checked_state
from memmods.memory.core import Core, Stacked, Start
from memmods.memory.layout import Layout, backwards, repack, unpack
from memmods.memory.quick import quick_step
from memmods.memory.state import MemoryState, MemoryTrace
from memmods.ops.recurrence import Carry, Inputs, full_precision

Flags = Tensor | None


class Memory(Core):
    """The first layer of a stack, which holds any others in ``stack``, in ``nn.LSTM``'s order."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int,
        *,
        batch_first: bool,
        dropout: float,
        bidirectional: bool,
        **options: Any,
    ) -> None:
        check_count("num_layers", num_layers)
        check_dropout(dropout, num_layers)
        super().__init__(input_size, hidden_size, **options)
        self.num_layers, self.batch_first = num_layers, batch_first
        self.dropout, self.bidirectional = dropout, bidirectional
        directions = 1 + bidirectional
        sizes = [input_size] * bidirectional
        sizes += [directions * self.output_size] * directions * (num_layers - 1)
        self.stack = nn.ModuleList(
            Stacked(size, hidden_size, **copy.deepcopy(options)) for size in sizes
        )

    def reset_parameters(self) -> None:
        """Draw new weights and a new starting pool. A cell or rule of your own is left alone."""
        for core in self._cores():
            Core.reset_parameters(core)

    def initial_state(self, batch: int, entities: int = 1) -> MemoryState:
        """The state before the first step, which ``state=None`` stands for."""
        return self._joined([core.empty_state(batch, entities) for core in self._cores()])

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
            - output: the shape of ``x``, with ``output_size`` last, or twice that if bidirectional

        With ``batch_first=False``, time comes before the batch in all of these.
        """
        if may_leave_graph():
            return run_eagerly(Memory.forward, self, x, state, mask, reset)
        if isinstance(x, PackedSequence):
            if mask is not None:
                raise ValueError(
                    "expected no mask with a PackedSequence, got one; pad x or drop it"
                )
            padded, mask = unpack(x)
            y, state = self.forward(self._swapped(padded), state, self._swapped(mask), reset)
            return repack(self._swapped(y), mask, x), state
        frames, mask, reset = self._time_first(x, mask, reset)
        y, state = self._run(frames, state, mask, reset)
        return self._swapped(y).contiguous(), state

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
        if self.bidirectional:
            raise ValueError(
                "expected a layer with one direction for step, got a bidirectional one; its output "
                "depends on later frames, so call the layer itself on the whole sequence"
            )
        self._check(x, mask, reset, ("batch",))
        if self.num_layers == 1 and (result := quick_step(self, x, state, mask, reset)):
            return result
        mask, reset = (None if flags is None else flags[None] for flags in (mask, reset))
        y, state = self._run(x[None], state, mask, reset)
        return y.squeeze(0), state

    def trace(
        self,
        x: Tensor,
        state: MemoryState | None = None,
        mask: Tensor | None = None,
        reset: Tensor | None = None,
    ) -> MemoryTrace:
        """Run a sequence as :meth:`forward` does, and return where each entity read and wrote.

        The result is always batch first, and has an entity axis.
        """
        x, mask, reset = self._time_first(x, mask, reset)
        axes = x.shape[1], x.shape[2] if x.dim() == 4 else 1
        traces: list[list[Tensor]] = []
        self._run(x, state, mask, reset, traces)
        each = zip(*traces, strict=True)
        read, write = (torch.stack(parts).unflatten(2, axes).movedim(2, 0) for parts in each)
        parts = read.unflatten(4, (self.read_heads, write.shape[-1])), write
        return MemoryTrace(*((p if self.stack else p.squeeze(1)).contiguous() for p in parts))

    def explain(
        self,
        x: Tensor,
        state: MemoryState | None = None,
        mask: Tensor | None = None,
        reset: Tensor | None = None,
    ) -> Selection:
        """Which backend :meth:`forward` would run these arguments on, and why no faster one.

        For a stack, this is the choice for its first layer.
        """
        x, mask, reset = self._time_first(x, mask, reset)
        if autocast_is_slower(x):
            with full_precision(x):
                return self._explain(x.to(self.first_pool.dtype), state, mask, reset)
        return self._explain(x, state, mask, reset)

    def _explain(
        self, x: Tensor, state: MemoryState | None, mask: Flags, reset: Flags
    ) -> Selection:
        layout, carries, inputs = self._arrange(x, state, mask, reset)
        backend, declined = select(self.describe(carries[0], inputs, self._start(layout, 0), False))
        return Selection(backend.name, declined)

    def extra_repr(self) -> str:
        usual = {"num_layers": 1, "batch_first": True, "dropout": 0, "bidirectional": False}
        unusual = [f"{k}={getattr(self, k)}" for k, v in usual.items() if getattr(self, k) != v]
        return ", ".join([super().extra_repr(), *unusual])

    def _run(
        self,
        x: Tensor,
        state: MemoryState | None,
        mask: Flags,
        reset: Flags,
        traces: list[list[Tensor]] | None = None,
    ) -> tuple[Tensor, MemoryState]:
        """From time-first arguments to the time-first output, or only as far as ``traces`` need."""
        if autocast_is_slower(x):
            with full_precision(x):
                y, state = self._run(x.to(self.first_pool.dtype), state, mask, reset, traces)
            return y.to(torch.get_autocast_dtype("cpu")), state
        layout, carries, inputs = self._arrange(x, state, mask, reset)
        directions, y = 1 + self.bidirectional, inputs.x
        for depth in range(self.num_layers):
            indices, outputs = range(depth * directions, (depth + 1) * directions), []
            calls = {i: (i, carries[i], inputs, self._start(layout, i)) for i in indices}
            if traces is not None:
                traces += [self._run_core(*call, trace=True)[1] for call in calls.values()]
                if depth + 1 == self.num_layers:
                    break
            for index, call in calls.items():
                carries[index], (y,) = self._run_core(*call, trace=False)
                outputs.append(y)
            y = torch.cat(outputs, 2) if self.bidirectional else outputs[0]
            y = y.unflatten(1, inputs.x.shape[1:3])
            y = inputs.x + y if depth else y  # a bare stack is slow to start learning
            if self.dropout and depth + 1 < self.num_layers:
                y = nn.functional.dropout(y, self.dropout, self.training)
            inputs = inputs._replace(x=y)
        state = self._joined([layout.state(carry) for carry in carries])
        return y if x.dim() == 4 else y.squeeze(2), state

    def _run_core(
        self, index: int, carry: Carry, inputs: Inputs, start: Start, trace: bool
    ) -> tuple[Carry, list[Tensor]]:
        run = self.stack[index - 1] if index else self.run
        if not (self.bidirectional and index % 2):
            return run(carry, inputs, start, trace)
        carry, outputs = run(carry, backwards(inputs), start, trace)
        return carry, [part.flip(0) for part in outputs]

    def _arrange(
        self, x: Tensor, state: MemoryState | None, mask: Flags, reset: Flags
    ) -> tuple[Layout, list[Carry], Inputs]:
        x = x if x.dim() == 4 else x.unsqueeze(2)
        layout = Layout(x.shape[1], x.shape[2], self.shared)
        return layout, self._carries(state, layout), layout.inputs(x, mask, reset)

    def _carries(self, state: MemoryState | None, layout: Layout) -> list[Carry]:
        if state is None:  # checked too, as a subclass may override it
            state = self.initial_state(layout.batch, layout.entities)
        shapes, count = self.state_shapes(layout.batch, layout.entities), len(self.stack) + 1
        if count == 1:
            return [layout.carry(checked_state(state, shapes, self.first_pool))]
        state = checked_state(state, [(b, count, *rest) for b, *rest in shapes], self.first_pool)
        each = zip(*(part.unbind(1) for part in state), strict=True)
        return [layout.carry(MemoryState(*parts)) for parts in each]

    def _joined(self, states: Sequence[MemoryState]) -> MemoryState:
        if len(states) == 1:
            return states[0]
        return MemoryState(*(torch.stack(parts, 1) for parts in zip(*states, strict=True)))

    def _start(self, layout: Layout, index: int) -> Start:
        if type(self).initial_state is not Memory.initial_state:
            return Start(lambda: self._carries(None, layout)[index], False, self)
        core, constant = self._cores()[index], not self.draws_pools()
        return Start(lambda: layout.carry(core.empty_state(*layout[:2])), constant, self)

    def _cores(self) -> list[Any]:
        return [self, *self.stack]

    def _time_first(self, x: Tensor, mask: Flags, reset: Flags) -> list[Any]:
        """The checked arguments of a call on a sequence."""
        self._check(x, mask, reset, ("batch", "time") if self.batch_first else ("time", "batch"))
        return [p if p is None else self._swapped(p) for p in (x, mask, reset)]

    def _swapped(self, x: Tensor) -> Tensor:
        return x.transpose(0, 1) if self.batch_first else x

    def _check(self, x: Tensor, mask: Flags, reset: Flags, leading: tuple[str, ...]) -> None:
        check_input(x, leading, self.input_size, self.first_pool)
        for name, flags in ("mask", mask), ("reset", reset):
            if flags is not None:
                check_mask(name, flags, x, len(leading))
