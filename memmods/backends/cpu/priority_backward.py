"""The gradient of ``priority.access``, which it recomputes from the states before and after."""

import math
from typing import Any

from memmods.backends.cpu.config import Config
from memmods.backends.cpu.heads import inverse_norm
from memmods.backends.cpu.priority import (
    CLAIMS,
    EARLIER,
    EXCESS,
    FOUND,
    GATE,
    GATED,
    HITS,
    LAGGED,
    LATER,
    LOG_AGE,
    RANKED,
    REPEAT_SLOPE,
    RIVAL_GATES,
    STEEPNESS,
    contest,
    decode,
    erasure_scale,
    gather_erasure,
    hit_parts,
    lag_of,
    line_up_rivals,
    match,
    neighbours,
    prepare_write,
    read_by_content,
    read_modes,
    strength,
    survey,
)
from memmods.backends.cpu.simd import LANES
from memmods.backends.cpu.simd.functions import sigmoid
from memmods.backends.cpu.simd.lanes import (
    Lanes,
    first,
    fma,
    inlined,
    outlined,
    splat,
    total,
    where,
)
from memmods.backends.cpu.simd.rows import add_outer, add_scores, add_to, clear, copy, dot, project
from memmods.backends.cpu.simd.views import View, as_floats, flat, load, store
from memmods.backends.cpu.state import addresses
from memmods.ops.addressing import GAIN
from memmods.ops.pool import WEIGHT_FLOOR
from memmods.ops.priority import ABSENT, EMPTY, ERASURE, LAG_GAIN

D_PRIORITY, D_LAGGED, D_RIVALS, D_SCORES = range(12, 16)  # further rows
D_GATED, D_OFFERED = range(2, 4)  # further rows of `numbers`


@inlined
def normalise_backward(d_vector: View, vector: View, d_unit: View, scale: Lanes) -> Lanes:
    """Take ``scale * d_unit`` back past a normalisation. Returns ``d_unit`` dot the unit vector."""
    inverse, along = inverse_norm(vector), splat(0)
    for start in range(0, len(vector), LANES):
        along = fma(load(vector, start), load(d_unit, start), along)
    along = total(along) * inverse
    for start in range(0, len(vector), LANES):
        across = load(d_unit, start) - along * inverse * load(vector, start)
        store(d_vector, start, scale * inverse * across)
    return along


@outlined
def allocate_backward(c: Config, written: View, grad: View, d_key: View, d_value: View) -> float:
    """Hand the gradient of the slot that a writer took to it. Returns that of its priority."""
    floats, d_offered = as_floats(grad), 0.0
    for slot in range(c.slots):
        if as_floats(written)[slot]:
            for d in range(c.size):
                if d < len(d_key):
                    d_key[d] = floats[d, slot]
                else:
                    d_value[d - len(d_key)] = floats[d, slot]
                floats[d, slot] = 0
            d_offered, floats[c.size, slot] = floats[c.size, slot] / EMPTY, 0
    return d_offered


