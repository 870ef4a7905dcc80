"""The read and write heads: one linear layer, which its addressing rule starts."""

from typing import Any

import torch
from torch import Tensor, nn

from memmods.backends.linear import Linear
from memmods.checks import check_choice
from memmods.ops import RULES, Addressing, PriorityAddressing


class Heads(Linear):
    """Maps a query or an input to the interface vector: every key, strength and gate of a step."""

    def __init__(
        self,
        query_size: int,
        addressing: Addressing,
        slot_size: int,
        read_heads: int,
        shared: bool,
        **factory: Any,
    ) -> None:
        # In a tuple, the rule does not become a submodule of both this and the layer.
        self.started_by = addressing, slot_size, read_heads, shared
        width = sum(addressing.widths(slot_size, read_heads).values())
        super().__init__(query_size, width, **factory)

    @torch.no_grad()
    def reset_parameters(self) -> None:
        super().reset_parameters()
        addressing, slot_size, read_heads, shared = self.started_by
        weight, bias = (
            addressing.split(x, slot_size, read_heads) for x in (self.weight.T, self.bias.zero_())
        )
        addressing.initialise(weight, bias, shared)


class Feedback(Linear):
    """What a recurrent controller adds to heads that read the input. It starts small."""

    def __init__(self, query_size: int, width: int, **factory: Any) -> None:
        super().__init__(query_size, width, bias=False, **factory)

    def reset_parameters(self) -> None:
        bound = 0.3 * self.in_features**-0.5
        nn.init.uniform_(self.weight, -bound, bound)


def start_taps(
    addressing: Addressing, slot_size: int, read_heads: int, shared: bool, taps: Tensor
) -> None:
    """Let the rule start the taps of the convolution after the heads."""
    addressing.initialise_taps(addressing.split(taps, slot_size, read_heads), shared)


def build_addressing(
    choice: str | Addressing, key_strength: bool, chunk_size: int | None, **factory: Any
) -> Addressing:
    """The rule for a layer's ``addressing``, ``key_strength`` and ``chunk_size`` arguments."""
    if not isinstance(choice, Addressing):
        check_choice("addressing, unless it is an Addressing object,", choice, RULES)
        unordered = {"ordered": False} if chunk_size and choice == "priority" else {}
        choice = RULES[choice](key_strength, **unordered).to(**factory)
    elif not key_strength:
        raise ValueError(
            "expected key_strength=False only with the name of a rule, got it with a "
            f"{type(choice).__name__}; pass it to that rule instead"
        )
    if chunk_size and (type(choice) is not PriorityAddressing or choice.ordered):
        raise ValueError(
            "expected addressing='priority' or PriorityAddressing(ordered=False) with a "
            f"chunk_size, got {type(choice).__name__}; other rules go step by step, so drop it"
        )
    return choice
