"""The training loop."""

import copy
import math
import os
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from typing import Any

import torch
from torch import Tensor, distributed, nn
from torch.hub import tqdm  # tqdm's bar where that is installed, and a plain percentage elsewhere

from memmods.data import Trajectories
from memmods.models import RelationalModel
from memmods.models.inputs import Array, require_count
from memmods.models.skeleton import evaluating
from memmods.ops.fused.build import expect_long_job
from memmods.training import recipes
from memmods.training.batches import Batches
from memmods.training.checkpoints import RunFolder, describe_run
from memmods.training.evaluation import to_model
from memmods.training.files import PathLike

CHECKPOINT_SECONDS = 30
LONG_STEPS = 100

Augment = Callable[[Tensor], Tensor]


@dataclass
class History:
    """What happened in a run of :func:`fit`."""

    train: list[float] = field(default_factory=list)
    """The loss at every step."""
    valid: dict[int, float] = field(default_factory=dict)
    """The validation error after each step at which it was taken."""
    best_step: int = 0
    """The step whose weights the model was left with."""
    cpu_seconds: float = 0.0
    """Processor time spent, summed over threads and over restarts."""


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
        weight_decay: AdamW's decay: from 0.3 on small data to 0.03 on large; 0.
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
    every = -(-steps // (validations or recipes.VALIDATIONS))
    if paper and validations is None:
        every = batches.per_epoch
    schedule = recipes.Schedule(
        paper=paper,
        steps=int(steps),
        batch_size=int(batches.size),
        learning_rate=float((5e-4 if paper else 5e-3) if learning_rate is None else learning_rate),
        weight_decay=float(weight_decay),
        window=int(window),
        seen=seen and int(seen),
        validate_every=int(every),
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


class Run:
    """The state of one training run, which is all that a checkpoint holds."""

    def __init__(
        self, model: RelationalModel, schedule: recipes.Schedule, store: RunFolder | None
    ) -> None:
        self.model, self.schedule, self.store = model, schedule, store
        self.optimiser = schedule.optimiser(model)
        self.history = History()
        self.best: dict[str, Any] | None = None
        checkpoint = store.read() if store else None
        if checkpoint:
            model.load_state_dict(checkpoint["weights"])
            self.optimiser.load_state_dict(checkpoint["optimiser"])
            self.history, self.best = History(**checkpoint["history"]), checkpoint["best"]
        if (
            "RANK" in os.environ
            and "MASTER_ADDR" in os.environ
            and not distributed.is_initialized()
        ):
            distributed.init_process_group("nccl" if model.device.type == "cuda" else "gloo")
        self.rank, self.processes = 0, 1
        if distributed.is_initialized():
            self.rank, self.processes = distributed.get_rank(), distributed.get_world_size()
        if schedule.batch_size < self.processes:
            raise ValueError(
                f"expected a window for each of {self.processes} processes, got batches of "
                f"{schedule.batch_size}; raise batch_size or start fewer processes"
            )

    def train(
        self, batches: Batches, valid: Trajectories, augment: Augment | None, progress: bool
    ) -> None:
        """Take the steps that remain, then load the best weights."""
        schedule, history = self.schedule, self.history
        module: nn.Module = self.model.train()
        if self.processes > 1:
            module = nn.parallel.DistributedDataParallel(module, find_unused_parameters=True)
        started, saved = time.process_time() - history.cpu_seconds, -math.inf
        try:
            with tqdm(total=schedule.steps, disable=not progress or self.rank > 0) as bar:
                bar.update(len(history.train))
                for step in range(len(history.train) + 1, schedule.steps + 1):
                    torch.manual_seed(hash((schedule.seed, step, self.rank)))
                    x, mask = (part[self.rank :: self.processes] for part in batches[step - 1])
                    if augment is not None:
                        x = augment(x.masked_fill(~mask.unsqueeze(-1), torch.nan))
                        mask = ~x.isnan().any(-1)
                    self._step(module, x, mask, step)
                    if step % schedule.validate_every == 0 or step == schedule.steps:
                        self._validate(valid, step)
                        bar.set_description(f"validation error {history.valid[step]:.3g}")
                    history.cpu_seconds = time.process_time() - started
                    if time.monotonic() - saved > CHECKPOINT_SECONDS or step == schedule.steps:
                        self._checkpoint()
                        saved = time.monotonic()
                    bar.update(1)
        finally:
            if self.best is not None:
                self.model.load_state_dict(self.best)
            self.model.eval().zero_grad()

    def _step(self, module: nn.Module, x: Tensor, mask: Tensor, step: int) -> None:
        self.optimiser.zero_grad()
        loss = module(*to_model(self.model, x, mask)).loss
        # Processes average their gradients, so each loss counts by its share of the batch.
        (loss * (len(x) * self.processes / self.schedule.batch_size)).backward()
        limit = math.inf if self.schedule.paper else 1.0
        norm = nn.utils.clip_grad_norm_(self.model.parameters(), limit)
        if not (norm + loss).isfinite():
            raise FloatingPointError(
                f"training stopped at step {step}: the loss is {loss.item():.3g} and the gradient "
                f"norm {norm.item():.3g}; lower learning_rate (now {self.schedule.learning_rate}), "
                "and look for extreme values in the data"
            )
        for group in self.optimiser.param_groups:
            group["lr"] = self.schedule.rate(step - 1)
        self.optimiser.step()
        self.history.train.append(loss.item())

    def _validate(self, valid: Trajectories, step: int) -> None:
        torch.manual_seed(self.schedule.seed)
        if self.processes > 1:  # batch norm's statistics differ, and the choice must not
            for buffer in self.model.buffers():
                distributed.broadcast(buffer, 0)
        with evaluating(self.model):
            error = recipes.validation_error(self.model, valid, self.schedule)
        if error <= min(self.history.valid.values(), default=math.inf):
            self.best, self.history.best_step = copy.deepcopy(self.model.state_dict()), step
        self.history.valid[step] = math.inf if math.isnan(error) else error

    def _checkpoint(self) -> None:
        if self.store and self.rank == 0:
            state = {"weights": self.model.state_dict(), "optimiser": self.optimiser.state_dict()}
            self.store.write(state | {"history": asdict(self.history), "best": self.best})
