"""The default rule: keyed slots, of which the pool keeps those with the highest priority.

A slot holds a key of unit length and then a value. Its priority is the logarithm of the gate that
wrote it, less what later writes with the same key have erased. The functions here serve both one
step, in :class:`PriorityAddressing`, and many at once, in ``chunked``.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import logsigmoid, pad, softplus, softshrink

from memmods.ops.addressing import (
    GAIN,
    Addresses,
    Addressing,
    Writers,
    fill_biases,
    inverse_norm,
)
from memmods.ops.pool import WEIGHT_FLOOR, PoolState

EMPTY = -20.0
"""The priority of a slot never written. A state holds ``free = priority / EMPTY``."""

ABSENT = -1e4
"""The priority of an absent writer, which takes no slot and which no read finds."""

SAME_KEY = 0.7
"""The cosine above which two keys begin to count as the same."""

ERASURE = 8.0
"""What a write with the same key and both gates open takes from a slot's priority."""

REPEAT, REPEAT_ERASURE = 0.995, 0.5
"""The cosine above which a key is a repeat, and what a strong write takes from any that it repeats.

No gate turns this off, so a long run of one input cannot flood a pool.
"""

AGEING = 0.5
"""In the contest for slots, a priority counts less this multiple of the logarithm of its age."""

GATE_GAIN = 8.0
"""How much faster a shared pool's gate learns, as many writers compete for its slots."""

MODE_GAIN = 0.25
"""Slows the choice between ways of reading, or one is shut off before it has learned anything."""

LAGS, LAG_GAIN = 256, 10.0
"""How many ages have a learned score of their own, and the scale that lets those move quickly."""


class Requests(NamedTuple):
    """What each writer asks of its pool. Every field starts with the axes (..., writers)."""

    query: Tensor  # (heads, key size), of unit length times its strength
    recency: Tensor  # (heads,), how much a read prefers young slots
    vector: Tensor  # (slot size,), the key and the value to write
    priority: Tensor
    overwrite: Tensor  # (2,), how hard it erases slots with a like key, and with the very same


