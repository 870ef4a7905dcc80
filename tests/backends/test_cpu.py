import errno
import os
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import memmods
from memmods import PerEntityMemory
from memmods.backends import cpu
from memmods.backends.cpu import launch
from memmods.backends.cpu.autograd import fused_access
from memmods.ops import RULES, PoolState
from memmods.ops.access import access
from tests.memory.cases import each_kind, gradients, relative_error

pytestmark = pytest.mark.skipif(not cpu.INSTALLED, reason="needs numba")


@settings(max_examples=60)
@given(
    sizes=st.tuples(st.integers(1, 3), st.integers(1, 9), st.integers(1, 70), st.integers(1, 21)),
    heads=st.integers(1, 3),
    rule=st.sampled_from(list(RULES.values())),
    flags=st.tuples(st.booleans(), st.booleans(), st.booleans()),
)
def test_a_step_matches_the_reference_in_every_output_and_gradient(sizes, heads, rule, flags):
    torch.manual_seed(sum(sizes))
    (pools, writers, slots, size), (key_strength, normalise, masked) = sizes, flags
    addressing = rule(key_strength)
    size += rule.keeps_age  # a slot of the priority rule holds a key and a value
    inputs = [
        torch.randn(pools, size, slots).mT,  # not contiguous
        (torch.rand(pools, 1, slots) - 0.2).relu(),
        torch.randn(pools, writers, heads * size),
        torch.randn(pools, writers, heads, slots).softmax(-1),
        torch.randn(pools, writers, slots).softmax(-1),
        torch.randint(1, 300, (pools, 1, slots * rule.keeps_age)).float(),
        torch.randn(pools, writers, sum(addressing.widths(size, heads).values())),
    ]
    if rule.keeps_age:  # keys have unit length
        keys = inputs[0][..., : size // 2]
        keys /= keys.norm(dim=-1, keepdim=True)
    present = torch.rand(pools, writers, 1) < 0.6 if masked else None

    def results(step, dtype):
        leaves = [part.to(dtype).requires_grad_() for part in inputs]
        state, _ = step(PoolState(*leaves[:6]), leaves[6], present, addressing.to(dtype), normalise)
        return *state, *gradients(state, [*leaves, *addressing.parameters()])

    expected = results(access, torch.float64)
    assert max(map(relative_error, results(fused_access, torch.float32), expected)) < 5e-4


@each_kind
@pytest.mark.parametrize("controller", ["lstm", "gru", None])
@pytest.mark.parametrize("addressing", ["priority", "allocating"])
@pytest.mark.parametrize(("batch", "entities", "hidden"), [(11, 5, 19), (1, 103, 32), (1, 1, 1)])
def test_a_sequence_matches_the_reference_on_any_threads(
    kind, controller, addressing, batch, entities, hidden, monkeypatch
):
    layer = kind(
        3, hidden, slots=13, slot_size=5, read_heads=2, controller=controller, addressing=addressing
    )
    x = torch.randn(batch, 5, entities, 3, requires_grad=True)
    mask, reset = torch.rand(batch, 5, entities) < 0.8, torch.rand(batch, 5) < 0.2

    def results():
        y, state = layer(x, layer(x)[1], mask, reset)
        with torch.no_grad():
            inference, last = layer(x, mask=mask)
        return y, *state, inference, *last, *gradients([y, *state], [x, *layer.parameters()])

    assert layer.explain(x, mask=mask).backend == "numba sequence"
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


def test_importing_the_package_leaves_numba_alone():
    code = "import sys, memmods; assert 'numba' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


def cached_function(folder):
    """A function under the kernels' cache, as a new process would find it."""
    import numba

    from memmods.backends.cpu.cache import KernelCache

    if not (source := folder / "source.py").exists():
        source.write_text("def triple(x):\n    return 3 * x\n")
    function = runpy.run_path(str(source), run_name="builtins")["triple"]
    kernel = numba.njit(function)
    kernel._cache = KernelCache(function)
    return kernel


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
@pytest.mark.parametrize("damage", ["empty", "cut", "zeroed"])
def test_a_damaged_cache_is_compiled_again(tmp_path, caplog, suffix, damage):
    assert cached_function(tmp_path)(1) == 3
    (path,) = tmp_path.rglob(f"*.{suffix}")
    whole, half = path.read_bytes(), path.stat().st_size // 2
    zeroed = whole[:half] + bytes(40) + whole[half + 40 :]
    path.write_bytes({"empty": b"", "cut": whole[:half], "zeroed": zeroed}[damage])
    for announcements in 2, 2:  # the second finds it mended
        assert cached_function(tmp_path)(2) == 6
        assert caplog.text.count("compiling") == announcements


def test_a_full_disk_does_not_stop_a_compilation(tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "replace", full)
    assert cached_function(tmp_path)(2) == 6


def test_a_kernel_is_compiled_before_subnormals_are_flushed(monkeypatch):
    flushing = []

    def kernel(*_):
        flushing.append(sys.float_info.min / 2 == 0)

    kernel.overloads, kernel.compile, kernel.typeof_pyval = [], kernel, type
    monkeypatch.setattr(launch, "compiled", lambda *_: kernel)
    PerEntityMemory(4, 8)(torch.randn(1, 1, 4))
    assert flushing == [False, True] and sys.float_info.min / 2 > 0


@pytest.mark.parametrize("source", ["ops/pool.py", "backends/cpu/simd/rows.py"])
def test_a_change_to_any_source_renames_the_cache(source, monkeypatch):
    before, read = launch.source_digest(), Path.read_bytes
    edited = Path(memmods.__file__).parent / source
    monkeypatch.setattr(Path, "read_bytes", lambda path: read(path) + b"#" * (path == edited))
    assert launch.source_digest() != before
