"""What PyTorch is doing around a call, which decides whether a shortcut is safe."""

import torch
from torch import Tensor
from torch.autograd import forward_ad


def autocasting(x: Tensor) -> bool:
    """Whether autocast is on for the device of ``x``."""
    return not x.is_meta and torch.is_autocast_enabled(x.device.type)


def transformed() -> bool:
    """Whether compile, export, a tracer, ``torch.func`` or forward-mode AD must see every op."""
    return (
        torch.compiler.is_compiling()
        or torch.jit.is_tracing()
        or torch._C._are_functorch_transforms_active()
        or torch._C._len_torch_dispatch_stack() > 0
        or forward_ad._current_level >= 0
    )
