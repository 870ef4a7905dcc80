"""A Transformer that reads a long input in chunks, and carries a pool from one to the next.

    python examples/transformer.py

The input is a stream of names. A name comes with its value the first time, and every later time the
model must supply that value. The rivals are the same Transformer without the pool, on chunks and on
the whole input.
"""

import time
from itertools import product

import torch
from _memory_tasks import arguments, count_parameters, optimise
from tabulate import tabulate
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from memmods import SharedAddressedMemory

NAMES, VALUES, WIDTH, CHUNK, LENGTH = 32, 8, 32, 8, 32


def streams(batch: int, length: int) -> tuple[Tensor, Tensor, Tensor]:
    """Tokens of shape (batch, length, 2), each name's value, and where the name first came."""
    names = torch.randint(NAMES, (batch, length))
    values = torch.randint(VALUES, (batch, NAMES)).gather(1, names)
    first = (names[:, :, None] == names[:, None]).byte().argmax(2)
    shown = values.where(first == torch.arange(length), VALUES)  # VALUES stands for "hidden"
    return torch.stack([names, NAMES + shown], 2), values, first


class Reader(nn.Module):
    def __init__(self, kind: str, slots: int) -> None:
        super().__init__()
        self.chunked = kind != "whole"
        self.embed = nn.Embedding(NAMES + VALUES + 1, WIDTH)
        self.lower, self.upper = (
            nn.TransformerEncoderLayer(WIDTH, 2, 64, dropout=0, batch_first=True, norm_first=True)
            for _ in range(2)
        )
        self.head = nn.Linear(WIDTH, VALUES)
        self.memory = None
        if kind == "memory":
            self.memory = SharedAddressedMemory(WIDTH, WIDTH, slots=slots, controller=None)

    def forward(self, tokens: Tensor) -> Tensor:
        state, outputs = None, []
        for x in self.embed(tokens).sum(2).split(CHUNK if self.chunked else tokens.shape[1], 1):
            causal = nn.Transformer.generate_square_subsequent_mask(x.shape[1])
            x = self.lower(x, causal, is_causal=True)
            if self.memory is not None:
                # A chunk is one step and its tokens are the entities. They read before any of
                # them writes, so no token learns of a later one.
                recalled, state = self.memory.step(x, state)
                x = x + recalled
            outputs.append(self.upper(x, causal, is_causal=True))
        return self.head(torch.cat(outputs, 1))


def train(model: Reader, steps: int, batch: int, rate: float) -> None:
    def loss() -> Tensor:
        tokens, values, first = streams(batch, LENGTH)
        asked = first < torch.arange(LENGTH)
        return cross_entropy(model(tokens)[asked], values[asked])

    optimise(torch.optim.Adam(model.parameters(), rate, fused=True), loss, steps)


@torch.no_grad()
def accuracy(model: Reader, length: int, count: int, seed: int = 1000) -> tuple[float, float]:
    """The share of values recalled from the same chunk, and from an earlier one."""
    torch.manual_seed(seed)
    tokens, values, first = streams(count, length)
    right = (model(tokens).argmax(2) == values).float()
    place = torch.arange(length)
    earlier = first // CHUNK < place // CHUNK
    return right[(first < place) & ~earlier].mean().item(), right[earlier].mean().item()


def main(argv: list[str] | None = None) -> list[dict]:
    parser = arguments(__doc__, kinds := ["memory", "chunks", "whole"])
    parser.add_argument("--slots", type=int, default=64)
    parser.set_defaults(models=kinds, steps=400, batch=16, test=500)
    options, rows = parser.parse_args(argv), []
    for kind, seed in product(options.models, options.seeds):
        torch.manual_seed(seed)
        model, start = Reader(kind, options.slots), time.process_time()
        train(model, options.steps, options.batch, rate=1e-2)
        row = {"model": kind, "parameters": count_parameters(model), "seed": seed}
        row["CPU seconds"] = round(time.process_time() - start)
        row["same chunk"], row["earlier chunk"] = accuracy(model, LENGTH, options.test)
        _, row["8 times as long"] = accuracy(model, 8 * LENGTH, max(options.test // 8, 1))
        rows.append(row)
    return rows


if __name__ == "__main__":
    print(tabulate(main(), "keys", "github", floatfmt=".3f"))
