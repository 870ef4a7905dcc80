import os
import subprocess
import sys

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from memmods import PerEntityMemory, SharedAddressedMemory
from memmods.ops import dispatch
from memmods.ops.access import Bank, access
from memmods.ops.fused import build, launch
from memmods.ops.fused.sequence import fused_access
from memmods.ops.heads import Rules, head_widths
from tests.memory.cases import assert_same, each_kind, gradients, relative_error

pytestmark = pytest.mark.skipif(not build.INSTALLED, reason="needs numba")


def kernels_used(layer, x, **flags):
    used = set()
    with pytest.MonkeyPatch.context() as patch:
        for name in "access", "unroll":
            kernel = getattr(dispatch, f"fused_{name}")
            patch.setattr(
                dispatch, f"fused_{name}", lambda *a, n=name, k=kernel: used.add(n) or k(*a)
            )
        layer(x, **flags)
    return used


@settings(max_examples=60)
@given(
    sizes=st.tuples(st.integers(1, 3), st.integers(1, 9), st.integers(1, 70), st.integers(1, 21)),
    rules=st.builds(
        Rules,
        st.integers(1, 3),
        st.sampled_from(["allocating", "paper"]),
        st.booleans(),
        st.booleans(),
    ),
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
    monkeypatch.setattr(launch, "THREAD_WORK", 1)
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
    assert kernels_used(layer, x) == kernels_used(SharedAddressedMemory(4, 8), x) == {"unroll"}
    assert kernels_used(layer, x, reset=x[..., 0] > 0) == {"access"}
    assert kernels_used(PerEntityMemory(4, 8, controller=None), x) == {"access"}
    assert kernels_used(PerEntityMemory(4, 8, addressing="paper"), x) == {"unroll"}
    assert not kernels_used(PerEntityMemory(4, 8).double(), x.double())
    monkeypatch.setenv("MEMMODS_KERNELS", "0")
    assert not kernels_used(layer, x)


def test_without_numba_the_reference_runs(monkeypatch):
    monkeypatch.setattr(dispatch, "INSTALLED", False)
    layer, x = PerEntityMemory(4, 8), torch.randn(2, 3, 4)
    assert not kernels_used(layer, x)
    assert_same(layer(x)[0], layer.double()(x.double())[0].float())


def test_importing_the_package_leaves_numba_alone():
    code = "import sys, memmods; assert 'numba' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_only_a_long_job_waits_for_a_first_compilation(monkeypatch):
    monkeypatch.delenv("MEMMODS_KERNELS")
    monkeypatch.setattr(build, "_on_disk", lambda name: False)
    monkeypatch.setattr(build, "_forgone", 0)
    layer = PerEntityMemory(4, 8)
    assert not kernels_used(layer, torch.randn(8, 100, 4))
    with torch.no_grad():
        assert kernels_used(layer, torch.randn(1, 30_000, 4))
    assert kernels_used(layer, torch.randn(1, 1, 4))


def test_a_kernel_is_found_on_disk_once_it_has_been_compiled(tmp_path):
    PerEntityMemory(4, 8)(torch.randn(1, 1, 4))
    code = "from memmods.ops.fused.build import repays; print(repays('forward', 1))"
    for more, answer in ({}, "True"), ({"NUMBA_CACHE_DIR": str(tmp_path)}, "False"):
        printed = subprocess.check_output([sys.executable, "-c", code], env=os.environ | more)
        assert printed.decode().strip() == answer
