"""Fused Triton kernels for one memory step on a GPU, off unless ``MEMMODS_TRITON=1`` is set.

``choice`` says whether they apply, ``op`` makes them an operator, ``launch`` starts them and
``device`` holds their code. Triton is imported at the first launch.
"""
