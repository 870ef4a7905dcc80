"""CUDA graphs. Without a GPU, a recording of the operators stands in for one."""

import copy
import gc
import os
import weakref
from contextlib import contextmanager
from unittest.mock import patch

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.checkpoint import checkpoint

import memmods
from memmods.backends import cpu, graphs
from memmods.memory import graphed
from tests.memory.cases import assert_same, each_form, each_kind, gradients, small

aten = torch.ops.aten
NEEDS_HOST = {aten._local_scalar_dense, aten.nonzero, aten.masked_select, aten.equal}


class Recording(TorchDispatchMode):
    """As a CUDA graph, it repeats operators on the same memory, and refuses the host's values."""

    replays = 0

    def __init__(self):
        super().__init__()
        self.calls, self.undo = [], []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        kind, kwargs = operator.overloadpacket, kwargs or {}
        indices = args[1] if kind in (aten.index, aten.index_put, aten.index_put_) else ()
        by_flags = any(index is not None and index.dtype == torch.bool for index in indices)
        assert not (kind in NEEDS_HOST or by_flags or kind is aten.lift_fresh), operator
        for argument, value in zip(operator._schema.arguments, args, strict=False):
            if argument.alias_info and argument.alias_info.is_write:
                self.undo += [(x.data, x.detach().clone()) for x in tree_leaves(value)]
        result = operator(*args, **kwargs)
        # In inference mode, `reshape` and the like arrive whole, and may have made a copy.
        is_view = operator.is_view and not torch.is_inference_mode_enabled()
        if not is_view and torch.Tag.inplace_view not in operator.tags:
            self.calls.append((operator, args, kwargs, result))
        return result

    def pool(self):
        return None

    @torch.no_grad()
    def replay(self):
        Recording.replays += 1
        for operator, args, kwargs, result in self.calls:
            pairs = zip(tree_leaves(result), tree_leaves(operator(*args, **kwargs)), strict=True)
            for place, value in pairs:
                if isinstance(place, torch.Tensor) and not place.is_set_to(value):
                    place.data.copy_(value)


@contextmanager
def capture(recording, pool, stream, capture_error_mode):
    random = torch.get_rng_state()
    with recording:
        yield
    for place, value in reversed(recording.undo):  # a capture runs nothing
        place.copy_(value)
    torch.set_rng_state(random)


@pytest.fixture(params=["cpu", "cuda"])
def device(request, monkeypatch):
    if request.param == "cpu":
        monkeypatch.setattr(torch.cuda, "CUDAGraph", Recording)
        monkeypatch.setattr(torch.cuda, "graph", capture)
        monkeypatch.setattr(graphs, "GRAPH_DEVICE", "cpu")
        monkeypatch.setattr(graphed, "gpu_memory", lambda x: 2**33)
        monkeypatch.setattr(cpu, "INSTALLED", False)
        monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)
    elif not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    return request.param


def scenes():
    data = memmods.data.particles()[0][:8]
    x = data.x[:, :8].clone()
    x[::2, :3, 0] = torch.nan
    return x


def test_fit_replays_one_graph_and_takes_the_same_steps(device, monkeypatch):
    model, x, losses = memmods.MemDNRI(4, horizon=3, device=device), scenes(), []
    for setting in "01":
        monkeypatch.setenv("MEMMODS_CUDA_GRAPHS", setting)
        before, options = Recording.replays, {"steps": 7, "batch_size": 4, "validations": 1}
        losses.append(memmods.fit(copy.deepcopy(model), x, x, progress=False, **options).train)
    torch.testing.assert_close(*losses, rtol=2e-3, atol=1e-3)
    assert device == "cuda" or Recording.replays - before == 7 - graphs.WARM_UP


@pytest.mark.parametrize("recipe", ["default", "paper"])
def test_a_replayed_forecast_follows_its_input_and_the_weights(device, monkeypatch, recipe):
    model = memmods.MemDNRI(4, recipe=recipe, hidden_size=16, edge_size=16, device=device)
    x = scenes().to(device)
    model.calibrate(x)
    results = {"0": [], "1": []}
    for row in range(6):
        with torch.no_grad():
            for weight in model.parameters():
                weight += 0.01 * torch.randn_like(weight)
        for setting, found in results.items():
            monkeypatch.setenv("MEMMODS_CUDA_GRAPHS", setting)
            found.append(model.forecast(x[row : row + 2], steps=3))
    torch.testing.assert_close(*results.values(), rtol=1e-3, atol=1e-4)
    assert captured(model) == 1


