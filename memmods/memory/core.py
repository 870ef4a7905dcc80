"""One layer of memory in one direction: its weights, and a run over time-first inputs."""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal, NamedTuple, get_args

import torch
from torch import Tensor, nn

from memmods.backends import Call, select
from memmods.backends.graphs import may_be_graphed
from memmods.backends.linear import Linear
from memmods.backends.modes import children, unmodified
from memmods.checks import check_choice, check_count
from memmods.memory.controllers import build_controller
from memmods.memory.convolution import ShortConvolution
from memmods.memory.graphed import piece_lengths, run_as_graphs
from memmods.memory.heads import Feedback, Heads, build_addressing, start_taps
from memmods.memory.layout import Layout
from memmods.memory.pieces import run_in_pieces
from memmods.memory.pretrained import StartsItself
from memmods.memory.state import MemoryState
from memmods.ops import RULES, Addressing
from memmods.ops.access import check_interface
from memmods.ops.recurrence import Carry, Inputs, Step

InitialPool = Literal["fixed", "random", "random_in_training"]


class Start(NamedTuple):
    """What a reset goes back to."""

    draw: Callable[[], Carry]
    constant: bool  # whether one draw serves every reset
    owner: nn.Module  # holds every weight that a run or a draw may use


class Core(StartsItself):
    """A controller, its heads, a pool and the MLP that makes the output."""

    first_pool: Tensor
    convolution: ShortConvolution | None
    feedback: Feedback | None

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        *,
        shared: bool,
        slots: int,
        slot_size: int,
        output_size: int | None,
        read_heads: int,
        chunk_size: int | None,
        controller: str | nn.Module | None,
        initial_pool: InitialPool,
        addressing: str | Addressing,
        key_strength: bool,
        conflict_normalisation: bool,
        **factory: Any,
    ) -> None:
        super().__init__()
        self.shared = shared
        self.input_size, self.hidden_size = input_size, hidden_size
        self.slots, self.slot_size, self.read_heads = slots, slot_size, read_heads
        self.output_size = hidden_size if output_size is None else output_size
        self.chunk_size = chunk_size
        for name, size in self._sizes().items():
            check_count(name, size)
        check_choice("initial_pool", initial_pool, get_args(InitialPool))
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
        Core.reset_parameters(self)

    def reset_parameters(self) -> None:
        """Draw new weights and a new starting pool. A cell or rule of your own is left alone."""
        rule = self.addressing if self._builds_rule else None
        heads = self.heads, self.convolution, self.feedback
        for module in self.controller, rule, *heads, *self.merge:
            if hasattr(module, "reset_parameters"):
                module.reset_parameters()  # type: ignore[operator, union-attr]
        nn.init.normal_(self.first_pool, std=self.addressing.pool_deviation)

    def draws_pools(self) -> bool:
        """Whether each sequence now starts from a new random pool."""
        return self.initial_pool == "random" or (self.initial_pool != "fixed" and self.training)

    def empty_state(self, batch: int, entities: int = 1) -> MemoryState:
        """The state of this layer alone before its first step."""
        like, rule = self.first_pool, self.addressing
        shapes = self.state_shapes(batch, entities)
        pool, free, hidden, cell, read, reading, writing, age, recent, pending = shapes
        place = torch.arange(writing[-1], device=like.device)
        address = (place == rule.start_slot % self.slots).to(like.dtype)
        return MemoryState(
            rule.pool_deviation * torch.randn(pool, dtype=like.dtype, device=like.device)
            if self.draws_pools()
            else like.expand(pool).clone(),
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

    def state_shapes(self, batch: int, entities: int) -> list[tuple[int, ...]]:
        """The shape of each field of :meth:`empty_state`."""
        pools, each = Layout(batch, entities, self.shared).pool_axes, (batch, entities)
        rule, controller = children(self)["addressing"], children(self)["controller"]
        chunk, stepwise = self.chunk_size or 0, not self.chunk_size
        return [
            (*pools, self.slots, self.slot_size),
            (*pools, self.slots),
            (*each, controller.hidden_size),
            (*each, controller.cell_size),
            (*each, stepwise * self.read_heads * self.slot_size),
            (*each, self.read_heads, stepwise * self.slots),
            (*each, stepwise * self.slots),
            (*pools, rule.keeps_age * self.slots),
            (*each, rule.input_steps - 1, (rule.input_steps > 1) * self._width),
            (*each, chunk, (chunk > 0) * (self.slot_size + 2)),
        ]

    def run(
        self, carry: Carry, inputs: Inputs, start: Start, trace: bool
    ) -> tuple[Carry, list[Tensor]]:
        """The last carry, and the output or the two traces, each of shape (time, rows, width)."""
        if not trace and (lengths := self.graph_lengths(carry, inputs, start)):
            initial = None if inputs.reset is None else start.draw()
            return run_as_graphs(self, carry, inputs, initial, lengths)
        return run_in_pieces(start.owner, partial(self._run_piece, start, trace), carry, inputs)

    def graph_lengths(self, carry: Carry, inputs: Inputs, start: Start) -> list[int]:
        """The steps in each CUDA graph of this run, or nothing if it uses none."""
        suits = may_be_graphed(inputs.x) and (inputs.reset is None or start.constant)
        return piece_lengths(self.parts(), carry, inputs) if suits else []

    def parts(self) -> nn.Module:
        """The modules that a run of this layer calls."""
        return nn.ModuleDict({k: part for k, part in children(self).items() if k != "stack"})

    def run_from(self, initial: Any, carry: Carry, inputs: Inputs) -> tuple[Carry, list[Tensor]]:
        """:meth:`run` in one piece, if ``initial`` follows every reset."""
        return self._run_piece(Start(lambda: initial, True, self), False, carry, inputs)

    def describe(self, carry: Carry, inputs: Inputs, start: Start, trace: bool) -> Call:
        """Do the work that needs no loop over time, and describe the rest for a backend."""
        controller, rule, convolution = self.controller, self.addressing, self.convolution
        x = _present_only(inputs.x.flatten(1, 2), inputs)
        projected, interface = controller.project(x), None
        step, weights = Step(None, None, rule, self.conflict_normalisation), None
        if controller.hidden_size:
            heads: Any = self.heads if convolution is None else self.feedback
            step, cell = (
                step._replace(controller=controller, heads=heads),
                controller.loop_weights(),
            )
            if cell is not None and unmodified(heads, Heads, Feedback, nn.Linear):
                weights = *cell, heads.weight, heads.bias
        else:
            x = projected = controller(projected, None, None, None)[0]
        if convolution is not None or not controller.hidden_size:
            interface = self.heads(x)
            check_interface(interface, rule, self.slot_size, self.read_heads)
        if convolution is not None:
            present, reset = (f if f is None else f.flatten(1) for f in inputs[1:3])
            initial = None if reset is None else start.draw().recent
            interface, recent = convolution(interface, carry.recent, present, reset, initial)
            carry = carry._replace(recent=recent)
        inputs = inputs._replace(x=projected, interface=interface)
        return Call(step, carry, inputs, start.draw, start.constant, trace, weights)

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={size}" for name, size in self._sizes().items())

    def _run_piece(
        self, start: Start, trace: bool, carry: Carry, inputs: Inputs
    ) -> tuple[Carry, list[Tensor]]:
        call = self.describe(carry, inputs, start, trace)
        carry, first, second = select(call)[0].run(call)
        if trace:
            outputs = [first.flatten(1, 2).flatten(2), second.flatten(1, 2)]
        else:
            queries = second if self.controller.hidden_size else call.inputs.x
            outputs = [self.merge(torch.cat([first.flatten(1, 2), queries], 2))]
        return carry, [_present_only(rows, inputs) for rows in outputs]

    def _sizes(self) -> dict[str, int]:
        names = "input_size", "hidden_size", "slots", "slot_size", "output_size", "read_heads"
        sizes = {name: getattr(self, name) for name in names}
        return sizes if self.chunk_size is None else sizes | {"chunk_size": self.chunk_size}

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


class Stacked(Core):
    """A further layer or direction of a stack. It is called as a module, so hooks see it."""

    forward = Core.run


def _present_only(rows: Tensor, inputs: Inputs) -> Tensor:
    return rows if inputs.present is None else rows.where(inputs.present.flatten(1, 2), 0)
