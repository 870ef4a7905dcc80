"""Two stacked memory layers in place of a two-layer nn.LSTM, on padded sequences.

    python examples/classifier.py                   # the class is the label of the key asked for
    python examples/classifier.py --task majority   # the class is the most frequent label

A sequence holds 2 to 10 records, each a key with a label, and ends with one of its keys alone.
"""

import time
from itertools import product

import torch
from _memory_tasks import arguments, count_parameters, optimise
from tabulate import tabulate
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, one_hot

from memmods import PerEntityMemory

KEYS, LABELS, RECORDS, WIDTH, LSTM_WIDTH = 64, 8, 10, 32, 48
LSTM_STEPS = 5  # for each step of the memory, so that the LSTM has no less CPU time


def sequences(batch: int, task: str) -> tuple[Tensor, Tensor, Tensor]:
    """Tokens of shape (batch, time, 2), the length of each sequence, and its class."""
    rows, records = torch.arange(batch), torch.randint(2, RECORDS + 1, (batch,))
    keys = torch.rand(batch, KEYS).argsort(1)[:, : RECORDS + 1]
    labels = torch.randint(LABELS, keys.shape)
    labels[torch.arange(RECORDS + 1) >= records[:, None]] = LABELS  # stands for "no label"
    asked = (torch.rand(batch) * records).long()
    keys[rows, records] = keys[rows, asked]
    majority = one_hot(labels)[..., :LABELS].sum(1).argmax(1)
    classes = labels[rows, asked] if task == "lookup" else majority
    return torch.stack([keys, KEYS + labels], 2), records + 1, classes


class Classifier(nn.Module):
    def __init__(self, kind: str, num_layers: int = 2) -> None:
        super().__init__()
        self.embed = nn.Embedding(KEYS + LABELS + 1, WIDTH)
        if kind == "lstm":
            self.layers = nn.LSTM(WIDTH, LSTM_WIDTH, num_layers, batch_first=True)
        else:
            self.layers = PerEntityMemory(WIDTH, WIDTH, num_layers, slots=16)
        self.head = nn.Linear(LSTM_WIDTH if kind == "lstm" else WIDTH, LABELS)

    def forward(self, tokens: Tensor, lengths: Tensor) -> Tensor:
        x, _ = self.layers(self.embed(tokens).sum(2))  # later padding changes no earlier output
        # Not state.hidden, which is the controller's output from before the last read.
        return self.head(x[torch.arange(len(x)), lengths - 1])


def train(model: Classifier, task: str, steps: int, batch: int, rate: float) -> None:
    def loss() -> Tensor:
        tokens, lengths, classes = sequences(batch, task)
        return cross_entropy(model(tokens, lengths), classes)

    optimise(torch.optim.Adam(model.parameters(), rate, fused=True), loss, steps)


@torch.no_grad()
def accuracy(model: Classifier, task: str, count: int, seed: int = 1000) -> float:
    torch.manual_seed(seed)
    tokens, lengths, classes = sequences(count, task)
    return (model(tokens, lengths).argmax(1) == classes).float().mean().item()


def main(argv: list[str] | None = None) -> list[dict]:
    parser = arguments(__doc__, kinds := ["memory", "lstm"])
    parser.add_argument("--task", choices=["lookup", "majority"], default="lookup")
    parser.add_argument("--layers", type=int, default=2)
    parser.set_defaults(models=kinds, steps=600, test=2000)
    options, rows = parser.parse_args(argv), []
    for kind, seed in product(options.models, options.seeds):
        torch.manual_seed(seed)
        model, start = Classifier(kind, options.layers), time.process_time()
        steps = options.steps * (LSTM_STEPS if kind == "lstm" else 1)
        train(model, options.task, steps, options.batch, rate=5e-3)
        rows.append(
            {"model": kind, "parameters": count_parameters(model), "seed": seed, "steps": steps}
            | {"CPU seconds": round(time.process_time() - start)}
            | {"accuracy": accuracy(model, options.task, options.test)}
        )
    return rows


if __name__ == "__main__":
    print(tabulate(main(), "keys", "github", floatfmt=".3f"))
