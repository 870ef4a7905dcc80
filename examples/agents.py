"""A team of agents that shares one pool, stepped online and trained by truncated backpropagation.

    python examples/agents.py

Each episode paints 32 sites in new colours. At every step each agent lands on a site. Half the time
it sees the colour; otherwise it must name it, which it can if it or a teammate saw it before. The
agents learn by imitating the right answer. The rivals are LSTM agents, alone and hearing the mean
of the team's hidden states.
"""

import time
from collections.abc import Iterator
from itertools import islice, product

import torch
from _memory_tasks import arguments, count_parameters, optimise
from tabulate import tabulate
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from memmods import SharedAddressedMemory

SITES, COLOURS, TEAM, WIDTH, WINDOW = 32, 8, 4, 32, 8
DARK = COLOURS  # in place of a colour that is not seen, or an answer that is not scored


def worlds(batch: int, agents: int) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """Endless steps: observations (batch, agents, 2), new episodes (batch,) and right answers."""
    colours = known = torch.zeros(batch, SITES, dtype=torch.long)
    left = torch.zeros(batch, dtype=torch.long)
    while True:
        new = left == 0
        left = torch.randint(4, 13, (batch,)).where(new, left) - 1
        colours = torch.randint(COLOURS, colours.shape).where(new[:, None], colours)
        known = known.masked_fill(new[:, None], DARK)
        site, dark = torch.randint(SITES, (batch, agents)), torch.rand(batch, agents) < 0.5
        seen = colours.gather(1, site).masked_fill(dark, DARK)
        yield torch.stack([site, SITES + seen], 2), new, known.gather(1, site).where(dark, DARK)
        known = known.scatter_reduce(1, site, seen, "amin")


class LSTMAgents(nn.Module):
    """The rival, called like a memory layer. Its state is the hidden and cell states, stacked."""

    def __init__(self, input_size: int, size: int, talk: bool) -> None:
        super().__init__()
        self.talk = talk
        self.cell = nn.LSTMCell(input_size + talk * size, size)
        self.out = nn.Sequential(nn.Linear(size, size), nn.ELU(), nn.Linear(size, COLOURS))

    def step(self, x: Tensor, state: Tensor | None, reset: Tensor) -> tuple[Tensor, Tensor]:
        if state is None:
            state = x.new_zeros(2, *x.shape[:2], self.cell.hidden_size)
        state = state.masked_fill(reset[:, None, None], 0)
        if self.talk:
            x = torch.cat([x, state[0].mean(1, keepdim=True).expand_as(state[0])], 2)
        state = torch.stack(self.cell(x.flatten(0, 1), state.flatten(1, 2).unbind())).view_as(state)
        return self.out(state[0]), state


class Team(nn.Module):
    def __init__(self, kind: str) -> None:
        super().__init__()
        self.embed = nn.Embedding(SITES + COLOURS + 1, WIDTH)
        if kind == "memory":
            self.core = SharedAddressedMemory(WIDTH, WIDTH, slots=48, output_size=COLOURS)
        else:
            self.core = LSTMAgents(WIDTH, 64, talk=kind == "messages")

    def play(self, world: Iterator, steps: int, state=None):
        """Act for some steps. Returns the logits, the right answers and the state to go on from."""
        logits, answers = [], []
        for observation, new_episode, answer in islice(world, steps):
            x = self.embed(observation).sum(2)
            # One flag per world, not per agent, so that the shared pool restarts too.
            y, state = self.core.step(x, state, reset=new_episode)
            logits.append(y.flatten(0, 1))
            answers.append(answer.flatten())
        return torch.cat(logits), torch.cat(answers), state


def train(team: Team, steps: int, batch: int, rate: float) -> None:
    world, state = worlds(batch, TEAM), None

    def loss() -> Tensor:
        nonlocal state
        logits, answers, state = team.play(world, WINDOW, state)
        state = state.detach()  # the episodes go on, and the gradient stops here
        return cross_entropy(logits, answers, ignore_index=DARK)

    optimise(torch.optim.Adam(team.parameters(), rate, fused=True), loss, steps)


@torch.no_grad()
def accuracy(team: Team, agents: int, count: int, seed: int = 1000) -> float:
    """The share of right answers about sites that someone saw earlier in the episode."""
    torch.manual_seed(seed)
    logits, answers, _ = team.play(worlds(count, agents), 24)
    return (logits.argmax(1) == answers)[answers != DARK].float().mean().item()


def main(argv: list[str] | None = None) -> list[dict]:
    parser = arguments(__doc__, kinds := ["memory", "alone", "messages"])
    parser.set_defaults(models=kinds, steps=600, batch=16, test=200)
    options, rows = parser.parse_args(argv), []
    for kind, seed in product(options.models, options.seeds):
        torch.manual_seed(seed)
        team, start = Team(kind), time.process_time()
        # The rivals take cheaper steps, so they get more of them.
        steps, rate = (options.steps, 1e-2) if kind == "memory" else (2 * options.steps, 3e-3)
        train(team, steps, options.batch, rate)
        row = {"model": kind, "parameters": count_parameters(team), "seed": seed, "steps": steps}
        row["CPU seconds"] = round(time.process_time() - start)
        rows.append(row | {f"{n} agents": accuracy(team, n, options.test) for n in (TEAM, 8)})
    return rows


if __name__ == "__main__":
    print(tabulate(main(), "keys", "github", floatfmt=".3f"))
