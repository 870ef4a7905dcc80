"""The recall tasks: their data, budgets and sizes, and the model around the layer under test."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import recall_data as data
from recall_data import UNASKED, Batch
from torch import Tensor, nn
from torch.nn.functional import pad


@dataclass(frozen=True)
class Task:
    train: Callable[[int], Batch]
    tests: dict[str, Callable[[], Batch]]
    classes: int  # or bits; for tokens, the vocabulary
    steps: int
    batch: int
    slots: int
    slot_size: int
    chunk_size: int = 16
    width: int = 64
    heads: int = 1  # of Gated DeltaNet
    convolution: bool = False
    as_return: bool = False
    held_back: bool = False


class GatedConvolution(nn.Module):
    """The first of the two layers in the published MQAR models (BaseConv, of width 3)."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm, self.gate = nn.LayerNorm(width), nn.Linear(width, width)
        self.convolution = nn.Conv1d(width, width, 3, groups=width)

    def forward(self, x: Tensor) -> Tensor:
        normal = self.norm(x)
        return x + self.convolution(pad(normal.mT, (2, 0))).mT * self.gate(normal)


class Host(nn.Module):
    """One mixing layer with a residual connection. Token embeddings are tied to the output."""

    def __init__(self, task: Task, layer: nn.Module) -> None:
        super().__init__()
        x, width = task.train(1)[0], task.width
        self.layer, self.norm, self.output = (
            layer,
            nn.LayerNorm(width),
            nn.Linear(width, task.classes),
        )
        self.first = GatedConvolution(width) if task.convolution else nn.Identity()
        self.embed = nn.Linear(x.shape[2], width) if x.is_floating_point() else None
        self.last_norm = nn.Identity()
        if self.embed is None:
            self.last_norm, self.output.bias = nn.LayerNorm(width), None
            nn.init.normal_(self.output.weight, std=width**-0.5)

    def forward(self, x: Tensor, asked: Tensor) -> Tensor:
        if self.embed is None:  # the last row stands for NO_TOKEN
            table = pad(self.output.weight, (0, 0, 0, 1))
            x = nn.functional.embedding(x % len(table), table).sum(2)
        else:
            x = self.embed(x)
        x = self.first(x)
        return self.output(self.last_norm((x + self.layer(self.norm(x))[0])[asked]))

    def score(self, x: Tensor, answers: Tensor) -> tuple[Tensor, Tensor]:
        """The loss, and the share of right classes or bits."""
        if answers.is_floating_point():
            asked = answers[..., 0] != 0
            margins = self(x, asked) * answers[asked]
            return nn.functional.softplus(-margins).mean(), (margins > 0).float().mean()
        asked = answers != UNASKED
        logits, answers = self(x, asked), answers[asked]
        right = (logits.argmax(1) == answers).float().mean()
        return nn.functional.cross_entropy(logits, answers), right


def tokens(pairs: int, lag: int) -> Task:
    draw = partial(data.token_pairs, pairs=pairs, lag=lag)
    slots = pairs * (max(lag, 1) + 2)
    return Task(draw, {f"{pairs} pairs": partial(draw, 200)}, 2048, 600, 32, slots, 64, 32)


def stream(draw: Callable[..., Batch], length: int, slots: int) -> Task:
    tests = {f"length {length}": partial(draw, 200, length), "10,000": partial(draw, 4, 10_000)}
    return Task(partial(draw, length=length), tests, 8, 900, 32, slots, 32, 8)


def popgym(name: str, slots: int) -> Task:
    tests = {"return": partial(data.new_episodes, 200, name)}
    return Task(partial(data.imitation, name=name), tests, 4, 600, 16, slots, 16, as_return=True)


def mqar(width: int, slots: int, slot_size: int, chunk_size: int) -> Task:
    settings = (64, 4), (64, 8), (64, 16), (128, 32), (256, 64), (512, 128), (1024, 256)
    tests = {f"{n}": partial(data.mqar, 3200 // n, length, n) for length, n in settings}
    tests = {f"{name} pairs in {draw.args[1]}": draw for name, draw in tests.items()}
    sizes = slots, slot_size, chunk_size, width
    return Task(data.mqar_mix, tests, 8192, 2000, 32, *sizes, heads=2, convolution=True)


FILLER_TESTS = {
    "96 pairs in 384": partial(data.among_filler, 100, 96, 384),
    "96 in 8,192": partial(data.among_filler, 24, 96, 8192),
    "32 overwritten": partial(data.among_filler, 100, 32, 384, 32),
    "192 in 768": partial(data.among_filler, 50, 192, 768),
    "64 in 32,768 (held back)": partial(data.among_filler, 8, 64, 32_768),
}

LENGTH_TESTS = {
    f"96 in {length:,}": partial(data.among_filler, 16, 96, length)
    for length in (384, 1024, 2048, 4096, 8192, 16_384)
}

HELD_BACK = {
    "tokens-48-lag2": tokens(48, 2),
    "last-12": stream(partial(data.recent_facts, last=12), 48, 48),
    "latest-of-20": stream(partial(data.latest_value, keys=20), 60, 48),
    "RepeatPreviousHard": popgym("RepeatPreviousHard", 96),
    "AutoencodeMedium": popgym("AutoencodeMedium", 208),
}

TASKS = {
    **{f"tokens-lag{lag}": tokens(32, lag) for lag in (0, 1, 3)},
    "last-6": stream(data.recent_facts, 24, 32),
    "latest": stream(data.latest_value, 24, 32),
    "filler": Task(data.filler_mix, FILLER_TESTS, 1536, 1200, 16, 108, 32),
    "lengths": Task(data.filler_mix, LENGTH_TESTS, 1536, 1200, 16, 108, 32),
    "RepeatPreviousMedium": popgym("RepeatPreviousMedium", 64),
    "AutoencodeEasy": popgym("AutoencodeEasy", 104),
    "mqar-17kB": mqar(64, 150, 24, 8),
    "mqar-67kB": mqar(128, 384, 38, 32),
    **{name: replace(task, held_back=True) for name, task in HELD_BACK.items()},
}
