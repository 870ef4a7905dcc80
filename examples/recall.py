"""Associative recall: see pairs of a 12-bit key and an 8-bit value, then give a key's value.

    python examples/recall.py               # one writer with 6 pairs, in a PerEntityMemory
    python examples/recall.py --writers 8   # 2 pairs each, asked for another writer's keys

Training never holds a pause between the pairs and the questions. One of the tests does.
"""

from functools import partial

import torch
from _memory_tasks import BITS, arguments, compare, count, random_bits, rival
from torch import Tensor
from torch.nn.functional import pad

from memmods import PerEntityMemory, SharedAddressedMemory

KEY_BITS = 12
FEATURES = KEY_BITS + BITS + 2  # the last two flag a pair and a question


def recall(batch: int, writers: int, pairs: int, gap: int = 0) -> tuple[Tensor, Tensor]:
    """Each writer sees its pairs, then ``gap`` steps of zeros, then as many keys, in random order.

    With several writers, each key asked for is one that another writer saw.
    """
    shown = random_bits(batch, pairs, writers, KEY_BITS + BITS)
    step = torch.rand(batch, pairs, writers).argsort(1)
    offset = torch.randint(1, max(writers, 2), (batch, pairs, writers))
    owner = (torch.arange(writers) + offset) % writers
    keys, values = shown[torch.arange(batch)[:, None, None], step, owner].split([KEY_BITS, BITS], 3)
    told = pad(pad(shown, (0, 1), value=1), (0, 1))
    asked = pad(pad(keys, (0, BITS + 1)), (0, 1), value=1)
    return torch.cat([told, torch.zeros(batch, gap, writers, FEATURES), asked], 1), values


def main() -> None:
    parser = arguments(__doc__, ["memory", "lstm", "unnormalised", "paper", "printed"])
    parser.add_argument("--writers", type=count, default=1)
    parser.add_argument("--gap", type=int, default=200)
    options = parser.parse_args()
    alone = options.writers == 1
    options.steps = options.steps or (1000 if alone else 3000)
    options.models = options.models or ["memory", "lstm", *([] if alone else ["unnormalised"])]

    layer = PerEntityMemory if alone else SharedAddressedMemory
    memory = partial(layer, FEATURES, 64, output_size=BITS)
    builders = {
        "memory": memory,
        "lstm": lambda: rival(memory()),
        "unnormalised": partial(memory, conflict_normalisation=False),
        "paper": partial(memory, addressing="paper"),
        "printed": partial(memory, addressing="paper", key_strength=False),
    }
    task = partial(recall, writers=options.writers, pairs=6 if alone else 2)
    tests = {"no gap": task, f"gap of {options.gap}": partial(task, gap=options.gap)}
    compare(builders, task, tests, options)


if __name__ == "__main__":
    main()
