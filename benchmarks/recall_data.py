"""Batches for the recall tasks.

Each function returns inputs and answers. Token inputs are (batch, time, tokens at that step), with
``NO_TOKEN`` for none, and other inputs are (batch, time, features). An answer is a class, or
``UNASKED``; or it is a vector of signs, which is zero where nothing is asked.
"""

from functools import cache

import torch
from torch import Tensor
from torch.nn.functional import one_hot, pad

Batch = tuple[Tensor, Tensor]
NO_TOKEN = UNASKED = -1


def distinct(batch: int, choices: int, count: int) -> Tensor:
    return torch.rand(batch, choices).topk(count).indices


def signs(*shape: int) -> Tensor:
    return torch.randint(2, shape) * 2.0 - 1


def at_the_end(x: Tensor, answers: Tensor) -> Batch:
    return x, pad(answers, (x.shape[1] - answers.shape[1], 0), value=UNASKED)


def token_pairs(batch: int, pairs: int, lag: int) -> Batch:
    """Each of 1,024 keys is followed by its value ``lag`` tokens later; then the keys are asked.

    The tokens between them are values too, so only its place marks the right one.
    """
    keys, order = distinct(batch, 1024, pairs), distinct(batch, pairs, pairs)
    later = 1024 + torch.randint(1024, (batch, pairs, max(lag, 1)))
    told, asked = torch.cat([keys[..., None], later], 2), keys.gather(1, order)[..., None]
    if lag == 0:
        asked = pad(asked, (0, 1), value=NO_TOKEN)
    x = torch.cat([told.view(batch, -1, asked.shape[2]), asked], 1)
    return at_the_end(x, later[..., -1].gather(1, order))


def among_filler(batch: int, pairs: int, length: int, twice: int | None = None) -> Batch:
    """Pairs of adjacent tokens at random places among filler; the last 32 tokens ask.

    There are 512 keys, values and filler words each. ``twice`` keys, a quarter by default, are
    given twice, and the later value counts.
    """
    twice, body = pairs // 4 if twice is None else twice, length - 32
    keys = distinct(batch, 512, pairs)
    keys = torch.cat([keys, keys[:, :twice]], 1)
    values = 512 + torch.randint(512, keys.shape)
    place = distinct(batch, body - keys.shape[1], keys.shape[1])
    place = place + place.argsort(1).argsort(1)  # leave room for each value
    x = (1024 + torch.randint(512, (batch, body))).scatter(1, place, keys)
    x = x.scatter(1, place + 1, values)
    again = place[:, pairs:] > place[:, :twice]
    values[:, :twice] = torch.where(again, values[:, pairs:], values[:, :twice])
    asked = distinct(batch, pairs, 32) if pairs >= 32 else torch.randint(pairs, (batch, 32))
    x = torch.cat([x, keys.gather(1, asked)], 1)
    return at_the_end(x[..., None], values.gather(1, asked))


def filler_mix(batch: int) -> Batch:
    """8 to 96 pairs in up to 384 tokens."""
    pairs = int(torch.randint(8, 97, ()))
    return among_filler(batch, pairs, int(torch.randint(2 * (pairs + pairs // 4) + 32, 385, ())))


def recent_facts(batch: int, length: int, last: int = 6) -> Batch:
    """In turn, store a 12-bit key with an 8-bit value, and ask for one of the ``last`` facts."""
    turn = torch.arange(length // 2)
    keys, values = signs(batch, len(turn), 12), signs(batch, len(turn), 8)
    asked = (turn - (torch.rand(batch, len(turn)) * (turn + 1).clamp(max=last)).long())[..., None]
    store = pad(pad(torch.cat([keys, values], 2), (0, 1), value=1), (0, 1))
    ask = pad(pad(keys.take_along_dim(asked, 1), (0, 9)), (0, 1), value=1)
    answers = torch.stack([0 * values, values.take_along_dim(asked, 1)], 2)
    return torch.stack([store, ask], 2).flatten(1, 2), answers.flatten(1, 2)


def latest_value(batch: int, length: int, keys: int = 8) -> Batch:
    """Each step gives one of the keys a new 8-bit value, and asks for the one it had."""
    key, values = one_hot(torch.randint(keys, (batch, length)), keys), signs(batch, length, 8)
    given = pad((key * torch.arange(1, length + 1)[:, None]).cummax(1).values, (0, 0, 1, -1))
    answers = pad(values, (0, 0, 1, 0)).take_along_dim((given * key).sum(2, keepdim=True), 1)
    return torch.cat([key, values], 2), answers


def mqar(batch: int, length: int, pairs: int) -> Batch:
    """Multi-query associative recall, with the settings of HazyResearch/zoology.

    The pairs come first. Each key then comes once among random tokens, at a distance drawn from a
    power law.
    """
    keys, values = 1 + distinct(batch, 4095, pairs), 4096 + distinct(batch, 4096, pairs)
    odds = torch.arange(1.0, length // 2 - pairs + 1) ** (0.01 - 1)
    place = 2 * (pairs + odds.expand(batch, -1).multinomial(pairs))
    x = torch.randint(8192, (batch, length)).scatter(1, place, keys)
    x[:, : 2 * pairs] = torch.stack([keys, values], 2).flatten(1)
    return x[..., None], torch.full_like(x, UNASKED).scatter(1, place, values)


def mqar_mix(batch: int) -> Batch:
    """The published training mix, in which the shortest setting has five times the weight."""
    settings = [(64, 4)] * 5 + [(128, 8), (256, 16), (256, 32), (256, 64)]
    return mqar(batch, *settings[int(torch.randint(len(settings), ()))])


def popgym_episodes(name: str, seeds: range) -> Batch:
    """Observations of a POPGym environment, and the actions that it rewards.

    In these environments no observation depends on an action, and each rewarded step pays the same
    for a right action as it takes for a wrong one. The return is thus ``2 * accuracy - 1``.
    """
    from gymnasium.spaces import flatten
    from popgym import envs

    environment, episodes = getattr(envs, name)(), []
    for seed in seeds:
        seen, done = [environment.reset(seed=seed)[0]], False
        while not done:
            observation, _, done, _, _ = environment.step(0)
            seen.append(observation)
        episodes.append([flatten(environment.observation_space, x).tolist() for x in seen[:-1]])
    x = torch.tensor(episodes).float()
    suits = x[..., -4:].argmax(2)
    if name.startswith("Autoencode"):
        return at_the_end(x, suits[:, : environment.deck.num_cards].flip(1))
    return at_the_end(x, suits[:, : x.shape[1] - environment.k + 1])


_demonstrations = cache(popgym_episodes)


def imitation(batch: int, name: str) -> Batch:
    """Some of 2,000 demonstrations."""
    chosen = torch.randint(2000, (batch,))
    x, answers = _demonstrations(name, range(2000))
    return x[chosen], answers[chosen]


def new_episodes(batch: int, name: str) -> Batch:
    first = int(torch.randint(2000, 2**30, ()))
    return popgym_episodes(name, range(first, first + batch))
