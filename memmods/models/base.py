"""The interface that every relational model shares."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from memmods.checks import check_count
from memmods.graph import Frame, Scene
from memmods.graph.edges import to_square
from memmods.memory import MemoryTrace
from memmods.models.decoder import Decoder, Prediction
from memmods.models.inputs import Array, as_frames, as_future, check_finite, frames_of
from memmods.models.objective import Loss, Objective, target_of
from memmods.models.recipes import Recipe, build_recipe
from memmods.models.relations import RelationSource, most_probable, sampled
from memmods.models.rollout import Forecast, Rollout
from memmods.models.teacher_forcing import TeacherForcing


class RelationalModel(nn.Module):
    """A coordinate frame, a source of relations, a decoder and an objective.

    Frames ``x`` are ``(batch, time, entities, features)``, in your own units. A ``mask``,
    ``(batch, time, entities)`` or ``(batch, time)``, is true where an entity is present; elsewhere
    ``x`` may be NaN.

    Attributes:
        calibrated: Whether the normalisation has been set.
        direct: Whether the default recipe's forecasts follow its outlook rather than its single
            steps. :func:`memmods.fit` sets it by validation error.
    """

    def __init__(
        self,
        relations: Callable[[Recipe, Frame], RelationSource],
        *,
        entity_memory: bool = False,
        recipe: str | None = None,
        frame: Frame | None = None,
        decoder: str | Decoder | None = None,
        objective: Objective | None = None,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
        **options: Any,
    ) -> None:
        super().__init__()
        named, decoder = (decoder, None) if isinstance(decoder, str) else (None, decoder)
        self.recipe = build_recipe(recipe or "default", decoder=named, **options)
        self.own_parts = _own_parts(
            frame=(frame, self.recipe.frame_type),
            decoder=(decoder, Decoder),
            objective=(objective, Objective),
        )
        if decoder is not None and entity_memory:
            raise ValueError(
                "the entity memory is part of the recipe's decoder, which yours replaces; "
                "pass entity_memory=False"
            )
        with nullcontext() if device is None else torch.device(device):
            self.frame = frame or self.recipe.build_frame()
            self.source = source = relations(self.recipe, self.frame)
            self.decoder = decoder or self.recipe.build_decoder(self.frame, source, entity_memory)
            self.elbo = objective or self.recipe.build_objective(self.frame, source, self.decoder)
        self.to(device=device, dtype=dtype)
        self.features, self.fixed_entities = self.recipe.features, self.frame.identities
        self.forced_frames: int | None = None
        self.calibrated = self.direct = False

    @property
    def device(self) -> torch.device:
        """Where the weights are."""
        return self.frame.centre.device

    def keywords(self) -> dict[str, object]:
        """Arguments that build this model again."""
        return self.recipe.keywords()

    def get_extra_state(self) -> Tensor:
        return torch.tensor([self.calibrated, self.direct])

    def set_extra_state(self, state: Tensor) -> None:
        self.calibrated, self.direct = state.bool().tolist()

    @torch.no_grad()
    def calibrate(self, x: Array, mask: Array | None = None) -> None:
        """Set the normalisation from training data.

        :func:`memmods.fit` calls this. In a loop of your own, the first training batch does it.
        """
        x, mask = self._checked(x, mask)
        check_finite(x, mask)
        if mask is None:
            mask = torch.ones_like(x[..., 0], dtype=torch.bool)
        if mask.any():
            with torch.autocast(x.device.type, enabled=False):
                self.frame.calibrate(x, mask)
            self.calibrated = True

    def forward(self, x: Array, mask: Array | None = None) -> Loss:
        """The training loss, with its two parts."""
        x, mask = self._checked(x, mask)
        if x.shape[1] < 2:
            raise ValueError("expected at least 2 frames to learn from, got 1; pass longer scenes")
        if self.training and not self.calibrated:
            self.calibrate(x, mask)
        x = self._normalised(x, mask)
        weigh = self.elbo.relation_weights
        run = TeacherForcing(self.frame, self.source, self.decoder, weigh, self.forced_frames)
        output = run(*self._steps_of(x, mask, x.shape[1] - 1))
        target = target_of(self.frame, output.scene, x, mask, self.elbo.horizon)
        return self.elbo(self.frame, output, target)

    @torch.no_grad()
    def relations(self, x: Array, mask: Array | None = None, *, posterior: bool = False) -> Tensor:
        """Probabilities ``(batch, time, sender, receiver, edge_types)``; type 0 is "no relation".

        The relation at ``t`` drives the move from frame ``t`` to ``t + 1``. It depends on no later
        frame, unless ``posterior`` asks for the estimate that looks at all of ``x``.
        """
        scene = self._scene(x, mask)
        with evaluating(self):
            if posterior:
                _, logits, _ = self.source(scene, None)
            else:
                (logits, _), _ = self.source.causal(scene, None)
        square = to_square(logits.softmax(-1), scene.edge_mask)
        return square.repeat_interleave(self.frame.stride, 1)[:, : x.shape[1]]

    @torch.no_grad()
    def trace(self, x: Array, mask: Array | None = None) -> MemoryTrace:
        """Where the relation memory reads and writes. Edges go by receiver, then sender."""
        with evaluating(self):
            return self.source.trace(self._scene(x, mask))

    @torch.no_grad()
    def forecast(
        self,
        x: Array,
        steps: int,
        mask: Array | None = None,
        *,
        samples: int | None = None,
        arrivals: Array | None = None,
        stays: Array | None = None,
    ) -> Forecast:
        """Forecast ``steps`` frames after ``x``, for the entities present in its last frame.

        Args:
            x: The frames seen.
            steps: How many frames to forecast.
            mask: Where entities are present in ``x``.
            samples: If given, draw this many futures, along a new first axis of every field.
                Otherwise take the most probable relations, so that the result is repeatable.
            arrivals: ``(batch, steps, entities, features)``, NaN except for frames that are known,
                such as the first few of an entity that enters during the forecast. These are
                used, and returned, in place of forecasts.
            stays: ``(batch, steps, entities)``, false where an entity is known to be absent.
        """
        check_count("steps", steps)
        check_count("samples", 1 if samples is None else samples)
        x, mask = self._checked(x, mask)
        check_finite(x, mask)
        arrivals, stays = as_future(arrivals, stays, x, steps, self.frame.stride)
        arrivals = None if arrivals is None else self.frame.normalise(arrivals)
        if samples is not None:
            x = torch.cat([x] * samples)
            mask, arrivals, stays = (
                None if part is None else torch.cat([part] * samples)
                for part in (mask, arrivals, stays)
            )
        rollout = self._rollout(random=samples is not None)
        with evaluating(self):
            observe = rollout.observe_in_pieces if self.source.divisible else rollout.observe
            observe(self._normalised(x, mask), mask)
            frames, relations, present = rollout.run(steps, arrivals, stays)
        frames = self.frame.restore(frames, x.dtype).masked_fill(~present.unsqueeze(-1), 0)
        out = Forecast(frames, relations, present)
        return out if samples is None else Forecast(*(f.unflatten(0, (samples, -1)) for f in out))

    def _rollout(self, random: bool) -> Rollout:
        def follow(prediction: Prediction) -> Tensor:
            if random:
                return self.elbo.sample(prediction, self.direct)
            return prediction.last(self.direct)

        infer = partial(self.source.for_forecast, weigh=sampled if random else most_probable)
        return Rollout(self.frame, infer, self.decoder, follow)

    def _checked(self, x: Array, mask: Array | None) -> tuple[Tensor, Tensor | None]:
        x, mask = as_frames(x, mask, self.features, self.device)
        if self.fixed_entities not in (0, x.shape[2]):
            raise ValueError(
                f"expected the {self.fixed_entities} entities that this model was built for, got "
                f"{x.shape[2]}; keep every entity in its place, and mask those that are absent"
            )
        return x, mask

    def _normalised(self, x: Tensor, mask: Tensor | None) -> Tensor:
        x = self.frame.normalise(x)
        return x if mask is None else x.masked_fill(~mask.unsqueeze(-1), 0)

    def _steps_of(self, x: Tensor, mask: Tensor | None, time: int) -> tuple[Tensor, Tensor | None]:
        """The first ``time`` frames, cut so that the last is a step, as the first is."""
        return frames_of(x, mask, time - (time - 1) % self.frame.stride)

    def _scene(self, x: Array, mask: Array | None) -> Scene:
        x, mask = self._checked(x, mask)
        check_finite(x, mask)
        frames = self._steps_of(self._normalised(x, mask), mask, x.shape[1])
        return self.frame.observe(*frames, None)[0]


def _own_parts(**parts: tuple[nn.Module | None, type]) -> dict[str, str]:
    """The class name of each part that the caller gave, which must be of the type beside it."""
    for name, (part, kind) in parts.items():
        if part is not None and not isinstance(part, kind):
            raise TypeError(
                f"expected {name} to be a {kind.__name__} under this recipe, got "
                f"{type(part).__name__}; subclass {kind.__name__}"
            )
    return {name: type(part).__name__ for name, (part, _) in parts.items() if part is not None}


@contextmanager
def evaluating(module: nn.Module) -> Iterator[None]:
    """Put ``module`` in evaluation mode for a while, so that batch norm sees no other frame."""
    training = [part for part in module.modules() if part.training]
    module.eval()
    try:
        yield
    finally:
        for part in training:
            part.training = True