@outlined
def share_backward(
    c: Config, tables: View, rows: View, keys: View, numbers: View, spare: View
) -> None:
    """Take ``D_OFFERED`` back to ``D_GATED`` and to the gradients of the keys, ``keys[1]``."""
    table, d_table, excess = tables[0][: len(spare)], tables[1][: len(spare)], rows[EXCESS]
    rivals = line_up_rivals(c, table, rows, keys[0], numbers[GATED])
    clear(flat(d_table))
    clear(rows[D_RIVALS])
    for writer in range(len(keys[0])):
        if numbers[D_OFFERED, writer]:
            others = contest(table, rows, keys[0, writer], writer, rivals)
            gate = math.exp(numbers[GATED, writer])
            d_others = -numbers[D_OFFERED, writer] / (gate + WEIGHT_FLOOR + others)
            numbers[D_GATED, writer] -= d_others * others * gate / (gate + WEIGHT_FLOOR)
            used = excess[: (rivals + LANES - 1) // LANES]
            for i in range(len(used)):
                slope = STEEPNESS * d_others * used[i] * rows[RIVAL_GATES, i]
                rows[D_RIVALS, i] += slope * used[i]
                used[i] = 2 * slope
            project(spare, table, used)
            add_to(keys[1, writer], spare)
            add_outer(d_table, keys[0, writer], used)
    for place in range(rivals):
        writer = int(as_floats(rows[RANKED])[place])
        numbers[D_GATED, writer] += as_floats(rows[D_RIVALS])[place]
        for d in range(len(spare)):
            keys[1, writer, d] += as_floats(d_table[d])[place]


@inlined
def erasure_backward(
    c: Config, rows: View, key: View, old: View, decoded: View, grad: View, d_key: View, spare: View
) -> tuple[float, float]:
    """Add to the gradients of both sides' keys, and return those of the logs of both hit parts."""
    excess, gate, d_like, d_same = rows[EXCESS], decoded[c.gates], splat(0), splat(0)
    if not match(excess, key, old[: len(key)]):
        return 0.0, 0.0
    for i in range(len(excess)):
        (like, same), scale = hit_parts(c, decoded, excess[i]), erasure_scale(c, rows[HITS, i])
        d_hit = grad[c.size, i] * scale / -EMPTY
        if c.conflicts:
            d_hit *= 2 * (like + same) - rows[CLAIMS, i] * scale / ERASURE
        d_like, d_same = fma(d_hit, like, d_like), fma(d_hit, same, d_same)
        slope = where(splat(0) < same, splat(REPEAT_SLOPE * gate), 0)
        excess[i] = gate * d_hit * fma(2 * STEEPNESS * decoded[c.gates + 1], excess[i], slope)
    project(spare, old[: len(key)], excess)
    add_to(d_key, spare)
    add_outer(grad[: len(key)], key, excess)
    return first(total(d_like)), first(total(d_same))


@inlined
def read_backward(
    c: Config,
    h: int,
    rows: View,
    vectors: View,
    oldest: int,
    old: View,
    previous: View,
    weights: View,
    raw: View,
    grad: View,
    d_weights: View,
    d_raw: View,
) -> None:
    """``d_weights`` becomes the gradient of ``previous``."""
    size, found, d_scores = c.size // 2, rows[FOUND], rows[D_SCORES]
    decoded, shares, d_shares, spare = vectors[0], vectors[1], vectors[2], vectors[3][:size]
    part = slice(h * size, (h + 1) * size)
    read_modes(c, raw, h, shares)
    read_by_content(c, rows, old[:size], raw[part], decoded, h)
    mean = dot(d_weights, found)
    for i in range(len(found)):
        by_content = shares[4] * found[i]
        d_scores[i] = by_content * (d_weights[i] - mean)
        rows[D_PRIORITY, i] += fma(d_weights[i], weights[i] - by_content, d_scores[i])
        d_weights[i] *= rows[GATE, i]
        rows[D_LAGGED, i] += shares[3] * d_weights[i]
    neighbours(c, rows, d_weights, old)
    d_shares[0], d_shares[1] = (
        first(dot(rows[LATER], previous)),
        first(dot(rows[EARLIER], previous)),
    )
    d_shares[2], d_shares[3] = as_floats(d_weights)[oldest], first(dot(d_weights, rows[LAGGED]))
    d_shares[4] = first(mean)
    share, d_share = load(shares, 0), load(d_shares[:5], 0)
    modes = c.shares + 4 * h
    store(d_raw[: modes + 4], modes, share * (d_share - total(share * d_share)))
    for i in range(len(found)):
        d_weights[i] = fma(shares[0], rows[LATER, i], shares[1] * rows[EARLIER, i])

    project(spare, old[:size], d_scores)
    d_strength = normalise_backward(d_raw[part], raw[part], spare, strength(c, decoded, h))
    d_raw[c.gains + h] = GAIN * first(d_strength) if c.key_strength else 0
    d_raw[c.gains + c.heads + h] = -first(dot(d_scores, rows[LOG_AGE]))
    scale = strength(c, decoded, h) * inverse_norm(raw[part])
    for i in range(len(found)):
        d_scores[i] *= scale
    add_outer(grad[:size], raw[part], d_scores)


@outlined
def access_backward(
    c: Config,
    work: Any,
    lag_scores: View,
    d_lag_scores: View,
    old: View,
    new: View,
    interface: View,
    present: View,
    grad: View,
    d_reads: View,
    d_interface: View,
) -> None:
    """``grad`` comes in as the gradient of ``new``, and leaves as that of ``old``."""
    tables, rows, vectors, keys, numbers = work
    size, decoded, count = c.size // 2, vectors[0], 0
    spare, oldest = vectors[3][:size], survey(c, rows, old, lag_scores)
    clear(flat(rows[D_PRIORITY : D_LAGGED + 1]))
    for writer in range(len(interface)):
        raw, d_raw, d_key = interface[writer], d_interface[writer], keys[1, writer]
        copy(d_raw, d_raw[:0])
        copy(d_key, d_key[:0])
        numbers[GATED, writer], numbers[D_OFFERED, writer] = ABSENT, 0
        if present[writer]:
            numbers[GATED, writer], count = prepare_write(c, keys[0, writer], raw), count + 1
            written = addresses(c, new, writer)[c.heads]
            numbers[D_OFFERED, writer] = allocate_backward(c, written, grad, d_key, d_raw[c.add :])
            clear(addresses(c, grad, writer)[c.heads])
            if c.conflicts:
                decode(c, decoded, raw)
                gather_erasure(c, rows, keys[0, writer], old[:size], decoded)
    copy(numbers[D_GATED], numbers[D_OFFERED])
    if c.conflicts and count > 1:
        share_backward(c, tables, rows, keys, numbers, spare)
    for writer in range(len(interface)):
        if not present[writer]:
            continue
        raw, d_raw, d_read = interface[writer], d_interface[writer], d_reads[writer]
        previous, weights = addresses(c, old, writer), addresses(c, new, writer)
        d_weights, key, d_key = addresses(c, grad, writer), keys[0, writer], keys[1, writer]
        decode(c, decoded, raw)
        for h in range(c.heads):
            add_scores(d_weights[h], d_read[h * c.size :], old[: c.size])
            add_outer(grad[: c.size], d_read[h * c.size :], weights[h])
            read_backward(
                c,
                h,
                rows,
                vectors,
                oldest,
                old,
                previous[h],
                weights[h],
                raw,
                grad,
                d_weights[h],
                d_raw,
            )
        for j in range(c.gains, c.gates, LANES):
            store(d_raw[: c.gates], j, load(d_raw, j) * sigmoid(load(raw, j)))
        d_like, d_same = erasure_backward(c, rows, key, old, decoded, grad, d_key, spare)
        d_gated = numbers[D_GATED, writer] + d_like + 2 * d_same
        d_raw[c.gates] = d_gated / (1 + math.exp(raw[c.gates]))
        d_raw[c.gates + 1] = d_like * (1 - decoded[c.gates + 1])
        part = slice(c.heads * size, (c.heads + 1) * size)
        normalise_backward(d_raw[part], raw[part], d_key, splat(1))
        copy(d_read, d_read[:0])
    mean = dot(rows[D_LAGGED], rows[LAGGED])
    for i in range(len(rows[LAGGED])):
        rows[D_LAGGED, i] = rows[LAGGED, i] * (rows[D_LAGGED, i] - mean)
        grad[c.size, i] += EMPTY * (rows[D_PRIORITY, i] + rows[D_LAGGED, i])
    for slot in range(c.slots):
        lag = lag_of(as_floats(old[c.size + 1])[slot])
        d_lag_scores[lag] += LAG_GAIN * as_floats(rows[D_LAGGED])[slot]
