"""Pure functions on tensors: addressing, reading and writing a pool, and the loop over time.

Axes have the same names throughout. There are ``pools`` independent pools of ``slots`` vectors of
length ``size``. Each has ``writers`` entities, each with ``heads`` read heads and one write head.
``access`` and ``recurrence`` are the reference; ``dispatch`` chooses a kernel in their place.
"""
