"""Which features of a frame are positions, and which are velocities."""

from dataclasses import dataclass, field

from torch import Tensor

SAMPLED_VALUES = 2**18
"""About how much of a dataset is looked at to find its layout."""


@dataclass(frozen=True)
class FeatureLayout:
    """The features of a frame: positions and then, with ``velocities``, one velocity for each.

    ``stated`` tells a layout that the user gave from one that was assumed or found.

    >>> FeatureLayout(6, velocities=True).dimensions
    3
    """

    features: int
    velocities: bool
    stated: bool = field(default=True, compare=False)

    def __post_init__(self) -> None:
        if self.velocities and self.features % 2:
            raise ValueError(
                f"expected an even number of features with velocities=True, got {self.features}; "
                "give one velocity per coordinate, or pass velocities=False"
            )

    @staticmethod
    def of(features: int, velocities: bool | None = None) -> "FeatureLayout":
        """The stated layout. Unless told, an even number of features from 4 up has velocities."""
        if velocities is None:
            return FeatureLayout(features, features >= 4 and features % 2 == 0, stated=False)
        return FeatureLayout(features, bool(velocities))

    @staticmethod
    def found_in(x: Tensor, mask: Tensor) -> "FeatureLayout":
        """What :meth:`of` assumes, unless the scenes show that their second half is no velocity."""
        assumed = FeatureLayout.of(x.shape[-1])
        if not assumed.velocities or not x.numel():
            return assumed
        every = -(-x.numel() // SAMPLED_VALUES)
        x, mask = x[::every].detach().cpu().double(), mask[::every].cpu()
        return FeatureLayout(x.shape[-1], not _refutes_velocities(x, mask), stated=False)

    @property
    def dimensions(self) -> int:
        """The number of coordinates in a position."""
        return self.features // 2 if self.velocities else self.features

    def positions(self, x: Tensor) -> Tensor:
        """A view of the positions in ``x``, whose last axis is the features."""
        return x[..., : self.dimensions]

    def range(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Each feature's centre, and a half range that takes all of ``rows`` into ``[-1, 1]``.

        Positions share the half range of their widest coordinate, and velocities likewise, so it
        does not depend on where the origin is.
        """
        low, high = (bound.view(-1, self.dimensions) for bound in rows.aminmax(dim=0))
        return ((low + high) / 2).flatten(), self._shared((high - low).amax(1) / 2)

    def paper_radius(self, rows: Tensor) -> Tensor:
        """Each feature's half range in the papers' units: one range over all coordinates.

        Positions whose coordinates have no value in common, as on a map grid, get the half range of
        :meth:`range`. The papers' would measure no more than the gap between the axes' origins.
        """
        low, high = (bound.view(-1, self.dimensions) for bound in rows.aminmax(dim=0))
        widest, joint = (high - low).amax(1), high.amax(1) - low.amin(1)
        if joint[0] > (high[0] - low[0]).sum():
            joint[0] = widest[0]
        return self._shared(joint / 2)

    def _shared(self, radius: Tensor) -> Tensor:
        return radius.where(radius > 0, 1).repeat_interleave(self.dimensions)


def _refutes_velocities(x: Tensor, mask: Tensor) -> bool:
    """Whether the first half of the features moves along paths that the second does not explain.

    White noise, a handful of frames and a constant second half are no evidence either way. Over
    several frames, measured velocities still explain positions that are too noisy to difference.
    """
    (first, second), pairs = x.chunk(2, -1), mask[:, 1:] & mask[:, :-1]
    moves = first.diff(dim=1)[pairs]
    if len(moves) < 16 or not second[mask].var(0).any():
        return False
    if moves.square().mean() >= first[mask].var(0).mean():
        return False
    as_velocities = max(_agreement(first, second[:, 1:], pairs, lag) for lag in (1, 8))
    as_positions = _agreement(first, second.diff(dim=1), pairs, 1)
    return as_velocities < max(0.5, as_positions)


def _agreement(position: Tensor, rates: Tensor, pairs: Tensor, lag: int) -> float:
    """The correlation of moves over ``lag`` frames with the sum of ``rates`` over those."""
    if lag > pairs.shape[1] or (whole := pairs.unfold(1, lag, 1).all(-1)).sum() < 16:
        return 0.0
    moves, sums = (position[:, lag:] - position[:, :-lag])[whole], rates.unfold(1, lag, 1).sum(-1)
    moves, sums = moves - moves.mean(0), sums[whole] - sums[whole].mean(0)
    correlations = (moves * sums).sum(0) / (moves.norm(dim=0) * sums.norm(dim=0))
    return float(correlations.nanmean().nan_to_num())
