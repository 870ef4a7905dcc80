"""What the numbers that come out of the heads' one linear layer mean."""

from typing import Literal, NamedTuple

from torch import Tensor

Addressing = Literal["allocating", "paper"]


class Rules(NamedTuple):
    """The choices that fix the equations of a step."""

    read_heads: int = 1
    addressing: Addressing = "allocating"
    key_strength: bool = True
    conflict_normalisation: bool = True


def head_widths(rules: Rules, size: int) -> dict[str, int]:
    """Name and width of each part of the heads' output, in order.

    Parts that pass through the same function are neighbours, so that it is applied once.

    >>> head_widths(Rules(), 16)["read_key"]
    16
    """
    heads = rules.read_heads
    if rules.addressing == "paper":
        return {
            "read_key": heads * size,
            "write_key": size,
            "add": size,
            "erase": size,
            "gate": 1,
            "shift": 3,
            "read_strength": heads,
            "write_strength": 1,
            "sharpen": 1,
        }
    return {
        "read_key": heads * size,
        "add": size,
        "erase": size,
        "fill": 1,
        "overwrite": 1,
        "read_strength": heads,
        "write_strength": 1,
        "vacancy": 1,
        "advance": 1,
        "modes": 3 * heads,
    }


def split_heads(commands: Tensor, rules: Rules, size: int) -> dict[str, Tensor]:
    """Views of the parts of ``commands`` along its last axis, by name."""
    widths = head_widths(rules, size)
    return dict(zip(widths, commands.split_with_sizes(list(widths.values()), -1), strict=True))
