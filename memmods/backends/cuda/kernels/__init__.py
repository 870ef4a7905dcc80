"""The Triton code. Nothing outside this package imports Triton.

A program serves one tile: ``C.rows`` writers of one pool, where ``C`` is the kernel's ``Config``.
Its blocks are padded with zeros and have these shapes:

- a number per writer: (rows, 1)
- a vector per writer: (rows, size)
- weights: (rows, slots)
- a number per slot: (1, slots)
- a pool, transposed so that a number per slot broadcasts over it: (size, slots)

``interface`` points at each writer's interface vector, and ``d_interface`` at its gradient.
``real`` is false for the rows that pad a tile, and ``here`` for absent writers too. ``d_x`` is the
gradient of the loss with respect to ``x``.
"""
