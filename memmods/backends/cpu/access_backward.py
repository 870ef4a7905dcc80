"""The gradient of ``access``, which recomputes what it needs from the states before and after."""

from typing import Any

from memmods.backends.cpu import allocating, paper
from memmods.backends.cpu.access import Writes, gather_write, measure, slot_share, write_gate
from memmods.backends.cpu.config import PAPER, Config
from memmods.backends.cpu.heads import (
    decode,
    decode_backward,
    decode_write,
    inverse_norm,
    similarity,
)
from memmods.backends.cpu.simd import LANES
from memmods.backends.cpu.simd.lanes import first, fma, inlined, outlined, splat, total, where
from memmods.backends.cpu.simd.rows import (
    add_outer,
    add_scores,
    clear,
    copy,
    project,
    softmax,
)
from memmods.backends.cpu.simd.views import View, flat, load, store
from memmods.backends.cpu.state import addresses


@inlined
def apply_writes_backward(c: Config, writes: Writes, old: View, new: View, grad: View) -> None:
    """Replace ``writes`` by their gradients, and take ``grad`` back past them."""
    for i in range(len(writes.hits)):
        share = slot_share(c, writes.hits[i])
        d_claims = splat(0)
        if c.allocates:
            d_left = where(splat(0) < new[c.size, i], grad[c.size, i], 0)
            grad[c.size, i] = d_left - d_left * writes.claims[i] * share
            d_claims -= d_left * old[c.size, i] * share
        change = d_claims * writes.claims[i]
        for d in range(c.size):
            d_added = grad[d, i] * share
            change = fma(d_added, writes.added[d, i] - old[d, i] * writes.erased[d, i], change)
            grad[d, i] -= d_added * writes.erased[d, i]
            writes.added[d, i], writes.erased[d, i] = d_added, 0 - d_added * old[d, i]
        writes.hits[i], writes.claims[i] = 0 - change * share, d_claims


@inlined
def gather_write_backward(
    c: Config,
    d_writes: Writes,
    claim: View,
    d_claim: View,
    weights: View,
    free: View,
    decoded: View,
    raw: View,
    d_weights: View,
    d_free: View,
    d_raw: View,
) -> None:
    for i in range(len(claim)):
        hit = weights[i] * write_gate(c, decoded, free[i])
        claim[i], d_claim[i] = hit * hit if c.conflicts else hit, d_writes.claims[i]
    for d_table, values, start in (d_writes.added, raw, c.add), (d_writes.erased, decoded, c.erase):
        project(d_raw[start : start + c.size], d_table, claim)
        add_scores(d_claim, values[start:], d_table)
    d_fill, d_overwrite = splat(0), splat(0)
    for i in range(len(claim)):
        gate, d_hit = write_gate(c, decoded, free[i]), d_claim[i]
        if c.conflicts:
            d_hit = fma(2 * weights[i] * gate, d_hit, d_writes.hits[i])
        d_weights[i] += d_hit * gate
        d_gate = d_hit * weights[i] if c.allocates else splat(0)
        d_fill += d_gate * free[i]
        d_overwrite += d_gate * (1 - free[i])
        d_free[i] += d_gate * (decoded[c.gates] - decoded[c.gates + 1])
    d_raw[c.gates], d_raw[c.gates + 1] = first(total(d_fill)), first(total(d_overwrite))


@inlined
def similarity_backward(
    d_scores: View,
    key: View,
    strength: float,
    pool: View,
    inverse_norms: View,
    d_unit: View,
    d_key: View,
    spare: View,
) -> float:
    """Add to ``d_key`` and ``d_unit``, and return the gradient of the strength.

    ``d_unit`` is the gradient of the normalised slots, times their inverse norms.
    """
    inverse = inverse_norm(key)
    for i in range(len(d_scores)):
        d_scores[i] *= inverse_norms[i]
    project(spare, pool, d_scores)
    along, scale = splat(0), strength * inverse
    for start in range(0, len(key), LANES):
        along = fma(load(key, start), load(spare, start), along)
    d_strength = total(along) * inverse
    for start in range(0, len(key), LANES):
        across = load(spare, start) - d_strength * inverse * load(key, start)
        store(d_key, start, fma(scale, across, load(d_key, start)))
    for i in range(len(d_scores)):
        d_scores[i] *= scale
    add_outer(d_unit, key, d_scores)
    return first(d_strength)


