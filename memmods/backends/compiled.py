"""The reference step under ``torch.compile``, in a loop. Off unless ``MEMMODS_COMPILE=1``."""

import functools
import os
from typing import Any

import torch
from torch import Tensor

from memmods.backends.base import Call, Kernel
from memmods.backends.modes import transformed
from memmods.ops import AllocatingAddressing, PaperAddressing, PriorityAddressing
from memmods.ops.recurrence import Carry, advance, unroll

VARIANTS = 64
"""How many forms of the step to compile: each size, set of flags and gradient mode needs one."""


class CompiledStep(Kernel):
    """Fuses the controller, the heads and the access. Compiling does not grow with the length."""

    name = "compiled step"
    rules = PriorityAddressing, AllocatingAddressing, PaperAddressing

    def limitation(self, call: Call) -> str | None:
        if os.environ.get("MEMMODS_COMPILE") != "1":
            return "it is off unless MEMMODS_COMPILE=1"
        return "a transform must see every operator" if transformed() else None

    def run(self, call: Call) -> tuple[Carry, Tensor, Tensor]:
        compiled = _compiled_advance()
        with torch._dynamo.config.patch(recompile_limit=VARIANTS):
            return unroll(call.step, call.carry, call.inputs, call.initial, advance=compiled)


@functools.cache
def _compiled_advance() -> Any:
    return torch.compile(advance, dynamic=False)
