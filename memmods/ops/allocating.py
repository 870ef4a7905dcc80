"""The rule that writes to free slots first, and can read in the order written."""

import torch
from torch import Tensor
from torch.nn.functional import pad, softplus

from memmods.ops.addressing import (
    GAIN,
    Addresses,
    Addressing,
    Writers,
    fill_biases,
    similarity,
    tie_read_key,
)
from memmods.ops.pool import PoolState


class AllocatingAddressing(Addressing):
    """``addressing="allocating"``: gated writes that prefer free slots, and reads in order too.

    Args:
        key_strength: Learn how sharp a lookup by content is.
    """

    name = "allocating"
    start_slot = -1  # so that slot 0 comes next

    def __init__(self, key_strength: bool = True) -> None:
        super().__init__()
        self.key_strength = key_strength

    def widths(self, slot_size: int, read_heads: int) -> dict[str, int]:
        return {
            "read_key": read_heads * slot_size,
            "add": slot_size,  # also the write key
            "erase": slot_size,
            "fill": 1,
            "overwrite": 1,
            "read_strength": read_heads,
            "write_strength": 1,
            "vacancy": 1,
            "advance": 1,
            "modes": 3 * read_heads,
        }

    def initialise(self, weight: dict[str, Tensor], bias: dict[str, Tensor], shared: bool) -> None:
        tie_read_key(weight)
        fill_biases(bias, erase=2, fill=3, read_strength=1, write_strength=4)
        if shared:  # writers that all took the next slot would collide, so they go by content
            fill_biases(bias, overwrite=-4, vacancy=2, advance=-3, modes=[3, 0, 0])
        else:
            fill_biases(bias, overwrite=-1, vacancy=1, advance=8, modes=[0, 1, 0])

    def forward(self, heads: dict[str, Tensor], state: PoolState, writers: Writers) -> Addresses:
        count = state.read_weights.shape[2]
        gains = [heads[name] for name in ("read_strength", "write_strength", "vacancy", "advance")]
        strength, vacancy, advance = (GAIN * softplus(torch.cat(gains, 2))).split(
            [count + 1, 1, 1], 2
        )
        keys = torch.cat([heads["read_key"], heads["add"]], 2)
        scores = similarity(keys, state.pool, strength if self.key_strength else None)
        reading, writing = scores.split([count, 1], 2)
        modes = heads["modes"].unflatten(2, (count, 3)).softmax(-1)
        return Addresses(
            read_address(reading, state.read_weights, modes),
            write_address(writing.squeeze(2), state.write_weights, state.free, vacancy, advance),
            heads["erase"].sigmoid(),
            heads["add"],
            gate=torch.lerp(heads["overwrite"].sigmoid(), heads["fill"].sigmoid(), state.free),
        )


def read_address(scores: Tensor, previous: Tensor, modes: Tensor) -> Tensor:
    """A mixture of Eq 15, the slot after the one last read, and slot 0.

    Shapes:
        scores, previous, result: (pools, writers, heads, slots)
        modes: (pools, writers, heads, 3), the three shares
    """
    search, follow, rewind = modes.chunk(3, -1)
    by_place = pad(rewind, (0, scores.shape[-1] - 1)).addcmul(follow, previous.roll(1, -1))
    return by_place.addcmul(search, scores.softmax(-1))


def write_address(
    scores: Tensor, previous: Tensor, free: Tensor, vacancy: Tensor, advance: Tensor
) -> Tensor:
    """Eq 15, with a bonus for free slots, and a further one for a free slot after the last written.

    A full pool earns no bonus, so a write then lands on the slot that it would change least.

    Shapes:
        scores, previous, result: (pools, writers, slots)
        free: (pools, 1, slots)
        vacancy, advance: (pools, writers, 1)
    """
    bonus = torch.addcmul(vacancy, advance, previous.roll(1, -1))
    return torch.addcmul(scores, bonus, free).softmax(-1)
