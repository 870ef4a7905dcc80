"""Time a training step of the sequential layers on each backend, beside nn.LSTM and dnc.

python benchmarks/backends.py --device cuda
"""

import argparse
import os
from functools import partial
from unittest.mock import patch

from layers import SHAPES, candidates, train
from tables import print_header, print_row
from timing import compare

from memmods.backends.graphs import WARM_UP

# Triton has no kernel for the default rule, so it meets the compiled step on an older one.
WAYS = {
    "eager": ("priority", {"MEMMODS_KERNELS": "0"}),
    "compiled": ("priority", {"MEMMODS_COMPILE": "1"}),
    "compiled, allocating": ("allocating", {"MEMMODS_COMPILE": "1"}),
    "Triton, allocating": ("allocating", {"MEMMODS_TRITON": "1"}),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shape", choices=SHAPES, default="per entity, particles")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--dnc-gigabytes", type=float, default=4, help="skip dnc beyond this")
    options = parser.parse_args()
    shape = SHAPES[options.shape]
    x = shape.input(options.device).detach()
    peers = {k: job for k, job in candidates(shape, "train", options).items() if k != "ours"}
    print_header("way", "backend", "CUDA graph", "first call, s", "ms", "ours / LSTM", "dnc / ours")
    for way, (rule, switches) in WAYS.items():
        for graphs in "01" if x.is_cuda else "0":
            layer = shape.layer(addressing=rule).to(options.device)
            job = partial(train, layer, x)
            with patch.dict(os.environ, switches, MEMMODS_CUDA_GRAPHS=graphs):
                backend = layer.explain(x).backend
                jobs, warm_up = {"ours": job, **peers}, WARM_UP * int(graphs)
                timings = compare(jobs, options.rounds, options.device, warm_up, memory=False)
            ours, dnc = timings["ours"], timings.get("dnc")
            times = f"{ours.first:.1f}", f"{1e3 * ours.median:,.1f}"
            ratios = f"{ours.over(timings['lstm']):.1f}", f"{dnc.over(ours):.1f}" if dnc else "-"
            print_row(way, backend, graphs == "1", *times, *ratios)


if __name__ == "__main__":
    main()
