"""The older rules of docs/memory.md, one entity and one slot at a time, sharing no code."""

import torch
from torch.nn.functional import elu, softplus

from memmods import SharedAddressedMemory


def cosine(a, b):
    return a @ b / ((a @ a + 1e-4).sqrt() * (b @ b + 1e-4).sqrt())


def normalised_exp(exponents):
    powers = [(exponent - max(exponents).detach()).exp() for exponent in exponents]
    return [power / sum(powers) for power in powers]


def control(layer, x, read, hidden, cell):
    """Eq 10 and 20, by PyTorch's own cells."""
    c = layer.controller
    if not c.hidden_size:
        return x / max(1, x.square().mean().sqrt() / 4), hidden, cell
    joined, weight = torch.cat([x, read])[None], torch.cat([c.input.weight, c.read.weight], 1)
    if c.cell_size:
        weights = weight, c.recurrent.weight, c.input.bias, torch.zeros_like(c.input.bias)
        hidden, cell = torch.lstm_cell(joined, (hidden[None], cell[None]), *weights)
        return hidden[0], hidden[0], cell[0]
    weights = weight, c.recurrent.weight, c.input.bias, c.recurrent.bias
    hidden = torch.gru_cell(joined, hidden[None], *weights)[0]
    return hidden, hidden, cell


def paper_addresses(take, pool, free, reading, writing, key_strength):
    heads, size, slots = len(reading), len(pool[0]), len(pool)
    keys = [take(size) for _ in range(heads + 1)]
    add, erase, gate, shift = take(size), take(size).sigmoid(), take(1).sigmoid()[0], take(3)
    strength, sharpen = 1 + 5 * softplus(take(heads + 1)), 1 + softplus(take(1))[0]
    *reading, content = (
        normalised_exp([(beta if key_strength else 1) * cosine(key, slot) for slot in pool])
        for key, beta in zip(keys, strength, strict=True)
    )
    gated = [gate * content[n] + (1 - gate) * writing[n] for n in range(slots)]
    moves = dict(zip((-1, 0, 1), normalised_exp(list(shift)), strict=True))
    shifted = [sum(p * gated[(n - by) % slots] for by, p in moves.items()) for n in range(slots)]
    powers = [(weight + 2e-8) ** sharpen for weight in shifted]
    writing = [power / sum(powers) for power in powers]
    return reading, writing, writing, erase, add


def allocating_addresses(take, pool, free, reading, writing, key_strength):
    heads, size, slots = len(reading), len(pool[0]), range(len(pool))
    keys = [take(size) for _ in range(heads)]
    add, erase, (fill, overwrite) = take(size), take(size).sigmoid(), take(2).sigmoid()
    *strength, vacancy, advance = 5 * softplus(take(heads + 3))
    strength = strength if key_strength else [1] * (heads + 1)
    reads = []
    for key, beta, last in zip(keys, strength[:-1], reading, strict=True):
        search, follow, rewind = normalised_exp(list(take(3)))
        content = normalised_exp([beta * cosine(key, slot) for slot in pool])
        reads.append(
            [search * content[n] + follow * last[n - 1] + rewind * (n == 0) for n in slots]
        )
    bonus = [free[n] * (vacancy + advance * writing[n - 1]) for n in slots]
    writing = normalised_exp([strength[-1] * cosine(add, pool[n]) + bonus[n] for n in slots])
    gated = [writing[n] * (free[n] * fill + (1 - free[n]) * overwrite) for n in slots]
    return reads, writing, gated, erase, add


def run_pool(layer, x, mask, addressing, key_strength, conflict_normalisation):
    """The outputs and the last contents of one pool. ``x`` is (time, writers, features)."""
    paper, slots = addressing == "paper", range(layer.slots)
    pool, free = list(layer.first_pool), [1.0 for _ in slots]
    start = [float(n == (0 if paper else layer.slots - 1)) for n in slots]
    widths = layer.read_heads * layer.slot_size, layer.hidden_size, layer.hidden_size
    own = [(*map(x.new_zeros, widths), [start] * layer.read_heads, start) for _ in x[0]]
    y = x.new_zeros(*x.shape[:2], layer.output_size)
    for t in range(len(x)):
        writes = []
        for i in mask[t].nonzero()[:, 0].tolist():
            read, hidden, cell, reading, writing = own[i]
            query, hidden, cell = control(layer, x[t, i], read, hidden, cell)
            numbers = iter(layer.heads.weight @ query + layer.heads.bias)

            def take(count, numbers=numbers):
                return torch.stack([next(numbers) for _ in range(count)])

            addresses = paper_addresses if paper else allocating_addresses
            reading, writing, *write = addresses(take, pool, free, reading, writing, key_strength)
            assert next(numbers, None) is None
            read = torch.cat([sum(w[n] * pool[n] for n in slots) for w in reading])  # Eq 11
            own[i] = read, hidden, cell, reading, writing
            writes.append(write)
            y[t, i] = layer.merge[2](elu(layer.merge[0](torch.cat([read, query]))))
        for n in slots:
            hits = [weights[n] for weights, _, _ in writes]
            if conflict_normalisation:
                hits = [hit * hit / (sum(hits) + 2e-8) for hit in hits]  # Eq 14
            erased = sum(hit * erase for hit, (_, erase, _) in zip(hits, writes, strict=True))
            added = sum(hit * add for hit, (_, _, add) in zip(hits, writes, strict=True))  # Eq 12
            pool[n] = (1 - erased) * pool[n] + added  # Eq 13
            left = free[n] * (1 - sum(hits))
            free[n] = left if left > 2e-8 else 0.0
    return y, torch.stack(pool)


def literal(run_pool, layer, x, mask, addressing, key_strength, conflict_normalisation):
    """The output and the final pool of one batch row, whose ``x`` is (time, entities, features)."""
    if isinstance(layer, SharedAddressedMemory):
        return run_pool(layer, x, mask, addressing, key_strength, conflict_normalisation)
    alone = [
        run_pool(layer, x[:, [i]], mask[:, [i]], addressing, key_strength, False)
        for i in range(x.shape[1])
    ]
    return torch.cat([y for y, _ in alone], 1), torch.stack([pool for _, pool in alone])
