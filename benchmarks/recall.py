"""Train the memory layers and their rivals on recall tasks, and print every seed's score.

python benchmarks/recall.py --tasks filler --layers chunked deltanet

Our layers have default options but for their sizes, and one learning rate. Each rival tries three
rates on the first seed, and keeps the best on validation data.
"""

import argparse
import math
import statistics

import torch
from recall_tasks import TASKS, Host, Task
from rivals import LSTM, Attention, GatedDeltaNet, LogAttention
from tables import print_header, print_row
from torch import nn

from memmods import PerEntityMemory, SharedAddressedMemory

OURS = "per-entity", "shared", "chunked"
RIVALS = "deltanet", "attention", "log-attention", "lstm"
RATE, RIVAL_RATES = 3e-3, (1e-3, 3e-3, 1e-2)
VALIDATION_SEED, TEST_SEED = 1000, 2000


def build(name: str, task: Task) -> nn.Module:
    width, sizes = task.width, {"slots": task.slots, "slot_size": task.slot_size}
    if name in OURS:
        kind = SharedAddressedMemory if name == "shared" else PerEntityMemory
        return kind(
            width, width, chunk_size=task.chunk_size if name == "chunked" else None, **sizes
        )
    if name == "deltanet":
        if task.convolution:  # as published
            return GatedDeltaNet(width, task.heads, width // task.heads, 2 * width // task.heads)
        side = max(width, math.ceil(math.sqrt(task.slots * task.slot_size)))
        return GatedDeltaNet(width, task.heads, side, side)
    if name == "lstm":
        return LSTM(width, 2 * width)
    return Attention(width) if name == "attention" else LogAttention(width)


def state_size(layer: nn.Module) -> str:
    """All the numbers that one sequence carries from step to step."""
    if hasattr(layer, "initial_state"):
        return f"{sum(part.numel() for part in layer.initial_state(1)):,}"
    return f"{layer.state_size:,}" if hasattr(layer, "state_size") else "grows"


def train(name: str, task: Task, seed: int, rate: float, steps: int) -> Host:
    """AdamW with clipping at 1. The rate falls to zero over the last quarter."""
    torch.manual_seed(seed)
    model = Host(task, build(name, task))
    optimizer = torch.optim.AdamW(model.parameters(), rate, fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda i: min(1, 4 - 4 * i / steps))
    for _ in range(steps):
        optimizer.zero_grad()
        model.score(*task.train(task.batch))[0].backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        schedule.step()
    return model


@torch.no_grad()
def scores(model: Host, task: Task, seed: int) -> dict[str, float]:
    torch.manual_seed(seed)
    tests = task.tests.items()
    drawn = {name: draw() for name, draw in tests if seed == TEST_SEED or "held back" not in name}
    right = {name: float(model.score(*batch)[1]) for name, batch in drawn.items()}
    return {name: 2 * share - 1 if task.as_return else share for name, share in right.items()}


def run(name: str, task: Task, options: argparse.Namespace) -> list[object]:
    """One row of the table."""
    steps, (first, *others) = options.steps or task.steps, options.seeds
    rates = options.rates or ([RATE] if name in OURS else RIVAL_RATES)
    tried = {rate: train(name, task, first, rate, steps) for rate in rates}

    def validated(rate: float) -> float:
        return statistics.mean(scores(tried[rate], task, VALIDATION_SEED).values())

    rate = max(rates, key=validated) if len(rates) > 1 else rates[0]
    models = [tried[rate], *(train(name, task, seed, rate, steps) for seed in others)]
    seed = VALIDATION_SEED if options.validation else TEST_SEED
    results = [scores(model, task, seed) for model in models]
    cells = [", ".join(f"{result[test]:.3f}" for result in results) for test in results[0]]
    weights = sum(parameter.numel() for parameter in models[0].layer.parameters())
    return [name, f"{weights:,}", state_size(models[0].layer), f"{rate:g}", *cells]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--layers", nargs="+", choices=OURS + RIVALS, default=OURS + RIVALS)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--steps", type=int, help="instead of each task's own budget")
    parser.add_argument("--rates", nargs="+", type=float, help="to try, for every layer")
    parser.add_argument("--validation", action="store_true", help="report on validation data")
    options = parser.parse_args()
    for title in options.tasks:
        task = TASKS[title]
        tests = [name for name in task.tests if not (options.validation and "held back" in name)]
        print(f"\n{title}{' (held back)' * task.held_back}\n")
        print_header("layer", "weights", "state", "rate", *tests)
        for name in options.layers:
            print_row(*run(name, task, options))


if __name__ == "__main__":
    main()
