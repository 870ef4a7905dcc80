"""Compile a kernel once per installation, and run it over a batch of pools."""

import contextlib
import functools
import hashlib
import sys
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from types import FunctionType
from typing import Any

import torch
from torch import Tensor

from memmods import ops
from memmods.backends.base import RuleOptions
from memmods.backends.cpu.config import WORK_ROWS, WORK_TABLES, WORK_VECTORS, Config, config_of
from memmods.backends.cpu.simd import LANES, PANEL, vectors
from memmods.backends.cpu.threads import in_parallel

GROUP_ROWS = 48
"""Rows that go through all steps together: enough for a good product, few enough to cache."""

THREAD_WORK = 1_000_000
"""Multiply-adds that repay the use of another thread."""


def state_shape(c: Config, writers: int) -> tuple[int, int, int]:
    """The shape of one pool's state, as the module ``state`` lays it out."""
    return c.pool_rows + writers * (c.heads + 1), vectors(c.slots), LANES


def step_scratch(c: Config, writers: int, width: int) -> tuple[list[Any], tuple[int, int, int]]:
    """The shapes of what one access works in, and of a state."""
    state = state_shape(c, writers)
    return [
        (WORK_TABLES, c.size, *state[1:]),
        (WORK_ROWS, *state[1:]),
        (WORK_VECTORS, (vectors(width) + 1) * LANES),
        (2, writers, c.size // 2),  # each writer's key and its gradient
        (4, writers),
    ], state


def launch(name: str, rule: RuleOptions, inputs: Sequence[Tensor], *rest: Sequence[Tensor]) -> None:
    """Run a kernel of ``loops``. All tensors are contiguous float32, and a carry comes last."""
    x, given, _, _, _, read_weight, hidden_weight, _, head_weight, _ = inputs
    pool, _, _, read_weights, *_ = rest[-1]
    (pools, writers, heads, slots), size = read_weights.shape, pool.shape[2]
    config, tensors = config_of(rule, slots, size, heads), (inputs, *rest)
    kernel = compiled(name, rule.name == "priority")
    work_shapes, state = step_scratch(config, writers, given.shape[2])
    group = min(pools, -(-GROUP_ROWS // writers))
    weights = [weight.shape for weight in (read_weight, hidden_weight, head_weight)]
    shapes = [
        *work_shapes,
        (group, *state),
        state,  # these three hold what a reset gives
        (group * writers, heads * size),
        (2, group * writers, hidden_weight.shape[1]),
        (2, group * writers, hidden_weight.shape[0]),
        *(
            (-(-columns // PANEL), inner, 2, LANES)
            for columns, inner in (w if name == "forward" else reversed(w) for w in weights)
        ),
    ]

    def run(start: int, stop: int) -> None:
        scratch = [x.new_empty(part) for part in shapes]
        call(kernel, tuple(config), start, stop, *map(_described, (scratch, *tensors)))

    work = x.shape[0] * x.shape[1] * (hidden_weight.numel() + 16 * slots * size)
    threads = max(1, min(torch.get_num_threads(), pools, work // THREAD_WORK))
    if threads == 1:
        return run(0, pools)
    bounds = [pools * thread // threads for thread in range(threads + 1)]
    in_parallel([functools.partial(run, *share) for share in pairwise(bounds)])


def call(kernel: Any, *arguments: Any) -> None:
    """Run a kernel with subnormal numbers flushed. Sharp addresses have many, and they are slow."""
    if not kernel.overloads:  # compile first: NumPy warns if it finds subnormals flushed
        kernel.compile(tuple(map(kernel.typeof_pyval, arguments)))
    flushing = sys.float_info.min / 2 == 0
    torch.set_flush_denormal(True)
    try:
        kernel(*arguments)
    finally:
        torch.set_flush_denormal(flushing)


def _described(tensors: Sequence[Tensor]) -> tuple[tuple[int, ...], ...]:
    """Contiguous float32 tensors, as ``simd.views`` takes them."""
    return tuple([(tensor.data_ptr(), *tensor.shape) for tensor in tensors])


@functools.cache
def compiled(name: str, priority: bool) -> Any:
    """The function of ``loops`` or ``frame`` with this name, for the priority rule or the others.

    Numba compiles or loads it at its first call.
    """
    import numba

    from memmods.backends.cpu import frame, loops
    from memmods.backends.cpu.cache import KernelCache
    from memmods.backends.cpu.priority import access, prepare
    from memmods.backends.cpu.priority_backward import access_backward

    rule = {"prepare": prepare, "access": access, "access_backward": access_backward}
    names = vars(frame if name == "frame" else loops)
    function = FunctionType(names[name].__code__, names | (rule if priority else {}))
    # Numba names its cache after the function, and watches only the file that defines it.
    function.__qualname__ = f"{name}_{priority:d}_{source_digest()}"
    kernel = numba.njit(function, nogil=True, error_model="numpy", no_cfunc_wrapper=True)
    with contextlib.suppress(RuntimeError):  # no folder can be written to
        kernel._cache = KernelCache(function)
    return kernel


def source_digest() -> str:
    """A hash of this package and of the reference, whose constants the kernels take in."""
    folders = Path(__file__).parent, Path(ops.__file__).parent
    sources = [path for folder in folders for path in sorted(folder.rglob("*.py"))]
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:16]
