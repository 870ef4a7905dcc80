"""Whether a step can run the Triton kernels."""

import os
from importlib.util import find_spec

import torch

from memmods.ops.access import Bank
from memmods.ops.kernels.form import fits
from memmods.ops.modes import needs_plain_ops

INSTALLED = find_spec("triton") is not None


def triton_applies(bank: Bank) -> bool:
    """Whether the kernels are switched on, and can step this bank here and now."""
    _, slots, size = bank.pool.shape
    return (
        os.environ.get("MEMMODS_TRITON") == "1"
        and INSTALLED
        and not needs_plain_ops()
        and _device_suits(bank.pool.device)
        and bank.pool.dtype == torch.float32
        and bank.write_weights.numel() > 0
        and fits(slots, size)
    )


def _device_suits(device: torch.device) -> bool:
    if device.type != "cuda":
        return device.type == "cpu" and os.environ.get("TRITON_INTERPRET") == "1"
    return torch.version.hip is None and torch.cuda.get_device_properties(device).major >= 8
