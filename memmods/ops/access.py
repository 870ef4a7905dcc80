"""One step of a memory: address, read and write. Every kernel is tested against this."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import softplus

from memmods.ops.addressing import read_address, similarity, turing_address, write_address
from memmods.ops.heads import Rules, split_heads
from memmods.ops.pool import normalise_conflicts, occupy, read, write

GAIN = 5.0
"""Scales every strength and bonus, so that small changes to a head sharpen an address."""


class Bank(NamedTuple):
    """Pools, and what each of their writers last did.

    Shapes:
        pool: (pools, slots, size)
        free: (pools, 1, slots), from 1 for a slot never written down to 0
        read: (pools, writers, heads * size)
        read_weights: (pools, writers, heads, slots)
        write_weights: (pools, writers, slots)
    """

    pool: Tensor
    free: Tensor
    read: Tensor
    read_weights: Tensor
    write_weights: Tensor


class _Plan(NamedTuple):
    read_weights: Tensor
    write_weights: Tensor
    gate: Tensor | None
    erase: Tensor
    add: Tensor


def access(
    bank: Bank, commands: Tensor, present: Tensor | None, rules: Rules
) -> tuple[Bank, Tensor]:
    """Read each pool as it stands, then apply the writes of all its writers at once.

    Returns the new bank, and the weights with which the writes were applied.

    Shapes:
        commands: (pools, writers, width), the heads' output, laid out by ``head_widths``
        present: (pools, writers, 1), false for a writer that changes nothing; or None
        applied weights: (pools, writers, slots)
    """
    if bank.pool.dtype == torch.float16:  # too narrow for WEIGHT_FLOOR and for squared lengths
        wide, applied = access(Bank(*(x.float() for x in bank)), commands.float(), present, rules)
        return Bank(*(x.half() for x in wide)), applied.half()
    plan = (_plan_paper if rules.addressing == "paper" else _plan)(bank, commands, rules)
    applied = plan.write_weights if plan.gate is None else plan.write_weights * plan.gate
    own = read(bank.pool, plan.read_weights), plan.read_weights, plan.write_weights
    if present is not None:
        applied = applied * present
        own = (
            torch.where(present, own[0], bank.read),
            torch.where(present.unsqueeze(-1), own[1], bank.read_weights),
            torch.where(present, own[2], bank.write_weights),
        )
    if rules.conflict_normalisation:
        applied = normalise_conflicts(applied)
    free = bank.free
    if rules.addressing != "paper":
        free = occupy(free, applied)
    return Bank(write(bank.pool, applied, plan.erase, plan.add), free, *own), applied


def _plan(bank: Bank, commands: Tensor, rules: Rules) -> _Plan:
    heads, size = rules.read_heads, bank.pool.shape[2]
    keys, shares, gains, modes = commands.split_with_sizes(
        [(heads + 1) * size, size + 2, heads + 3, 3 * heads], 2
    )
    erase, fill, overwrite = shares.sigmoid().split_with_sizes([size, 1, 1], 2)
    gains = GAIN * softplus(gains)
    strength, vacancy, advance = gains.split_with_sizes([heads + 1, 1, 1], 2)
    keys = keys.unflatten(2, (heads + 1, size))  # the last key is the add vector itself
    scores = similarity(keys, strength if rules.key_strength else None, bank.pool)
    reading, writing = scores.split_with_sizes([heads, 1], 2)
    return _Plan(
        read_address(reading, bank.read_weights, modes.unflatten(2, (heads, 3)).softmax(-1)),
        write_address(writing.squeeze(2), bank.write_weights, bank.free, vacancy, advance),
        torch.addcmul(overwrite, fill - overwrite, bank.free),
        erase,
        keys.select(2, heads),
    )


def _plan_paper(bank: Bank, commands: Tensor, rules: Rules) -> _Plan:
    heads, size = rules.read_heads, bank.pool.shape[2]
    part = split_heads(commands, rules, size)
    keys = torch.cat([part["read_key"], part["write_key"]], 2).unflatten(2, (heads + 1, size))
    strength = None
    if rules.key_strength:
        strength = 1 + GAIN * softplus(
            torch.cat([part["read_strength"], part["write_strength"]], 2)
        )
    reading, writing = similarity(keys, strength, bank.pool).softmax(-1).split([heads, 1], 2)
    writing = turing_address(
        writing.squeeze(2),
        bank.write_weights,
        part["gate"].sigmoid(),
        part["shift"].softmax(-1),
        1 + softplus(part["sharpen"]),
    )
    return _Plan(reading, writing, None, part["erase"].sigmoid(), part["add"])
