"""Fused C++ kernels for the CPU, built on first use. Without a compiler the reference runs."""
