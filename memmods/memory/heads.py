"""The read and write heads: one linear layer, started so that the memory is used at once."""

from typing import Any

import torch

from memmods.ops.heads import Rules, head_widths, split_heads
from memmods.ops.linear import Linear

_START: dict[tuple[str, bool], dict[str, Any]] = {
    ("allocating", False): {
        "erase": 2, "fill": 3, "overwrite": -1, "read_strength": 1, "write_strength": 4,
        "vacancy": 1, "advance": 8, "modes": [0, 1, 0],
    },
    ("allocating", True): {
        "erase": 2, "fill": 3, "overwrite": -4, "read_strength": 1, "write_strength": 4,
        "vacancy": 2, "advance": -3, "modes": [3, 0, 0],
    },
    ("paper", False): {"gate": -4, "shift": [0, 0, 4], "sharpen": 2},
    ("paper", True): {"gate": 4, "shift": [0, 4, 0], "sharpen": 2},
}  # fmt: skip
"""Starting biases, by addressing and by whether the pool is shared. Others start at zero."""


class Heads(Linear):
    """Maps a query to every key, strength and gate of a step."""

    def __init__(
        self, query_size: int, slot_size: int, rules: Rules, shared: bool, **factory: Any
    ) -> None:
        self.slot_size, self.rules, self.shared = slot_size, rules, shared
        super().__init__(query_size, sum(head_widths(rules, slot_size).values()), **factory)

    @torch.no_grad()
    def reset_parameters(self) -> None:
        """Start the first read key equal to the add vector, so what is written is what is found."""
        super().reset_parameters()
        weight = split_heads(self.weight.T, self.rules, self.slot_size)
        weight["add"].normal_(std=2 * self.in_features**-0.5)
        weight["read_key"][:, : self.slot_size] = weight["add"]
        if "write_key" in weight:
            weight["write_key"].copy_(weight["add"])
        start = _START[self.rules.addressing, self.shared]
        for name, bias in split_heads(self.bias, self.rules, self.slot_size).items():
            values = torch.tensor(start.get(name, 0))
            bias.view(-1, values.numel()).copy_(values)
