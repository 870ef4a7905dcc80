"""The priority rule of docs/memory.md, one slot and one step at a time, with or without chunks."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import elu, softplus

from tests.memory.literal import control, normalised_exp


@dataclass
class Entry:
    key: Tensor
    value: Tensor
    priority: Tensor
    age: int

    def claim(self):
        return self.priority.item() - 0.5 * math.log(self.age)


def unit(vector):
    return vector / (vector @ vector + 1e-4).sqrt()


def sameness(a, b):
    return max((a @ b - 0.7) / 0.3, 0) ** 2


def read(layer, entries, query, strength, recency, modes, last):
    scores = [strength * (query @ e.key) + e.priority - recency * math.log(e.age) for e in entries]
    content = normalised_exp([*scores, 0 * recency])[:-1]
    if layer.chunk_size:
        return content
    search, after, before, oldest, lag = normalised_exp([0 * recency, *modes])
    order = sorted(range(len(entries)), key=lambda n: -entries[n].age)
    first = next((n for n in order if entries[n].priority > -20), 0)
    in_order = [0, *(last[n] for n in order), 0]
    lags = layer.addressing.lag_scores
    lagged = normalised_exp([10 * lags[e.age - 1] + e.priority - math.log(e.age) for e in entries])
    weights = []
    for n, entry in enumerate(entries):
        moved = after * in_order[order.index(n)] + before * in_order[order.index(n) + 2]
        moved = moved + oldest * (n == first) + lag * lagged[n]
        weights.append(search * content[n] + entry.priority.exp() * moved)
    return weights


def write(entries, writes, conflict_normalisation):
    """Erase by content, and return the new entries."""
    for entry in entries:
        hits = [
            8 * g * o * sameness(key, entry.key) + g * g * max(key @ entry.key - 0.995, 0) / 0.01
            for key, _, g, o in writes
        ]
        if conflict_normalisation:
            hits = [hit * hit / (sum(hits) + 2e-8) for hit in hits]  # Eq 14
        entry.priority = entry.priority - sum(hits)
    new = []
    for i, (key, value, gate, _) in enumerate(writes):
        rivals = sum(g * sameness(key, k) for j, (k, _, g, _) in enumerate(writes) if j != i)
        share = 1 / (1 + rivals / (gate + 2e-8)) if conflict_normalisation else 1
        new.append(Entry(key, value, (gate * share).log(), 0))
    return new


def commit(slots, waiting):
    weakest = sorted(range(len(slots)), key=lambda n: slots[n].claim())
    for n, entry in zip(weakest, sorted(waiting, key=lambda e: -e.claim()), strict=False):
        if entry.claim() > slots[n].claim():
            slots[n] = entry


def run_priority_pool(layer, x, mask, addressing, key_strength, conflict_normalisation):
    """The outputs and the last contents of one pool. ``x`` is (time, writers, features)."""
    heads, half, size = layer.read_heads, layer.slot_size // 2, layer.slot_size
    slots = [Entry(*v.split([half, size - half]), x.new_tensor(-20), 1) for v in layer.first_pool]
    start = [float(n == layer.addressing.start_slot % len(slots)) for n in range(len(slots))]
    widths = heads * size, layer.hidden_size, layer.hidden_size
    own = [(*map(x.new_zeros, widths), [start] * heads, [0, 0, 0]) for _ in x[0]]
    y, waiting, steps = x.new_zeros(*x.shape[:2], layer.output_size), [], 0
    for t in mask.any(1).nonzero()[:, 0].tolist():
        writes, entries = [], slots + waiting
        for i in mask[t].nonzero()[:, 0].tolist():
            found, hidden, cell, reading, recent = own[i]
            recent = [*recent[-3:], layer.heads.weight @ x[t, i] + layer.heads.bias]
            interface = sum(t * r for t, r in zip(layer.convolution.taps, recent, strict=True))
            output = x[t, i]
            if layer.feedback is not None:
                output, hidden, cell = control(layer, x[t, i], found, hidden, cell)
                interface = interface + layer.feedback.weight @ output
            sizes = [heads * half, half, size - half, heads, heads, 1, 1]
            parts = interface.split([*sizes, 0 if layer.chunk_size else 4 * heads])
            queries, key, value, strength, recency, gate, force, modes = parts
            strength = 5 * softplus(strength) if key_strength else [1] * heads
            asked = map(unit, queries.view(heads, -1)), strength, softplus(recency)
            asked = zip(*asked, modes.view(heads, len(modes) // heads), reading, strict=True)
            reading = [read(layer, entries, *head) for head in asked]
            vectors = torch.stack([torch.cat([e.key, e.value]) for e in entries])
            found = torch.cat([torch.stack(weights) @ vectors for weights in reading])  # Eq 11
            own[i] = found, hidden, cell, reading, recent
            writes.append((unit(key), value, gate[0].sigmoid(), force[0].sigmoid()))
            y[t, i] = layer.merge[2](elu(layer.merge[0](torch.cat([found, output]))))
        waiting, steps = waiting + write(entries, writes, conflict_normalisation), steps + 1
        for entry in slots + waiting:
            entry.age += 1
        if steps % (layer.chunk_size or 1) == 0:
            commit(slots, waiting)
            waiting = []
    return y, torch.stack([torch.cat([e.key, e.value]) for e in slots])
