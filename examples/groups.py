"""Who walks with whom: inferred relations against people's labels, in five ETH and UCY scenes."""

from pathlib import Path

import numpy as np
import torch
from _experiment import Experiment, flags
from _protocols import Protocol

import memmods
from memmods.data import Trajectories
from memmods.data.trajectories import with_velocities

PLACES = "eth", "hotel", "students03", "zara01", "zara02"


def read(path: Path, part: str) -> list[tuple[np.ndarray, np.ndarray]]:
    """Each window of one split: its frames, and each person's group."""
    with np.load(path, allow_pickle=False) as arrays:
        tracks, window, group = (arrays[f"{part}_{name}"] for name in ("xy", "scene", "group"))
    members = window == np.unique(window)[:, None]
    return [(with_velocities(tracks[people].swapaxes(0, 1)), group[people]) for people in members]


def average_precision(windows, score) -> float:
    """Of all pairs, ranked by ``score(x)``, which is ``(time, sender, receiver)`` for a window."""
    scores, labels = [], []
    for x, group in windows:
        first, second = np.triu_indices(len(group), 1)
        directed = score(torch.from_numpy(x)).mean(0).cpu().numpy()
        scores.extend(directed[first, second] + directed[second, first])
        labels.extend(group[first] == group[second])
    scores, labels = np.array(scores), np.array(labels)
    return np.mean([labels[scores >= level].mean() for level in scores[labels]])


def report(title: str, score, seed: int | None = None) -> None:
    for table, scenes in ("validation", valid), ("test", test):
        found = {place: average_precision(scenes[place], score) for place in PLACES}
        found["mean"] = np.mean([*found.values()])
        experiment.add(f"Average precision, {table} data", title, found, seed)


args = flags(__doc__, data=True).parse_args()
train, valid, test = (
    {place: read(Path(args.data or "data/groups", f"{place}.npz"), part) for place in PLACES}
    for part in ("train", "valid", "test")
)
*known, unseen = (
    Trajectories.stack([x for place in PLACES for x, _ in part[place]], velocities=True)
    for part in (train, valid, test)
)
experiment = Experiment("groups", args, *known, [Protocol("7 frames seen", unseen, 7, 7, (1, 7))])

options, schedule = {}, {}
if args.recipe == "default":
    options = {"symmetries": ("translation", "isotropy"), "stride": 3, "horizon": 7}
    options |= {"outlook_loss": "distance", "edge_size": 16, "relation_size": 16}
    schedule = {"seen": 7, "batch_size": 4, "steps": 900, "validations": 1}
for run in experiment.runs():
    model = run.model_class(features=4, **options | run.options)
    history = memmods.fit(model, *known, **schedule | run.schedule)
    experiment.record(run, model, history)

for title, seed, model in experiment.trained:
    report(title, lambda x, m=model: m.relations(x[None].to(m.device))[0, ..., 1:].sum(-1), seed)
report("mean distance", lambda x: -torch.cdist(x[..., :2], x[..., :2]))
experiment.finish()
