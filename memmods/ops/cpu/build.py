"""Compile the kernels once per machine, which takes a second or two, and load them."""

import ctypes
import functools
import hashlib
import os
import platform
import shutil
import subprocess
import tempfile
import warnings
from pathlib import Path

import torch

from memmods.ops.access import GAIN
from memmods.ops.addressing import NORM_FLOOR, WEIGHT_FLOOR

SOURCE = Path(__file__).with_name("kernels.cpp")


@functools.cache
def library() -> ctypes.CDLL | None:
    """The kernels, or None where there is no compiler or it fails."""
    compiler = shutil.which(os.environ.get("CXX", "c++"))
    if compiler is None or os.name != "posix":
        return None
    command = [compiler, *_flags()]
    sources = [path.read_text() for path in (SOURCE, *sorted(SOURCE.parent.glob("*.h")))]
    key = repr([command, sources, platform.machine(), platform.libc_ver()])
    name = hashlib.sha256(key.encode()).hexdigest()[:24] + ".so"
    try:
        try:
            cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
            return _load(command, cache / "memmods" / "kernels" / name)
        except (OSError, RuntimeError):  # no usable cache: build for this process alone
            with tempfile.TemporaryDirectory() as folder:
                return _load(command, Path(folder) / name)
    except (OSError, subprocess.CalledProcessError) as error:
        warnings.warn(
            f"could not build the memory layers' CPU kernels with {compiler}, so the slower "
            "reference runs; point CXX at GCC or Clang, or set MEMMODS_KERNELS=0 to stop trying. "
            f"{getattr(error, 'stderr', None) or error}",
            stacklevel=2,
        )
        return None


def _flags() -> list[str]:
    flags = ["-std=c++17", "-O3", "-fno-math-errno", "-fno-strict-aliasing", "-shared", "-fPIC"]
    if torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512"):
        flags += ["-mavx2", "-mfma"]
    constants = {"GAIN": GAIN, "NORM_FLOOR": NORM_FLOOR, "WEIGHT_FLOOR": WEIGHT_FLOOR}
    return flags + [f"-D{name}={value!r}f" for name, value in constants.items()]


def _load(command: list[str], target: Path) -> ctypes.CDLL:
    if not target.exists():
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=target.parent) as folder:
            built = Path(folder) / target.name
            command = [*command, str(SOURCE), "-o", str(built)]
            # Only on Linux is the compiler's OpenMP runtime safe beside PyTorch's.
            threaded = platform.system() == "Linux"
            if (
                not threaded
                or subprocess.run([*command, "-fopenmp"], capture_output=True).returncode
            ):
                subprocess.run(command, capture_output=True, text=True, check=True)
            built.replace(target)  # in one move, as other processes may be building too
    return ctypes.CDLL(str(target))
