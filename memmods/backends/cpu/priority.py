"""One step of one pool under the priority rule. The reference is ``ops/priority.py``.

A state has two more rows than under the other rules: each slot's age, and the slots from the oldest
to the youngest. ``rows`` is scratch with one float per slot, and the constants below name its rows.
``keys`` and ``numbers`` are scratch for each writer.
"""

import math
from typing import Any

from memmods.backends.cpu.config import Config
from memmods.backends.cpu.heads import inverse_norm
from memmods.backends.cpu.simd import LANES
from memmods.backends.cpu.simd.functions import exp_negative, log, sigmoid, softplus
from memmods.backends.cpu.simd.lanes import (
    Lanes,
    first,
    fma,
    inlined,
    lane_numbers,
    larger,
    largest,
    outlined,
    splat,
    total,
    where,
)
from memmods.backends.cpu.simd.rows import add_scores, clear, copy, pad, project, softmax
from memmods.backends.cpu.simd.views import View, as_floats, flat, load, store
from memmods.backends.cpu.state import addresses
from memmods.ops.addressing import GAIN
from memmods.ops.pool import WEIGHT_FLOOR
from memmods.ops.priority import (
    ABSENT,
    AGEING,
    EMPTY,
    ERASURE,
    LAG_GAIN,
    LAGS,
    REPEAT,
    REPEAT_ERASURE,
    SAME_KEY,
)

PRIORITY, GATE, LOG_AGE, LAGGED, HITS, CLAIMS, FOUND, EARLIER, LATER, EXCESS, RANKED = range(11)
RIVAL_GATES = 11
GATED, OFFERED = range(2)  # rows of `numbers`: a writer's priority, before and after sharing it

STEEPNESS = 1 / (1 - SAME_KEY) ** 2
REPEAT_SLOPE = REPEAT_ERASURE / (1 - REPEAT) / ERASURE


@outlined
def prepare(c: Config, state: View) -> None:
    """Fill in the order of a state that has just come from the caller."""
    age, order = as_floats(state[c.size + 1]), as_floats(state[c.size + 2])
    for slot in range(c.slots):
        age[slot] = round(min(age[slot], 2.0**24)) if age[slot] > 1 else 1
    strongest(order, age[: c.slots], c.slots)


@outlined
def strongest(ranked: View, claims: View, count: int) -> int:
    """List who made the highest claims, the first on a tie. Returns how many."""
    length = 0
    for claimant in range(len(claims)):
        claim, place = claims[claimant], length
        while place > 0 and claims[int(ranked[place - 1])] < claim:
            if place < count:
                ranked[place] = ranked[place - 1]
            place -= 1
        if place < count and claim > ABSENT:
            ranked[place], length = claimant, min(length + 1, count)
    return length


@inlined
def lag_of(age: float) -> int:
    return int(min(age, LAGS)) - 1


@outlined
def survey(c: Config, rows: View, state: View, lag_scores: View) -> int:
    """Fill the rows that all writers share, and return the oldest slot in use."""
    free, age = as_floats(state[c.size]), as_floats(state[c.size + 1])
    lagged, oldest, highest = as_floats(rows[LAGGED]), 0, 0.0
    for slot in range(c.slots):
        lagged[slot] = lag_scores[lag_of(age[slot])]
        if free[slot] < 1 and age[slot] > highest:
            oldest, highest = slot, age[slot]
    for i in range(len(rows[LAGGED])):
        priority, log_age = EMPTY * state[c.size, i], log(larger(state[c.size + 1, i], 1))
        rows[PRIORITY, i], rows[GATE, i], rows[LOG_AGE, i] = (
            priority,
            exp_negative(priority),
            log_age,
        )
        rows[LAGGED, i] = fma(LAG_GAIN, rows[LAGGED, i], priority - log_age)
    pad(rows[GATE], c.slots, 0.0)
    softmax(rows[LAGGED], c.slots)
    clear(flat(rows[HITS : CLAIMS + 1]))
    return oldest


@inlined
def decode(c: Config, decoded: View, raw: View) -> None:
    """The strengths, the recencies and the overwrite gate, each in its column."""
    for j in range(c.gains, c.gates + 2, LANES):
        x = load(raw, j)
        store(decoded, j, where(lane_numbers() < c.gates - j, softplus(x), sigmoid(x)))


