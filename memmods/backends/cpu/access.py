"""One step of one pool, under the allocating or the paper's rule.

The reference is ``ops/access.py``. Head ``h`` reads if ``h < c.heads``, and writes otherwise. A
rule's ``address`` finds the head's scores in ``rows[3]``. Its ``address_backward`` takes the
gradient of the weights in ``d_weights``, and leaves that of the previous weights there and that of
the scores in ``rows[6]``.
"""

from typing import Any, NamedTuple

from memmods.backends.cpu import allocating, paper
from memmods.backends.cpu.config import PAPER, Config
from memmods.backends.cpu.heads import decode, similarity
from memmods.backends.cpu.simd.lanes import Lanes, fma, inlined, outlined, splat, sqrt, where
from memmods.backends.cpu.simd.rows import add_outer, clear, copy, project, softmax
from memmods.backends.cpu.simd.views import View, as_floats, flat
from memmods.backends.cpu.state import addresses
from memmods.ops.addressing import NORM_FLOOR
from memmods.ops.pool import WEIGHT_FLOOR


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
def write_gate(c: Config, decoded: View, free: Lanes) -> Lanes:
    if not c.allocates:
        return splat(1)
    return fma(decoded[c.gates] - decoded[c.gates + 1], free, decoded[c.gates + 1])


@inlined
def slot_share(c: Config, hits: Lanes) -> Lanes:
    """The denominator of Eq 14, inverted."""
    return 1 / (hits + WEIGHT_FLOOR) if c.conflicts else splat(1)


@inlined
def gather_write(
    c: Config, writes: Writes, claim: View, weights: View, free: View, decoded: View, raw: View
) -> None:
    """Add one writer's Eq 12 to the sums."""
    for i in range(len(claim)):
        hit = weights[i] * write_gate(c, decoded, free[i])
        claim[i] = hit * hit if c.conflicts else hit
        writes.hits[i] += hit
        writes.claims[i] += claim[i]
    add_outer(writes.erased, decoded[c.erase :], claim)
    add_outer(writes.added, raw[c.add :], claim)


@inlined
def apply_writes(c: Config, writes: Writes, old: View, new: View) -> None:
    """Eq 13, and how free each slot then is."""
    for i in range(len(writes.hits)):
        share = slot_share(c, writes.hits[i])
        for d in range(c.size):
            new[d, i] = fma(writes.added[d, i] - old[d, i] * writes.erased[d, i], share, old[d, i])
        left = old[c.size, i] - old[c.size, i] * writes.claims[i] * share
        new[c.size, i] = where(left < WEIGHT_FLOOR, 0, left) if c.allocates else old[c.size, i]


@inlined
def prepare(c: Config, state: View) -> None:
    """These rules keep nothing that the caller's state lacks."""


@outlined
def access(
    c: Config,
    work: Any,
    _: View,
    old: View,
    new: View,
    interface: View,
    present: View,
    reads: View,
) -> None:
    """Step the state ``old`` to ``new``, which may be the same, and set present writers' reads."""
    tables, rows, decoded = work[0], work[1], work[2][0]
    pool, free = old[: c.size], old[c.size]
    writes = Writes(tables[0], tables[1], rows[0], rows[1])
    inverse_norms, scores, claim = rows[2], rows[3], rows[5]
    clear(flat(flat(tables[:2])))
    clear(flat(rows[:2]))
    measure(inverse_norms, pool)
    for writer in range(len(interface)):
        previous, weights = addresses(c, old, writer), addresses(c, new, writer)
        if not present[writer]:
            copy(as_floats(flat(weights)), as_floats(flat(previous)))
            continue
        raw = interface[writer]
        decode(c, decoded, raw)
        for h in range(c.heads + 1):
            key = raw[h * c.size : (h + 1) * c.size]
            similarity(scores, key, decoded[c.gains + h], pool, inverse_norms)
            if h < c.content_heads:
                softmax(scores, c.slots)
            if c.rule == PAPER:
                paper.address(c, h, weights[h], previous[h], decoded, rows)
            else:
                allocating.address(c, h, weights[h], previous[h], free, decoded, rows)
            if h < c.heads:
                project(reads[writer][h * c.size : (h + 1) * c.size], pool, weights[h])
        gather_write(c, writes, claim, weights[c.heads], free, decoded, raw)
    apply_writes(c, writes, old, new)
