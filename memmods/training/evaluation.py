"""Scores of forecasts and of inferred relations."""

import inspect
from collections.abc import Callable, Sequence
from itertools import permutations
from typing import NamedTuple, TypedDict, Unpack, overload

import torch
from torch import Tensor

from memmods.checks import check_count
from memmods.data import FeatureLayout, Trajectories
from memmods.models import RelationalModel
from memmods.models.inputs import for_device
from memmods.training.batches import pieces, trim
from memmods.training.devices import own_random_state, seed
from memmods.training.scores import FutureSums, Scores

Forecaster = RelationalModel | Callable[..., Tensor]


class Errors(NamedTuple):
    """Mean errors at each forecast step, ``(steps,)``. NaN where nothing could be scored."""

    squared: Tensor
    """Over entities and features, with positions, and velocities, scaled to ``[-1, 1]``."""
    distance: Tensor
    """Displacement, in the data's units. Its mean is the ADE and its last value the FDE."""


class RelationScores(NamedTuple):
    """Agreement with labels. Precision, recall and F1 count every label but 0 as positive."""

    precision: float
    recall: float
    f1: float
    accuracy: float


torch.serialization.add_safe_globals([Errors, RelationScores])


class Scoring(TypedDict, total=False):
    """The keywords of :func:`evaluate` that do not change what it returns."""

    units: Trajectories | Tensor | None
    whole_tracks: bool
    entities: slice | Sequence[int] | None


@overload
def evaluate(
    model: Forecaster, data: Trajectories, seen: int, steps: int, **options: Unpack[Scoring]
) -> Errors: ...


@overload
def evaluate(
    model: RelationalModel,
    data: Trajectories,
    seen: int,
    steps: int,
    *,
    samples: int,
    **options: Unpack[Scoring],
) -> Scores: ...


def evaluate(
    model: Forecaster,
    data: Trajectories,
    seen: int,
    steps: int,
    *,
    units: Trajectories | Tensor | None = None,
    whole_tracks: bool = False,
    entities: slice | Sequence[int] | None = None,
    samples: int | None = None,
) -> Errors | Scores:
    """Forecast ``steps`` frames of each scene from its first ``seen``, and score them.

    Args:
        model: A model, or a function ``(x, steps, mask) -> trajectory`` such as
            :func:`~memmods.models.constant_velocity`. If it has a parameter ``layout``, that is
            given the data's.
        data: Scenes of at least ``seen + steps`` frames. A model gets the context of those seen.
        seen: Frames given.
        steps: Frames forecast.
        units: What the squared error is relative to. By default it is half the widest range of a
            coordinate of ``data``, wherever the origin is. Give the training set for the papers'
            units, which have one range over all coordinates, or a tensor with each feature's unit.
        whole_tracks: Score only entities present in all these frames, as is the custom for ETH-UCY.
            Otherwise score each from the last frame seen for as long as it stays.
        entities: Score only these places on the entity axis. The model still sees all.
        samples: Also score this many futures of a model, and return :class:`Scores`. The draws are
            the same in every call.
    """
    check_span(data, seen, steps)
    if samples is not None and not isinstance(model, RelationalModel):
        raise TypeError("expected a model to draw samples from, got a function; leave samples out")
    sums, futures = ErrorSums(model, data, units, steps), FutureSums(steps)
    wanted = data.x.new_zeros(data.x.shape[2], 1)
    wanted[slice(None) if entities is None else entities] = 1
    for number, piece in enumerate(pieces(data)):
        # The mark travels as a last feature, as a model's batch may reorder the entities.
        x = torch.cat([piece.joined, wanted.expand_as(piece.x[..., :1])], -1)[:, : seen + steps]
        mask = piece.mask[:, : seen + steps]
        if isinstance(model, RelationalModel):
            x, mask = to_model(model, x, mask)
        past, truth = x[:, :seen, :, :-1], x[:, seen:, :, : data.layout.features]
        scored = staying(mask, seen) & x[:, :1, :, -1].to(mask)
        if whole_tracks:
            scored = scored & mask.all(1, keepdim=True)
        forecast = forecast_by(model, past, steps, mask[:, :seen], data.layout)
        sums.add(forecast, truth, scored, torch.arange(steps, device="cpu")[:, None])
        if samples is not None and isinstance(model, RelationalModel):
            with own_random_state(model.device):
                seed(number, model.device)
                found = _futures(model, past, steps, mask[:, :seen], samples)
            draws, candidates = (sums.layout.positions(paths - truth) for paths in found)
            futures.add(draws, candidates, scored)
    return sums.errors() if samples is None else futures.scores(*sums.errors())


def _futures(
    model: RelationalModel, x: Tensor, steps: int, mask: Tensor, count: int
) -> tuple[Tensor, Tensor]:
    """Draws, and the futures of which the best counts."""
    draws = model.forecast(x, steps, mask, samples=count).trajectory
    if model.elbo.modes is None:
        return draws, draws
    return draws, model.modes(x, steps, mask).trajectory[:count]


def evaluate_arrivals(
    model: RelationalModel,
    data: Trajectories,
    seen: int,
    steps: int,
    *,
    units: Trajectories | Tensor | None = None,
) -> Errors:
    """Forecast every entity after its own first ``seen`` frames, while others come and go.

    This is dNRI's protocol for traffic. The arguments are those of :func:`evaluate`.
    """
    sums = ErrorSums(model, data, units, steps)
    for piece in pieces(data):
        x, mask = to_model(model, piece.joined, piece.mask)
        x, context = model.frame.split(x)
        ahead = mask.cumsum(1) - seen
        known = x.masked_fill(~(mask & (ahead < 1)).unsqueeze(-1).to(x.device), torch.nan)
        out = model.forecast(
            x[:, :1],
            x.shape[1] - 1,
            mask[:, :1],
            arrivals=known[:, 1:],
            stays=mask[:, 1:],
            context=context if model.frame.context else None,
        )
        scored = out.mask & (ahead[:, 1:] >= 1) & (ahead[:, 1:] <= steps)
        sums.add(out.trajectory, x[:, 1:], scored, ahead[:, 1:] - 1)
    return sums.errors()


