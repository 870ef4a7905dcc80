"""Fused Numba kernels for the CPU. Without Numba the reference runs.

``sequence`` is the PyTorch side, and imports Numba only when a kernel first runs. ``loops`` holds
the two kernels, which are built from ``access``, ``access_backward``, ``cells`` and ``matrix``.
Those are written in terms of two small Numba types, from ``lanes`` and ``views``.
"""
