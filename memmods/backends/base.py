"""What a backend is asked, and what it answers."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from itertools import accumulate
from typing import Any, NamedTuple, cast

from torch import Tensor

from memmods.backends.contests import contests_as_operator
from memmods.backends.modes import kernels_are_off, only_compiling, readable, unmodified
from memmods.ops import RULES, Addressing
from memmods.ops.chunked import unroll_chunks
from memmods.ops.contest import hold_contests
from memmods.ops.recurrence import Carry, Inputs, Step, unroll


class Call(NamedTuple):
    """A run of a layer over projected inputs: the arguments of ``unroll``, and the layer's weights.

    ``initial_is_constant`` says that one result of ``initial`` serves every reset.
    ``weights`` holds the ``CellWeights`` and then the heads' weight and bias, if those are all that
    the controller and the heads compute with.
    """

    step: Step
    carry: Carry
    inputs: Inputs
    initial: Callable[[], Carry]
    initial_is_constant: bool
    trace: bool
    weights: tuple[Tensor | None, ...] | None


class Backend:
    """The reference, which runs every call."""

    name = "reference"

    def run(self, call: Call) -> tuple[Carry, Tensor, Tensor]:
        """What ``unroll`` returns."""
        step, carry, inputs, initial, _, trace, _ = call
        if not (size := carry.pending.shape[2]):
            return unroll(step, carry, inputs, initial, trace)
        rule, resets = cast(Any, step.addressing), inputs.reset_pool is not None
        most = len(inputs.x) if resets else (len(inputs.x) + 2 * size - 2) // size
        # Counting the chunks stalls a GPU, which is worth it only if resets make the bound loose.
        count = readable(inputs.x) and (resets or inputs.x.is_cpu) and carry.pending.numel() > 0
        chunks = None if most > 1 and count else most
        start = initial().memory if resets else None
        contests = contests_as_operator if only_compiling() else hold_contests
        normalise = step.conflict_normalisation
        return unroll_chunks(rule, normalise, carry, inputs, start, chunks, trace, contests)


class Kernel(Backend, ABC):
    """A backend that runs only some calls.

    Attributes:
        rules: The addressing rules that it implements. A subclass of one is another rule.
    """

    rules: tuple[type[Addressing], ...]

    def why_not(self, call: Call) -> str | None:
        """Why this backend cannot run the call, or None if it can."""
        if kernels_are_off():
            return "MEMMODS_KERNELS=0 turns all kernels off"
        if type(call.step.addressing) not in self.rules:
            return f"it has no kernel for {type(call.step.addressing).__name__}"
        if not unmodified(call.step.addressing, *self.rules):
            return "the addressing rule has a hook"
        if call.carry.pending.shape[2]:
            return "with a chunk_size, plain PyTorch runs many steps at once"
        if call.trace:
            return "it does not keep the weights that a trace shows"
        if call.carry.memory.write_weights.numel() == 0:
            return "the batch is empty"
        return self.limitation(call)

    @abstractmethod
    def limitation(self, call: Call) -> str | None:
        """A reason that is particular to this backend."""


class RuleOptions(NamedTuple):
    """A built-in rule as plain values, which can key a cache or be passed to a custom operator."""

    name: str
    key_strength: bool
    conflict_normalisation: bool

    @staticmethod
    def of(addressing: Any, conflict_normalisation: bool) -> "RuleOptions":
        return RuleOptions(addressing.name, addressing.key_strength, conflict_normalisation)

    def reference(self) -> tuple[Addressing, bool]:
        """The inverse of :meth:`of`."""
        return RULES[self.name](self.key_strength), self.conflict_normalisation

    def columns(self, slot_size: int, read_heads: int) -> dict[str, int]:
        """The first column of each part of the interface vector, and its ``"width"``."""
        widths = self.reference()[0].widths(slot_size, read_heads)
        return dict(zip([*widths, "width"], accumulate(widths.values(), initial=0), strict=True))
