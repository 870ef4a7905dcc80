"""What a kernel is compiled for: the rule, the sizes and how writers are cut into tiles."""

from dataclasses import dataclass
from functools import cache

from memmods.backends.base import RuleOptions

SMALLEST_PRODUCT = 16
"""The shortest side that a matrix product on tensor cores accepts."""

MOST_SLOTS, MOST_SIZE, MOST_NUMBERS = 512, 64, 8192
"""A program holds a whole pool on the chip. These bound it, after padding."""


@dataclass(frozen=True, repr=False)
class Config:
    """The constants of a kernel. ``rows`` writers of one pool make a tile, which is one program.

    The fields from ``width`` on describe the interface vector: its length, then the first column of
    each part. A part that the addressing lacks is at -1.
    """

    ntm: bool  # the paper's rule, which writes as a Neural Turing Machine; else the allocating one
    key_strength: bool
    normalise: bool
    heads: int
    slots: int
    size: int
    padded_slots: int
    padded_size: int
    rows: int
    tiled: bool
    width: int
    read_key: int
    write_key: int
    add: int
    erase: int
    read_strength: int
    write_strength: int
    fill: int = -1
    overwrite: int = -1
    vacancy: int = -1
    advance: int = -1
    modes: int = -1
    gate: int = -1
    shift: int = -1
    sharpen: int = -1

    def __repr__(self) -> str:
        """Triton puts this in symbol names and cache keys, so it is plain and has every field."""
        return "_".join(str(int(value)).replace("-", "m") for value in vars(self).values())

    @property
    def warps(self) -> int:
        """Enough that a thread holds 8 numbers of the pool, or 16 if there is one writer."""
        numbers = self.padded_size * self.padded_slots
        return min(max(numbers // 512, 1) if self.rows == 1 else max(numbers // 256, 2), 8)

    @property
    def splits(self) -> int:
        """Into how many spans a sum over slots is cut: one for each warp, if they are enough."""
        return min(self.warps, self.padded_slots // SMALLEST_PRODUCT)


def padded(length: int) -> int:
    """The side of the block that holds an axis of this length."""
    side = SMALLEST_PRODUCT
    while side < length:
        side *= 2
    return side


def fits(slots: int, size: int) -> bool:
    """Whether one program can hold a pool."""
    slots, size = padded(slots), padded(size)
    return slots <= MOST_SLOTS and size <= MOST_SIZE and slots * size <= MOST_NUMBERS


def tile_rows(writers: int) -> int:
    """How many writers one program serves. Twice as many would overflow its registers."""
    return 1 if writers == 1 else SMALLEST_PRODUCT


@cache
def config_of(
    rule: RuleOptions, heads: int, slots: int, size: int, rows: int, tiled: bool
) -> Config:
    """For pools of (slots, size), with one tile of ``rows`` each or, if tiled, several."""
    columns = rule.columns(size, heads)
    columns.setdefault("write_key", columns["add"])
    return Config(
        ntm=rule.name == "paper",
        key_strength=rule.key_strength,
        normalise=rule.conflict_normalisation,
        heads=heads,
        slots=slots,
        size=size,
        padded_slots=padded(slots),
        padded_size=padded(size),
        rows=rows,
        tiled=tiled,
        **columns,
    )
