"""Learn a POPGym task from rewards by PPO, with a memory layer or a GRU under the same code.

    python examples/ppo.py

In RepeatPreviousHard an agent is shown cards, and is paid for naming the suit of the one 64 steps
back. Returns lie between -1 and 1. A rollout is longer than an episode, so resets fall inside it.
"""

import statistics
import time
from itertools import product
from typing import NamedTuple

import gymnasium
import torch
from _memory_tasks import arguments, count, count_parameters
from popgym import envs
from tabulate import tabulate
from torch import Tensor, nn
from torch.distributions import Categorical

from memmods import PerEntityMemory

WIDTH, ROLLOUT, GROUP, GROUPS, EPOCHS = 64, 256, 8, 4, 2
TRACE_DECAY, CLIP, VALUE_WEIGHT, ENTROPY_WEIGHT = 0.9, 0.2, 0.5, 0.01


class GRU(nn.Module):
    """The rival, called like a memory layer."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.gru, self.out = nn.GRU(WIDTH, size, batch_first=True), nn.Linear(size, WIDTH)

    def forward(self, x: Tensor, state: Tensor | None, reset: Tensor) -> tuple[Tensor, Tensor]:
        state = x.new_zeros(1, len(x), self.gru.hidden_size) if state is None else state
        starts, outputs = [0, *(reset[:, 1:].any(0).nonzero()[:, 0] + 1).tolist()], []
        for start, part in zip(starts, x.tensor_split(starts[1:], 1), strict=True):
            y, state = self.gru(part, state.masked_fill(reset[:, start, None], 0))
            outputs.append(y)
        return self.out(torch.cat(outputs, 1)), state

    def step(self, x: Tensor, state: Tensor | None, reset: Tensor) -> tuple[Tensor, Tensor]:
        y, state = self(x[:, None], state, reset[:, None])
        return y[:, 0], state


class Agent(nn.Module):
    def __init__(self, kind: str, observations: int, actions: int) -> None:
        super().__init__()
        self.embed = nn.Embedding(observations, WIDTH)
        self.core = PerEntityMemory(WIDTH, WIDTH, slots=96) if kind == "memory" else GRU(128)
        self.head = nn.Linear(WIDTH, actions + 1)

    def forward(self, seen: Tensor, state, new: Tensor):
        """The logits, the value and the next state, for a rollout or for one step."""
        y, state = (self.core if seen.dim() == 2 else self.core.step)(
            self.embed(seen), state, reset=new
        )
        out = self.head(y)
        return out[..., 1:], out[..., 0], state


class Rollout(NamedTuple):
    """Each field is (environments, time)."""

    seen: Tensor
    new: Tensor  # the first step of an episode
    action: Tensor
    log_probability: Tensor
    value: Tensor
    reward: Tensor


class Player:
    """Environments that go on from rollout to rollout, and the agent's state in them."""

    def __init__(self, name: str, environments: int, seed: int) -> None:
        mode = gymnasium.vector.AutoresetMode.SAME_STEP
        makers = [getattr(envs, name)] * environments
        self.worlds = gymnasium.vector.SyncVectorEnv(makers, autoreset_mode=mode)
        self.seen = torch.as_tensor(self.worlds.reset(seed=seed)[0])
        self.new, self.state = torch.ones(environments, dtype=torch.bool), None
        self.earned, self.returns = torch.zeros(environments), []

    @torch.no_grad()
    def play(self, agent: Agent, steps: int) -> Rollout:
        rows = []
        for _ in range(steps):
            logits, value, self.state = agent(self.seen, self.state, self.new)
            logits = logits.log_softmax(1)
            action = logits.exp().multinomial(1)
            seen, reward, ended, cut, _ = self.worlds.step(action[:, 0].numpy())
            reward, done = torch.as_tensor(reward).float(), torch.as_tensor(ended | cut)
            rows.append(
                (self.seen, self.new, action[:, 0], logits.gather(1, action)[:, 0], value, reward)
            )
            self.seen, self.new, self.earned = torch.as_tensor(seen), done, self.earned + reward
            if done.any():
                self.returns += self.earned[done].tolist()
                self.earned = self.earned.masked_fill(done, 0)
        return Rollout(*(torch.stack(column, 1) for column in zip(*rows, strict=True)))


