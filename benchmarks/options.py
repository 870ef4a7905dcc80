"""What ordinary options cost over the plain call, and what a second thread gains.

python benchmarks/options.py             # resets, masks, autocast, no controller, one step
python benchmarks/options.py --compile   # torch.compile, from an empty cache
python benchmarks/options.py --threads   # needs two idle cores
"""

import argparse
import os
import tempfile
from functools import partial
from itertools import product

import torch
from layers import STEP_FRAMES, stepping, training
from tables import print_header, print_row
from timing import Job, compare, seconds
from torch import nn

import memmods
from memmods import PerEntityMemory, SharedAddressedMemory

KINDS = {"per entity": PerEntityMemory, "shared": SharedAddressedMemory}
SHAPES = [(32, 100, 64), (5, 333, 40), (96, 60, 192)]  # batch, steps, width


def options(rounds: int) -> None:
    names = "reset", "mask", "bf16 autocast", "controller=None"
    print_header("layer", "batch x steps, width", "plain, ms", *names, "step over LSTMCell")
    for (name, kind), (batch, steps, width) in product(KINDS.items(), SHAPES):
        layer, x = kind(width, width), torch.randn(batch, steps, width, requires_grad=True)
        rare, cell = torch.rand(batch, steps) < 0.05, nn.LSTMCell(width, width)
        jobs = {
            "plain": training(layer, x),
            "reset": training(layer, x, reset=rare),
            "mask": training(layer, x, mask=~rare),
            "bf16 autocast": training(layer, x, bf16=True),
            "controller=None": training(kind(width, width, controller=None), x),
            "step": stepping(layer, x[:1], layer.step),
            "cell": stepping(cell, x[:1], lambda x, state, cell=cell: (None, cell(x, state))),
        }
        timings = compare(jobs, rounds, memory=False)
        ratios = [timings[option].over(timings["plain"]) for option in names]
        ratios.append(timings["step"].over(timings["cell"]))
        cells = f"{1e3 * timings['plain'].median:.0f}", *(f"{ratio:.2f}" for ratio in ratios)
        print_row(name, f"{batch} x {steps}, {width}", *cells)
    print(f"\nA step is of one row, with no gradient, over {STEP_FRAMES} frames.")


def compilation(rounds: int) -> None:
    print_header("layer", "steps", "fullgraph", "first use, s", "then, over eager")
    forms = {"stepwise": {}, "chunked": {"chunk_size": 64}}
    for fullgraph, (name, form), steps in product([False, True], forms.items(), [100, 2000]):
        with tempfile.TemporaryDirectory() as os.environ["TORCHINDUCTOR_CACHE_DIR"]:
            torch.compiler.reset()
            layer = PerEntityMemory(64, 64, **form)
            x = torch.randn(3200 // steps, steps, 64, requires_grad=True)
            jobs = {"eager": training(layer, x)}
            jobs["eager"]()
            jobs["compiled"] = training(torch.compile(layer, fullgraph=fullgraph), x)
            first = seconds(jobs["compiled"], wall=True)
            eager, compiled = compare(jobs, rounds, memory=False).values()
            print_row(name, steps, fullgraph, f"{first:.1f}", f"{compiled.over(eager):.2f}")


def threads(rounds: int) -> None:
    def on(count: int, job: Job) -> None:
        torch.set_num_threads(count)
        job()
        torch.set_num_threads(2)  # so that every job is timed by the wall clock

    def fit(data: memmods.data.Trajectories) -> None:
        memmods.fit(memmods.MemDNRI(4), data, data[:4], steps=5, validations=1, progress=False)

    jobs = {"fit, particles": partial(fit, memmods.data.particles()[0])}
    jobs["fit, springs"] = partial(fit, memmods.data.springs(64))
    kinds = KINDS | {"chunked": partial(PerEntityMemory, chunk_size=32)}
    for (name, kind), (batch, steps, width) in product(kinds.items(), SHAPES):
        x = torch.randn(batch, steps, width, requires_grad=True)
        jobs[f"{name}, {batch} x {steps}, {width}"] = training(kind(width, width), x)
    print_header("job", "one thread, ms", "times as fast on two")
    torch.set_num_threads(2)
    for name, job in jobs.items():
        one, two = compare(
            {str(n): partial(on, n, job) for n in (1, 2)}, rounds, memory=False
        ).values()
        print_row(name, f"{1e3 * one.median:,.0f}", f"{one.over(two):.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--compile", dest="run", action="store_const", const=compilation)
    parser.add_argument("--threads", dest="run", action="store_const", const=threads)
    parser.add_argument("--rounds", type=int, default=7)
    arguments = parser.parse_args()
    (arguments.run or options)(arguments.rounds)


if __name__ == "__main__":
    main()
