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
from memmods.memory.checks import check_input, checked_state
from memmods.memory.controllers import build_controller
from memmods.memory.convolution import ShortConvolution
from memmods.memory.heads import Feedback, Heads, build_addressing, start_taps
from memmods.memory.layout import Layout, repack, unpack
from memmods.memory.pieces import run_in_pieces
from memmods.memory.pretrained import StartsItself
from memmods.memory.state import MemoryState, MemoryTrace
from memmods.ops import RULES, Addressing
from memmods.ops.access import check_interface
from memmods.ops.recurrence import Carry, Inputs, Step


class Memory(StartsItself):
    """A controller, its heads and a pool. Subclasses say whether entities share the pool."""

    shared: bool
    first_pool: Tensor
    convolution: ShortConvolution | None
    feedback: Feedback | None

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        *,
        slots: int,
        slot_size: int,
        output_size: int | None,
        read_heads: int,
        chunk_size: int | None,
        controller: str | nn.Module | None,
        initial_pool: Literal["fixed", "random"],
        addressing: str | Addressing,
        key_strength: bool,
        conflict_normalisation: bool,
        **factory: Any,
    ) -> None:
        super().__init__()
        self.input_size, self.hidden_size = input_size, hidden_size
        self.slots, self.slot_size, self.read_heads = slots, slot_size, read_heads
        self.output_size = hidden_size if output_size is None else output_size
        self.chunk_size = chunk_size
        for name, size in self._sizes().items():
            check_count(name, size)
        check_choice("initial_pool", initial_pool, ["fixed", "random"])
        self.initial_pool, self.conflict_normalisation = initial_pool, conflict_normalisation
        rule = build_addressing(addressing, key_strength, chunk_size, **factory)
        self._builds_rule, reads_input = rule is not addressing, rule.input_steps > 1
        if controller == "auto":
            controller = None if chunk_size else "lstm" if self.shared else "gru"
        elif chunk_size and controller is not None:
            raise ValueError(
                f"expected no controller with a chunk_size, got {controller!r}; a recurrent one "
                "must go step by step, so drop either"
            )
        read_size = read_heads * slot_size
        self.controller = build_controller(
            controller, input_size, read_size, hidden_size, not reads_input, **factory
        )
        self.addressing, query_size = rule, self.controller.query_size
        source_size = input_size if reads_input else query_size
        self.heads = Heads(source_size, rule, slot_size, read_heads, self.shared, **factory)
        self._width = width = self.heads.out_features
        self.convolution = self.feedback = None
        if reads_input:
            start = partial(start_taps, rule, slot_size, read_heads, self.shared)
            self.convolution = ShortConvolution(rule.input_steps, width, start, **factory)
            if self.controller.hidden_size:
                self.feedback = Feedback(query_size, width, **factory)
        self.merge = nn.Sequential(
            Linear(read_size + query_size, hidden_size, **factory),
            nn.ELU(),
            Linear(hidden_size, self.output_size, **factory),
        )
        self.register_buffer("first_pool", torch.empty(slots, slot_size, **factory))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw new weights and a new starting pool. A cell or rule of your own is left alone."""
        rule = self.addressing if self._builds_rule else None
        for module in (
            self.controller,
            rule,
            self.heads,
            self.convolution,
            self.feedback,
            *self.merge,
        ):
            if hasattr(module, "reset_parameters"):
                module.reset_parameters()  # type: ignore[operator, union-attr]
        nn.init.normal_(self.first_pool, std=self.addressing.pool_deviation)

    def initial_state(self, batch: int, entities: int = 1) -> MemoryState:
        """The state before the first step, which ``state=None`` stands for."""
        like, rule = self.first_pool, self.addressing
        shapes = self._state_shapes(batch, entities)
        pool, free, hidden, cell, read, reading, writing, age, recent, pending = shapes
        place = torch.arange(writing[-1], device=like.device)
        address = (place == rule.start_slot % self.slots).to(like.dtype)
        return MemoryState(
            like.expand(pool).clone()
            if self.initial_pool == "fixed"
            else rule.pool_deviation * torch.randn(pool, dtype=like.dtype, device=like.device),
            like.new_ones(free),
            like.new_zeros(hidden),
            like.new_zeros(cell),
            like.new_zeros(read),
            address.expand(reading).clone(),
            address.expand(writing).clone(),
            like.new_ones(age),
            like.new_zeros(recent),
            like.new_zeros(pending),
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
        return MemoryTrace(read.unflatten(3, (self.read_heads, write.shape[-1])), write)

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
        carry, outputs = run_in_pieces(self, partial(self._run_piece, layout, trace), carry, inputs)
        return [layout.batch_first(rows) for rows in outputs], layout.state(carry)

    def _run_piece(
        self, layout: Layout, trace: bool, carry: Carry, inputs: Inputs
    ) -> tuple[Carry, list[Tensor]]:
        """The last carry, and the output or the two traces, each of shape (time, rows, width)."""
        call = self._call(layout, carry, inputs, trace)
        carry, first, second = select(call)[0].run(call)
        if trace:
            outputs = [first.flatten(1, 2).flatten(2), second.flatten(1, 2)]
        else:
            queries = second if self.controller.hidden_size else call.inputs.x
            outputs = [self.merge(torch.cat([first.flatten(1, 2), queries], 2))]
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
        shapes = self._state_shapes(layout.batch, layout.entities)
        return checked_state(state, shapes, self.first_pool)

    def _call(self, layout: Layout, carry: Carry, inputs: Inputs, trace: bool) -> Call:
        """Do the work that needs no loop over time, and describe the rest for a backend."""

        def initial() -> Carry:
            return layout.carry(self._checked_state(None, layout))

        controller, rule, convolution = self.controller, self.addressing, self.convolution
        x = _present_only(inputs.x.flatten(1, 2), inputs)
        projected, interface = controller.project(x), None
        step, weights = Step(None, None, rule, self.conflict_normalisation), None
        if controller.hidden_size:
            heads = self.heads if convolution is None else self.feedback
            step, cell = (
                step._replace(controller=controller, heads=heads),
                controller.loop_weights(),
            )
            if (
                cell is not None
                and heads is not None
                and unmodified(heads, Heads, Feedback, nn.Linear)
            ):
                weights = *cell, heads.weight, heads.bias
        else:
            projected, _ = controller(projected, None, None, None)
            x = projected
        if convolution is not None or not controller.hidden_size:
            interface = self.heads(x)
            check_interface(interface, rule, self.slot_size, self.read_heads)
        if convolution is not None:
            present, reset = (
                f if f is None else f.flatten(1) for f in (inputs.present, inputs.reset)
            )
            start = None if reset is None else initial().recent
            interface, recent = convolution(interface, carry.recent, present, reset, start)
            carry = carry._replace(recent=recent)
        inputs = inputs._replace(x=projected, interface=interface)
        constant = self.initial_pool == "fixed" and type(self).initial_state is Memory.initial_state
        return Call(step, carry, inputs, initial, constant, trace, weights)

    def _check(
        self, x: Tensor, mask: Tensor | None, reset: Tensor | None, leading: tuple[str, ...]
    ) -> None:
        check_input(x, leading, self.input_size, self.first_pool)
        for name, flags in ("mask", mask), ("reset", reset):
            if flags is not None:
                check_mask(name, flags, x, len(leading))

    def _sizes(self) -> dict[str, int]:
        names = "input_size", "hidden_size", "slots", "slot_size", "output_size", "read_heads"
        sizes = {name: getattr(self, name) for name in names}
        return sizes if self.chunk_size is None else sizes | {"chunk_size": self.chunk_size}

    def _state_shapes(self, batch: int, entities: int) -> list[tuple[int, ...]]:
        pools, each = Layout(batch, entities, self.shared).pool_axes, (batch, entities)
        rule, chunk, stepwise = self.addressing, self.chunk_size or 0, not self.chunk_size
        return [
            (*pools, self.slots, self.slot_size),
            (*pools, self.slots),
            (*each, self.controller.hidden_size),
            (*each, self.controller.cell_size),
            (*each, stepwise * self.read_heads * self.slot_size),
            (*each, self.read_heads, stepwise * self.slots),
            (*each, stepwise * self.slots),
            (*pools, rule.keeps_age * self.slots),
            (*each, rule.input_steps - 1, (rule.input_steps > 1) * self._width),
            (*each, chunk, (chunk > 0) * (self.slot_size + 2)),
        ]

    def _load_from_state_dict(self, weights: dict[str, Any], prefix: str, *rest: Any) -> None:
        """Weights of the former default rule are refused by name, even if loading is not strict."""
        theirs = weights.get(f"{prefix}heads.weight")
        widths = RULES["allocating"]().widths(self.slot_size, self.read_heads)
        older = theirs is not None and len(theirs) == sum(widths.values())
        if older and self.convolution is not None and f"{prefix}convolution.taps" not in weights:
            raise RuntimeError(
                f"the weights of {prefix}heads are those of addressing='allocating', the default "
                'of memmods 0.1; build the layer with addressing="allocating" to load them'
            )
        super()._load_from_state_dict(weights, prefix, *rest)


def _present_only(rows: Tensor, inputs: Inputs) -> Tensor:
    return rows if inputs.present is None else rows.where(inputs.present.flatten(1, 2), 0)