@inlined
def read_modes(c: Config, raw: View, h: int, shares: View) -> None:
    """The shares of the four reads in order, and then that of the read by content."""
    logits = where(lane_numbers() < 4, load(raw, c.shares + 4 * h), 0)
    logits = where(lane_numbers() < 5, logits, -math.inf)
    powers = exp_negative(logits - largest(logits))
    store(shares, 0, powers / total(powers))


@inlined
def strength(c: Config, decoded: View, h: int) -> Lanes:
    return splat(GAIN * decoded[c.gains + h] if c.key_strength else 1)


@inlined
def read_by_content(c: Config, rows: View, keys: View, query: View, decoded: View, h: int) -> None:
    found, recency = rows[FOUND], decoded[c.gains + c.heads + h]
    scale = strength(c, decoded, h) * inverse_norm(query)
    clear(found)
    add_scores(found, query, keys)
    for i in range(len(found)):
        found[i] = fma(scale, found[i], rows[PRIORITY, i] - recency * rows[LOG_AGE, i])
    softmax(found, c.slots, 0.0)


@inlined
def neighbours(c: Config, rows: View, weights: View, state: View) -> None:
    """For each slot, the weight of the one written just before it, and of the one just after."""
    earlier, later, source = as_floats(rows[EARLIER]), as_floats(rows[LATER]), as_floats(weights)
    order, last = as_floats(state[c.size + 2]), len(weights) - 1
    rows[EARLIER, last] = rows[LATER, last] = splat(0)
    old = int(order[0])
    earlier[old] = 0
    for place in range(1, c.slots):
        young = int(order[place])
        earlier[young], later[old] = source[old], source[young]
        old = young
    later[old] = 0


@inlined
def prepare_write(c: Config, key: View, raw: View) -> float:
    """Set the writer's unit key, and return its priority."""
    given = raw[c.heads * len(key) : (c.heads + 1) * len(key)]
    scale = inverse_norm(given)
    for start in range(0, len(key), LANES):
        store(key, start, scale * load(given, start))
    return min(raw[c.gates], 0) - math.log1p(math.exp(-abs(raw[c.gates])))


@inlined
def match(excess: View, key: View, keys: View) -> bool:
    """By how much each cosine exceeds ``SAME_KEY``. Returns whether any does."""
    clear(excess)
    add_scores(excess, key, keys)
    some = splat(0)
    for i in range(len(excess)):
        excess[i] = larger(0, excess[i] - SAME_KEY)
        some += excess[i]
    return first(total(some)) != 0


@inlined
def hit_parts(c: Config, decoded: View, excess: Lanes) -> tuple[Lanes, Lanes]:
    """What a writer takes from slots with a like key and with the very same, over ``ERASURE``."""
    gate, repeats = decoded[c.gates], larger(0, excess - (REPEAT - SAME_KEY))
    like = STEEPNESS * gate * decoded[c.gates + 1] * excess * excess
    return like, REPEAT_SLOPE * gate * gate * repeats


@inlined
def gather_erasure(c: Config, rows: View, key: View, keys: View, decoded: View) -> None:
    if not match(rows[EXCESS], key, keys):
        return
    for i in range(len(rows[EXCESS])):
        like, same = hit_parts(c, decoded, rows[EXCESS, i])
        hit = like + same
        rows[HITS, i] += hit
        rows[CLAIMS, i] += hit * hit if c.conflicts else hit


@inlined
def erasure_scale(c: Config, hits: Lanes) -> Lanes:
    return ERASURE / (hits + WEIGHT_FLOOR) if c.conflicts else splat(ERASURE)


@outlined
def line_up_rivals(c: Config, table: View, rows: View, keys: View, priorities: View) -> int:
    """Put the strongest writers' keys side by side in ``table``. Returns how many there are."""
    ranked, gates = as_floats(rows[RANKED]), as_floats(rows[RIVAL_GATES])
    count = strongest(ranked, priorities, c.slots)
    clear(flat(table))
    clear(rows[RIVAL_GATES])
    for place in range(count):
        writer = int(ranked[place])
        gates[place] = math.exp(priorities[writer])
        for d in range(len(table)):
            as_floats(table[d])[place] = keys[writer, d]
    return count