class PriorityAddressing(Addressing):
    """``addressing="priority"``: a write supersedes its key and displaces the least valued slot.

    Args:
        key_strength: Learn how sharp a lookup by content is.
        ordered: Let reads also follow the order of writing. A layer with a ``chunk_size`` cannot.
    """

    name = "priority"
    pool_deviation = 0.0
    keeps_age = True
    input_steps = 4

    def __init__(self, key_strength: bool = True, ordered: bool = True) -> None:
        super().__init__()
        self.key_strength, self.ordered = key_strength, ordered
        if ordered:
            self.lag_scores = nn.Parameter(torch.zeros(LAGS))

    def reset_parameters(self) -> None:
        if self.ordered:
            nn.init.zeros_(self.lag_scores)

    def widths(self, slot_size: int, read_heads: int) -> dict[str, int]:
        if slot_size < 2:
            raise ValueError(
                f"expected slot_size of at least 2, got {slot_size}; it holds a key and a value"
            )
        key_size = slot_size // 2
        return {
            "read_key": read_heads * key_size,
            "write_key": key_size,
            "value": slot_size - key_size,
            "strength": read_heads,
            "recency": read_heads,
            "gate": 1,
            "overwrite": 1,
            "modes": 4 * read_heads * self.ordered,
        }

    def initialise(self, weight: dict[str, Tensor], bias: dict[str, Tensor], shared: bool) -> None:
        for name, part in weight.items():
            vector = name in ("read_key", "write_key", "value")
            part.normal_(std=(1 if vector else 0.1) * len(part) ** -0.5)
        weight["read_key"][:, : weight["write_key"].shape[1]] = weight["write_key"]
        fill_biases(bias, strength=2, recency=-1.3, gate=1, overwrite=-6)
        if shared:
            weight["gate"] /= GATE_GAIN
            bias["gate"] /= GATE_GAIN
        if self.ordered:  # the order of many writers says little
            fill_biases(bias, modes=[-3, -3, -3, 0] if shared else [0, 0, -0.5, 0])
            bias["modes"] /= MODE_GAIN

    def initialise_taps(self, taps: dict[str, Tensor], shared: bool) -> None:
        """A key starts as a blend of the last steps, as its value may follow it by any of them."""
        taps["write_key"][:-1] = 0.7
        taps["modes"][-1] = MODE_GAIN
        if shared:
            taps["gate"][-1] = GATE_GAIN

    def requests(self, heads: dict[str, Tensor], writers: Writers, slots: int) -> Requests:
        """Apply the activations, and share each priority among the writers with that key."""
        key = heads["write_key"] * inverse_norm(heads["write_key"])
        query = heads["read_key"].unflatten(-1, (heads["strength"].shape[-1], key.shape[-1]))
        scale = inverse_norm(query)
        if self.key_strength:
            scale = scale * (GAIN * softplus(heads["strength"])).unsqueeze(-1)
        priority = logsigmoid(heads["gate"].squeeze(-1))
        if writers.present is not None:
            priority = priority.where(writers.present.squeeze(-1), ABSENT)
        gate = priority.exp()
        learned = (ERASURE / (1 - SAME_KEY) ** 2) * heads["overwrite"].squeeze(-1).sigmoid()
        overwrite = gate.unsqueeze(-1) * torch.stack(
            [learned, REPEAT_ERASURE / (1 - REPEAT) * gate], -1
        )
        if writers.conflict_normalisation:
            priority = _share(priority, key, slots)
        vector = torch.cat([key, heads["value"]], -1)
        return Requests(query * scale, softplus(heads["recency"]), vector, priority, overwrite)

    def forward(self, heads: dict[str, Tensor], state: PoolState, writers: Writers) -> Addresses:
        slots = state.pool.shape[1]
        query, recency, vector, offered, overwrite = self.requests(heads, writers, slots)
        keys, priority, age = (
            keys_of(state.pool).mT,
            EMPTY * state.free,
            state.age.round().clamp(min=1),
        )
        scores = (query.flatten(1, 2) @ keys + priority).unflatten(1, query.shape[1:3])
        reading = read_by_content(scores, recency.unsqueeze(-1), age.log().unsqueeze(1))
        if self.ordered:
            reading = self._read_in_order(reading, heads["modes"], state, age)

        cosines = keys_of(vector) @ keys
        priority = priority - erasure(cosines - SAME_KEY, overwrite, writers.conflict_normalisation)
        offers = pad(offered.detach(), (slots, 0), value=-torch.inf)
        place = torch.arange(slots, device=age.device).expand(age.shape[0], -1)
        held = retention(priority, age + 1).squeeze(1)
        taken_by = allocate(place, held, offers) - slots
        writing = taken_by.unsqueeze(1) == torch.arange(vector.shape[1], device=age.device)[:, None]
        arrived = (offered.unsqueeze(-1) * writing).sum(1, keepdim=True)
        free = torch.where(taken_by.unsqueeze(1) < 0, priority, arrived) / EMPTY
        return Addresses(reading, writing.to(free), torch.ones_like(vector), vector, free=free)

    def _read_in_order(self, found: Tensor, modes: Tensor, state: PoolState, age: Tensor) -> Tensor:
        """Blend in the slots written after and before the last read, the oldest, and a lag."""
        priority, last = EMPTY * state.free, state.read_weights
        order = _sort(age, descending=True)[1].unsqueeze(1).expand_as(last)
        shares = pad(modes.unflatten(2, (last.shape[2], 4)), (1, 0)).softmax(-1)
        by_content, after, before, by_age, by_lag = shares.chunk(5, -1)
        in_order = pad(last.gather(-1, order), (1, 1))
        moved = last.scatter(-1, order, after * in_order[..., :-2] + before * in_order[..., 2:])
        place = torch.arange(age.shape[-1], device=age.device)
        oldest = place == (age * (state.free < 1)).argmax(-1, keepdim=True)
        lag_scores = self.lag_scores[age.clamp(max=LAGS).long() - 1]
        lagged = (LAG_GAIN * lag_scores.to(age.dtype) + priority - age.log()).softmax(-1)
        moved = moved.addcmul(by_age, oldest.unsqueeze(1).to(moved)).addcmul(
            by_lag, lagged[:, None]
        )
        # Scaling by the gate teaches it to keep what is read in order, too.
        return torch.addcmul(by_content * found, moved, priority.exp().unsqueeze(1))


