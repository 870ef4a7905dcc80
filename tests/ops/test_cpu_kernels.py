import shutil

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from memmods import PerEntityMemory, SharedAddressedMemory
from memmods.ops.access import Bank, access
from memmods.ops.cpu import build
from memmods.ops.cpu.step import fused_access
from memmods.ops.heads import Rules, head_widths
from tests.memory.cases import assert_same, each_kind, gradients, relative_error

pytestmark = pytest.mark.skipif(shutil.which("c++") is None, reason="needs a C++ compiler")


def kernels_used(layer, x, **flags):
    with torch.profiler.profile() as profiler:
        layer(x, **flags)
    return {event.name for event in profiler.events()} & {"_Step", "_Sequence"}


@pytest.fixture
def rebuilt(monkeypatch, tmp_path):
    """Forget the loaded kernels, and build into an empty cache."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    build.library.cache_clear()
    yield
    build.library.cache_clear()


@settings(max_examples=60)
@given(
    sizes=st.tuples(st.integers(1, 3), st.integers(1, 9), st.integers(1, 70), st.integers(1, 21)),
    rules=st.builds(Rules, st.integers(1, 3), st.just("allocating"), st.booleans(), st.booleans()),
    masked=st.booleans(),
)
def test_a_step_matches_the_reference_in_every_output_and_gradient(sizes, rules, masked):
    torch.manual_seed(sum(sizes))
    (pools, writers, slots, size), heads = sizes, rules.read_heads
    inputs = [
        torch.randn(pools, size, slots).mT,  # not contiguous
        (torch.rand(pools, 1, slots) - 0.2).relu(),
        torch.randn(pools, writers, heads * size),
        torch.randn(pools, writers, heads, slots).softmax(-1),
        torch.randn(pools, writers, slots).softmax(-1),
        torch.randn(pools, writers, sum(head_widths(rules, size).values())),
    ]
    present = torch.rand(pools, writers, 1) < 0.6 if masked else None

    def results(step, dtype):
        leaves = [part.to(dtype).requires_grad_() for part in inputs]
        bank = step(Bank(*leaves[:5]), leaves[5], present, rules)
        return *bank, *gradients(bank, leaves)

    expected = results(lambda *arguments: access(*arguments)[0], torch.float64)
    assert max(map(relative_error, results(fused_access, torch.float32), expected)) < 5e-4


@each_kind
@pytest.mark.parametrize("controller", ["lstm", "gru"])
@pytest.mark.parametrize(("batch", "entities", "hidden"), [(11, 5, 19), (1, 103, 32), (1, 1, 1)])
def test_a_sequence_matches_the_reference_on_any_threads(
    kind, controller, batch, entities, hidden, monkeypatch
):
    layer = kind(3, hidden, slots=13, slot_size=5, read_heads=2, controller=controller)
    x = torch.randn(batch, 5, entities, 3, requires_grad=True)
    mask = torch.rand(batch, 5, entities) < 0.8

    def results():
        y, state = layer(x, layer(x)[1], mask)
        with torch.no_grad():
            inference, last = layer(x, mask=mask)
        return y, *state, inference, *last, *gradients([y, *state], [x, *layer.parameters()])

    alone = results()
    torch.set_num_threads(3)
    try:
        threaded = results()
    finally:
        torch.set_num_threads(1)
    monkeypatch.setenv("MEMMODS_KERNELS", "0")
    expected = results()
    for actual in alone, threaded:
        assert max(map(relative_error, actual, expected)) < 5e-4


def test_which_calls_reach_a_kernel(monkeypatch):
    x, layer = torch.randn(2, 3, 4), PerEntityMemory(4, 8)
    assert kernels_used(layer, x) == kernels_used(SharedAddressedMemory(4, 8), x) == {"_Sequence"}
    assert kernels_used(layer, x, reset=x[..., 0] > 0) == {"_Step"}
    assert kernels_used(PerEntityMemory(4, 8, controller=None), x) == {"_Step"}
    assert not kernels_used(PerEntityMemory(4, 8, addressing="paper"), x)
    assert not kernels_used(PerEntityMemory(4, 8).double(), x.double())
    monkeypatch.setenv("MEMMODS_KERNELS", "0")
    assert not kernels_used(layer, x)


@pytest.mark.filterwarnings("error:could not build")
def test_without_a_compiler_the_reference_runs_quietly(rebuilt, monkeypatch, tmp_path):
    monkeypatch.setenv("CXX", str(tmp_path / "missing"))
    layer, x = PerEntityMemory(4, 8), torch.randn(2, 3, 4)
    assert not kernels_used(layer, x)
    assert_same(layer(x)[0], layer.double()(x.double())[0].float())


def test_a_failing_compiler_warns_and_the_reference_runs(rebuilt, monkeypatch):
    monkeypatch.setenv("CXX", "false")
    with pytest.warns(UserWarning, match="MEMMODS_KERNELS=0"):
        assert not kernels_used(PerEntityMemory(4, 8), torch.randn(2, 3, 4))


def test_the_kernels_build_where_the_cache_cannot_be_written(rebuilt, monkeypatch, tmp_path):
    (tmp_path / "memmods").write_text("a file in the way")
    assert kernels_used(PerEntityMemory(4, 8), torch.randn(2, 3, 4))