@inlined
def contest(table: View, rows: View, key: View, writer: int, count: int) -> float:
    """The summed gates of the other writers with this key. Leaves their excess in its row."""
    excess = rows[EXCESS][: (count + LANES - 1) // LANES]
    match(excess, key, table)
    result = splat(0)
    for i in range(len(excess)):
        apart = rows[RANKED, i] - writer
        inside = where(lane_numbers() < count - i * LANES, excess[i], 0)
        excess[i] = where(apart * apart < 0.25, 0, inside)
        result = fma(excess[i] * excess[i], rows[RIVAL_GATES, i], result)
    return STEEPNESS * first(total(result))


@outlined
def allocate(
    c: Config, rows: View, state: View, keys: View, offered: View, interface: View
) -> None:
    """Give the weakest slots to the strongest writes, and bring ages and the order up to date."""
    claims, ranked, floats = as_floats(rows[FOUND]), as_floats(rows[RANKED]), as_floats(state)
    for i in range(len(rows[FOUND])):
        state[c.size + 1, i] += 1
        rows[FOUND, i] = fma(-AGEING, log(state[c.size + 1, i]), EMPTY * state[c.size, i])
    age, order, key_size = floats[c.size + 1], floats[c.size + 2], c.size // 2
    for place in range(strongest(ranked, offered, c.slots)):
        writer, slot = int(ranked[place]), 0
        for other in range(1, c.slots):
            if claims[other] < claims[slot]:
                slot = other
        if not offered[writer] > claims[slot]:
            break
        for d in range(c.size):
            floats[d, slot] = (
                keys[writer, d] if d < key_size else interface[writer, c.add + d - key_size]
            )
        claims[slot], floats[c.size, slot], age[slot] = math.inf, offered[writer] / EMPTY, 1
        as_floats(addresses(c, state, writer)[c.heads])[slot] = 1
    kept = 0
    for place in range(c.slots):
        order[kept] = order[place]
        kept += age[int(order[place])] > 1
    for slot in range(c.slots):
        if age[slot] == 1:
            order[kept] = slot
            kept += 1


@outlined
def access(
    c: Config,
    work: Any,
    lag_scores: View,
    old: View,
    new: View,
    interface: View,
    present: View,
    reads: View,
) -> None:
    """Step the state ``old`` to ``new``, which may be the same, and set present writers' reads."""
    tables, rows, vectors, keys, numbers = work
    key_size, decoded, shares, count = c.size // 2, vectors[0], vectors[1], 0
    pool, slot_keys, keys = old[: c.size], old[:key_size], keys[0]
    oldest = survey(c, rows, old, lag_scores)
    for writer in range(len(interface)):
        previous, weights, raw = (
            addresses(c, old, writer),
            addresses(c, new, writer),
            interface[writer],
        )
        numbers[GATED, writer] = ABSENT
        if not present[writer]:
            copy(as_floats(flat(weights)), as_floats(flat(previous)))
            continue
        decode(c, decoded, raw)
        for h in range(c.heads):
            read_modes(c, raw, h, shares)
            read_by_content(c, rows, slot_keys, raw[h * key_size : (h + 1) * key_size], decoded, h)
            neighbours(c, rows, previous[h], old)
            for i in range(len(weights[h])):
                moved = fma(shares[0], rows[EARLIER, i], shares[1] * rows[LATER, i])
                moved = fma(shares[3], rows[LAGGED, i], moved)
                weights[h, i] = fma(shares[4], rows[FOUND, i], moved * rows[GATE, i])
            as_floats(weights[h])[oldest] += shares[2] * as_floats(rows[GATE])[oldest]
            project(reads[writer][h * c.size : (h + 1) * c.size], pool, weights[h])
        clear(weights[c.heads])
        numbers[GATED, writer] = prepare_write(c, keys[writer], raw)
        gather_erasure(c, rows, keys[writer], slot_keys, decoded)
        count += 1
    copy(as_floats(flat(new[: c.pool_rows])), as_floats(flat(old[: c.pool_rows])))
    if not count:
        return
    for i in range(len(rows[HITS])):
        new[c.size, i] -= rows[CLAIMS, i] * erasure_scale(c, rows[HITS, i]) / EMPTY
    copy(numbers[OFFERED], numbers[GATED])
    if c.conflicts and count > 1:
        rivals = line_up_rivals(c, tables[0][:key_size], rows, keys, numbers[GATED])
        for writer in range(len(interface)):
            if present[writer]:
                others = contest(tables[0][:key_size], rows, keys[writer], writer, rivals)
                own = math.exp(numbers[GATED, writer]) + WEIGHT_FLOOR
                numbers[OFFERED, writer] -= math.log1p(others / own)
    allocate(c, rows, new, keys, numbers[OFFERED], interface)
