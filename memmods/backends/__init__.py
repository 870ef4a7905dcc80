"""Everything that exists only for speed, and every use of a private symbol of PyTorch.

:func:`select` chooses the backend that runs a memory layer. ``MEMMODS_KERNELS=0`` in the
environment leaves only the reference.
"""

from typing import NamedTuple

from memmods.backends.base import Backend, Call
from memmods.backends.compiled import CompiledStep
from memmods.backends.cpu import NumbaSequence, NumbaStep
from memmods.backends.cuda import TritonStep

KERNELS = TritonStep(), NumbaSequence(), NumbaStep(), CompiledStep()
"""In order of preference."""

REFERENCE = Backend()


class Selection(NamedTuple):
    """Which backend runs a call, and why each faster one does not."""

    backend: str
    """``"triton step"``, ``"numba sequence"``, ``"numba step"``, ``"compiled step"`` or
    ``"reference"``."""
    declined: dict[str, str]
    """The reason that each preferred backend gave, by its name."""

    def __str__(self) -> str:
        reasons = [f"  not {name}: {reason}" for name, reason in self.declined.items()]
        return "\n".join([self.backend, *reasons])


def select(call: Call) -> tuple[Backend, dict[str, str]]:
    """The first backend that can run the call, and why those before it cannot."""
    declined: dict[str, str] = {}
    for backend in KERNELS:
        reason = backend.why_not(call)
        if reason is None:
            return backend, declined
        declined[backend.name] = reason
    return REFERENCE, declined
