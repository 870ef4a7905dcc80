"""External-memory layers and relational forecasters for PyTorch."""

from memmods import data
from memmods.memory import MemoryState, MemoryTrace, PerEntityMemory, SharedAddressedMemory
from memmods.models import DNRI, NRI, MemDNRI
from memmods.training import evaluate, fit, influence, load, save

__all__ = [
    "DNRI",
    "NRI",
    "MemDNRI",
    "MemoryState",
    "MemoryTrace",
    "PerEntityMemory",
    "SharedAddressedMemory",
    "data",
    "evaluate",
    "fit",
    "influence",
    "load",
    "save",
]
