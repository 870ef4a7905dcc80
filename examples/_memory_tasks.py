"""What the examples of the layers share: flags, the training loop, and tasks answered in bits.

Such a task is a function from a batch size to ``(x, answers)``: an input of shape (batch, time,
entities, features), and the bits, as -1 or +1, that are due in its last steps.
"""

import argparse
from collections.abc import Callable

import torch
from torch import Tensor, nn

Task = Callable[[int], tuple[Tensor, Tensor]]
BITS = 8


def random_bits(*shape: int) -> Tensor:
    return torch.randint(2, shape) * 2.0 - 1


def count_parameters(model: nn.Module) -> int:
    return sum(parameter.numel() for parameter in model.parameters())


def optimise(optimiser: torch.optim.Optimizer, loss: Callable[[], Tensor], steps: int) -> None:
    """Take steps on ``loss()``, which draws a new batch, with the gradient norm clipped to 1."""
    for _ in range(steps):
        optimiser.zero_grad()
        loss().backward()
        nn.utils.clip_grad_norm_(optimiser.param_groups[0]["params"], 1.0)
        optimiser.step()


class PlainLSTM(nn.Module):
    """An LSTM per entity under the same output MLP as a memory layer, and called like one."""

    def __init__(self, input_size: int, hidden_size: int) -> None:
        super().__init__()
        self.lstm = nn.LSTM(input_size, hidden_size, batch_first=True)
        self.out = nn.Sequential(
            nn.Linear(hidden_size, hidden_size), nn.ELU(), nn.Linear(hidden_size, BITS)
        )

    def forward(self, x: Tensor) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        batch, _, entities, _ = x.shape
        y, state = self.lstm(x.transpose(1, 2).flatten(0, 1))
        return self.out(y).unflatten(0, (batch, entities)).transpose(1, 2), state


def rival(memory: nn.Module) -> PlainLSTM:
    """The smallest LSTM with at least as many parameters as ``memory``."""
    size = memory.hidden_size
    while count_parameters(lstm := PlainLSTM(memory.input_size, size)) < count_parameters(memory):
        size += 1
    return lstm


def answer(model: nn.Module, task: Task, batch: int) -> tuple[Tensor, Tensor]:
    """The model's logits on a fresh batch, and whether each bit is set."""
    x, answers = task(batch)
    y, _ = model(x)
    return y[:, -answers.shape[1] :], answers > 0


def train(model: nn.Module, task: Task, steps: int, batch: int) -> None:
    def loss() -> Tensor:
        logits, bits = answer(model, task, batch)
        return nn.functional.binary_cross_entropy_with_logits(logits, bits.float())

    optimise(torch.optim.Adam(model.parameters(), lr=3e-3), loss, steps)


@torch.no_grad()
def accuracy(model: nn.Module, task: Task, sequences: int) -> float:
    """The share of bits answered correctly, on sequences that are the same for every model."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(12345)
        logits, bits = answer(model, task, sequences)
    return ((logits > 0) == bits).float().mean().item()


def count(text: str) -> int:
    """The type of a flag that must be 1 or more."""
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected 1 or more, got {text}")
    return int(text)


def arguments(description: str, models: list[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "--models", nargs="+", choices=models, help="default: memory beside its rivals"
    )
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--steps", type=count, help="training steps")
    parser.add_argument("--batch", type=count, default=32)
    parser.add_argument("--test", type=count, default=1000, help="test sequences")
    return parser


def compare(
    builders: dict[str, Callable[[], nn.Module]],
    task: Task,
    tests: dict[str, Task],
    options: argparse.Namespace,
) -> None:
    """Train each chosen model on each seed, and print a table row as each one finishes."""
    print(f"| model | parameters | seed | {' | '.join(tests)} |")
    print("|---" * (3 + len(tests)) + "|")
    for name in options.models:
        for seed in options.seeds:
            torch.manual_seed(seed)
            model = builders[name]()
            train(model, task, options.steps, options.batch)
            scores = " | ".join(f"{accuracy(model, t, options.test):.4f}" for t in tests.values())
            print(f"| {name} | {count_parameters(model):,} | {seed} | {scores} |", flush=True)
