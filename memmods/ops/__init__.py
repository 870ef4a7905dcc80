"""Pure functions on tensors: addressing, reading and writing a pool.

Axes have the same names throughout. There are ``pools`` independent pools of ``slots`` vectors of
length ``size``. Each has ``writers`` entities, each with ``heads`` read heads and one write head.
:func:`access` is one whole step, and the only function that the layers call.
"""

from memmods.ops.access import Bank, access
from memmods.ops.heads import Rules

__all__ = ["Bank", "Rules", "access"]
