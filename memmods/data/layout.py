"""Which features of a frame are positions, and which are velocities."""

from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class FeatureLayout:
    """The features of a frame: positions and then, with ``velocities``, one velocity for each.

    >>> FeatureLayout(6, velocities=True).dimensions
    3
    """

    features: int
    velocities: bool

    def __post_init__(self) -> None:
        if self.velocities and self.features % 2:
            raise ValueError(
                f"expected an even number of features with velocities=True, got {self.features}; "
                "give one velocity per coordinate, or pass velocities=False"
            )

    @staticmethod
    def of(features: int, velocities: bool | None = None) -> "FeatureLayout":
        """The stated layout. Unless told, an even number of features from 4 up has velocities."""
        usual = features >= 4 and features % 2 == 0
        return FeatureLayout(features, usual if velocities is None else bool(velocities))

    @property
    def dimensions(self) -> int:
        """The number of coordinates in a position."""
        return self.features // 2 if self.velocities else self.features

    def positions(self, x: Tensor) -> Tensor:
        """A view of the positions in ``x``, whose last axis is the features."""
        return x[..., : self.dimensions]

    def range(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Each feature's centre and half range in the papers' units.

        They take all positions in ``rows`` to ``[-1, 1]`` together, and all velocities likewise.
        """
        groups = rows.unflatten(-1, (-1, self.dimensions))
        low, high = groups.amin((0, 2)), groups.amax((0, 2))
        centre, radius = (low + high) / 2, torch.where(high > low, (high - low) / 2, 1)
        return centre.repeat_interleave(self.dimensions), radius.repeat_interleave(self.dimensions)
