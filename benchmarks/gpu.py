"""Everything that needs a GPU, in under ten minutes: the CUDA tests, and then the timings.

make gpu                      # writes runs/gpu.md
make gpu ARGS="--device cpu"  # a rehearsal

Each part is a process with a time limit, so that one which fails or hangs spoils no other. The
packages `dnc`, `fla` and `dnri` are timed if they can be imported. On an H100 or H200, `fla` needs
Triton 3.7.1 or later.
"""

import argparse
import os
import shlex
import subprocess
import sys
import time
from pathlib import Path

import torch

ROOT = Path(__file__).parents[1]
TESTS = "tests/backends/test_cuda.py tests/backends/test_graphs.py tests/test_devices.py"
MODELS = "benchmarks/models.py --shape particles --rounds 3 --no-memory"


def parts(device: str) -> list[tuple[str, dict[str, str], int]]:
    """Each command, its environment and its limit in seconds. The limits add up to 590."""
    on_gpu = device != "cpu"
    chunked = "benchmarks/long_sequences.py" + ("" if on_gpu else " --shapes 1 --rounds 1")
    backends = f"benchmarks/backends.py --rounds {5 if on_gpu else 1} --shape"
    graphs = {"MEMMODS_CUDA_GRAPHS": "1"}
    timings = [
        (chunked, {}, 30),
        *[(f"{chunked} --dtype bfloat16", graphs, 90)] * on_gpu,
        (f"{backends} 'per entity, particles'", {}, 110),
        (f"{backends} 'shared, particles'", {}, 110),
        (MODELS, {}, 30),
        *[(MODELS, graphs, 40), (MODELS, graphs | {"MEMMODS_COMPILE": "1"}, 80)] * on_gpu,
    ]
    tests = f"-m pytest -q --tb=short --show-capture=no -n {8 if on_gpu else 2} {TESTS}"
    return [(tests, {}, 100), *((f"{run} --device {device}", *rest) for run, *rest in timings)]


def run(command: str, switches: dict[str, str], limit: float) -> tuple[str, str]:
    """How the command ended, and what it printed until then."""
    environment = os.environ | switches | {"PYTHONUNBUFFERED": "1"}
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "timeout": limit}
    arguments = [sys.executable, *shlex.split(command)]
    try:
        done = subprocess.run(arguments, cwd=ROOT, env=environment, **options)
    except subprocess.TimeoutExpired as stopped:
        return "reached its limit", (stopped.stdout or b"").decode(errors="replace")
    return "failed" if done.returncode else "passed", done.stdout.decode(errors="replace")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--out", type=Path, default=Path("runs/gpu.md"))
    parser.add_argument("--only", default="", help="run the commands that hold this text")
    parser.add_argument("--patience", type=float, default=1, help="multiplies every limit")
    options = parser.parse_args()
    if options.device != "cpu" and not torch.cuda.is_available():
        parser.error("PyTorch finds no GPU; pass --device cpu for a rehearsal")
    name = "the CPU" if options.device == "cpu" else torch.cuda.get_device_name()
    options.out.parent.mkdir(parents=True, exist_ok=True)
    report, endings = f"# PyTorch {torch.__version__} on {name}\n", set()
    for command, switches, limit in parts(options.device):
        if options.only in command:
            start = time.monotonic()
            ending, output = run(command, switches, limit * options.patience)
            title = " ".join([*map("=".join, switches.items()), "python", command])
            section = f"\n## `{title}`\n\nIt {ending} after {time.monotonic() - start:.0f} s.\n\n"
            print(section + output, flush=True)
            options.out.write_text(report := report + section + output)
            endings.add(ending)
    sys.exit(endings != {"passed"})


if __name__ == "__main__":
    main()
