"""CUDA graphs. Without a GPU, a recording of the operators stands in for one."""

import copy
from contextlib import contextmanager

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import memmods
from memmods.backends import graphs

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
        if not operator.is_view and torch.Tag.inplace_view not in operator.tags:
            self.calls.append((operator, args, kwargs, result))
        return result

    @torch.no_grad()
    def replay(self):
        Recording.replays += 1
        for operator, args, kwargs, result in self.calls:
            pairs = zip(tree_leaves(result), tree_leaves(operator(*args, **kwargs)), strict=True)
            for place, value in pairs:
                if place is not None:
                    place.data.copy_(value)


@contextmanager
def capture(recording):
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
    assert len(graphs._GRAPHS[model].captured) == 1
