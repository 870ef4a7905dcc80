"""Look inside a memory trained on associative recall: what it reads, and whether that matters.

python examples/inside.py --out runs/inside
"""

import argparse
from functools import partial
from pathlib import Path

import torch
from _memory_tasks import BITS, count, train
from recall import FEATURES, KEY_BITS, recall

from memmods import PerEntityMemory, plots

PAIRS = 6


def main(argv: list[str] | None = None) -> dict[str, float]:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--steps", type=count, default=500, help="training steps")
    parser.add_argument("--out", type=Path, default=Path("runs/inside"))
    options = parser.parse_args(argv)

    torch.manual_seed(options.seed)
    task = partial(recall, writers=1, pairs=PAIRS)
    memory = PerEntityMemory(FEATURES, 64, slots=16, output_size=BITS)
    train(memory, task, options.steps, batch=32)
    memory.requires_grad_(False)

    # Where did it read and write?
    x, values = task(1000)
    trace = memory.trace(x)
    figures = {
        "memory_trace": plots.memory_trace(trace.read[0], trace.write[0]),
        "memory_recall": plots.read_write_correlation(trace.read[0], trace.write[0], PAIRS + 1),
    }
    options.out.mkdir(parents=True, exist_ok=True)
    for name, figure in figures.items():
        figure.savefig(options.out / f"{name}.png", dpi=80)

    # Does each question read the slot to which its pair was written?
    told, asked = x[:, :, 0, :KEY_BITS].split(PAIRS, 1)
    pair = (asked @ told.mT).argmax(2)
    recalled = (trace.read[:, PAIRS:, 0, 0] @ trace.write[:, :PAIRS, 0].mT).argmax(2)
    print("pairs asked for in the figures, counted from 0:", pair[0].tolist())
    shares = {"questions that read their own pair": recalled == pair}

    # Do the answers depend on it? Swap in another sequence's pool before the questions.
    _, state = memory(x[:, :PAIRS])
    starts = {"its own": state, "another": state._replace(pool=state.pool.roll(1, 0))}
    for name, start in starts.items():
        shares[f"bits right with {name} pool"] = memory(x[:, PAIRS:], start)[0].sign() == values
    return {name: hits.float().mean().item() for name, hits in shares.items()}


if __name__ == "__main__":
    for name, share in main().items():
        print(f"{name}: {share:.3f}")
