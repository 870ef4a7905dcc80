"""Time the chunked layer on long sequences, beside Gated DeltaNet, attention and nn.LSTM.

python benchmarks/long_sequences.py            # a training step, beside the rivals
python benchmarks/long_sequences.py --growth   # up to 100,000 steps, and one step after them
"""

import argparse
from importlib.util import find_spec

import torch
from layers import training
from rivals import GatedDeltaNet, PlainAttention
from tables import print_header, print_row
from timing import compare, count_operators
from torch import nn

from memmods import PerEntityMemory
from memmods.backends.graphs import WARM_UP

SHAPES = [(32, 256, 256), (4, 2048, 256), (1, 8192, 256), (3, 3000, 192)]  # batch, steps, width
HEAD_SIZE = CHUNK_SIZE = 64


def chunked(width: int) -> PerEntityMemory:
    """A layer with as many slots as give it at least the state of Gated DeltaNet's heads."""

    def build(slots: int) -> PerEntityMemory:
        return PerEntityMemory(width, width, slots=slots, slot_size=64, chunk_size=CHUNK_SIZE)

    wanted = GatedDeltaNet(width, width // HEAD_SIZE, HEAD_SIZE, HEAD_SIZE).state_size
    one, two = (sum(part.numel() for part in build(n).initial_state(1)) for n in (1, 2))
    return build(1 - (one - wanted) // (two - one))


def against_rivals(shapes: list, device: str, dtype: torch.dtype, rounds: int) -> None:
    print_header("batch x steps, width", "layer", "ms", "times ours", "MB", "operators")
    for batch, steps, width in shapes:
        heads, x = width // HEAD_SIZE, torch.randn(batch, steps, width, device=device, dtype=dtype)
        layers = {
            "chunked": chunked(width),
            "Gated DeltaNet": GatedDeltaNet(width, heads, HEAD_SIZE, HEAD_SIZE),
            "attention": PlainAttention(width, heads),
            "LSTM": nn.LSTM(width, width, batch_first=True),
        }
        if x.is_cuda and dtype == torch.bfloat16 and find_spec("fla"):
            from fla.layers import GatedDeltaNet as Fused

            layers["its Triton kernels"] = Fused(width, 1, head_dim=HEAD_SIZE, num_heads=heads)
        jobs = {name: training(layer.to(x), x.requires_grad_()) for name, layer in layers.items()}
        timings = compare(jobs, rounds, device, WARM_UP if x.is_cuda else 1)
        for name, timing in timings.items():
            print_row(
                f"{batch} x {steps:,}, {width}",
                name,
                f"{1e3 * timing.median:,.1f}",
                f"{timing.over(timings['chunked']):.1f}",
                f"{timing.peak / 1e6:,.0f}",
                f"{count_operators(jobs[name]):,}",
            )


def growth(device: str, rounds: int) -> None:
    print_header("steps", "training step, ms", "MB", "one more step, ms")
    layer = chunked(256).to(device)
    for steps in 1000, 10_000, 100_000:
        x = torch.randn(1, steps, 256, device=device, requires_grad=True)
        with torch.no_grad():
            state = layer(x)[1]
        step = torch.no_grad()(lambda x=x, state=state: layer.step(x[:, 0], state))
        (whole,) = compare({"train": training(layer, x)}, rounds, device, warm_up=0).values()
        (one,) = compare({"step": step}, 50, device, memory=False).values()
        cells = f"{1e3 * whole.median:,.0f}", f"{whole.peak / 1e6:,.0f}", f"{1e3 * one.median:.2f}"
        print_row(f"{steps:,}", *cells)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--growth", action="store_true")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--dtype", choices=["float32", "bfloat16"], default="float32")
    parser.add_argument("--shapes", type=int, default=len(SHAPES), help="run the first few only")
    options = parser.parse_args()
    if options.growth:
        return growth(options.device, options.rounds)
    dtype = getattr(torch, options.dtype)
    against_rivals(SHAPES[: options.shapes], options.device, dtype, options.rounds)


if __name__ == "__main__":
    main()
