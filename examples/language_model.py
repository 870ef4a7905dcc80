"""Give a frozen distilgpt2 a memory, and ask it for facts from beyond its attention window.

    python examples/language_model.py --out runs/language_model

A document holds 16 facts, such as "Alice lives in Paris.", among ordinary sentences that the model
itself wrote. It is read a window at a time, and attention forgets each window. The model must then
complete "Alice lives in" for each of the names.
"""

import random
import time
from functools import partial
from pathlib import Path
from typing import NamedTuple

import torch
from _memory_tasks import arguments, count, count_parameters, optimise
from tabulate import tabulate
from torch import Tensor
from torch.nn.functional import cross_entropy
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoTokenizer, GPT2LMHeadModel

from memmods.adapter import MemoryAdapter

PRETRAINED, FACTS = "distilbert/distilgpt2", 16
FACT_TOKENS, WHOLE = 5, 100  # the second is a margin that crops nothing
ORDINARY, PADDING = -1, -2  # in place of an answer
NAMES = """Alice Bob Carol David Emma Frank Grace Henry Jack Kate Leo Mary Nick Oliver Paul Rose Sam
Tom Victor Walter Anna Ben Chris Daniel Eric Fred George Helen Ian Jane Kevin Laura Mark Nancy Oscar
Peter Rachel Sarah Tim Adam Brian Claire Diana Edward Gary Harry Julia Lucy""".split()  # noqa: SIM905
CITIES = """Paris London Berlin Rome Madrid Vienna Moscow Tokyo Beijing Sydney Toronto Boston
Chicago Denver Dallas Miami Seattle Dublin Athens Cairo Delhi Seoul Prague Warsaw Oslo Geneva Munich
Milan Houston Atlanta Detroit Phoenix""".split()  # noqa: SIM905


class MemoryGPT2(GPT2LMHeadModel):
    def __init__(self, config) -> None:
        super().__init__(config)
        self.adapter = MemoryAdapter(self)
        self.post_init()


class Text:
    """Ordinary sentences, facts and questions, as token ids."""

    def __init__(self, model: GPT2LMHeadModel, tokenizer, sentences: int) -> None:
        self.tokenizer, self.sentences = tokenizer, []
        start = torch.full((64, 1), tokenizer.eos_token_id)
        while len(self.sentences) < sentences:
            drawn = model.generate(start, max_new_tokens=28, do_sample=True, pad_token_id=0)
            for text in tokenizer.batch_decode(drawn, skip_special_tokens=True):
                if len((sentence := text.partition(".")[0]).split()) > 3 and "." in text:
                    self.sentences.append(" ".join(sentence.split()) + ".")

    def encode(self, text: str) -> Tensor:
        return torch.tensor(self.tokenizer.encode(" " + text))

    def window(self, name: str, city: str) -> tuple[Tensor, int]:
        """A fact between two ordinary sentences, and where it starts."""
        before, after = map(self.encode, random.choices(self.sentences, k=2))
        return torch.cat([before, self.encode(f"{name} lives in {city}."), after]), len(before)

    def question(self, name: str) -> Tensor:
        return self.encode(f"{random.choice(self.sentences)} {name} lives in")


def left_padded(rows: list[Tensor]) -> dict[str, Tensor]:
    ids = pad_sequence(rows, batch_first=True, padding_value=-1, padding_side="left")
    return {"input_ids": ids.clamp(min=0), "attention_mask": (ids >= 0).long()}


def read(model: torch.nn.Module, rows: list[Tensor], cache=None):
    batch = left_padded(rows)
    positions = (batch["attention_mask"].cumsum(1) - 1).clamp(min=0)
    return model.transformer(**batch, position_ids=positions, cache=cache)


class Window(NamedTuple):
    """Tokens, and their hidden states. The model is frozen, so these are computed once."""

    ids: Tensor
    hidden: Tensor
    start: int  # of the fact or question

    def cropped(self, margin: int) -> tuple[Tensor, Tensor]:
        kept = slice(max(self.start - margin, 0), self.start + FACT_TOKENS + margin)
        return self.ids[kept], self.hidden[kept]


