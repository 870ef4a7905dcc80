"""Fused Triton kernels for one memory step on a GPU, off unless ``MEMMODS_TRITON=1`` is set.

``op`` makes them an operator, ``launch`` starts them and ``kernels`` holds their code. Triton is
imported at the first launch.
"""

import os
from importlib.util import find_spec

import torch
from torch import Tensor

from memmods.backends.base import Call, Kernel
from memmods.backends.cuda.config import fits
from memmods.backends.cuda.op import triton_access
from memmods.backends.modes import needs_plain_ops
from memmods.ops import AllocatingAddressing, PaperAddressing
from memmods.ops.recurrence import Carry

INSTALLED = find_spec("triton") is not None


class TritonStep(Kernel):
    """Fuses each access to the pool. PyTorch runs the controller, the heads and the loop."""

    name = "triton step"
    rules = AllocatingAddressing, PaperAddressing

    def limitation(self, call: Call) -> str | None:
        pool = call.carry.memory.pool
        if os.environ.get("MEMMODS_TRITON") != "1":
            return "it is off unless MEMMODS_TRITON=1"
        if not INSTALLED:
            return "Triton is not installed"
        if needs_plain_ops():
            return "an export or a transform must see every operator"
        if not _device_suits(pool.device):
            return "it needs an NVIDIA GPU of compute capability 8.0 or later"
        if pool.dtype != torch.float32:
            return "the state is not float32"
        if not fits(*pool.shape[1:]):
            return "the pool is too large for one program to hold"
        return None

    def run(self, call: Call) -> tuple[Carry, Tensor, Tensor]:
        return super().run(call._replace(step=call.step._replace(access=triton_access)))


def _device_suits(device: torch.device) -> bool:
    if device.type != "cuda":
        return device.type == "cpu" and os.environ.get("TRITON_INTERPRET") == "1"
    return torch.version.hip is None and torch.cuda.get_device_properties(device).major >= 8
