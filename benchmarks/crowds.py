"""Time and peak memory of a default `MemDNRI` with `neighbours=`, as the crowd grows.

python benchmarks/crowds.py
"""

import argparse

import torch
from tables import print_header, print_row
from timing import peak_memory, seconds

from memmods import MemDNRI

FRAMES = 50


def crowd(entities: int) -> torch.Tensor:
    """Random walkers, as densely packed at any number."""
    velocity = 0.05 * torch.randn(1, FRAMES, entities, 2).cumsum(1)
    start = entities**0.5 * torch.rand(1, 1, entities, 2)
    return torch.cat([start + velocity.cumsum(1), velocity], -1)


def measure(entities: int, neighbours: int) -> list[str]:
    model, x = MemDNRI(4, neighbours=neighbours), crowd(entities)
    model.calibrate(x)
    model.direct = True
    model(x[:, :3]).loss.backward()  # loads the kernels
    past = model.observe(x[:, :-1])
    jobs = (
        lambda: model(x).loss.backward(),
        lambda: model.forecast(x, 1),
        lambda: model.forecast(model.observe(x[:, -1:], past=past), 1),
    )
    return [*(f"{seconds(job):.3g}" for job in jobs), f"{peak_memory(jobs[0]) / 1e6:,.0f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--entities", nargs="+", type=int, default=[200, 1000])
    parser.add_argument("--neighbours", type=int, default=8)
    options = parser.parse_args()
    torch.set_num_threads(1)
    print_header("entities", "training step, s", "forecast, s", "from a stream, s", "training, MB")
    for entities in options.entities:
        print_row(f"{entities:,}", *measure(entities, options.neighbours))


if __name__ == "__main__":
    main()
