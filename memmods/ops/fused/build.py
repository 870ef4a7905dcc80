"""Compile a kernel once per machine, and not before a job has shown that it will repay the wait."""

import functools
import hashlib
from importlib.util import find_spec
from pathlib import Path
from typing import Any

INSTALLED = find_spec("numba") is not None

PATIENCE = 10_000
"""The work, in milliseconds that a kernel would have saved, after which it is compiled."""

_forgone = 0.0


def repays(name: str, work: float) -> bool:
    """Whether the kernel is on disk, or this call brings the process's work past ``PATIENCE``."""
    global _forgone
    _forgone += work
    return _forgone > PATIENCE or _on_disk(name)


def expect_long_job() -> None:
    """Use the kernels from the next call on, whether or not they have been compiled before."""
    global _forgone
    _forgone = float("inf")


@functools.cache
def _on_disk(name: str) -> bool:
    kernel = compiled(name)
    folder = kernel.stats.cache_path
    return folder is not None and any(Path(folder).glob(f"*{kernel.py_func.__qualname__}*.nbc"))


@functools.cache
def compiled(name: str) -> Any:
    """The function of ``loops`` with this name, which Numba compiles or loads at its first call."""
    import numba

    from memmods.ops.fused import loops

    # Numba names its cache after the function, and watches only the file that defines it.
    function: Any = getattr(loops, name)
    folder = Path(__file__).parent
    sources = [*sorted(folder.glob("*.py")), *sorted(folder.parent.glob("a*.py"))]
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()
    function.__qualname__ = f"{name}_{digest[:16]}"
    options: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    try:
        return numba.njit(function, cache=True, **options)
    except RuntimeError:  # no folder can be written to
        return numba.njit(function, **options)
