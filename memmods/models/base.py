"""The interface that every relational model shares."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, cast

import torch
from torch import Tensor, nn

from memmods.backends.graphs import replayed
from memmods.backends.modes import map_tensors
from memmods.checks import check_count
from memmods.data import FeatureLayout, Trajectories
from memmods.data.trajectories import spans, take_frames
from memmods.graph import Frame, Scene
from memmods.graph.edges import to_sparse_square, to_square
from memmods.graph.neighbours import EMPTY
from memmods.memory import MemoryTrace
from memmods.models.decoder import Decoder, Prediction
from memmods.models.futures import Known, Modes, modes_from, samples_from
from memmods.models.inputs import (
    Array,
    check_resolution,
    frames_for,
    frames_of,
    from_first_frame,
    future_for,
    normalised,
    presence,
    restored,
)
from memmods.models.limits import check_room
from memmods.models.objective import Loss, Objective, target_of
from memmods.models.own_loop import OwnLoop
from memmods.models.recipes import Recipe, build_recipe
from memmods.models.relations import Relations, RelationSource, most_probable, sampled
from memmods.models.rollout import Forecast, Rollout
from memmods.models.step import State
from memmods.models.streaming import Past, extend, past_for
from memmods.models.teacher_forcing import TeacherForcing


class RelationalModel(nn.Module):
    """A coordinate frame, a source of relations, a decoder and an objective.

    Frames ``x`` are ``(batch, time, entities, features)``, in your own units. A ``mask``,
    ``(batch, time, entities)`` or ``(batch, time)``, is true where an entity is present; elsewhere
    ``x`` may be NaN. Without a mask, NaN marks the absent.

    A model built with ``context=`` also needs ``context``, ``(batch, entities, size)`` or
    ``(batch, time, entities, size)``, unless ``x`` holds it as its last features.

    Attributes:
        calibrated: Whether the normalisation has been set.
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
        if frame is not None:
            self.recipe.check_frame(frame)
        if decoder is not None and entity_memory:
            raise ValueError(
                "the entity memory is part of the recipe's decoder, which yours replaces; "
                "pass entity_memory=False"
            )
        self.frame = frame or self.recipe.build_frame()
        self.source = source = relations(self.recipe, self.frame)
        self.decoder = decoder or self.recipe.build_decoder(self.frame, source, entity_memory)
        self.elbo = objective or self.recipe.build_objective(self.frame, source, self.decoder)
        self.to(device=device, dtype=dtype)
        self.features, self.fixed_entities = self.recipe.features, self.frame.identities
        self.forced_frames: int | None = None
        self.calibrated = self._direct = False
        self._chooses_direct = self.decoder.has_outlook
        self._own_loop = OwnLoop()

    @property
    def device(self) -> torch.device:
        """Where the weights are."""
        return self.frame.centre.device

    @property
    def long_range(self) -> bool:
        """Whether every pair is taken to interact, as was stated or as the training data showed."""
        return self.recipe.has_long_range(self)

    @property
    def direct(self) -> bool:
        """Whether forecasts follow the default recipe's outlook rather than its single steps.

        :func:`memmods.fit` sets it by validation error. In a loop of your own it follows whichever
        forecasts new training batches better, until you set it.
        """
        return self._direct

    @direct.setter
    def direct(self, value: bool) -> None:
        if value and not self.decoder.has_outlook:
            raise ValueError(
                f"direct=True follows an outlook, and this {type(self.decoder).__name__} has none; "
                "leave it False, or use the default recipe's decoder"
            )
        self._direct, self._chooses_direct = bool(value), False

    def keywords(self) -> dict[str, object]:
        """Arguments that build this model again."""
        return self.recipe.keywords()

    def get_extra_state(self) -> Tensor:
        return torch.tensor([self.calibrated, self.direct], device="cpu")

    def set_extra_state(self, state: Tensor) -> None:
        self.calibrated, direct = state.bool().tolist()
        self._direct = direct and self.decoder.has_outlook

    @torch.no_grad()
    def calibrate(
        self, x: Trajectories | Array, mask: Array | None = None, *, context: Array | None = None
    ) -> None:
        """Set the normalisation from training data, and the first time also :attr:`long_range`.

        :func:`memmods.fit` calls this. In a loop of your own, each batch does it until the
        optimiser has taken three steps, so that no check of shapes beforehand leaves a trace.
        """
        layout = x.layout if isinstance(x, Trajectories) else None
        if isinstance(x, Trajectories):
            mask, context, x = x.mask, x.context, x.x
        x = x.cpu() if isinstance(x, Tensor) else x
        x, mask = frames_for(self, x, mask, context, torch.device("cpu"))
        x, facts = self.frame.split(x)
        mask, device = presence(x, mask), self.device
        if not mask.any():
            return
        check_room(self, 1, int(mask.sum(2).max()))
        self.frame.check_layout(layout or FeatureLayout.found_in(x, mask))
        check_resolution(self.frame.layout.positions(x), mask, self.frame.scale.dtype)
        for module in self.modules():
            for name, buffer in module.named_buffers(recurse=False):
                setattr(module, name, buffer.clone())  # an earlier loss may still need the old one
            if not self.calibrated and hasattr(module, "reset_running_stats"):
                module.reset_running_stats()  # type: ignore[operator]
        try:
            with torch.autocast("cpu", enabled=False):
                self.frame.cpu().calibrate(x, mask)  # in float64, which not every device has
                if self.frame.context:
                    self.frame.calibrate_context(facts[mask])
        finally:
            self.frame.to(device)
        if not self.calibrated:
            self.recipe.adapt(self, self.frame.layout.positions(x), mask)
        self.calibrated = True

    def forward(self, x: Array, mask: Array | None = None, context: Array | None = None) -> Loss:
        """The training loss, with its two parts."""
        x, mask = frames_for(self, x, mask, context)
        if x.shape[1] < 2:
            raise ValueError("expected at least 2 frames to learn from, got 1; pass longer scenes")
        learning = torch.is_grad_enabled() and not x.is_meta
        check_room(self, len(x), x.shape[2], kept=learning * x.shape[1] // self.frame.stride)
        if learning and not self.calibrated:
            self._own_loop.normalise(self, x, mask)
        x, mask, _ = from_first_frame(normalised(self.frame, x, mask), mask)
        if learning and self.calibrated and self.training and self._chooses_direct:
            self._direct = self._own_loop.prefers_outlook(self, x, presence(x, mask))
        inputs = mask
        if mask is not None:  # a scene's last frame is only a target, even if padding follows it
            time = torch.arange(x.shape[1], device=x.device)
            inputs = mask & (time < spans(mask)[1][:, None] - 1).unsqueeze(-1)
        output = self._teacher_forcing()(*self._steps_of(x, inputs, x.shape[1] - 1))
        target = target_of(self.frame, output.scene, x, mask, self.elbo.horizon)
        return self.elbo(self.frame, output, target)

    @torch.no_grad()
    def relations(
        self,
        x: Array,
        mask: Array | None = None,
        *,
        context: Array | None = None,
        posterior: bool = False,
    ) -> Tensor:
        """Probabilities ``(batch, time, sender, receiver, edge_types)``; type 0 is "no relation".

        The exception is a model of two types that found its forces to be :attr:`long_range`.

        The relation at ``t`` drives the move from frame ``t`` to ``t + 1``. It depends on no later
        frame, unless ``posterior`` asks for the estimate that also uses what followed.

        With ``neighbours`` it is a sparse tensor, which lists only the edges that exist.
        """
        x, mask = frames_for(self, x, mask, context)
        check_room(self, len(x), x.shape[2], kept=x.shape[1] // self.frame.stride)
        x, mask, first = from_first_frame(normalised(self.frame, x, mask), mask)
        with evaluating(self):
            found, scene = self._edge_probabilities(x, mask, posterior)
        time = torch.arange(x.shape[1], device=x.device) - first[:, None]
        steps, begun = time.clamp(min=0) // self.frame.stride, (time >= 0)[..., None, None]
        found = take_frames(found, steps)
        if scene.senders is not None:
            return to_sparse_square(found, take_frames(scene.senders, steps).where(begun, EMPTY))
        present = None if scene.edge_mask is None else take_frames(scene.edge_mask, steps) & begun
        return to_square(found, present)

    @torch.no_grad()
    def trace(
        self, x: Array, mask: Array | None = None, *, context: Array | None = None
    ) -> MemoryTrace:
        """Where the relation memory reads and writes. Edges go by receiver, then sender."""
        x, mask = frames_for(self, x, mask, context)
        with evaluating(self):
            return self.source.trace(self._scene(normalised(self.frame, x, mask), mask))

    @torch.no_grad()
    def observe(
        self,
        x: Array,
        mask: Array | None = None,
        past: Past | None = None,
        *,
        context: Array | None = None,
    ) -> Past:
        """Add frames to ``past``, at a cost that does not grow with it.

        :meth:`forecast` takes the result in place of all the frames so far, and gives the same.
        """
        if not self.source.divisible:
            raise TypeError("NRI reads its whole window anew; call forecast on the last frames")

        def advance(x: Tensor, mask: Tensor | None, state: State) -> State:
            x, mask = frames_for(self, x, mask)
            x = normalised(self.frame, x, mask)
            return self.begin(x, mask, False, state=state, step_only=True).state

        x, mask = frames_for(self, x, mask, context)
        check_room(self, len(x), x.shape[2])
        with evaluating(self):
            return extend(past, x, presence(x, mask).to(self.device), self.frame.stride, advance)

    @torch.no_grad()
    def forecast(
        self,
        x: Array | Past,
        steps: int,
        mask: Array | None = None,
        *,
        context: Array | None = None,
        samples: int | None = None,
        arrivals: Array | None = None,
        stays: Array | None = None,
    ) -> Forecast:
        """Forecast ``steps`` frames after ``x``, for the entities present in its last frame.

        Args:
            x: The frames seen, or what :meth:`observe` made of them.
            steps: How many frames to forecast.
            mask: Where entities are present in ``x``.
            context: If it has a time axis, it covers the frames seen, and the last of them then
                holds, or also those to come. After :meth:`observe` it covers only those to come.
            samples: If given, draw this many futures, along a new first axis of every field.
                Under the default recipe they spread as the errors on validation data did.
            arrivals: ``(batch, steps, entities, features)``, NaN except for frames that are known,
                such as the first few of an entity that enters during the forecast. These are
                used, and returned, in place of forecasts.
            stays: ``(batch, steps, entities)``, false where an entity is known to be absent.
        """
        check_count("steps", steps)
        check_count("samples", 1 if samples is None else samples)
        x, mask, state, ahead = past_for(self, x, mask, context, steps)
        future = future_for(self.frame, x, steps, arrivals, stays, ahead)
        seen = normalised(self.frame, x, mask)
        if samples is None:
            out = self.roll_out(seen, steps, mask, self.direct, False, *future, state)
        elif self.elbo.spread is not None:
            with evaluating(self):
                rollout = self.begin(seen, mask, self.direct, state=state)
                out = samples_from(rollout, self.elbo.spread, samples, steps, future)
        else:
            check_room(self, len(x) * samples, x.shape[2])
            given = seen, mask, future, state
            seen, mask, known, state = map_tensors(lambda t: torch.cat([t] * samples), given)
            future = cast(Known, known)
            out = self.roll_out(seen, steps, mask, self.direct, True, *future, state)
        out = out._replace(trajectory=restored(self.frame, out.trajectory, out.mask, x))
        return out if samples is None else out.by_sample(samples)

    @torch.no_grad()
    def modes(
        self,
        x: Array | Past,
        steps: int,
        mask: Array | None = None,
        *,
        context: Array | None = None,
    ) -> Modes:
        """Distinct futures of each entity, with probabilities, from a model built with ``modes=``.

        The arguments are those of :meth:`forecast`, and ``steps`` is at most the ``horizon``.
        """
        if self.elbo.modes is None:
            raise TypeError(
                "expected a model that was trained to give modes, got one without; build it with "
                "modes=20 and the default recipe's parts, or call forecast with samples=20"
            )
        if check_count("steps", steps) > self.elbo.horizon:
            raise ValueError(
                f"expected at most the horizon of {self.elbo.horizon} steps, got {steps}; build "
                f"the model with horizon={steps}"
            )
        x, mask, state, _ = past_for(self, x, mask, context, steps)
        with evaluating(self):
            rollout = self.begin(normalised(self.frame, x, mask), mask, True, state=state)
            frames, probability = modes_from(rollout, self.elbo.modes, steps)
        present = presence(x, mask)[:, -1].to(self.device)
        return Modes(restored(self.frame, frames, present.unsqueeze(1), x), probability * present)

    @torch.no_grad()
    def roll_out(
        self,
        x: Tensor,
        steps: int,
        mask: Tensor | None,
        direct: bool,
        random: bool = False,
        arrivals: Tensor | None = None,
        stays: Tensor | None = None,
        context: Tensor | None = None,
        state: State | None = None,
    ) -> Forecast:
        """The work of :meth:`forecast`, from normalised frames to normalised frames."""

        def run(x: Tensor, mask: Tensor | None, *future: Any) -> Forecast:
            step_only = not (direct or random)
            return self.begin(x, mask, direct, random, state, step_only).run(steps, *future)

        with evaluating(self):
            if state or self.frame.neighbours:  # no graph holds a state or a sparse tensor
                return run(x, mask, arrivals, stays, context)
            return replayed(self, (steps, direct, random), run, x, mask, arrivals, stays, context)

    def begin(
        self,
        x: Tensor,
        mask: Tensor | None,
        direct: bool,
        random: bool = False,
        state: State | None = None,
        step_only: bool = False,
    ) -> Rollout:
        """A rollout that has observed normalised frames. ``step_only`` is as in ``Edges``."""

        def follow(prediction: Prediction) -> Tensor:
            return self.elbo.sample(prediction, direct) if random else prediction.last(direct)

        def infer(scene: Scene, state: Any) -> tuple[Relations, Any]:
            weigh = sampled if random else most_probable
            found, state = self.source.for_forecast(scene, state, weigh=weigh)
            return found._replace(edges=found.edges._replace(step_only=step_only)), state

        rollout = Rollout(self.frame, infer, self.decoder, follow, state or State())
        (rollout.observe_in_pieces if self.source.divisible else rollout.observe)(x, mask)
        return rollout

    def _edge_probabilities(
        self, x: Tensor, mask: Tensor | None, posterior: bool
    ) -> tuple[Tensor, Scene]:
        """Those of each step of normalised frames, and the scene that has those edges."""
        if posterior and self.elbo.has_posterior and self.source.learned_prior:
            output = self._teacher_forcing()(*self._steps_of(x, mask, x.shape[1]))
            target = target_of(self.frame, output.scene, x, mask, self.frame.stride)
            return self.elbo.posterior(output, target), output.scene
        scene = self._scene(x, mask)
        if posterior:
            _, logits, _ = self.source(scene, None)
        else:
            (logits, _), _ = self.source.causal(scene, None)
        return logits.softmax(-1), scene

    def _teacher_forcing(self) -> TeacherForcing:
        weigh = self.elbo.relation_weights
        return TeacherForcing(self.frame, self.source, self.decoder, weigh, self.forced_frames)

    def _steps_of(self, x: Tensor, mask: Tensor | None, time: int) -> tuple[Tensor, Tensor | None]:
        """The first ``time`` frames, cut so that the last is a step, as the first is."""
        return frames_of(x, mask, time - (time - 1) % self.frame.stride)

    def _scene(self, x: Tensor, mask: Tensor | None) -> Scene:
        return self.frame.see(*self._steps_of(x, mask, x.shape[1]), None)[0]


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
