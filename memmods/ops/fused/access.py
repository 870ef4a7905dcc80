"""One step of one pool. The reference is ``ops/access.py``."""

from typing import NamedTuple

from memmods.ops.addressing import NORM_FLOOR, WEIGHT_FLOOR
from memmods.ops.fused.addressing import decode, read_address, similarity, write_address
from memmods.ops.fused.banks import addresses
from memmods.ops.fused.lanes import Lanes, fma, inlined, outlined, splat, sqrt, where
from memmods.ops.fused.shape import Shape
from memmods.ops.fused.slots import add_outer, clear, copy, project, roll_on, softmax
from memmods.ops.fused.turing import turing_address
from memmods.ops.fused.views import View, as_floats, flat


class Writes(NamedTuple):
    """Sums over a pool's writers. Eq 14 divides by ``hits``, which can wait until all are in."""

    erased: View
    added: View
    hits: View
    claims: View


@inlined
def measure(inverse_norms: View, pool: View) -> None:
    for i in range(len(inverse_norms)):
        square = splat(NORM_FLOOR)
        for d in range(len(pool)):
            square = fma(pool[d, i], pool[d, i], square)
        inverse_norms[i] = 1 / sqrt(square)


@inlined
def write_gate(s: Shape, plan: View, free: Lanes) -> Lanes:
    if s.paper:
        return splat(1)
    return fma(plan[s.gates] - plan[s.gates + 1], free, plan[s.gates + 1])


@inlined
def slot_share(s: Shape, hits: Lanes) -> Lanes:
    """The denominator of Eq 14, inverted."""
    return 1 / (hits + WEIGHT_FLOOR) if s.conflicts else splat(1)


@inlined
def gather_write(
    s: Shape, writes: Writes, claim: View, weights: View, free: View, plan: View, raw: View
) -> None:
    """Add one writer's Eq 12 to the sums."""
    for i in range(len(claim)):
        hit = weights[i] * write_gate(s, plan, free[i])
        claim[i] = hit * hit if s.conflicts else hit
        writes.hits[i] += hit
        writes.claims[i] += claim[i]
    add_outer(writes.erased, plan[s.erase :], claim)
    add_outer(writes.added, raw[s.add :], claim)


@inlined
def apply_writes(s: Shape, writes: Writes, old: View, new: View) -> None:
    """Eq 13, and how free each slot then is."""
    for i in range(len(writes.hits)):
        share = slot_share(s, writes.hits[i])
        for d in range(s.size):
            new[d, i] = fma(writes.added[d, i] - old[d, i] * writes.erased[d, i], share, old[d, i])
        left = old[s.size, i] - old[s.size, i] * writes.claims[i] * share
        new[s.size, i] = old[s.size, i] if s.paper else where(left < WEIGHT_FLOOR, 0, left)


@outlined
def access(
    s: Shape,
    tables: View,
    rows: View,
    plan: View,
    old: View,
    new: View,
    commands: View,
    present: View,
    reads: View,
) -> None:
    """Step the bank ``old`` to ``new``, which may be the same, and set present writers' reads.

    ``tables``, ``rows`` and ``plan`` are scratch space.
    """
    pool, free = old[: s.size], old[s.size]
    writes = Writes(tables[0], tables[1], rows[0], rows[1])
    inverse_norms, scores, rolled, claim = rows[2], rows[3], rows[4], rows[5]
    clear(flat(flat(tables[:2])))
    clear(flat(rows[:2]))
    measure(inverse_norms, pool)
    for writer in range(len(commands)):
        previous, weights = addresses(s, old, writer), addresses(s, new, writer)
        if not present[writer]:
            copy(as_floats(flat(weights)), as_floats(flat(previous)))
            continue
        raw = commands[writer]
        decode(s, plan, raw)
        for h in range(s.heads + 1):
            key = raw[h * s.size : (h + 1) * s.size]
            similarity(scores, key, plan[s.gains + h], pool, inverse_norms)
            if s.paper or h < s.heads:
                softmax(scores, s.slots)
            if not s.paper:
                roll_on(rolled, previous[h], s.slots)
                if h < s.heads:
                    read_address(weights[h], scores, rolled, plan[s.shares + 3 * h :])
                else:
                    write_address(s, weights[h], scores, rolled, free, plan[s.gains + h + 1 :])
            elif h < s.heads:
                copy(as_floats(weights[h]), as_floats(scores))
            else:
                turing_address(s, weights[h], scores, previous[h], plan, rows[7:])
            if h < s.heads:
                project(reads[writer][h * s.size : (h + 1) * s.size], pool, weights[h])
        gather_write(s, writes, claim, weights[s.heads], free, plan, raw)
    apply_writes(s, writes, old, new)
