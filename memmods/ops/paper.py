"""The paper's asymmetrical addressing (section 4.1.2)."""

import torch
from torch import Tensor
from torch.nn.functional import softplus

from memmods.ops.addressing import (
    GAIN,
    Addresses,
    Addressing,
    Writers,
    fill_biases,
    similarity,
    tie_read_key,
)
from memmods.ops.pool import WEIGHT_FLOOR, PoolState


class PaperAddressing(Addressing):
    """``addressing="paper"``: reads by content alone, and writes as a Neural Turing Machine's.

    Args:
        key_strength: Learn how sharp a lookup by content is. ``False`` is Eq 15 as printed.
    """

    name = "paper"

    def __init__(self, key_strength: bool = True) -> None:
        super().__init__()
        self.key_strength = key_strength

    def widths(self, slot_size: int, read_heads: int) -> dict[str, int]:
        return {
            "read_key": read_heads * slot_size,
            "write_key": slot_size,
            "add": slot_size,
            "erase": slot_size,
            "gate": 1,
            "shift": 3,
            "read_strength": read_heads,
            "write_strength": 1,
            "sharpen": 1,
        }

    def initialise(self, weight: dict[str, Tensor], bias: dict[str, Tensor], shared: bool) -> None:
        tie_read_key(weight)
        weight["write_key"].copy_(weight["add"])
        if shared:  # writers that all took the next slot would collide, so they go by content
            fill_biases(bias, gate=4, shift=[0, 4, 0], sharpen=2)
        else:
            fill_biases(bias, gate=-4, shift=[0, 0, 4], sharpen=2)

    def forward(self, heads: dict[str, Tensor], state: PoolState, writers: Writers) -> Addresses:
        keys, strength = torch.cat([heads["read_key"], heads["write_key"]], 2), None
        if self.key_strength:
            strength = torch.cat([heads["read_strength"], heads["write_strength"]], 2)
            strength = 1 + GAIN * softplus(strength)
        content = similarity(keys, state.pool, strength).softmax(-1)  # Eq 15
        reading, writing = content.split([state.read_weights.shape[2], 1], 2)
        writing = turing_address(
            writing.squeeze(2),
            state.write_weights,
            heads["gate"].sigmoid(),
            heads["shift"].softmax(-1),
            1 + softplus(heads["sharpen"]),
        )
        erase = heads["erase"].sigmoid()
        return Addresses(reading, writing, erase, heads["add"], free=state.free)  # it is not used


def turing_address(
    content: Tensor, previous: Tensor, gate: Tensor, shift: Tensor, sharpen: Tensor
) -> Tensor:
    """The write address of the Neural Turing Machine: interpolate, shift circularly, sharpen.

    Shapes:
        content, previous, result: (pools, writers, slots)
        gate, sharpen: (pools, writers, 1)
        shift: (pools, writers, 3), the shares that move by -1, 0 and +1
    """
    gated = torch.lerp(previous, content, gate)
    back, stay, forward = shift.chunk(3, -1)
    shifted = (stay * gated).addcmul(back, gated.roll(-1, -1)).addcmul(forward, gated.roll(1, -1))
    return (sharpen * (shifted + WEIGHT_FLOOR).log()).softmax(-1)
