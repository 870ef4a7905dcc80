"""Repeated work as one CUDA graph. Off unless ``MEMMODS_CUDA_GRAPHS=1``."""

import os
from collections import Counter
from collections.abc import Callable, Hashable
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

from memmods.backends.modes import map_tensors, transformed, unreadable

Result = TypeVar("Result")

GRAPH_DEVICE = "cuda"

WARM_UP = 3
"""Eager calls before a capture, in which libraries compile and allocate."""

MOST_GRAPHS = 8
"""For one module, as each graph keeps its activations. Further shapes run eagerly."""


def wants_graphs(device: torch.device) -> bool:
    """Whether work on this device should be captured."""
    return device.type == GRAPH_DEVICE and os.environ.get("MEMMODS_CUDA_GRAPHS") == "1"


class Graphs:
    """The graphs of one module. They hold the addresses of its weights, and not their values."""

    def __init__(self, addresses: list[int]) -> None:
        self.addresses = addresses
        self.calls: Counter[Hashable] = Counter()
        self.captured: dict[Hashable, tuple[Any, list[Tensor | None], Any]] = {}

    def run(self, key: Hashable, function: Callable[..., Result], tensors: Any) -> Result:
        if key not in self.captured:
            if len(self.captured) == MOST_GRAPHS:
                return function(*tensors)
            self.calls[key] += 1
            with unreadable():  # in the warm-up too, so that it takes the same path
                if self.calls[key] <= WARM_UP:
                    return function(*tensors)
                graph, inputs = torch.cuda.CUDAGraph(), _cloned(list(tensors))
                with torch.cuda.graph(graph):
                    self.captured[key] = graph, inputs, function(*inputs)
        graph, inputs, outputs = self.captured[key]
        for place, tensor in zip(inputs, tensors, strict=True):
            if place is not None:
                place.copy_(tensor)
        graph.replay()
        return _cloned(outputs)


_GRAPHS: WeakKeyDictionary[nn.Module, Graphs] = WeakKeyDictionary()


def replayed(
    module: nn.Module, key: Hashable, function: Callable[..., Result], *tensors: Tensor | None
) -> Result:
    """``function(*tensors)``, as a graph once it has been called a few times with these shapes.

    Beside ``tensors``, it may depend only on the weights and buffers of ``module`` and on what
    ``key`` names. It may not read a tensor's value in Python, and its result has no gradient.
    """
    first: Any = tensors[0]
    if not wants_graphs(first.device) or transformed():
        return function(*tensors)
    addresses = [x.data_ptr() for x in (*module.parameters(), *module.buffers())]
    if module not in _GRAPHS or _GRAPHS[module].addresses != addresses:
        _GRAPHS[module] = Graphs(addresses)
    kind = first.device.type
    modes = torch.is_inference_mode_enabled(), torch.is_autocast_enabled(kind)
    shapes = [x if x is None else (x.shape, x.dtype) for x in tensors]
    with torch.autocast(kind, enabled=modes[1], cache_enabled=False):
        return _GRAPHS[module].run((key, *modes, *shapes), function, tensors)


def forget_graphs(module: nn.Module) -> None:
    """Free the memory that the graphs of ``module`` hold."""
    _GRAPHS.pop(module, None)


def _cloned(tensors: Any) -> Any:
    return map_tensors(lambda x: x.detach().clone(), tensors)
