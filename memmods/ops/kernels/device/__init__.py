"""The Triton code. Nothing outside this package imports Triton.

A program serves one tile: ``F.rows`` writers of one pool, where ``F`` is the kernel's ``Form``. Its
blocks are padded with zeros and have these shapes:

- a number per writer: (rows, 1)
- a vector per writer: (rows, size)
- weights: (rows, slots)
- a number per slot: (1, slots)
- a pool, transposed so that a number per slot broadcasts over it: (size, slots)

``command`` points at each writer's row of commands, and ``d_command`` at its gradient. ``real`` is
false for the rows that pad a tile, and ``here`` for absent writers too. ``d_x`` is the gradient of
the loss with respect to ``x``.
"""
