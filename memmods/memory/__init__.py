"""The two memory layers, their state and their traces."""

from memmods.memory.layers import PerEntityMemory, SharedAddressedMemory
from memmods.memory.state import MemoryState, MemoryTrace

__all__ = ["MemoryState", "MemoryTrace", "PerEntityMemory", "SharedAddressedMemory"]