def advantages(rollout: Rollout, value: Tensor, new: Tensor, discount: float) -> Tensor:
    """Generalised advantage estimates. ``value`` and ``new`` are of the step after the rollout."""
    result, running = torch.empty_like(rollout.reward), 0
    for t in reversed(range(result.shape[1])):
        going_on = discount * ~new
        surprise = rollout.reward[:, t] + going_on * value - rollout.value[:, t]
        result[:, t] = running = surprise + TRACE_DECAY * going_on * running
        value, new = rollout.value[:, t], rollout.new[:, t]
    return result


def loss(agent: Agent, rollout: Rollout, state, advantage: Tensor) -> Tensor:
    logits, value, _ = agent(rollout.seen, state, rollout.new)
    policy, target = Categorical(logits=logits), rollout.value + advantage
    ratio = (policy.log_prob(rollout.action) - rollout.log_probability).exp()
    advantage = (advantage - advantage.mean()) / (advantage.std() + 1e-8)
    gain = torch.minimum(ratio * advantage, ratio.clamp(1 - CLIP, 1 + CLIP) * advantage)
    return (
        VALUE_WEIGHT * (value - target).square() - gain - ENTROPY_WEIGHT * policy.entropy()
    ).mean()


def rows_of(state, rows: Tensor):
    if isinstance(state, Tensor):
        return state[:, rows]
    return None if state is None else state.index_select(rows)


def train(agent: Agent, player: Player, options) -> int:
    """Returns the steps taken. It stops once the last 100 episodes earn ``options.enough``."""
    optimiser, steps = torch.optim.Adam(agent.parameters(), options.rate, fused=True), 0
    while steps + GROUP * GROUPS * ROLLOUT <= options.steps:
        start, rollout = player.state, player.play(agent, ROLLOUT)
        with torch.no_grad():
            value = agent(player.seen, player.state, player.new)[1]
        rollout = rollout._replace(reward=options.reward_scale * rollout.reward)
        advantage = advantages(rollout, value, player.new, options.discount)
        for _ in range(EPOCHS):
            for rows in torch.randperm(GROUP * GROUPS).split(GROUP):
                optimiser.zero_grad()
                part = Rollout(*(column[rows] for column in rollout))
                loss(agent, part, rows_of(start, rows), advantage[rows]).backward()
                nn.utils.clip_grad_norm_(agent.parameters(), 1.0)
                optimiser.step()
        steps += rollout.reward.numel()
        recent = statistics.mean(player.returns[-100:] or [-1])
        if steps % 2**18 == 0:
            print(f"{steps:,} steps: return {recent:.3f}", flush=True)
        if recent >= options.enough:
            break
    return steps


def main(argv: list[str] | None = None) -> list[dict]:
    parser = arguments(__doc__, kinds := ["memory", "gru"])
    parser.add_argument("--environment", default="RepeatPreviousHard", help="with discrete inputs")
    parser.add_argument("--rate", type=float, default=2e-3)
    parser.add_argument("--discount", type=float, default=0.5)
    parser.add_argument("--reward-scale", type=count, default=50)
    parser.add_argument("--enough", type=float, default=0.97, help="the return at which to stop")
    parser.set_defaults(models=kinds, steps=15_000_000, test=200)
    options, rows = parser.parse_args(argv), []
    for kind, seed in product(options.models, options.seeds):
        torch.manual_seed(seed)
        player, start = (
            Player(options.environment, GROUP * GROUPS, 1000 * seed),
            time.process_time(),
        )
        spaces = player.worlds.single_observation_space, player.worlds.single_action_space
        agent = Agent(kind, *(int(space.n) for space in spaces))
        steps, test = (
            train(agent, player, options),
            Player(options.environment, options.test, 10**6),
        )
        while not test.returns:
            test.play(agent, 1)
        row = {"model": kind, "parameters": count_parameters(agent), "seed": seed, "steps": steps}
        row["CPU seconds"] = round(time.process_time() - start)
        rows.append(row | {"return": statistics.mean(test.returns)})
    return rows


if __name__ == "__main__":
    print(tabulate(main(), "keys", "github", floatfmt=".3f"))
