"""The read and write heads: one linear layer, which its addressing rule starts."""

from typing import Any

import torch

from memmods.backends.linear import Linear
from memmods.checks import check_choice
from memmods.ops import RULES, Addressing


class Heads(Linear):
    """Maps a query to the interface vector: every key, strength and gate of a step."""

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


def build_addressing(choice: str | Addressing, key_strength: bool) -> Addressing:
    """The rule for a layer's ``addressing`` and ``key_strength`` arguments."""
    if not isinstance(choice, Addressing):
        check_choice("addressing, unless it is an Addressing object,", choice, RULES)
        return RULES[choice](key_strength)
    if not key_strength:
        raise ValueError(
            "expected key_strength=False only with the name of a rule, got it with a "
            f"{type(choice).__name__}; pass it to that rule instead"
        )
    return choice