def check_span(data: Trajectories, seen: int, steps: int) -> None:
    """Refuse a forecast that runs past the end of the scenes."""
    if check_count("seen", seen) + check_count("steps", steps) > data.x.shape[1]:
        raise ValueError(
            f"expected seen and steps to cover at most {data.x.shape[1]} frames, "
            f"got {seen} and {steps}; cut longer windows or forecast fewer steps"
        )


def check_context(model: Forecaster, data: Trajectories) -> None:
    """Refuse a model that lacks the data's context, or would ignore it. A function gets none."""
    size = 0 if data.context is None else data.context.shape[3]
    if isinstance(model, RelationalModel) and size != model.frame.context:
        raise ValueError(
            f"expected data with context of size {model.frame.context}, got {size}; build the "
            f"model with context={size}, or the data as Trajectories(x, mask, context=...)"
        )


def forecast_by(
    model: Forecaster, x: Tensor, steps: int, mask: Tensor, layout: FeatureLayout
) -> Tensor:
    """The trajectory that a model or a function forecasts from frames and any context."""
    if isinstance(model, RelationalModel):
        return model.forecast(for_device(x, model.device), steps, mask.to(model.device)).trajectory
    x, wanted = x[..., : layout.features], "layout" in inspect.signature(model).parameters
    forecast = model(x, steps, mask, **({"layout": layout} if wanted else {}))
    if forecast.shape != (shape := (len(x), steps, *x.shape[2:])):
        raise ValueError(
            f"expected a forecast of shape {shape}, got {tuple(forecast.shape)}; "
            "return every step and feature of every entity"
        )
    return forecast


def staying(mask: Tensor, seen: int) -> Tensor:
    """For each frame after those seen, the entities that have been present since the last one."""
    return mask[:, seen - 1 :].cummin(1).values[:, 1:]


def layout_for(model: Forecaster, data: Trajectories) -> FeatureLayout:
    """The data's layout, unless only the model's was stated."""
    if isinstance(model, RelationalModel) and model.frame.layout.stated > data.layout.stated:
        return model.frame.layout
    return data.layout


def to_model(model: RelationalModel, x: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    """A batch on the model's device, without the padding that it does not need."""
    if not model.fixed_entities:
        x, mask = trim(x, mask)
    return for_device(x, model.device), mask.to(model.device)


class ErrorSums:
    """Sums of errors by forecast step."""

    def __init__(
        self, model: Forecaster, data: Trajectories, units: Trajectories | Tensor | None, steps: int
    ) -> None:
        check_context(model, data)
        self.layout = layout_for(model, data)
        if units is None:
            units = self.layout.range(data.x[data.mask].cpu())[1]
        elif isinstance(units, Trajectories):
            units = self.layout.paper_radius(units.x[units.mask].cpu())
        self.scale = units.cpu().double()
        self.sums = torch.zeros(steps, 3, dtype=torch.float64, device="cpu")

    def add(self, forecast: Tensor, truth: Tensor, scored: Tensor, step: Tensor) -> None:
        """Count the ``scored`` entities, each at its forecast ``step``, from 0."""
        scored = scored.cpu()
        errors, step = (forecast.cpu() - truth.cpu())[scored], step.cpu().expand_as(scored)[scored]
        errors = errors.double().nan_to_num(torch.inf, torch.inf, -torch.inf)
        squared = (errors / self.scale).square().mean(-1)
        distance = self.layout.positions(errors).norm(dim=-1)
        self.sums.index_add_(
            0, step, torch.stack([squared, distance, torch.ones_like(squared)], -1)
        )

    def errors(self) -> Errors:
        return Errors(*(self.sums[:, :2] / self.sums[:, 2:]).unbind(1))


def score_relations(
    relations: Tensor, labels: Tensor, mask: Tensor | None = None
) -> RelationScores:
    """Score the most probable relations. Three or more types are matched to labels at their best.

    Shapes:
        - relations: ``(batch, time, sender, receiver, edge_types)``
        - labels: ``(batch, time, sender, receiver)``; the diagonal is not scored
        - mask: ``(batch, time, entities)``
    """
    if relations.shape[:-1] != labels.shape:
        raise ValueError(
            f"expected labels of shape {tuple(relations.shape[:-1])}, got {tuple(labels.shape)}; "
            "give both the same frames"
        )
    scored = ~torch.eye(labels.shape[-1], dtype=torch.bool).expand_as(labels)
    if mask is not None:
        scored = scored & (mask.unsqueeze(-1) & mask.unsqueeze(-2)).cpu()
    guess, truth = relations.to_dense().argmax(-1).cpu()[scored], labels.cpu()[scored]
    types = max(relations.shape[-1], int(truth.max()) + 1)
    if types > 8:
        raise ValueError(f"expected at most 8 types to match to labels, got {types}")
    counts = torch.bincount(truth * types + guess, minlength=types**2).view(types, types)
    if types > 2:
        table = counts.tolist()
        best = max(permutations(range(types)), key=lambda p: sum(map(list.__getitem__, table, p)))
        counts = counts[:, list(best)]
    hits = int(counts.diagonal()[1:].sum())
    claimed, real = int(counts[:, 1:].sum()), int(counts[1:].sum())
    return RelationScores(
        hits / max(claimed, 1),
        hits / max(real, 1),
        2 * hits / max(claimed + real, 1),
        int(counts.trace()) / len(truth),
    )
