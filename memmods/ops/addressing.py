"""What an addressing rule is, and the lookup by content that rules share."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import torch
from torch import Tensor, nn

from memmods.ops.pool import PoolState

NORM_FLOOR = 1e-4
"""Added to a squared length, so that a zero key or an empty slot has a bounded gradient."""

GAIN = 5.0
"""Scales the built-in rules' strengths and bonuses, so that small changes sharpen an address."""


class Addresses(NamedTuple):
    """Where each writer reads and writes in one step, and what it writes.

    The write is applied with ``gate * write_weights``. The next step sees the ungated weights.

    Shapes:
        - read_weights: (pools, writers, heads, slots)
        - write_weights: (pools, writers, slots)
        - erase, add: (pools, writers, size), with ``erase`` between 0 and 1
        - gate: broadcasts to ``write_weights``
        - free: (pools, 1, slots), how free each slot is afterwards. By default it falls with every
          write.
    """

    read_weights: Tensor
    write_weights: Tensor
    erase: Tensor
    add: Tensor
    gate: Tensor | float = 1.0
    free: Tensor | None = None


class Writers(NamedTuple):
    """What a rule may need to know if a pool's writers affect each other's addresses."""

    present: Tensor | None
    """(pools, writers, 1), or ``None`` if all are. The layer drops the writes of the absent."""
    conflict_normalisation: bool
    """Whether the layer applies Eq 14."""


class Addressing(nn.Module, ABC):
    """A rule that turns the heads' output into addresses. Pass one to a layer as ``addressing=``.

    A subclass gives :meth:`widths` and :meth:`forward`. The layer then does the read, conflict
    normalisation, the write, masks and resets. A rule may have parameters of its own.

    Attributes:
        start_slot: The slot on which all read and write weights rest before the first step.
        pool_deviation: The standard deviation of a pool before any write.
        keeps_age: Whether the state counts the steps since each slot was written.
        input_steps: With 1, the heads read the controller's output, as in the paper. With more,
            they read that many steps of the input by a short convolution, and the controller adds
            to their output.
    """

    start_slot = 0
    pool_deviation = 0.1
    keeps_age = False
    input_steps = 1

    @abstractmethod
    def widths(self, slot_size: int, read_heads: int) -> dict[str, int]:
        """The name and width of each part of the heads' output, in order."""

    @abstractmethod
    def forward(self, heads: dict[str, Tensor], state: PoolState, writers: Writers) -> Addresses:
        """This step's addresses, from the parts that :meth:`widths` names and the last state.

        Each part has the shape (pools, writers, width), and has passed through no activation.
        """

    def initialise(self, weight: dict[str, Tensor], bias: dict[str, Tensor], shared: bool) -> None:
        """Change the heads' starting weights in place. By default they start as ``nn.Linear``.

        Args:
            weight: Each part's weights, of shape (query_size, width).
            bias: Each part's biases, which are zero.
            shared: Whether a pool has several writers.
        """

    def initialise_taps(self, taps: dict[str, Tensor], shared: bool) -> None:
        """Change the starting taps of the convolution in place, if ``input_steps`` asks for one.

        Each part's are (input_steps, width), oldest first, and start by passing the last step on.
        """

    def split(self, interface: Tensor, slot_size: int, read_heads: int) -> dict[str, Tensor]:
        """Views of the parts of ``interface`` along its last axis, by name."""
        widths = self.widths(slot_size, read_heads)
        return dict(zip(widths, interface.split_with_sizes([*widths.values()], -1), strict=True))


def similarity(keys: Tensor, pool: Tensor, strength: Tensor | None = None) -> Tensor:
    """The exponent of Eq 15: the cosine of each key with each slot, times the key's strength.

    Shapes:
        - keys: (pools, writers, keys * size)
        - pool: (pools, slots, size)
        - strength: (pools, writers, keys), or None for 1
        - result: (pools, writers, keys, slots)
    """
    _, slots, size = pool.shape
    keys = keys.unflatten(2, (keys.shape[2] // size, size))
    scale = inverse_norm(keys)
    if strength is not None:
        scale = scale * strength.unsqueeze(-1)
    scores = torch.bmm((keys * scale).flatten(1, 2), (pool * inverse_norm(pool)).mT)
    return scores.view(*keys.shape[:3], slots)


def tie_read_key(weight: dict[str, Tensor]) -> None:
    """Start the first read key equal to the add vector, so that what is written is found."""
    query_size, slot_size = weight["add"].shape
    weight["add"].normal_(std=2 * query_size**-0.5)
    weight["read_key"][:, :slot_size] = weight["add"]


def fill_biases(bias: dict[str, Tensor], **values: float | list[float]) -> None:
    """Set the named parts. A list is repeated for every head."""
    for name, value in values.items():
        pattern = torch.tensor(value, device="cpu")
        bias[name].view(-1, pattern.numel()).copy_(pattern)


def inverse_norm(vectors: Tensor) -> Tensor:
    """One over the length of each vector along the last axis, which is kept."""
    return ((vectors * vectors).sum(-1, keepdim=True) + NORM_FLOOR).rsqrt()