@torch.no_grad()
def training_windows(frozen: GPT2LMHeadModel, text: Text, each: int) -> dict[str, tuple]:
    """For each name, some facts with their cities' tokens, and some questions."""

    def encoded(ids: Tensor, start: int) -> Window:
        return Window(ids, frozen.transformer(ids[None]).last_hidden_state[0], start)

    windows = {}
    for name in NAMES:
        cities = random.sample(CITIES, each)
        facts = [(encoded(*text.window(name, city)), int(text.encode(city))) for city in cities]
        questions = [text.question(name) for _ in range(-(-each // 2))]
        windows[name] = facts, [encoded(ids, len(ids) - 3) for ids in questions]
    return windows


def document(windows: dict[str, tuple], facts: int, margin: int) -> list[Tensor]:
    """Tokens, hidden states and answers: some facts, and then a question about each."""
    told = {name: random.choice(windows[name][0]) for name in random.sample(NAMES, facts)}
    parts = [(*window.cropped(margin), ORDINARY) for window, _ in told.values()]
    for name in random.sample([*told], facts):
        parts.append(
            (*random.choice(windows[name][1]).cropped(random.randint(1, 3)), told[name][1])
        )
    parts = [(ids, x, torch.tensor([ORDINARY] * (len(ids) - 1) + [end])) for ids, x, end in parts]
    return [torch.cat(column) for column in zip(*parts, strict=True)]


def train(model: MemoryGPT2, windows: dict[str, tuple], steps: int, batch: int) -> None:
    """Learn the answers, while keeping the other tokens' hidden states near the frozen ones."""
    embed, adapter = model.transformer.wte, model.adapter

    def loss(facts: int, margin: int, reward: float) -> Tensor:
        documents = [document(windows, facts, margin) for _ in range(batch * FACTS // facts)]
        ids, hidden, answers = (
            pad_sequence(column, batch_first=True, padding_value=padding)
            for column, padding in zip(zip(*documents, strict=True), (0, 0, PADDING), strict=True)
        )
        adapted, state = adapter(embed(ids), hidden, mask=answers != PADDING)
        drift, asked = (adapted - hidden).square().mean(-1)[answers == ORDINARY], answers >= 0
        # An evicted fact gives no gradient, so a reward for free slots teaches the gate to choose.
        free = state.free.clamp(max=0.4).mean() - state.free.amin(-1).mean()
        error = cross_entropy(model.lm_head(adapted[asked]), answers[asked])
        return error + drift.mean() - reward * free

    sample = [document(windows, FACTS, WHOLE) for _ in range(8)]
    ids, hidden, _ = map(torch.cat, zip(*sample, strict=True))
    adapter.calibrate(embed(ids), hidden)
    optimiser = torch.optim.Adam(adapter.parameters(), fused=True)
    for rate, *lesson in [  # from a few bare facts to whole documents
        (3e-3, max(FACTS // 4, 1), 0, 0),
        (3e-3, FACTS, 4, 0.3),
        (2e-3, FACTS, 12, 0.3),
        (5e-4, FACTS, WHOLE, 0.3),
    ]:
        optimiser.param_groups[0]["lr"] = rate
        optimise(optimiser, partial(loss, *lesson), steps // 4)


@torch.no_grad()
def recall(model: MemoryGPT2, text: Text, documents: int, gap: int) -> dict[str, float]:
    """The share of facts completed after ``gap`` more tokens, through ``generate``."""
    told = [
        list(zip(random.sample(NAMES, FACTS), random.choices(CITIES, k=FACTS), strict=True))
        for _ in range(documents)
    ]
    windows = [[text.window(*fact)[0] for fact in turn] for turn in zip(*told, strict=True)]
    filler = [text.encode(" ".join(random.choices(text.sentences, k=gap)))[:gap] for _ in told]
    cache = None
    for rows in [*windows, *zip(*(row.split(128) for row in filler), strict=True)]:
        cache = model.adapter.forget_attention(read(model, list(rows), cache).cache)
    right = {"greedy": [], "2 beams": []}
    for turn in zip(*told, strict=True):
        questions = left_padded([text.question(name) for name, _ in turn])
        cities = torch.cat([text.encode(city) for _, city in turn])
        for beams, found in enumerate(right.values(), 1):
            options = {"num_beams": beams, "max_new_tokens": 2, "pad_token_id": 0}
            start = model.adapter.forget_attention(cache)
            said = model.generate(**questions, cache=start, **options)
            found.append(said[:, questions["input_ids"].shape[1]] == cities)
    return {name: torch.cat(found).float().mean().item() for name, found in right.items()}


@torch.no_grad()
def ordinary_loss(model: GPT2LMHeadModel, text: Text) -> float:
    ids = text.encode(" ".join(text.sentences))[None, :1024]
    return model(ids, labels=ids).loss.item()


def main(argv: list[str] | None = None) -> list[dict]:
    parser = arguments(__doc__, ["memory"])
    parser.add_argument("--sentences", type=count, default=600, help="to train on")
    parser.add_argument("--windows", type=count, default=24, help="facts to train on, per name")
    parser.add_argument("--gap", type=count, default=1024, help="tokens after the last fact")
    parser.add_argument("--data-seed", type=int, default=2000, help="of the test documents")
    parser.add_argument("--out", type=Path, default=Path("runs/language_model"))
    parser.set_defaults(steps=480, batch=3, test=20)
    options, rows = parser.parse_args(argv), []
    tokenizer, frozen = (x.from_pretrained(PRETRAINED) for x in (AutoTokenizer, GPT2LMHeadModel))
    torch.manual_seed(1000), random.seed(1000)
    windows = training_windows(frozen, Text(frozen, tokenizer, options.sentences), options.windows)
    torch.manual_seed(options.data_seed)
    unseen = Text(frozen, tokenizer, options.sentences // 3)
    frozen_loss = ordinary_loss(frozen, unseen)
    for seed in options.seeds:
        torch.manual_seed(seed), random.seed(seed)
        model, start = MemoryGPT2.from_pretrained(PRETRAINED), time.process_time()
        model.requires_grad_(False).adapter.requires_grad_()
        train(model, windows, options.steps, options.batch)
        row = {"seed": seed, "parameters": count_parameters(model.adapter)}
        row["CPU seconds"] = round(time.process_time() - start)
        model.save_pretrained(options.out)
        model = MemoryGPT2.from_pretrained(options.out)
        random.seed(options.data_seed)
        row |= recall(model, unseen, options.test, options.gap)
        rows.append(row | {"added loss": ordinary_loss(model, unseen) - frozen_loss})
    return rows


if __name__ == "__main__":
    print(tabulate(main(), "keys", "github", floatfmt=".3f"))
