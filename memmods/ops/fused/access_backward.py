"""The gradient of ``access``, which recomputes what it needs from the banks before and after."""

from memmods.ops.fused.access import Writes, gather_write, measure, slot_share, write_gate
from memmods.ops.fused.addressing import (
    decode,
    decode_backward,
    decode_write,
    inverse_norm,
    read_address_backward,
    similarity,
    write_address_backward,
)
from memmods.ops.fused.banks import addresses
from memmods.ops.fused.lanes import first, fma, inlined, outlined, splat, total, where
from memmods.ops.fused.shape import LANES, Shape
from memmods.ops.fused.slots import (
    add_outer,
    add_scores,
    clear,
    copy,
    dot,
    project,
    roll_on,
    softmax,
)
from memmods.ops.fused.turing import turing_address_backward
from memmods.ops.fused.views import View, as_floats, flat, load, store


@inlined
def apply_writes_backward(s: Shape, writes: Writes, old: View, new: View, grad: View) -> None:
    """Replace ``writes`` by their gradients, and take ``grad`` back past them."""
    for i in range(len(writes.hits)):
        share = slot_share(s, writes.hits[i])
        d_claims = splat(0)
        if not s.paper:
            d_left = where(splat(0) < new[s.size, i], grad[s.size, i], 0)
            grad[s.size, i] = d_left - d_left * writes.claims[i] * share
            d_claims -= d_left * old[s.size, i] * share
        change = d_claims * writes.claims[i]
        for d in range(s.size):
            d_added = grad[d, i] * share
            change = fma(d_added, writes.added[d, i] - old[d, i] * writes.erased[d, i], change)
            grad[d, i] -= d_added * writes.erased[d, i]
            writes.added[d, i], writes.erased[d, i] = d_added, 0 - d_added * old[d, i]
        writes.hits[i], writes.claims[i] = 0 - change * share, d_claims


@inlined
def gather_write_backward(
    s: Shape,
    d_writes: Writes,
    claim: View,
    d_claim: View,
    weights: View,
    free: View,
    plan: View,
    raw: View,
    d_weights: View,
    d_free: View,
    d_raw: View,
) -> None:
    for i in range(len(claim)):
        hit = weights[i] * write_gate(s, plan, free[i])
        claim[i], d_claim[i] = hit * hit if s.conflicts else hit, d_writes.claims[i]
    for d_table, values, start in (d_writes.added, raw, s.add), (d_writes.erased, plan, s.erase):
        project(d_raw[start : start + s.size], d_table, claim)
        add_scores(d_claim, values[start:], d_table)
    d_fill, d_overwrite = splat(0), splat(0)
    for i in range(len(claim)):
        gate, d_hit = write_gate(s, plan, free[i]), d_claim[i]
        if s.conflicts:
            d_hit = fma(2 * weights[i] * gate, d_hit, d_writes.hits[i])
        d_weights[i] += d_hit * gate
        d_gate = splat(0) if s.paper else d_hit * weights[i]
        d_fill += d_gate * free[i]
        d_overwrite += d_gate * (1 - free[i])
        d_free[i] += d_gate * (plan[s.gates] - plan[s.gates + 1])
    d_raw[s.gates], d_raw[s.gates + 1] = first(total(d_fill)), first(total(d_overwrite))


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


@inlined
def address_backward(
    s: Shape,
    h: int,
    weights: View,
    previous: View,
    free: View,
    plan: View,
    rows: View,
    d_weights: View,
    d_free: View,
    d_raw: View,
) -> None:
    """Take ``d_weights`` back to head ``h``'s previous weights and to its scores, ``rows[6]``."""
    content, rolled, d_scores = rows[3], rows[4], rows[6]
    if s.paper:
        if h < s.heads:
            copy(as_floats(d_scores), as_floats(d_weights))
            clear(d_weights)
        else:
            turing_address_backward(
                s, weights, content, previous, plan, rows[7:], d_raw, d_weights, d_scores
            )
        mean = dot(d_scores, content)
        for i in range(len(content)):
            d_scores[i] = content[i] * (d_scores[i] - mean)
        return
    roll_on(rolled, previous, s.slots)
    if h < s.heads:
        at = s.shares + 3 * h
        read_address_backward(s, content, rolled, plan[at:], d_raw[at:], d_weights, d_scores)
    else:
        at = s.gains + h + 1
        write_address_backward(
            s, weights, rolled, free, plan[at:], d_free, d_raw[at:], d_weights, d_scores
        )


@outlined
def access_backward(
    s: Shape,
    tables: View,
    rows: View,
    plans: View,
    old: View,
    new: View,
    commands: View,
    present: View,
    grad: View,
    d_reads: View,
    d_commands: View,
) -> None:
    """``grad`` comes in as the gradient of ``new``, and leaves as that of ``old``."""
    pool, free, d_pool, d_free = old[: s.size], old[s.size], grad[: s.size], grad[s.size]
    writes, d_unit = Writes(tables[0], tables[1], rows[0], rows[1]), tables[2]
    inverse_norms, content, claim, d_scores = rows[2], rows[3], rows[5], rows[6]
    plan, d_raw, spare = plans[0], plans[1], plans[2]
    clear(flat(flat(tables[:3])))
    clear(flat(rows[:2]))
    measure(inverse_norms, pool)
    for writer in range(len(commands)):
        if present[writer]:
            decode_write(s, plan, commands[writer])
            weights = addresses(s, new, writer)
            gather_write(s, writes, claim, weights[s.heads], free, plan, commands[writer])
    apply_writes_backward(s, writes, old, new, grad)
    for writer in range(len(commands)):
        copy(d_raw, d_raw[:0])
        if present[writer]:
            previous, weights = addresses(s, old, writer), addresses(s, new, writer)
            raw, d_weights, h = commands[writer], addresses(s, grad, writer), s.heads
            decode(s, plan, raw)
            gather_write_backward(
                s, writes, claim, d_scores, weights[h], free, plan, raw, d_weights[h], d_free, d_raw
            )
            for h in range(s.heads + 1):
                part = slice(h * s.size, (h + 1) * s.size)
                key, strength = raw[part], plan[s.gains + h]
                if s.paper or h < s.heads:
                    similarity(content, key, strength, pool, inverse_norms)
                    softmax(content, s.slots)
                if h < s.heads:
                    add_scores(d_weights[h], d_reads[writer][part], pool)
                    add_outer(d_pool, d_reads[writer][part], weights[h])
                address_backward(
                    s, h, weights[h], previous[h], free, plan, rows, d_weights[h], d_free, d_raw
                )
                d_strength = similarity_backward(
                    d_scores, key, strength, pool, inverse_norms, d_unit, d_raw[part], spare
                )
                if s.key_strength:
                    d_raw[s.gains + h] = d_strength
            decode_backward(s, plan, raw, d_raw)
            copy(d_reads[writer], d_raw[:0])
        copy(d_commands[writer], d_raw)
    measure_backward(inverse_norms, pool, d_unit, d_pool)
