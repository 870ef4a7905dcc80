"""Which backend runs a call, and what it tells the user."""

import pytest
import torch
from torch import nn

from memmods import PerEntityMemory
from memmods.backends import cpu
from memmods.backends.cpu import autograd
from memmods.ops import AllocatingAddressing
from tests.memory.cases import assert_same, each_kind

pytestmark = pytest.mark.skipif(not cpu.INSTALLED, reason="needs numba")

X = torch.randn(2, 3, 4, generator=torch.Generator().manual_seed(0))


class NeverErasing(AllocatingAddressing):
    def forward(self, heads, state, writers):
        addresses = super().forward(heads, state, writers)
        return addresses._replace(erase=0 * addresses.erase)


@pytest.fixture
def launches(monkeypatch):
    """The name of each kernel launched."""
    names, launch = [], autograd.launch
    monkeypatch.setattr(autograd, "launch", lambda *a: names.append(a[0]) or launch(*a))
    return names


@each_kind
@pytest.mark.parametrize(
    ("options", "flags", "backend", "reason"),
    [
        ({}, {}, "numba sequence", "no kernel for PriorityAddressing"),
        ({"addressing": "paper"}, {"mask": X[..., 0] > 0}, "numba sequence", "MEMMODS_TRITON=1"),
        ({"addressing": AllocatingAddressing(False)}, {}, "numba sequence", "MEMMODS_TRITON=1"),
        ({}, {"reset": X[..., 0] > 0}, "numba sequence", "no kernel"),
        ({"controller": None}, {}, "numba sequence", "no kernel"),
        ({"initial_pool": "random"}, {"reset": X[..., 0] > 0}, "numba step", "each reset"),
        ({"controller": nn.GRUCell(20, 8)}, {}, "numba step", "needs the built-in LSTM or GRU"),
        ({"dtype": torch.float64}, {}, "reference", "float32"),
        ({"addressing": NeverErasing()}, {}, "reference", "no kernel for NeverErasing"),
    ],
)
def test_explain_names_the_backend_that_runs(kind, options, flags, backend, reason, launches):
    layer, x = kind(4, 8, **options), X.to(options.get("dtype"))
    selection = layer.explain(x, **flags)
    reasons = [why for name, why in selection.declined.items() if name != "compiled step"]
    assert selection.backend == backend and reason in reasons[-1]
    assert not launches
    layer(x, **flags)
    assert len(launches) == {"numba sequence": 1, "numba step": 3, "reference": 0}[backend]


def test_a_subclass_of_a_rule_never_gets_its_parents_kernel():
    changed, parent = (
        PerEntityMemory(4, 8, addressing=NeverErasing()),
        PerEntityMemory(4, 8, addressing="allocating"),
    )
    parent.load_state_dict(changed.state_dict())
    pool = changed(X)[1].pool
    assert not torch.allclose(pool, parent(X)[1].pool, atol=1e-2)
    assert_same(pool, changed.double()(X.double())[1].pool.float())


@pytest.mark.parametrize("cause", ["MEMMODS_KERNELS=0", "not installed"])
def test_without_kernels_the_reference_gives_the_same(cause, monkeypatch, launches):
    layer = PerEntityMemory(4, 8)
    expected = layer(X)
    if cause == "not installed":
        monkeypatch.setattr(cpu, "INSTALLED", False)
    else:
        monkeypatch.setenv("MEMMODS_KERNELS", "0")
    assert_same(layer(X), expected)
    assert launches == ["forward"] and cause in str(layer.explain(X))
