"""The interface that every relational model shares."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from memmods.graph.edges import to_square
from memmods.graph.frames import Frame, Scene
from memmods.memory import MemoryTrace, SharedAddressedMemory
from memmods.models.calibrated import CalibratedELBO
from memmods.models.elbo import Loss, target_of
from memmods.models.inputs import (
    Array,
    as_frames,
    as_future,
    frames_of,
    require_count,
    require_finite,
)
from memmods.models.options import Settings
from memmods.models.passes import Passes
from memmods.models.relations import DynamicRelations, RelationSource
from memmods.models.rollout import Forecast, Rollout, draw, most_probable

TEMPERATURE = 0.5  # of the concrete distribution, Eq 2


class RelationalModel(nn.Module):
    """A coordinate frame, a source of relations, a decoder and an ELBO.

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
        settings: Settings,
        frame: Frame,
        source: RelationSource,
        decoder: nn.Module,
        elbo: nn.Module,
    ) -> None:
        super().__init__()
        self.settings, self.features = settings, settings.features
        self.frame, self.source, self.decoder, self.elbo = frame, source, decoder, elbo
        self.fixed_entities = settings.identities
        self.forced_frames: int | None = None
        self.calibrated = self.direct = False

    @property
    def device(self) -> torch.device:
        """Where the weights are."""
        return self.frame.centre.device

    def keywords(self) -> dict[str, object]:
        """Arguments that build this model again."""
        return self.settings.keywords()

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
        require_finite(x, mask)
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
        passes = Passes(self.frame, self.source, self.decoder, self._weigh, self.forced_frames)
        run = passes(*self._steps_of(x, mask, x.shape[1] - 1))
        target = target_of(self.frame, run.scene, x, mask, self.settings.horizon)
        loss: Loss = self.elbo(self.frame, run, target)
        return loss

    @torch.no_grad()
    def relations(self, x: Array, mask: Array | None = None, *, posterior: bool = False) -> Tensor:
        """Probabilities ``(batch, time, sender, receiver, edge_types)``; type 0 is "no relation".

        The relation at ``t`` drives the move from frame ``t`` to ``t + 1``. It depends on no later
        frame, unless ``posterior`` asks for the estimate that looks at all of ``x``.
        """
        scene = self._scene(x, mask)
        with evaluating(self):
            logits = self.source(scene)[1] if posterior else self.source.causal(scene, None)[0][0]
        square = to_square(logits.softmax(-1), scene.edge_mask)
        return square.repeat_interleave(self.frame.stride, 1)[:, : x.shape[1]]

    @torch.no_grad()
    def trace(self, x: Array, mask: Array | None = None) -> MemoryTrace:
        """Where the relation memory reads and writes. Edges go by receiver, then sender."""
        source = self.source
        memory = source.recurrence if isinstance(source, DynamicRelations) else None
        if not isinstance(source, DynamicRelations) or not isinstance(
            memory, SharedAddressedMemory
        ):
            raise TypeError("this model has no relation memory to trace; build a MemDNRI with one")
        with evaluating(self):
            edges, present = source.embed(self._scene(x, mask))
            return memory.trace(edges, mask=present)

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
        require_count("steps", steps)
        require_count("samples", 1 if samples is None else samples)
        x, mask = self._checked(x, mask)
        require_finite(x, mask)
        given, stays = as_future(arrivals, stays, x, steps, self.frame.stride)
        given = None if given is None else self.frame.normalise(given)
        rollout = Rollout(self.frame, self.source.track, self.decoder, most_probable, self.direct)
        if samples is not None:
            x = torch.cat([x] * samples)
            mask, given, stays = (
                None if part is None else torch.cat([part] * samples)
                for part in (mask, given, stays)
            )
            rollout.pick = draw
            if isinstance(self.elbo, CalibratedELBO):
                rollout.disturb = self.elbo.disturb
        with evaluating(self):
            see = rollout.see_in_pieces if self.source.dynamic else rollout.see
            see(self._normalised(x, mask), mask)
            frames, relations, present = rollout.run(steps, given, stays)
        frames = self.frame.restore(frames, x.dtype).masked_fill(~present.unsqueeze(-1), 0)
        out = Forecast(frames, relations, present)
        return out if samples is None else Forecast(*(f.unflatten(0, (samples, -1)) for f in out))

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
        return frames_of(x, mask, 0, time - (time - 1) % self.frame.stride)

    def _scene(self, x: Array, mask: Array | None) -> Scene:
        x, mask = self._checked(x, mask)
        require_finite(x, mask)
        frames = self._steps_of(self._normalised(x, mask), mask, x.shape[1])
        return self.frame.observe(*frames, None)[0]

    def _weigh(self, posterior: Tensor) -> Tensor:
        if not self.settings.paper:  # its decoder takes the expectation over relations exactly
            return posterior.softmax(-1)
        return nn.functional.gumbel_softmax(posterior, TEMPERATURE, hard=not self.training)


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
