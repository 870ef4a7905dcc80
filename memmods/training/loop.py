"""``fit``, which turns its arguments into a schedule and starts a run."""

import torch

from memmods.data import Trajectories
from memmods.models import RelationalModel
from memmods.models.inputs import Array, require_count
from memmods.ops.fused.build import expect_long_job
from memmods.training import recipes
from memmods.training.batches import Batches
from memmods.training.checkpoints import RunFolder, describe_run
from memmods.training.files import PathLike
from memmods.training.run import Augment, History, Run

LONG_STEPS = 100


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
    seed: int = 0,
    folder: PathLike | None = None,
    progress: bool = True,
) -> History:
    """Train ``model`` by its recipe, on its device, and leave it with its best validation weights.

    Where two defaults are given, the second is the paper recipe's. Under ``torchrun``, each process
    takes a share of every batch.

    Args:
        model: The model. Its normalisation is set from ``train``, unless it has one already.
        train: Scenes ``(scenes, time, entities, features)``. In an array, NaN marks the absent.
        valid: Scenes that choose the weights: by forecast error, or by likelihood.
        steps: Optimiser steps: by default 20 epochs, kept between 800 and 20,000 steps.
        epochs: Passes over ``train``, in place of ``steps``: 400 under the paper recipe.
        batch_size: Windows per step: 16, or fewer of crowded scenes under the default recipe.
        learning_rate: The highest rate: 5e-3, 5e-4.
        weight_decay: Decoupled decay: from 0.3 on small data to 0.03 on large; 0.
        window: Frames per training window: whole scenes, up to 200 model steps.
        seen: Frames seen before a validation forecast: both a fifth and a half of the window.
        validations: How many times to validate: 5; after every epoch.
        augment: Changes each training batch, ``(batch, time, entities, features)`` in your units.
            NaN marks the absent, in what it takes and returns. Draw its random numbers from torch,
            which ``seed`` then decides.
        seed: Decides the batches and every random draw.
        folder: Where to keep a checkpoint. The same call resumes from it, to the same result as
            an unbroken run. A folder that holds anything else is refused.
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
            require_count(name, count, 2 if name == "window" else 1)
    paper = model.settings.paper
    window = min(window or recipes.default_window(model, train), train.x.shape[1])
    if seen is not None and seen >= window:
        raise ValueError(f"expected seen of fewer than a window's {window} frames, got {seen}")
    batches = Batches(
        train, window, batch_size or recipes.default_batch_size(model, train, window), seed
    )
    if epochs is not None:
        steps = epochs * batches.per_epoch
    steps = steps or recipes.default_steps(model, batches.per_epoch)
    if weight_decay is None:
        weight_decay = recipes.default_decay(model, batches.per_epoch)
    schedule = recipes.Schedule(
        paper=paper,
        steps=int(steps),
        batch_size=int(batches.size),
        learning_rate=float((5e-4 if paper else 5e-3) if learning_rate is None else learning_rate),
        weight_decay=float(weight_decay),
        window=int(window),
        seen=seen and int(seen),
        validate_every=int(
            recipes.validation_interval(paper, steps, batches.per_epoch, validations)
        ),
        seed=int(seed),
    )
    windows = recipes.validation_windows(valid, window, model)
    if not paper:
        recipes.forecast_starts(windows, seen)  # raises now, and not after a fifth of the run
    store = None
    if folder is not None:
        description = describe_run(model, schedule, train, valid, augment=augment is not None)
        store = RunFolder(folder, description)
    run = Run(model, schedule, store)
    if schedule.steps >= LONG_STEPS:  # so that a first run rounds as a repeated or resumed one does
        expect_long_job()
    if not model.calibrated:
        model.calibrate(train.x.to(model.device), train.mask.to(model.device))
    devices = [model.device] if model.device.type == "cuda" else []
    with torch.random.fork_rng(devices), torch.enable_grad():
        run.train(batches, windows, augment, progress)
    return run.history


def _checked(name: str, data: Trajectories | Array, model: RelationalModel) -> Trajectories:
    data = data if isinstance(data, Trajectories) else Trajectories(data)
    if data.x.shape[-1] != model.features:
        raise ValueError(
            f"expected {name} with {model.features} features, got shape {tuple(data.x.shape)}; "
            f"put the features last, or build the model with features={data.x.shape[-1]}"
        )
    if not (data.mask[:, 1:] & data.mask[:, :-1]).any():
        raise ValueError(
            f"expected an entity that is present in two frames running, got none in {name} of "
            f"shape {tuple(data.x.shape)}; pass more data, with time on the second axis"
        )
    return data
