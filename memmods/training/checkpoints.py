"""A run's folder, which holds one checkpoint and belongs to one run."""

import hashlib
from dataclasses import asdict
from pathlib import Path
from typing import Any

from memmods.data import Trajectories
from memmods.models import RelationalModel
from memmods.training import files
from memmods.training.policies import Schedule


def describe_run(
    model: RelationalModel, schedule: Schedule, *data: Trajectories, **more: object
) -> dict[str, Any]:
    """What must be equal for two calls of ``fit`` to be the same run."""
    digest = hashlib.sha256()
    for part in data:
        for tensor in (part.x.double(), part.mask):
            digest.update(tensor.detach().cpu().contiguous().numpy().data)
    kind = {"model": type(model).__name__, "data": digest.hexdigest()}
    return kind | model.keywords() | asdict(schedule) | more


class RunFolder:
    """Reads and writes the checkpoint of the run that ``description`` describes."""

    def __init__(self, folder: files.PathLike, description: dict[str, Any]) -> None:
        self.folder, self.description = Path(folder), description
        self.path = self.folder / "checkpoint.pt"

    def read(self) -> dict[str, Any] | None:
        """This run's last checkpoint, if it has one. Any other use of the folder is refused."""
        if not self.path.exists():
            if any(path.suffix != files.PARTIAL for path in self.folder.glob("*")):
                raise FileExistsError(
                    f"{self.folder} holds files but no checkpoint; choose a new or empty folder"
                )
            return None
        checkpoint = files.read("checkpoint", self.path)
        theirs = checkpoint["run"]
        changed = sorted(
            name
            for name in theirs.keys() | self.description.keys()
            if theirs.get(name) != self.description.get(name)
        )
        if changed:
            raise FileExistsError(
                f"{self.folder} belongs to a run with another {', '.join(changed)}; "
                "choose a new folder, or repeat that run's arguments to resume it"
            )
        return checkpoint

    def write(self, contents: dict[str, Any]) -> None:
        """Replace the checkpoint, and clear away what a killed process left half written."""
        files.write("checkpoint", {"run": self.description, **contents}, self.path)
        for path in self.folder.glob(f".{self.path.name}.*{files.PARTIAL}"):
            path.unlink(missing_ok=True)
