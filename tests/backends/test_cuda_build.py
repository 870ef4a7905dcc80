"""The Triton kernels compile for an H100 with no GPU at hand, and the package needs no Triton."""

import os
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch

from memmods.backends.base import RuleOptions
from memmods.backends.cuda import launch

SHARED_MEMORY = 99 * 1024
"""Bytes that a program may use on the smallest GPU that the kernels are chosen for."""


@pytest.fixture
def built(monkeypatch):
    """Makes each launch stop after ``triton.compile`` for sm_90, and lists what was compiled."""
    triton = pytest.importorskip("triton")
    driver = SimpleNamespace(
        get_current_device=lambda: "absent H100",
        get_current_stream=lambda device: 0,
        get_current_target=lambda: triton.backends.compiler.GPUTarget("cuda", 90, 32),
    )
    kernels, run = [], triton.JITFunction.run

    def compile_only(self, *args, warmup, **options):
        kernels.append(run(self, *args, warmup=True, **options))

    monkeypatch.setattr("triton.runtime.jit.driver", SimpleNamespace(active=driver))
    monkeypatch.setattr(triton.JITFunction, "run", compile_only)
    return kernels


@pytest.mark.parametrize(
    ("writers", "slots", "size", "heads", "rules", "masked"),
    [
        (1, 32, 16, 1, RuleOptions("allocating", True, False), False),
        (930, 128, 16, 1, RuleOptions("allocating", True, True), True),
        (1, 13, 5, 2, RuleOptions("paper", False, False), True),
        (6, 21, 5, 2, RuleOptions("paper", True, True), False),
    ],
    ids=["per entity", "shared in tiles", "per entity, paper", "shared, paper"],
)
def test_kernels_compile_for_sm_90(built, writers, slots, size, heads, rules, masked):
    own = (writers, heads * size), (writers, heads, slots), (writers, slots)
    state = launch.KernelState(
        *(torch.empty(4, *shape) for shape in ((slots, size), (1, slots), *own))
    )
    interface = torch.empty(4, writers, rules.columns(size, heads)["width"])
    present = torch.ones(4, writers, 1, dtype=torch.bool) if masked else None
    new, sums = launch.forward(state, interface, present, rules)
    launch.backward(new, [*state, interface, sums], present, rules)
    joins = ["join_tiles"] if writers > 16 else []
    assert [kernel.name for kernel in built] == ["step_forward", *joins, "step_backward"]
    for kernel in built:
        assert ".target sm_90" in kernel.asm["ptx"]
        assert kernel.metadata.shared <= SHARED_MEMORY


def test_layers_run_without_triton_even_when_it_is_asked_for():
    script = (
        "import sys; sys.modules['triton'] = None; import torch, memmods;"
        "layer = memmods.PerEntityMemory(3, 4, addressing='paper');"
        "layer(torch.ones(1, 2, 3))[0].sum().backward()"
    )
    switches = {"MEMMODS_TRITON": "1", "TRITON_INTERPRET": "1"}
    subprocess.run([sys.executable, "-c", script], env=os.environ | switches, check=True)
