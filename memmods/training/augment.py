"""The batches of a run after its ``augment``, and whether two runs augment alike."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from memmods.data.trajectories import not_nan
from memmods.training.batches import Batches
from memmods.training.devices import own_random_state, processes, rank, seed

Augment = Callable[[Tensor], Tensor]

SKETCHED_STEPS = 8


class AugmentedBatches:
    """This process's share of each batch. Drawing one also seeds its step."""

    def __init__(self, batches: Batches, augment: Augment | None, device: torch.device) -> None:
        self.batches, self.augment = batches, augment
        self.devices = device, batches.data.x.device
        self.sketches: dict[int, float] = {}

    def __getitem__(self, step: int) -> tuple[Tensor, Tensor]:
        seed(hash((self.batches.seed, step, rank())), *self.devices)
        x, mask = (part[rank() :: processes()] for part in self.batches[step - 1])
        if self.augment is None:
            return x, mask
        changed = self.augment(x.masked_fill(~mask.unsqueeze(-1), torch.nan))
        if step <= SKETCHED_STEPS:
            self.sketches[step] = _sketch(changed - x if changed.shape == x.shape else changed)
        return changed, not_nan(changed)

    def record(self) -> dict[str, Any]:
        """The function's name, and a number for what it did to each of the first batches."""
        name = getattr(self.augment, "__qualname__", type(self.augment).__name__)
        return {"name": name, "processes": processes(), "sketches": self.sketches}

    def matches(self, record: dict[str, Any]) -> bool:
        """Whether it does the same to those batches. If no seed decides that, its name must do."""
        if not record["sketches"]:
            return True
        with own_random_state(*self.devices):
            once, again = (self._replay(record["sketches"]) for _ in range(2))
        if record["processes"] != processes() or not torch.equal(once, again):
            return bool(record["name"] == self.record()["name"])
        recorded = once.new_tensor(list(record["sketches"].values()))
        return bool((once - recorded).norm() <= 1e-4 * recorded.norm())  # but for rounding

    def _replay(self, steps: dict[int, float]) -> Tensor:
        for step in steps:
            self[step]
        return torch.tensor([self.sketches[i] for i in steps], dtype=torch.float64, device="cpu")


def _sketch(values: Tensor) -> float:
    """A projection on a fixed, irregular direction."""
    values = values.detach().cpu().double().nan_to_num().flatten()
    return float(values @ torch.arange(len(values), device="cpu").double().square().sin())