@inlined
def measure_backward(inverse_norms: View, pool: View, d_unit: View, d_pool: View) -> None:
    for i in range(len(inverse_norms)):
        along = splat(0)
        for d in range(len(pool)):
            along = fma(pool[d, i], d_unit[d, i], along)
        along *= inverse_norms[i] * inverse_norms[i]
        for d in range(len(pool)):
            d_pool[d, i] += d_unit[d, i] - along * pool[d, i]


@outlined
def access_backward(
    c: Config,
    work: Any,
    _weights: View,
    _d_weights: View,
    old: View,
    new: View,
    interface: View,
    present: View,
    grad: View,
    d_reads: View,
    d_interface: View,
) -> None:
    """``grad`` comes in as the gradient of ``new``, and leaves as that of ``old``."""
    tables, rows, vectors = work[:3]
    pool, free, d_pool, d_free = old[: c.size], old[c.size], grad[: c.size], grad[c.size]
    writes, d_unit = Writes(tables[0], tables[1], rows[0], rows[1]), tables[2]
    inverse_norms, content, claim, d_scores = rows[2], rows[3], rows[5], rows[6]
    decoded, d_raw, spare = vectors[0], vectors[1], vectors[2]
    clear(flat(flat(tables[:3])))
    clear(flat(rows[:2]))
    measure(inverse_norms, pool)
    for writer in range(len(interface)):
        if present[writer]:
            decode_write(c, decoded, interface[writer])
            weights = addresses(c, new, writer)
            gather_write(c, writes, claim, weights[c.heads], free, decoded, interface[writer])
    apply_writes_backward(c, writes, old, new, grad)
    for writer in range(len(interface)):
        copy(d_raw, d_raw[:0])
        if present[writer]:
            previous, weights = addresses(c, old, writer), addresses(c, new, writer)
            raw, d_weights, h = interface[writer], addresses(c, grad, writer), c.heads
            decode(c, decoded, raw)
            gather_write_backward(
                c,
                writes,
                claim,
                d_scores,
                weights[h],
                free,
                decoded,
                raw,
                d_weights[h],
                d_free,
                d_raw,
            )
            for h in range(c.heads + 1):
                part = slice(h * c.size, (h + 1) * c.size)
                key, strength = raw[part], decoded[c.gains + h]
                if h < c.content_heads:
                    similarity(content, key, strength, pool, inverse_norms)
                    softmax(content, c.slots)
                if h < c.heads:
                    add_scores(d_weights[h], d_reads[writer][part], pool)
                    add_outer(d_pool, d_reads[writer][part], weights[h])
                if c.rule == PAPER:
                    paper.address_backward(
                        c, h, weights[h], previous[h], decoded, rows, d_weights[h], d_raw
                    )
                else:
                    allocating.address_backward(
                        c,
                        h,
                        weights[h],
                        previous[h],
                        free,
                        decoded,
                        rows,
                        d_weights[h],
                        d_free,
                        d_raw,
                    )
                d_strength = similarity_backward(
                    d_scores, key, strength, pool, inverse_norms, d_unit, d_raw[part], spare
                )
                if c.key_strength:
                    d_raw[c.gains + h] = d_strength
            decode_backward(c, decoded, raw, d_raw)
            copy(d_reads[writer], d_raw[:0])
        copy(d_interface[writer], d_raw)
    measure_backward(inverse_norms, pool, d_unit, d_pool)
