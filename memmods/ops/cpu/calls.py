"""Kept only for the import in ``memmods.ops.kernels.op``."""

from memmods.ops.fallback import reference_gradients

__all__ = ["reference_gradients"]
