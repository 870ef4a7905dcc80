"""The reference implementation of a memory: addressing rules, one step, and the loop over time.

Axes have the same names throughout. There are ``pools`` independent pools of ``slots`` vectors of
length ``size``. Each has ``writers`` entities, each with ``heads`` read heads and one write head.
As in the Differentiable Neural Computer, the heads' output is called the interface vector.
"""

from collections.abc import Callable

from memmods.ops.addressing import Addresses, Addressing, Writers, similarity
from memmods.ops.allocating import AllocatingAddressing
from memmods.ops.paper import PaperAddressing
from memmods.ops.pool import PoolState
from memmods.ops.priority import PriorityAddressing

RULES: dict[str, Callable[..., Addressing]] = {
    rule.name: rule for rule in (PriorityAddressing, AllocatingAddressing, PaperAddressing)
}
"""The rules that ``addressing=`` takes by name."""

__all__ = [
    "Addresses",
    "Addressing",
    "AllocatingAddressing",
    "PaperAddressing",
    "PoolState",
    "PriorityAddressing",
    "Writers",
    "similarity",
]
