"""``fit``, which turns its arguments into a schedule and starts a run."""

import math
from contextlib import ExitStack

import torch

from memmods.checks import check_count
from memmods.data import Trajectories
from memmods.models import RelationalModel
from memmods.models.inputs import Array, check_resolution
from memmods.training.augment import Augment, AugmentedBatches
from memmods.training.batches import Batches
from memmods.training.checkpoints import RunFolder, describe_run
from memmods.training.devices import join_processes, own_random_state
from memmods.training.evaluation import check_context
from memmods.training.files import PathLike
from memmods.training.policies import POLICIES, Policy, Schedule
from memmods.training.run import History, Run


def fit(
    model: RelationalModel,
    train: Trajectories | Array,
    valid: Trajectories | Array,
    *,
    steps: int | None = None,
    epochs: int | None = None,
    batch_size: int | None = None,
    learning_rate: float | None = None,
    weight_decay: float | None = None,
    window: int | None = None,
    seen: int | None = None,
    validations: int | None = None,
    augment: Augment | None = None,
    policy: Policy | None = None,
    seed: int = 0,
    folder: PathLike | None = None,
    progress: bool = True,
) -> History:
    """Train ``model`` by its recipe, on its device, and leave it with its best validation weights.

    Under ``torchrun``, each process takes a share of every batch.

    Args:
        model: The model. Its normalisation is set from ``train``, unless it has one already.
            In that case the weights given are validated too, and stay if no later ones do better.
        train: Scenes ``(scenes, time, entities, features)``. In an array, NaN marks the absent.
        valid: Scenes that choose the weights by forecast error, or under the paper recipe by
            likelihood.
        steps: Optimiser steps. Default: 20 epochs, kept between 800 and 20,000 steps, or 400 epochs
            under the paper recipe.
        epochs: Passes over ``train``, in place of ``steps``.
        batch_size: Windows per step. Default: 16, which the default recipe lowers for crowded
            scenes.
        learning_rate: The highest rate. Default: 5e-3, or 5e-4 under the paper recipe.
        weight_decay: Decoupled decay. Default: from 0.3 on small data to 0.03 on large, or none
            under the paper recipe.
        window: Frames per training window. Default: whole scenes, up to 200 model steps.
            The default recipe cuts a short recording in four, down to two horizons.
        seen: Frames seen before a validation forecast. Default: a fifth and a half of the window.
        validations: How many times to validate. Default: 5, or after every epoch under the paper
            recipe.
        augment: Changes each training batch, ``(batch, time, entities, features)`` in your units.
            Any context follows as further features. NaN marks the absent, in what it takes and
            returns. Draw its random numbers from torch, which ``seed`` then decides.
        policy: The optimisers, learning rates and validation, in place of the recipe's.
        seed: Decides the batches and every random draw.
        folder: Where to keep a checkpoint. The same call resumes from it, to the same result as
            an unbroken run. A folder that is in use, or holds anything else, is refused. So is a
            model with other starting weights, so seed torch before you build it.
        progress: Show a progress bar.

    Raises:
        FloatingPointError: The loss or a gradient was not finite. The model is left with its best
            weights so far.
    """
    if not isinstance(model, RelationalModel):
        raise TypeError(
            f"expected NRI, DNRI, MemDNRI or a baseline, got {type(model).__name__}; "
            "train any other module in a loop of your own"
        )
    train, valid = _checked("train", train, model), _checked("valid", valid, model)
    if steps is not None and epochs is not None:
        raise ValueError("expected steps or epochs, got both; pass one")
    counts = {
        "steps": steps,
        "epochs": epochs,
        "batch_size": batch_size,
        "window": window,
        "seen": seen,
        "validations": validations,
    }
    for name, count in counts.items():
        if count is not None:
            check_count(name, count, 2 if name == "window" else 1)
    policy = policy or POLICIES[model.recipe.name]
    window = min(window or policy.window(model, train, seen), train.x.shape[1])
    if seen is not None and seen >= window:
        raise ValueError(f"expected seen of fewer than a window's {window} frames, got {seen}")
    batches = Batches(train, window, batch_size or policy.batch_size(model, train, window), seed)
    defaults = policy.defaults(batches.per_epoch)
    steps = epochs * batches.per_epoch if epochs else steps or defaults.steps
    validations = validations or defaults.validations
    schedule = Schedule(
        steps=int(steps),
        batch_size=int(batches.size),
        learning_rate=float(defaults.learning_rate if learning_rate is None else learning_rate),
        weight_decay=float(defaults.weight_decay if weight_decay is None else weight_decay),
        window=int(window),
        seen=seen and int(seen),
        validate_every=int(-(-steps // validations) if validations else batches.per_epoch),
        seed=int(seed),
    )
    if not (0 < schedule.learning_rate < math.inf and 0 <= schedule.weight_decay < math.inf):
        raise ValueError(
            "expected a learning_rate above 0 and a weight_decay of 0 or more, got "
            f"{schedule.learning_rate} and {schedule.weight_decay}; pass finite ones"
        )
    join_processes(model.device)
    augmented = AugmentedBatches(batches, augment, model.device)
    run = Run(model, policy, schedule, augmented, policy.validation(model, valid, schedule))
    with ExitStack() as stack:
        if folder is not None:
            description = describe_run(model, policy, schedule, train, valid)
            description["augment"] = augment is not None
            run.store = RunFolder(folder, model, description, augmented)
            run.resume(stack.enter_context(run.store.claimed()))
        stack.enter_context(own_random_state(model.device, train.x.device))
        stack.enter_context(torch.enable_grad())
        run.train(train, valid, progress)
    return run.history


def _checked(name: str, data: Trajectories | Array, model: RelationalModel) -> Trajectories:
    data = data if isinstance(data, Trajectories) else Trajectories(data)
    if data.x.shape[-1] != model.features:
        raise ValueError(
            f"expected {name} with {model.features} features, got shape {tuple(data.x.shape)}; "
            f"put the features last, or build the model with features={data.x.shape[-1]}"
        )
    check_context(model, data)
    if not (data.mask[:, 1:] & data.mask[:, :-1]).any():
        raise ValueError(
            f"expected an entity that is present in two frames running, got none in {name} of "
            f"shape {tuple(data.x.shape)}; pass more data, with time on the second axis"
        )
    model.frame.check_layout(data.layout)
    check_resolution(model.frame.layout.positions(data.x), data.mask, model.frame.scale.dtype)
    return data
