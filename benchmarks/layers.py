"""Time the memory layers beside nn.LSTM and, if it is installed, the `dnc` package.

python benchmarks/layers.py            # every shape: training, inference and step
python benchmarks/layers.py --growth   # ten times each size in turn, and very large runs
"""

import argparse
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from importlib.util import find_spec
from typing import NamedTuple

import torch
from tables import print_header, print_row
from timing import Job, Timing, compare
from torch import Tensor, nn

from memmods import PerEntityMemory, SharedAddressedMemory

STEP_FRAMES = 20


class Shape(NamedTuple):
    shared: bool
    batch: int
    steps: int
    entities: int
    hidden: int
    slots: int
    slot_size: int = 16
    inputs: int = 256

    def layer(self, **options: object) -> nn.Module:
        kind = SharedAddressedMemory if self.shared else PerEntityMemory
        return kind(self.inputs, self.hidden, slots=self.slots, slot_size=self.slot_size, **options)

    def input(self, device: str) -> Tensor:
        return torch.randn(*self[1:4], self.inputs, device=device, requires_grad=True)


# The shared layer has one writer per edge, and the per-entity layer one pool per node.
SHAPES = {
    "shared, particles": Shape(True, 16, 50, 6, 64, 128),
    "shared, 400 rows": Shape(True, 20, 40, 20, 64, 128),
    "shared, basketball": Shape(True, 128, 40, 20, 64, 128),
    "shared, mocap": Shape(True, 8, 50, 930, 64, 128),
    "shared, odd sizes": Shape(True, 13, 37, 7, 50, 100, 12, 201),
    "shared, stream": Shape(True, 1, 10_000, 1, 64, 128),
    "per entity, particles": Shape(False, 16, 50, 3, 256, 32),
    "per entity, basketball": Shape(False, 128, 40, 5, 256, 32),
    "per entity, mocap": Shape(False, 8, 50, 31, 256, 32),
    "per entity, odd sizes": Shape(False, 13, 37, 7, 150, 27, 12, 201),
    "per entity, stream": Shape(False, 1, 10_000, 1, 256, 32),
}


def train(model: nn.Module, x: Tensor, bf16: bool = False, **flags: Tensor) -> tuple[Tensor, ...]:
    with torch.autocast(x.device.type, torch.bfloat16) if bf16 else nullcontext():
        y = model(x, **flags)[0]
    leaves = [leaf for leaf in (x, *model.parameters()) if leaf.requires_grad]
    return torch.autograd.grad(y.sum(), leaves, allow_unused=True)


def training(model: nn.Module, x: Tensor, step: Callable | None = None, **options: object) -> Job:
    return partial(train, model, x, **options)


def inference(model: nn.Module, x: Tensor, step: Callable) -> Job:
    return torch.no_grad()(lambda: model(x))


def stepping(model: nn.Module, x: Tensor, step: Callable) -> Job:
    frames = [frame.contiguous() for frame in x.detach()[:, :STEP_FRAMES].unbind(1)]

    @torch.no_grad()
    def job() -> None:
        state = None
        for frame in frames:
            _, state = step(frame, state)

    return job


MODES = {"train": training, "infer": inference, "step": stepping}


def dnc_runs(shape: Shape, mode: str, gigabytes: float) -> bool:
    """Training keeps about three slots x slots matrices per row and step."""
    needed = 3 * 4 * shape.batch * shape.entities * shape.steps * shape.slots**2
    long = shape.steps > 1000 and mode != "step"
    return find_spec("dnc") is not None and needed <= gigabytes * 1e9 and not long


def candidates(shape: Shape, mode: str, options: argparse.Namespace) -> dict[str, Job]:
    make, device = MODES[mode], options.device
    x, layer = shape.input(device), shape.layer().to(device)
    rows = x.detach().transpose(1, 2).flatten(0, 1).contiguous().requires_grad_()
    lstm = nn.LSTM(shape.inputs, shape.hidden, batch_first=True, device=device)
    jobs = {
        "ours": make(layer, x, layer.step),
        "lstm": make(lstm, rows, lambda frame, state: lstm(frame[:, None], state)),
    }
    if dnc_runs(shape, mode, options.dnc_gigabytes):
        from dnc import DNC

        sizes = {"nr_cells": shape.slots, "cell_size": shape.slot_size, "read_heads": 1}
        gpu = x.device.index if x.is_cuda else -1
        peer = DNC(shape.inputs, shape.hidden, num_hidden_layers=1, gpu_id=gpu, **sizes)
        jobs["dnc"] = make(peer, rows, lambda frame, state: peer(frame[:, None], state))
    return jobs


def megabytes(timing: Timing | None) -> str:
    if timing is None:
        return "-"
    return f"{timing.peak / 1e6:,.{0 if timing.peak > 1e7 else 2}f}"


def against_peers(options: argparse.Namespace) -> None:
    if find_spec("dnc") is None:
        print("dnc is not installed, so its columns are empty\n")
    ratios, memory = ["ours / LSTM", "dnc / ours"], ["MB", "LSTM MB", "dnc MB"]
    print_header("layer, shape", "rows x steps", "mode", "ms", "first call, ms", *ratios, *memory)
    for name, shape in SHAPES.items():
        for mode in options.modes if options.only in name else []:
            jobs = candidates(shape, mode, options)
            timings = compare(jobs, options.rounds, options.device, warm_up=0)
            ours, lstm, peer = timings["ours"], timings["lstm"], timings.get("dnc")
            steps, calls = (1, STEP_FRAMES) if mode == "step" else (shape.steps, 1)
            print_row(
                name,
                f"{shape.batch * shape.entities:,} x {steps:,}",
                mode,
                *(
                    f"{1e3 * t / calls:,.{2 if calls > 1 else 0}f}"
                    for t in (ours.median, ours.first)
                ),
                f"{ours.over(lstm):.2f}",
                f"{peer.over(ours):.1f}" if peer else "-",
                *map(megabytes, (ours, lstm, peer)),
            )


def growth(options: argparse.Namespace) -> None:
    print_header("layer", "training step", "ms", "times the base", "MB", "times the base")
    for name in filter(lambda name: options.only in name, ["shared", "per entity"]):
        base = SHAPES[f"{name}, particles"]
        shapes = {"base": base}
        for axis in "batch", "steps", "entities", "slots":
            shapes[f"10 x {axis}"] = base._replace(**{axis: 10 * getattr(base, axis)})
        shapes["100 x steps"] = base._replace(steps=100 * base.steps)
        if base.shared:
            shapes["1 x 9,900 writers"] = base._replace(batch=1, entities=9900)
        device = options.device
        jobs = {key: training(s.layer().to(device), s.input(device)) for key, s in shapes.items()}
        timings = compare(jobs, options.rounds, device, warm_up=0)
        for key, timing in timings.items():
            more_time, more_memory = (
                timing.over(timings["base"]),
                timing.peak / timings["base"].peak,
            )
            cells = f"{1e3 * timing.median:,.0f}", f"{more_time:.1f}", megabytes(timing)
            print_row(name, key, *cells, f"{more_memory:.1f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--growth", action="store_true")
    parser.add_argument("--only", default="", help="run the rows whose name holds this text")
    parser.add_argument("--modes", nargs="+", choices=MODES, default=list(MODES))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--dnc-gigabytes", type=float, default=4, help="skip dnc beyond this")
    options = parser.parse_args()
    (growth if options.growth else against_peers)(options)


if __name__ == "__main__":
    main()
