"""How often `memmods.influence` flags a pair at the 5% level, where the truth is known.

python benchmarks/influence.py --basketball DIR --tracks FILE.npy

Each row trains a model, and tests it on held-out scenes. Independent scenes are made from those by
taking each entity from another scene or time, so the model still expects the entities to interact.
"""

import argparse
from collections.abc import Iterator

import numpy as np
import torch
from tables import print_header, print_row

import memmods
from memmods import data
from memmods.data import Trajectories
from memmods.data.trajectories import with_velocities

SEEN, STEPS, LEVEL = 8, 4, 0.05
Cases = dict[str, list[Trajectories]]


def strangers(scenes: Trajectories, count: int) -> list[Trajectories]:
    """Sets of ``count`` scenes. No two entities in any of them come from the same scene."""
    entities = scenes.x.shape[2]
    sets = torch.randperm(len(scenes))[: len(scenes) // (count * entities) * count * entities]
    # Each set of source scenes serves once for each way to turn the entities among them.
    rows = [s.roll(n, 1) for s in sets.view(-1, count, entities) for n in range(entities)]
    columns = torch.arange(entities)
    return [
        Trajectories(scenes.x[row, :, columns].transpose(1, 2), velocities=True) for row in rows
    ]


def followers() -> tuple[Trajectories, Trajectories, Cases]:
    train, valid, test = (data.followers(n, SEEN + STEPS, n) for n in (1000, 100, 700))
    sets = [test[start : start + 100] for start in range(0, len(test), 100)]
    return train, valid, {"as simulated": sets, "from different scenes": strangers(test, 100)}


def basketball(folder: str) -> tuple[Trajectories, Trajectories, Cases]:
    train, valid, test = data.basketball(folder)
    test = test.windows(SEEN + STEPS, 50)
    cases = {"as played": [test[:140]], "from different plays": strangers(test, 70)}
    return train, valid, cases


def recording(path: str, group: int = 5) -> tuple[Trajectories, Trajectories, Cases]:
    """Half of the animals train and validate, and half test, in groups of near neighbours."""
    x = torch.from_numpy(with_velocities(np.load(path)))
    length, shift = 2 * len(x) // 3, len(x) // (3 * group)

    def groups(animals: torch.Tensor) -> Iterator[torch.Tensor]:
        while len(animals) >= group:
            apart = (x[:, animals, :2] - x[:, animals[:1], :2]).norm(dim=-1).nanmean(0)
            near, animals = animals[apart.argsort()].tensor_split([group])
            yield x[:, near]

    def shifted(tracks: torch.Tensor) -> Trajectories:
        parts = [tracks[n * shift : n * shift + length, n] for n in range(group)]
        windows = torch.stack(parts, 1).unfold(0, SEEN + STEPS, STEPS).movedim(-1, 1)
        return Trajectories(windows, velocities=True)

    known, unseen = torch.arange(x.shape[1]).chunk(2)
    known = Trajectories(torch.stack([*groups(known)]), velocities=True)
    return known[1:], known[:1], {"shifted in time": [*map(shifted, groups(unseen))]}


def flagged(p_values: torch.Tensor) -> str:
    p_values = p_values[p_values.isfinite()]
    return f"{int((p_values <= LEVEL).sum())} of {len(p_values)}" if len(p_values) else "-"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--basketball", metavar="DIR")
    parser.add_argument("--tracks", metavar="FILE", help="positions (time, animals, 2), as .npy")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--steps", type=int, default=400, help="optimiser steps")
    options = parser.parse_args()
    torch.manual_seed(0)
    sources = {"followers": followers()}
    if options.basketball:
        sources["basketball"] = basketball(options.basketball)
    if options.tracks:
        sources["recording"] = recording(options.tracks)
    print_header("data", "seed", "weights", "true pairs", "reversed", "other pairs")
    for name, (train, valid, cases) in sources.items():
        for seed in options.seeds:
            torch.manual_seed(seed)
            facts = {"identities": 7, "symmetries": "translation"} if name == "followers" else {}
            model = memmods.MemDNRI(4, horizon=STEPS, edge_size=16, relation_size=16, **facts)
            schedule = {"window": SEEN + STEPS, "seen": SEEN, "steps": options.steps}
            memmods.fit(model, train, valid, seed=seed, validations=1, progress=False, **schedule)
            weights = f"{sum(weight.numel() for weight in model.parameters()):,}"
            for case, sets in cases.items():
                p = torch.stack([memmods.influence(model, s, SEEN, STEPS).p_value for s in sets])
                labels = sets[0].relations
                true = torch.zeros_like(p[0]).bool() if labels is None else labels[0, 0].bool()
                counts = (flagged(p[:, pairs]) for pairs in (true, true.T, ~(true | true.T)))
                print_row(f"{name}, {case}", seed, weights, *counts)


if __name__ == "__main__":
    main()
