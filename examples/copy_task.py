"""Copy: see a run of 8-bit vectors and an end mark, then repeat the run with no further input.

python examples/copy_task.py   # trains on lengths 1 to 10, tests on 10, 20 and 30
"""

from functools import partial

import torch
from _memory_tasks import BITS, arguments, compare, random_bits, rival

from memmods import PerEntityMemory


def copy_task(batch: int, length: int | None = None):
    """The vectors, an end mark and as many steps of zeros; of 1 to 10 vectors if not told."""
    length = length or int(torch.randint(1, 11, ()))
    vectors = random_bits(batch, length, 1, BITS)
    x = torch.zeros(batch, 2 * length + 1, 1, BITS + 1)
    x[:, :length, :, :BITS] = vectors
    x[:, length, :, BITS] = 1
    return x, vectors


def main() -> None:
    parser = arguments(__doc__, ["memory", "lstm", "paper"])
    parser.set_defaults(steps=1000, models=["memory", "lstm"])
    memory = partial(PerEntityMemory, BITS + 1, 64, output_size=BITS)
    builders = {
        "memory": memory,
        "lstm": lambda: rival(memory()),
        "paper": partial(memory, addressing="paper"),
    }
    tests = {f"length {length}": partial(copy_task, length=length) for length in (10, 20, 30)}
    compare(builders, copy_task, tests, parser.parse_args())


if __name__ == "__main__":
    main()
