"""The keywords that the models share. Their defaults stand in each recipe."""

import inspect
from collections.abc import Sequence
from typing import Any, TypedDict

import torch

from memmods.graph import Frame
from memmods.models.decoder import Decoder
from memmods.models.objective import Objective


class Options(TypedDict, total=False):
    """Keywords that every model takes. ``None`` stands for the default.

    Keyword Args:
        recipe: ``"default"``, the most accurate, or ``"paper"``, the published architecture and
            loss. Default: ``"default"``.
        hidden_size: Width of the decoder. Default: 64, or 256 with ``recipe="paper"``.
        edge_size: Width of the edge encoder. Default: 32, or 256 with ``recipe="paper"``.
        relation_size: Width of each edge's recurrent state. Default: 32, or 64 with
            ``recipe="paper"``.
        relation_pool: ``(slots, slot_size)`` of the relation memory. Default: (16, 8), or (128, 16)
            with ``recipe="paper"``.
        entity_pool: ``(slots, slot_size)`` of each entity's memory. Default: (16, 8), or (32, 16)
            with ``recipe="paper"``.
        context: How many known facts about each entity the model sees and never forecasts, such as
            its team or mass. Default: 0.
        velocities: Whether the second half of the features is the velocity of the first. By
            default it is, for an even number of features from 4 up. Default recipe only.
        symmetries: What is true of the data: ``"translation"``, if it does not matter where things
            happen, and ``"isotropy"``, if rotating or mirroring does not matter. Default recipe
            only.
        identities: The number of entities, if each index means the same thing in every scene, as
            the joints of a skeleton do. Default recipe only.
        stride: Frames per model step, for finely sampled data. Default: 1. Default recipe only.
        neighbours: If given, an entity receives edges from only this many of the nearest, so that
            cost is linear in their number. Default recipe only, and not for ``NRI``.
        horizon: Frames that the outlook forecasts at once. Default: 25. Default recipe only.
        outlook_loss: What the outlook is trained to make small: the ``"squared"`` error, or the
            ``"distance"``, if you score displacement errors. Default recipe only.
        outlook_gradient: The share of the outlook's gradient that trains the edges' recurrent
            states, and so the relation memory. By default it is the share of constant velocity's
            error that a step leaves unexplained. Default recipe only.
        long_range: Whether every pair always interacts, and near pairs far more strongly than
            distant ones, as charges and masses do. By default the training data decides. Default
            recipe only.
        addressing: The memories' rule, ``"priority"`` or ``"allocating"``. Default: ``"priority"``.
            Default recipe only.
        modes: How many distinct futures :meth:`~RelationalModel.modes` gives. Default: 0. Default
            recipe only.
        spread: Whether a head predicts each forecast's error, which gives calibrated samples.
            Without it, each sample is a rollout of its own, with drawn relations and noise.
            Default: ``True``. Default recipe only.
        fallback: Whether ``fit`` blends the outlook with a ridge regression on each entity's
            last moves. Default: ``True``. Default recipe only.
        rounds: Rounds of message passing in the recurrent decoder. Default: 1. Paper recipe only.
        no_relation_prior: Prior share of edges of type 0. By default none is assumed. Paper recipe
            only.
        merge_size: Width of the MLP that merges the relation memory's read with its query. Default:
            ``edge_size``. Paper recipe only.
        key_strength: Whether the memories learn how sharp a lookup is, which Eq 15 does not.
            Default: ``False``. Paper recipe only.
        initial_pool: As for the layers. Default: ``"random_in_training"``. Paper recipe only.
        forced_frames: True frames that the decoder of ``NRI`` gets in training, before it is fed
            its own predictions. Default: 10. Paper recipe only.
        decoder: A :class:`~memmods.models.Decoder` in place of the recipe's. The paper recipe also
            takes ``"recurrent"``, its default, or ``"mlp"``.
        objective: An :class:`~memmods.models.Objective` in place of the recipe's.
        frame: A :class:`~memmods.graph.Frame` in place of the recipe's.
        device: Where to create the weights.
        dtype: Their type.
    """

    recipe: str | None
    hidden_size: int | None
    edge_size: int | None
    relation_size: int | None
    relation_pool: Sequence[int] | None
    entity_pool: Sequence[int] | None
    context: int | None
    velocities: bool | None
    symmetries: Sequence[str] | None
    identities: int | None
    stride: int | None
    neighbours: int | None
    horizon: int | None
    outlook_loss: str | None
    outlook_gradient: float | None
    long_range: bool | None
    addressing: str | None
    modes: int | None
    spread: bool | None
    fallback: bool | None
    rounds: int | None
    no_relation_prior: float | None
    merge_size: int | None
    key_strength: bool | None
    initial_pool: str | None
    forced_frames: int | None
    decoder: str | Decoder | None
    objective: Objective | None
    frame: Frame | None
    device: torch.device | str | None
    dtype: torch.dtype | None


def lists_options[Model: type](model: Model) -> Model:
    """Spell out a model's ``**options`` in its signature and docstring, which ``help`` shows."""
    initialiser: Any = vars(model)["__init__"]
    *own, _ = inspect.signature(initialiser).parameters.values()
    shared = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=kind)
        for name, kind in Options.__annotations__.items()
    ]
    initialiser.__signature__ = inspect.Signature([*own, *shared])
    _, _, described = inspect.cleandoc(Options.__doc__ or "").partition("\n\n")
    model.__doc__ = f"{inspect.cleandoc(model.__doc__ or '')}\n\n{described}"
    return model