def keys_of(vectors: Tensor) -> Tensor:
    """The first half of each slot."""
    return vectors[..., : vectors.shape[-1] // 2]


def read_by_content(scores: Tensor, recency: Tensor, log_age: Tensor) -> Tensor:
    """Eq 15 on ``scores``, which hold priorities too. Finding nothing has a score of 0."""
    scores = torch.addcmul(scores, recency, log_age, value=-1)
    return pad(scores, (0, 1)).softmax(-1)[..., :-1]


def erasure(excess: Tensor, overwrite: Tensor, normalise: bool) -> Tensor:
    """The write by content: what one step's writers take from the priority of each slot (Eq 14).

    Shapes:
        excess: (..., writers, slots), the cosine of their keys less ``SAME_KEY``
        overwrite: (..., writers, 2)
        result: (..., 1, slots)
    """
    excess, (like, same) = excess.relu(), overwrite.chunk(2, -1)
    weights = (same * softshrink(excess, REPEAT - SAME_KEY)).addcmul(like * excess, excess)
    if weights.shape[-2] == 1 and not normalise:
        return weights
    total = weights.sum(-2, keepdim=True)
    return weights.square().sum(-2, keepdim=True) / (total + WEIGHT_FLOOR) if normalise else total


def retention(priority: Tensor, age: Tensor) -> Tensor:
    """How strong a claim each has to a slot. Any claim fades, so a pool never stops storing."""
    return torch.add(priority.detach(), age.log(), alpha=-AGEING)


def allocate(place: Tensor, held: Tensor, offers: Tensor) -> Tensor:
    """The write by location: the j-th strongest claim takes the j-th weakest slot, if it is higher.

    Returns what each slot holds next, as an index into ``offers``. A tie goes to the first.

    Shapes:
        place: (pools, slots), the index of each slot
        held, result: (pools, slots)
        offers: (pools, slots + writes), minus infinity for each slot and then the writes' claims
    """
    claims, claimants = (part[:, : held.shape[1]] for part in _sort(offers, descending=True))
    weakest, slots = _sort(held)
    return place.scatter(1, slots, torch.where(claims > weakest, claimants, slots))


def _sort(values: Tensor, descending: bool = False) -> tuple[Tensor, Tensor]:
    """A stable sort. ONNX has none, so an exported program sorts integers that hold the index."""
    if not torch.compiler.is_exporting():
        return values.sort(dim=-1, descending=descending, stable=True)
    count, keys = values.shape[-1], (values.float().clamp(min=2 * ABSENT) * 2**22).long()
    order = (
        count * (-keys if descending else keys) + torch.arange(count, device=keys.device)
    ).sort(-1)[1]
    return values.gather(-1, order), order


def _share(priority: Tensor, keys: Tensor, slots: int) -> Tensor:
    """Eq 14 among the new writes: each gate is scaled by its share of all with the same key.

    No more than ``slots`` can be kept, so only that many count as rivals and the cost stays linear.
    """
    padded = pad(priority, (0, slots), value=ABSENT)
    rivals = _sort(padded.detach(), descending=True)[1][..., :slots]
    index = rivals.unsqueeze(-1).expand(*rivals.shape, keys.shape[-1])
    rival_keys = pad(keys, (0, 0, 0, slots)).gather(-2, index)
    same = ((keys @ rival_keys.mT - SAME_KEY) / (1 - SAME_KEY)).relu().square()
    others = rivals.unsqueeze(-2) != torch.arange(keys.shape[-2], device=keys.device)[:, None]
    contest = (same * others * padded.gather(-1, rivals).exp().unsqueeze(-2)).sum(-1)
    return priority - (contest / (priority.exp() + WEIGHT_FLOOR)).log1p()
