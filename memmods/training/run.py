"""One training run: its steps, validations and checkpoints."""

import copy
import math
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor, distributed, nn
from tqdm.auto import tqdm

from memmods.backends.graphs import forget_graphs, replayed
from memmods.data import Trajectories
from memmods.models import RelationalModel
from memmods.models.base import evaluating
from memmods.training.augment import AugmentedBatches
from memmods.training.calibration import calibrate_samples, fit_fallback
from memmods.training.checkpoints import RunFolder
from memmods.training.devices import own_random_state, processes, rank, seed
from memmods.training.evaluation import to_model
from memmods.training.files import describe_model
from memmods.training.policies import Policy, Schedule

CHECKPOINT_SECONDS = 30


@dataclass
class History:
    """What happened in a run of :func:`fit`."""

    train: list[float] = field(default_factory=list)
    """The loss at every step."""
    valid: dict[int, float] = field(default_factory=dict)
    """The validation error after each step at which it was taken, with 0 for the start."""
    best_step: int = 0
    """The step whose weights the model was left with."""
    cpu_seconds: float = 0.0
    """Processor time spent, summed over threads and over restarts."""


class Run:
    """The state of one training run, which is all that a checkpoint holds."""

    def __init__(
        self,
        model: RelationalModel,
        policy: Policy,
        schedule: Schedule,
        batches: AugmentedBatches,
        validate: Callable[[], float],
    ) -> None:
        self.model, self.policy, self.schedule, self.validate = model, policy, schedule, validate
        self.batches = batches
        self.optimisers = policy.optimisers(model, schedule)
        self.history = History()
        self.store: RunFolder | None = None
        self.best: dict[str, Any] | None = None
        self.best_error = math.inf
        self.rank, self.processes = rank(), processes()
        if schedule.batch_size < self.processes:
            raise ValueError(
                f"expected a window for each of {self.processes} processes, got batches of "
                f"{schedule.batch_size}; raise batch_size or start fewer processes"
            )

    def resume(self, checkpoint: dict[str, Any] | None) -> None:
        """Take up the state of a checkpoint, if there is one."""
        if checkpoint is None:
            return
        self.history, self.best = History(**checkpoint["history"]), checkpoint["best"]
        if self.best is not None:  # measured again, as an earlier release used other units
            self.model.load_state_dict(self.best)
            self.best_error = self._validation_error()
        self.model.load_state_dict(checkpoint["weights"])
        for optimiser, state in zip(self.optimisers, checkpoint["optimisers"], strict=True):
            optimiser.load_state_dict(state)

    def train(self, data: Trajectories, valid: Trajectories, progress: bool) -> None:
        """Take the steps that remain, then load the best weights and calibrate their samples."""
        model, schedule, history = self.model, self.schedule, self.history
        module: nn.Module = model.train()
        if self.processes > 1:
            module = nn.parallel.DistributedDataParallel(module, find_unused_parameters=True)
        model.direct = model.direct  # once it is set, no training batch changes it
        started, saved = time.process_time() - history.cpu_seconds, -math.inf
        if fresh := not model.calibrated:
            model.calibrate(data)
        if not history.train:
            fit_fallback(model, data, valid)
            if not fresh:
                self._validate(0)
        try:
            with tqdm(total=schedule.steps, disable=not progress or self.rank > 0) as bar:
                bar.update(len(history.train))
                for step in range(len(history.train) + 1, schedule.steps + 1):
                    self._step(module, *self.batches[step], step)
                    if step % schedule.validate_every == 0 or step == schedule.steps:
                        self._validate(step)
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
            forget_graphs(self.model)
        if model.elbo.spread is not None:
            calibrate_samples(model, valid, schedule.seen, schedule.window)

    def _step(self, module: nn.Module, x: Tensor, mask: Tensor, step: int) -> None:
        def differentiate(x: Tensor, mask: Tensor) -> tuple[Tensor, Tensor, list[Tensor | None]]:
            self.model.zero_grad()
            loss = module(x, mask).loss
            # Processes average their gradients, so each loss counts by its share of the batch.
            (loss * (len(x) * self.processes / self.schedule.batch_size)).backward()
            norm = nn.utils.clip_grad_norm_(clipped, self.policy.max_gradient_norm)
            return loss.detach(), norm, [weight.grad for weight in weights]

        weights, batch = list(self.model.parameters()), to_model(self.model, x, mask)
        spread = self.model.elbo.spread  # its gradient is bounded, and must not shrink the others'
        apart = set() if spread is None else set(spread.parameters())
        clipped = [weight for weight in weights if weight not in apart]
        run = (
            differentiate if self.processes > 1 else partial(replayed, module, "fit", differentiate)
        )
        loss, norm, gradients = run(*batch)
        for weight, gradient in zip(weights, gradients, strict=True):
            weight.grad = gradient
        if not (norm + loss).isfinite():
            raise FloatingPointError(
                f"training stopped at step {step}: the loss is {loss.item():.3g} and the gradient "
                f"norm {norm.item():.3g}; lower learning_rate (now {self.schedule.learning_rate}), "
                "and look for extreme values in the data"
            )
        for optimiser in self.optimisers:
            for group in optimiser.param_groups:
                group["lr"] = self.policy.rate(step - 1, self.schedule)
            optimiser.step()
        self.history.train.append(loss.item())

    def _validate(self, step: int) -> None:
        if self.processes > 1:  # batch norm's statistics differ, and the choice must not
            for buffer in self.model.buffers():
                distributed.broadcast(buffer, 0)
        self.history.valid[step] = error = self._validation_error()
        # A forecast that has fallen back on its regression repeats, while its spread learns on. So
        # a tie goes to the later weights, except against those that the caller gave.
        tied = error == self.best_error < math.inf and self.history.best_step > 0
        if error < self.best_error or tied or self.best is None:
            self.best, self.best_error = copy.deepcopy(self.model.state_dict()), error
            self.history.best_step = step

    def _validation_error(self) -> float:
        with own_random_state(self.model.device), evaluating(self.model), torch.no_grad():
            seed(self.schedule.seed, self.model.device)
            error = self.validate()
        return math.inf if math.isnan(error) else error

    def _checkpoint(self) -> None:
        if self.store and self.rank == 0:
            optimisers = [optimiser.state_dict() for optimiser in self.optimisers]
            state = {"optimisers": optimisers, "history": asdict(self.history), "best": self.best}
            self.store.write(describe_model(self.model) | state)
