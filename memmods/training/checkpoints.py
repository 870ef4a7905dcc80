"""A run's folder, which holds one checkpoint and belongs to one run."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import filelock
from torch import Tensor

from memmods.data import Trajectories
from memmods.models import RelationalModel
from memmods.training import files
from memmods.training.augment import AugmentedBatches
from memmods.training.devices import from_first_process, rank
from memmods.training.policies import Policy, Schedule


def describe_run(
    model: RelationalModel, policy: Policy, schedule: Schedule, *data: Trajectories
) -> dict[str, Any]:
    """What must be equal, beside their starting weights, for two calls of ``fit`` to be one run."""
    keywords = {"model window" if k == "window" else k: v for k, v in model.keywords().items()}
    kind = {
        "model": type(model).__name__,
        "own parts": files.describe_parts(model),
        "dtype": str(model.frame.scale.dtype),
        "frozen weights": [name for name, p in model.named_parameters() if not p.requires_grad],
        "policy": type(policy).__name__,
        "data": _digest(
            tensor for part in data for tensor in (part.joined.cpu().double(), part.mask)
        ),
    }
    return keywords | asdict(schedule) | kind


class RunFolder:
    """Reads and writes the checkpoint of the run that ``description`` describes.

    A model may take the run up if it has the weights that the run started from, any that its
    checkpoint holds, or those that a call of ``fit`` left it with.
    """

    def __init__(
        self,
        folder: files.PathLike,
        model: RelationalModel,
        description: dict[str, Any],
        batches: AugmentedBatches,
    ) -> None:
        self.folder, self.model, self.description = Path(folder), model, description
        self.batches = batches
        self.path, self.lock = self.folder / "checkpoint.pt", self.folder / ".lock"
        self.starts = [from_first_process(self._fingerprint(model.state_dict()))]

    @contextmanager
    def claimed(self) -> Iterator[dict[str, Any] | None]:
        """Keep other runs out, and give this run's last checkpoint if it has one."""
        others = [p for p in self.folder.glob("*") if p != self.lock and p.suffix != files.PARTIAL]
        if others and self.path not in others:
            raise FileExistsError(
                f"{self.folder} holds files but no checkpoint; choose a new or empty folder"
            )
        lock = filelock.FileLock(self.lock, blocking=False)
        try:
            if rank() == 0:
                lock.acquire()
        except filelock.Timeout:
            raise FileExistsError(
                f"{self.folder} is in use by another run; wait for it, or choose a new folder"
            ) from None
        try:
            checkpoint = self._read() if self.path.exists() else None
            from_first_process(None)  # no process may write before all have read
            try:
                yield checkpoint
            finally:
                self._note_weights()
        finally:
            if lock.is_locked:
                with suppress(OSError):  # Windows removes it on release instead
                    self.lock.unlink()
                lock.release()

    def write(self, contents: dict[str, Any]) -> None:
        """Replace the checkpoint, and clear away what a killed process left half written."""
        contents = {**contents, "run": self.description, "starts": self.starts, "unrecorded": []}
        contents["augmented"] = self.batches.record()
        files.write("checkpoint", contents, self.path)
        for path in self.folder.glob(f".{self.path.name}.*{files.PARTIAL}"):
            path.unlink(missing_ok=True)

    def _read(self) -> dict[str, Any]:
        checkpoint = files.read(self.path, "checkpoint")
        theirs, ours = checkpoint["run"], self.description
        changed = {name for name in theirs | ours if theirs.get(name) != ours.get(name)}
        changed -= {*checkpoint["unrecorded"]}
        if not changed and rank() == 0 and not self.batches.matches(checkpoint["augmented"]):
            changed = {"augment"}
        if changed:
            raise FileExistsError(
                f"{self.folder} belongs to a run with another {', '.join(sorted(changed))}; "
                "choose a new folder, or repeat that run's arguments to resume it"
            )
        if "starts" not in checkpoint["unrecorded"] and self.starts[0] not in self._known(
            checkpoint
        ):
            raise FileExistsError(
                f"{self.folder} belongs to a run with other starting weights; choose a new folder, "
                "or resume it with a model built after the same torch.manual_seed, or with "
                f"memmods.load({str(self.path)!r})"
            )
        self.starts = list({*self.starts, *checkpoint["starts"]})
        return checkpoint

    def _note_weights(self) -> None:
        """An interrupted run leaves its model with weights that no checkpoint holds."""
        if rank() == 0 and self.path.exists():
            checkpoint = files.read(self.path, "checkpoint")
            if (left := self._fingerprint(self.model.state_dict())) not in self._known(checkpoint):
                checkpoint["starts"].append(left)
                files.write("checkpoint", checkpoint, self.path)

    def _known(self, checkpoint: dict[str, Any]) -> list[str]:
        held = [checkpoint["weights"], checkpoint["best"] or checkpoint["weights"]]
        return [*checkpoint["starts"], *map(self._fingerprint, held)]

    def _fingerprint(self, weights: Mapping[str, Tensor]) -> str:
        """Of the parameters, and of the normalisation if that is settled."""
        names = [name for name, _ in self.model.named_parameters()]
        if weights["_extra_state"][0]:
            names += [name for name in weights if name.startswith("frame.")]
        return _digest(weights[name].cpu().double() for name in names if name in weights)


def _digest(tensors: Iterable[Tensor]) -> str:
    digest = hashlib.sha256()
    for tensor in tensors:
        digest.update(tensor.detach().cpu().contiguous().numpy().data)
    return digest.hexdigest()