def captured(module):
    return sum(len(each.captured) for each in graphs._GRAPHS.get(module, {}).values())


def assert_repeats_eager(work, layer, times=graphs.WARM_UP + 2):
    """``work`` gets new inputs and weights each time, and must give what it does without graphs."""
    for seed in range(times):
        with torch.no_grad():
            for weight in layer.parameters():
                weight += 0.02 * torch.randn_like(weight)
        results = []
        for setting in "01":
            torch.manual_seed(seed)
            with patch.dict(os.environ, MEMMODS_CUDA_GRAPHS=setting):
                results.append(work())
        assert_same(*results)


def sequence(device, steps=6):
    return torch.randn(2, steps, 2, 3, device=device, requires_grad=True)


@each_kind
@each_form
@pytest.mark.parametrize("flags", [(), ("mask",), ("mask", "reset")], ids=str)
def test_a_layer_trains_in_graphs_as_without(device, kind, form, flags):
    layer = small(kind, **form).to(device)

    def work():
        x, odds = sequence(device), {"mask": 0.7, "reset": 0.2}
        y, state = layer(x, **{f: torch.rand(2, 6, device=device) < odds[f] for f in flags})
        return y, state, gradients([y, state.pool, state.free], [x, *layer.parameters()])

    assert_repeats_eager(work, layer)
    assert captured(layer) == (2 if not form else 0 if "reset" in flags else 1)


@each_form
def test_calls_can_wait_for_their_backward_pass_and_take_it_twice(device, form):
    layer = small(memmods.PerEntityMemory, **form).to(device)

    def work():
        x, state, outputs = sequence(device), None, []
        for piece in x.split(2, 1):
            y, state = layer(piece, state)
            outputs.append(y)
        with torch.no_grad():
            layer(-x[:, :2])
        leaves = [x, *layer.parameters()]
        return [gradients(outputs[:n], leaves, retain_graph=True) for n in (3, 3, 1)]

    assert_repeats_eager(work, layer)
    assert captured(layer) == 3


@pytest.mark.parametrize("way", ["checkpoint", "second derivative", "inference", "autocast"])
def test_graphs_work_in_every_mode(device, way):
    layer = small(memmods.SharedAddressedMemory).to(device)

    def work():
        x = sequence(device, 2)
        if way == "inference":
            with torch.inference_mode():
                return layer(x, layer(x)[1])
        with torch.autocast(device, torch.bfloat16, enabled=way == "autocast"):
            y = (checkpoint(layer, x, use_reentrant=False) if way == "checkpoint" else layer(x))[0]
        if way == "second derivative":
            (y,) = gradients([y], [x], create_graph=True)
        return y, gradients([y], layer.parameters())

    assert_repeats_eager(work, layer)
    assert captured(layer) == 1


def test_a_few_graphs_serve_every_length(device, monkeypatch):
    monkeypatch.setattr(graphed, "LONGEST", 4)
    layer, lengths = small(memmods.PerEntityMemory).to(device), iter(sorted([*range(1, 12)] * 2))
    assert_repeats_eager(torch.no_grad()(lambda: layer(sequence(device, next(lengths)))), layer, 11)
    assert captured(layer) == 3


@pytest.mark.parametrize("change", ["hook", "option", "module"])
def test_a_change_after_the_capture_takes_effect(device, change):
    layer = small(memmods.SharedAddressedMemory).to(device)
    work = torch.no_grad()(lambda: layer(sequence(device, 4)))
    assert_repeats_eager(work, layer)
    if change == "hook":
        layer.heads.register_forward_hook(lambda module, x, y: -y)
    elif change == "option":
        layer.addressing.key_strength = False
    else:
        layer.merge[1] = torch.nn.ReLU()
    assert_repeats_eager(work, layer, 1)


def test_graphs_die_with_their_layer(device, monkeypatch):
    monkeypatch.setenv("MEMMODS_CUDA_GRAPHS", "1")
    layer = small(memmods.PerEntityMemory).to(device)
    for _ in range(graphs.WARM_UP + 1):
        layer(sequence(device, 1))[0].sum().backward()
    (each,) = graphs._GRAPHS[layer].values()
    (passes,) = map(weakref.ref, each.captured.values())
    del layer, each
    gc.collect()
    assert passes() is None
