"""The container that every reader returns and every model trains on."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from memmods.checks import check_count, check_finite, context_by_frame, entity_mask
from memmods.data.layout import FeatureLayout


@dataclass(frozen=True, init=False, eq=False, repr=False)
class Trajectories:
    """Scenes of moving entities, padded to one length and one number of entities.

    Args:
        x: Positions, then any velocities. Float64 stays float64; integers become float64.
        mask: True where an entity is present. By default, wherever no feature is NaN.
            The stored ``x`` is zero where it is false.
        relations: Optional whole-number labels, for scoring inferred relations.
        context: Known facts about each entity, for a model built with ``context=``. They may be
            given without the time axis.
        velocities: Whether the second half of the features is the velocity of the first. By
            default it is, for an even number of features from 4 up, unless the motion in ``x``
            shows otherwise. The answer is kept as ``layout``, a :class:`FeatureLayout`.

    Shapes:
        - x: ``(scenes, time, entities, features)``
        - mask: ``(scenes, time, entities)``
        - relations: ``(scenes, time, sender, receiver)``
        - context: ``(scenes, time, entities, size)``

    >>> data = Trajectories(torch.zeros(8, 50, 3, 4))
    >>> data[:2].windows(20)
    Trajectories(scenes=4, time=20, entities=3, features=4)
    """

    x: Tensor
    mask: Tensor
    relations: Tensor | None
    layout: FeatureLayout
    context: Tensor | None = None

    def __init__(
        self,
        x: Tensor | ArrayLike,
        mask: Tensor | ArrayLike | None = None,
        relations: Tensor | ArrayLike | None = None,
        *,
        context: Tensor | ArrayLike | None = None,
        velocities: bool | FeatureLayout | None = None,
    ) -> None:
        x = as_tensor(x)
        if x.ndim != 4:
            raise ValueError(
                f"expected x of shape (scenes, time, entities, features), got {tuple(x.shape)}; "
                "for a single scene pass x[None]"
            )
        if not x.is_floating_point():
            x = x.double()
        mask = not_nan(x) if mask is None else _checked_mask(as_tensor(mask), x)
        if not mask.all():
            x = x.masked_fill(~mask[..., None], 0)
        check_finite(x, mask)
        if relations is not None:
            relations = _checked_relations(as_tensor(relations), x)
        if context is not None:
            context = context_by_frame(as_tensor(context), mask).to(x.dtype)
            check_finite(context, mask, "context")
        if velocities is None:
            velocities = FeatureLayout.found_in(x, mask)
        elif not isinstance(velocities, FeatureLayout):
            velocities = FeatureLayout.of(x.shape[-1], velocities)
        self.__dict__.update(
            x=x, mask=mask, relations=relations, layout=velocities, context=context
        )

    @property
    def joined(self) -> Tensor:
        """``x``, with any context as its last features."""
        return self.x if self.context is None else torch.cat([self.x, self.context], -1)

    def __len__(self) -> int:
        return len(self.x)

    def __repr__(self) -> str:
        sizes = "scenes={}, time={}, entities={}, features={}".format(*self.x.shape)
        return f"{type(self).__name__}({sizes})"

    def __getitem__(
        self, index: int | slice | Sequence[int] | np.ndarray | Tensor
    ) -> "Trajectories":
        """Select scenes. A single index keeps the scene axis."""
        rows = index if isinstance(index, slice) else as_tensor(index).reshape(-1)
        relations = None if self.relations is None else self.relations[rows]
        return self._taken(rows, relations)

    def like(
        self,
        x: Tensor,
        mask: Tensor,
        relations: Tensor | None = None,
        context: Tensor | None = None,
    ) -> "Trajectories":
        """Other scenes with the same feature layout."""
        return Trajectories(x, mask, relations, context=context, velocities=self.layout)

    def spans(self) -> tuple[Tensor, Tensor]:
        """Each scene's first frame that holds an entity, and the frame after its last."""
        return spans(self.mask)

    def windows(self, length: int, stride: int | None = None) -> "Trajectories":
        """Cut every scene into windows of ``length`` frames, ``stride`` (or ``length``) apart.

        Windows count from a scene's first occupied frame. One is dropped if it is empty or runs
        past the last. Each window's entities come first, in their order, and the entity axis is as
        wide as the fullest window.
        """
        stride = length if stride is None else stride
        check_count("length", length)
        check_count("stride", stride)
        time = torch.arange(self.x.shape[1], device=self.x.device)
        first, ends = self.spans()
        ends, frames = ends - first, (first[:, None] + time) % len(time)
        longest = max(ends.tolist(), default=0)
        if length > longest:
            raise ValueError(
                f"expected a window no longer than the longest scene, {longest} frames, "
                f"got {length}; choose a shorter window"
            )
        present = take_frames(self.mask, frames).unfold(1, length, stride).any(-1)
        starts = time[::stride][: present.shape[1]]
        kept = present.any(-1) & (starts + length <= ends[:, None])
        scene, window = kept.nonzero(as_tuple=True)
        present = present[scene, window]
        width = max(present.sum(-1).tolist(), default=0)
        entity = present.argsort(dim=-1, descending=True, stable=True)[:, None, :width]
        frame = ((first[scene] + starts[window])[:, None] + time[:length])[..., None]
        scene = scene[:, None, None]
        relations = self.relations
        if relations is not None:
            sender, receiver = entity[..., None], entity[..., None, :]
            relations = relations[scene[..., None], frame[..., None], sender, receiver]
        return self._taken((scene, frame, entity), relations)

    def _taken(self, index: Any, relations: Tensor | None) -> "Trajectories":
        context = None if self.context is None else self.context[index]
        return self.like(self.x[index], self.mask[index], relations, context)

    @staticmethod
    def stack(
        scenes: Sequence[Tensor | ArrayLike], *, velocities: bool | None = None
    ) -> "Trajectories":
        """Pad scenes of shape ``(time, entities, features)`` and unequal sizes into one batch.

        >>> Trajectories.stack([torch.ones(2, 1, 4), torch.ones(1, 2, 4)]).mask.int().tolist()
        [[[1, 0], [1, 0]], [[1, 1], [0, 0]]]
        """
        tensors = [as_tensor(scene) for scene in scenes]
        shapes = [tuple(scene.shape) for scene in tensors]
        if not shapes or any(len(shape) != 3 or shape[-1] != shapes[0][-1] for shape in shapes):
            raise ValueError(
                "expected one or more scenes of shape (time, entities, features) with the same "
                f"features, got shapes {sorted(set(shapes))}; pass a list with one array per scene"
            )
        joined = concatenate([Trajectories(scene[None], velocities=False) for scene in tensors])
        return Trajectories(joined.x, joined.mask, velocities=velocities)


