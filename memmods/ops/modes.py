"""What PyTorch is doing around a call, which decides whether a shortcut is safe."""

import torch
from torch import Tensor
from torch.autograd import forward_ad


def autocasting(x: Tensor) -> bool:
    """Whether autocast is on for the device of ``x``."""
    return not x.is_meta and torch.is_autocast_enabled(x.device.type)


def needs_plain_ops() -> bool:
    """Whether export, a tracer, ``torch.func`` or forward-mode AD rules out even a custom op."""
    return (
        torch.compiler.is_exporting()
        or torch.jit.is_tracing()
        or torch._C._are_functorch_transforms_active()
        or forward_ad._current_level >= 0
    )


def transformed() -> bool:
    """Whether one of those, ``torch.compile`` or a dispatch mode must see every op."""
    return (
        torch.compiler.is_compiling()
        or needs_plain_ops()
        or torch._C._len_torch_dispatch_stack() > 0
    )
