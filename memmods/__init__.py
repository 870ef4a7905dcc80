"""External-memory layers and relational forecasters for PyTorch."""

from memmods.memory import MemoryState, MemoryTrace, PerEntityMemory, SharedAddressedMemory

__all__ = ["MemoryState", "MemoryTrace", "PerEntityMemory", "SharedAddressedMemory"]
