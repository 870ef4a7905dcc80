"""Fused Numba kernels for the CPU. Without Numba the reference runs.

``sequence`` is the PyTorch side, and ``build`` imports Numba only when it is needed. ``loops``
holds the two kernels, built from ``access``, ``access_backward``, ``cells`` and ``matrix``.
Those are written in terms of two small Numba types, from ``lanes`` and ``views``.
"""
