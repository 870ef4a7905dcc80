"""Short vectors for Numba. Nothing here knows of a memory.

``lanes`` and ``views`` are two small Numba types. On them, ``functions`` has ``exp`` and its
relatives, ``rows`` has operations on padded rows, and ``matrix`` has a matrix product.
"""

LANES = 8
"""Floats in a vector."""

PANEL = 2 * LANES
"""Columns of a packed matrix that are multiplied together."""


def vectors(floats: int) -> int:
    """How many vectors hold this many floats."""
    return -(-floats // LANES)