class Splits(NamedTuple):
    """The training, validation and test parts of a dataset."""

    train: Trajectories
    valid: Trajectories
    test: Trajectories


torch.serialization.add_safe_globals([FeatureLayout, Splits, Trajectories])


def not_nan(x: Tensor) -> Tensor:
    """The mask that stands where none is given: an entity is absent where a feature is NaN."""
    return ~x.isnan().any(-1)


def spans(mask: Tensor) -> tuple[Tensor, Tensor]:
    """Each scene's first frame that holds an entity, and the frame after its last."""
    occupied = mask.any(-1)
    count = torch.arange(1, mask.shape[1] + 1, device=mask.device)
    return occupied.to(torch.uint8).argmax(1), (occupied * count).amax(1)


def take_frames(x: Tensor, frames: Tensor) -> Tensor:
    """For each scene of ``x``, the frames that its row of ``frames`` lists."""
    return x[torch.arange(len(x), device=x.device).unsqueeze(1), frames]


def concatenate(parts: Sequence[Trajectories]) -> Trajectories:
    """Join unlabelled batches of scenes, padding time and entities."""
    time, entities = (max(part.x.shape[axis] for part in parts) for axis in (1, 2))
    xs, masks = [], []
    for part in parts:
        padding = (0, entities - part.x.shape[2], 0, time - part.x.shape[1])
        xs.append(torch.nn.functional.pad(part.joined, (0, 0, *padding)))
        masks.append(torch.nn.functional.pad(part.mask, padding))
    x, context = torch.cat(xs).tensor_split([parts[0].x.shape[3]], -1)
    return parts[0].like(x, torch.cat(masks), context=context if context.shape[3] else None)


def with_velocities(positions: np.ndarray) -> np.ndarray:
    """Append each frame's change from the previous one, and drop the first frame, which has none.

    Shapes: ``(..., time, entities, d)`` to ``(..., time - 1, entities, 2 * d)``.
    """
    return np.concatenate([positions[..., 1:, :, :], np.diff(positions, axis=-3)], axis=-1)


def as_tensor(values: Tensor | ArrayLike) -> Tensor:
    if isinstance(values, Tensor):
        return values
    # Torch cannot share a reversed, broadcast or read-only array, so those are copied.
    return torch.from_numpy(np.require(np.asarray(values), requirements=["C", "W"]))


def _checked_mask(mask: Tensor, x: Tensor) -> Tensor:
    if mask.dtype != torch.bool and not ((mask == 0) | (mask == 1)).all():
        raise ValueError("expected a mask of True and False, got other values; pass mask > 0")
    return entity_mask("mask", mask.to(x.device, torch.bool), x).contiguous()


def _checked_relations(relations: Tensor, x: Tensor) -> Tensor:
    shape = (*x.shape[:3], x.shape[2])
    if relations.shape != shape:
        raise ValueError(
            f"expected relations of shape (scenes, time, sender, receiver) = {shape}, "
            f"got {tuple(relations.shape)}; give one label per ordered pair and frame"
        )
    if relations.is_floating_point() and (relations.frac() != 0).any():
        raise ValueError("expected whole-number relations, got fractions; pass the type's index")
    return relations.to(x.device, torch.long)
