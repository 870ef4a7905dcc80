"""Operations along a padded axis, which in a memory is that of the slots.

A *row* is a view of lanes with one float per slot, and zeros after the last slot. A *table* is a
transposed pool: one row for each feature. ``features`` is a view of floats.
"""

import math

from memmods.backends.cpu.simd import LANES
from memmods.backends.cpu.simd.functions import exp_negative
from memmods.backends.cpu.simd.lanes import (
    Lanes,
    evens,
    first,
    fma,
    highs,
    inlined,
    lane_numbers,
    larger,
    largest,
    lows,
    odds,
    one_earlier,
    one_later,
    splat,
    total,
    where,
)
from memmods.backends.cpu.simd.views import View, as_floats, load, registers, store


@inlined
def clear(row: View) -> None:
    for i in range(len(row)):
        row[i] = splat(0)


@inlined
def copy(target: View, source: View) -> None:
    """Copy between views of floats. A longer target is padded with zeros."""
    for start in range(0, len(target), LANES):
        store(target, start, load(source, start))


@inlined
def add_to(target: View, source: View) -> None:
    """``target += source``, for views of floats."""
    for start in range(0, len(target), LANES):
        store(target, start, load(target, start) + load(source, start))


@inlined
def dot(a: View, b: View) -> Lanes:
    result = splat(0)
    for i in range(len(a)):
        result = fma(a[i], b[i], result)
    return total(result)


@inlined
def pad(row: View, slots: int, value: float) -> None:
    """Set what follows the last slot."""
    last = len(row) - 1
    row[last] = where(lane_numbers() < slots - last * LANES, row[last], value)


@inlined
def roll_on(target: View, row: View, slots: int) -> None:
    """``target = row.roll(1)``"""
    before = splat(as_floats(row)[slots - 1])
    for i in range(len(row)):
        target[i], before = one_earlier(before, row[i]), row[i]
    pad(target, slots, 0.0)


@inlined
def roll_back(target: View, row: View, slots: int) -> None:
    """``target = row.roll(-1)``"""
    last = len(row) - 1
    for i in range(last):
        target[i] = one_later(row[i], row[i + 1])
    inside = lane_numbers() < slots - 1 - last * LANES
    target[last] = where(inside, one_later(row[last], 0), first(row[0]))
    pad(target, slots, 0.0)


@inlined
def softmax(row: View, slots: int, other: float = -math.inf) -> None:
    """``other`` is the score of one more choice, whose weight is dropped."""
    pad(row, slots, -math.inf)
    top, mass = larger(row[0], other), splat(0)
    for i in range(1, len(row)):
        top = larger(row[i], top)
    top = largest(top)
    for i in range(len(row)):
        row[i] = exp_negative(row[i] - top)
        mass += row[i]
    scale = 1 / (total(mass) + exp_negative(other - top))
    for i in range(len(row)):
        row[i] *= scale


@inlined
def add_scores(row: View, features: View, table: View) -> None:
    """``row += features @ table``"""
    blocked = len(row) & -4
    for i in range(0, blocked, 4):
        sums = registers(4)
        for d in range(len(table)):
            for j in range(4):
                sums[j] = fma(features[d], table[d, i + j], sums[j])
        for j in range(4):
            row[i + j] += sums[j]
    for i in range(blocked, len(row)):
        result = row[i]
        for d in range(len(table)):
            result = fma(features[d], table[d, i], result)
        row[i] = result


@inlined
def totals(sums: View) -> Lanes:
    """The total of each of ``LANES`` vectors, which are overwritten."""
    for j in range(6):  # add neighbouring lanes twice: 8 vectors become 4, and then 2
        a, b = sums[2 * j % LANES], sums[(2 * j + 1) % LANES]
        sums[j % 4] = evens(a, b) + odds(a, b)
    return lows(sums[0], sums[1]) + highs(sums[0], sums[1])


@inlined
def project(features: View, table: View, row: View) -> None:
    """``features = table @ row``"""
    for start in range(0, len(table), LANES):
        sums = registers(LANES)
        for i in range(len(row)):
            for j in range(LANES):
                sums[j] = fma(table[min(start + j, len(table) - 1), i], row[i], sums[j])
        store(features, start, totals(sums))


@inlined
def add_outer(table: View, features: View, row: View) -> None:
    """``table += outer(features, row)``"""
    blocked = len(table) & -4
    for d in range(0, blocked, 4):
        factors = features[d], features[d + 1], features[d + 2], features[d + 3]
        for i in range(len(row)):
            value = row[i]
            for j in range(4):
                table[d + j, i] = fma(factors[j], value, table[d + j, i])
    for d in range(blocked, len(table)):
        for i in range(len(row)):
            table[d, i] = fma(features[d], row[i], table[d, i])
