"""Repeated work as a CUDA graph, which spares a GPU the wait for each small operator's launch.

It is off unless ``MEMMODS_CUDA_GRAPHS=1``.
"""

import os
import threading
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from functools import cache
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

from memmods.backends.modes import (
    built_in,
    kernels_are_off,
    map_tensors,
    readable,
    transformed,
    unreadable,
)

GRAPH_DEVICE = "cuda"

WARM_UP = 3
"""Calls of one kind before it is captured, as that takes longer than any of them."""

MOST_GRAPHS = 16
"""For one module, as each keeps a copy of its inputs and outputs. Further shapes run eagerly."""


def may_be_graphed(x: Tensor) -> bool:
    """Whether work on ``x`` may be captured now."""
    return (
        not transformed()
        and x.device.type == GRAPH_DEVICE
        and os.environ.get("MEMMODS_CUDA_GRAPHS") == "1"
        and not kernels_are_off()
        and x.numel() > 0
        and readable(x)  # or it is part of a larger graph
        and not torch.is_anomaly_enabled()
    )


class SharedMemory:
    """The working memory of one module's graphs, in which each replay overwrites the last.

    Attributes:
        holder: Stands for the call whose activations it now holds.
    """

    def __init__(self, device: torch.device) -> None:
        self.device, self.lock = device, threading.RLock()
        self.holder: object = None
        self.first: Any = None

    def capture[Result](self, function: Callable[[], Result]) -> tuple[Any, Result]:
        """The graph, and the tensors in which each replay will leave its result."""
        graph, pool = torch.cuda.CUDAGraph(), self.first and self.first.pool()
        with _capturing(graph, pool, self.device):
            result = function()
        self.first = self.first or graph
        return graph, result

    def replay(self, graph: Any, holder: object = None) -> None:
        graph.replay()
        self.holder = holder


class Graphs:
    """What has been captured for one module on one stream."""

    def __init__(self, device: torch.device) -> None:
        self.memory = SharedMemory(device)
        self.calls: Counter[Hashable] = Counter()
        self.captured: dict[Hashable, Any] = {}
        self.addresses: list[int] = []

    @property
    def open(self) -> bool:
        """Whether more may be captured. Threads that capture at once would spoil each other."""
        alone = threading.current_thread() is threading.main_thread()
        return alone and len(self.captured) < MOST_GRAPHS

    def find[Result](self, key: Hashable, capture: Callable[[], Result]) -> Result | None:
        """What ``capture`` returned for this key, once that has come up often enough."""
        if key not in self.captured and self.open:
            if len(self.calls) > 64 * MOST_GRAPHS:
                self.calls.clear()
            self.calls[key] += 1
            if self.calls[key] > WARM_UP:
                self.captured[key] = capture()
        return self.captured.get(key)


_GRAPHS: WeakKeyDictionary[nn.Module, dict[Hashable, Graphs]] = WeakKeyDictionary()


def graphs_of(module: nn.Module, device: torch.device) -> Graphs:
    """The graphs for the current stream, which last as long as the module."""
    by_stream, stream = _GRAPHS.setdefault(module, {}), _stream(device)
    return by_stream.get(stream) or by_stream.setdefault(stream, Graphs(device))


def forget_graphs(module: nn.Module) -> None:
    """Free the memory that the graphs of ``module`` and its parts hold."""
    for part in module.modules():
        _GRAPHS.pop(part, None)


def settings_of(tensors: Sequence[Tensor | None]) -> list[Hashable]:
    """All that a graph fixes beside its function: the shapes, and PyTorch's modes."""
    return [
        torch.is_inference_mode_enabled(),
        torch.is_autocast_enabled(GRAPH_DEVICE) and torch.get_autocast_dtype(GRAPH_DEVICE),
        torch.backends.cuda.matmul.fp32_precision,
        torch.are_deterministic_algorithms_enabled(),
        *(x if x is None else (x.shape, x.dtype) for x in tensors),
    ]


def replayed[Result](
    module: nn.Module, key: Hashable, function: Callable[..., Result], *tensors: Any
) -> Result:
    """``function(*tensors)``, as a graph once it has been called a few times with these shapes.

    Beside ``tensors``, it may depend only on the weights and buffers of ``module`` and on what
    ``key`` names. It may not read a tensor's value in Python, and its result has no gradient.
    """
    if not (may_be_graphed(tensors[0]) and built_in(module)):  # a replay would skip a user's code
        return function(*tensors)
    device = tensors[0].device
    addresses = [x.data_ptr() for x in (*module.parameters(), *module.buffers())]
    if graphs_of(module, device).addresses != addresses:  # a graph holds those, and not values
        forget_graphs(module)
    graphs = graphs_of(module, device)
    graphs.addresses, casting = addresses, torch.is_autocast_enabled(device.type)

    def capture() -> tuple[Any, ...]:
        inputs = cloned(tensors)
        return inputs, *graphs.memory.capture(lambda: function(*inputs))

    # A warm-up takes the same path as the capture.
    with unreadable(), torch.autocast(device.type, enabled=casting, cache_enabled=False):
        if not (found := graphs.find((key, *settings_of(tensors)), capture)):
            return function(*tensors)
    inputs, graph, outputs = found
    with graphs.memory.lock:
        for place, tensor in zip(inputs, tensors, strict=True):
            if place is not None:
                place.copy_(tensor)
        graphs.memory.replay(graph)
        return cloned(outputs)


def _capturing(graph: Any, pool: Any, device: torch.device) -> Any:
    side = _side_stream(_stream(device))
    return torch.cuda.graph(graph, pool, side, capture_error_mode="thread_local")


@cache
def _side_stream(stream: Any) -> Any:
    """Where to capture for ``stream``. Graphs captured on one stream share cuBLAS's workspace."""
    return stream and torch.cuda.Stream(stream.device)


def _stream(device: torch.device) -> Hashable:
    return torch.cuda.current_stream(device) if device.type == "cuda" else None


def cloned(tensors: Any) -> Any:
    """Copies that no replay overwrites, with no gradient."""
    return map_tensors(lambda x: x.detach().clone(), tensors)
