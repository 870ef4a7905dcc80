"""Serve one step: export it for any batch and entity count, save it, and run it in onnxruntime.

    python examples/serving.py --out runs/serving   # needs the `export` extra

A memory and a plain LSTM cell go the same way. Each runtime streams the same frames, feeding back
its own state, and its outputs and final state are compared with those of eager PyTorch.
"""

import argparse
import time
from collections.abc import Callable
from itertools import product
from pathlib import Path

import onnxruntime
import torch
from _memory_tasks import count
from tabulate import tabulate
from torch import Tensor, nn

from memmods import MemoryState, SharedAddressedMemory

FEATURES, WIDTH = 32, 64
BATCH, ENTITIES = torch.export.Dim("batch"), torch.export.Dim("entities")
PER_ROW, PER_ENTITY = {0: BATCH}, {0: BATCH, 1: ENTITIES}
SHARED = "pool", "free", "age"  # the parts of the state that a row's entities have in common


class MemoryStep(nn.Module):
    """Takes and returns plain tensors, so that the saved program loads without memmods."""

    state_axes = tuple(PER_ROW if name in SHARED else PER_ENTITY for name in MemoryState._fields)

    def __init__(self) -> None:
        super().__init__()
        self.memory = SharedAddressedMemory(FEATURES, WIDTH)

    def start(self, batch: int, entities: int) -> tuple[Tensor, ...]:
        return tuple(self.memory.initial_state(batch, entities))

    def forward(self, x: Tensor, mask: Tensor, reset: Tensor, state: tuple) -> tuple:
        y, state = self.memory.step(x, MemoryState(*state), mask, reset)
        return y, *state


class CellStep(nn.Module):
    """An LSTM cell per entity, with the same masks and resets."""

    state_axes = (PER_ENTITY,) * 2

    def __init__(self) -> None:
        super().__init__()
        self.cell = nn.LSTMCell(FEATURES, WIDTH)

    def start(self, batch: int, entities: int) -> tuple[Tensor, ...]:
        return tuple(torch.zeros(batch, entities, WIDTH) for _ in range(2))

    def forward(self, x: Tensor, mask: Tensor, reset: Tensor, state: tuple) -> tuple:
        old = [part.masked_fill(reset[:, None, None], 0) for part in state]
        new = self.cell(x.flatten(0, 1), [part.flatten(0, 1) for part in old])
        hidden, cell = (
            n.view_as(o).where(mask[..., None], o) for n, o in zip(new, old, strict=True)
        )
        return hidden * mask[..., None], hidden, cell


def frame(batch: int, entities: int) -> tuple[Tensor, Tensor, Tensor]:
    """A random input, mask and reset."""
    x = torch.randn(batch, entities, FEATURES)
    return x, torch.rand(batch, entities) < 0.8, torch.rand(batch) < 0.05


def export(step: nn.Module, path: Path) -> dict[str, Callable]:
    """Write ``path`` as .pt2 and .onnx, and return the step as each runtime loads it."""
    example = (*frame(2, 3), step.start(2, 3))  # a size of 1 here would be fixed in the program
    axes = (PER_ENTITY, PER_ENTITY, PER_ROW, step.state_axes)
    program = torch.export.export(step.eval(), example, dynamic_shapes=axes)
    torch.export.save(program, pt2 := path.with_suffix(".pt2"))
    torch.onnx.export(program, f=(onnx := path.with_suffix(".onnx")), verbose=False)

    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(onnx, settings, ["CPUExecutionProvider"])
    names = [node.name for node in session.get_inputs()]

    def in_onnxruntime(x: Tensor, mask: Tensor, reset: Tensor, state: tuple) -> list[Tensor]:
        arrays = (tensor.numpy() for tensor in (x, mask, reset, *state))
        return list(map(torch.from_numpy, session.run(None, dict(zip(names, arrays, strict=True)))))

    return {"eager": step, "export": torch.export.load(pt2).module(), "ONNX": in_onnxruntime}


@torch.no_grad()
def stream(run: Callable, frames: list[tuple], state: tuple) -> tuple[Tensor, int]:
    """Every output and the last state as one vector, and the CPU microseconds of a step."""
    run(*frames[0], state)  # warm up
    outputs, start = [], time.process_time()
    for inputs in frames:
        y, *rest = run(*inputs, state)
        state = tuple(rest)
        outputs.append(y)
    microseconds = round(1e6 * (time.process_time() - start) / len(frames))
    return torch.cat([tensor.flatten() for tensor in (*outputs, *state)]), microseconds


def main(argv: list[str] | None = None) -> list[dict]:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2], help="of the frames")
    parser.add_argument("--steps", type=count, default=100, help="frames in a stream")
    parser.add_argument("--out", type=Path, default=Path("runs/serving"))
    options, rows = parser.parse_args(argv), []
    options.out.mkdir(parents=True, exist_ok=True)
    torch.set_num_threads(1)
    torch.manual_seed(0)
    steps = {"memory": MemoryStep(), "lstm": CellStep()}
    runtimes = {kind: export(step, options.out / kind) for kind, step in steps.items()}

    for shape, seed, kind in product([(1, 1), (32, 8)], options.seeds, steps):
        torch.manual_seed(seed)
        frames = [frame(*shape) for _ in range(options.steps)]
        row, numbers = {"batch, entities": shape, "seed": seed, "model": kind}, {}
        for name, run in runtimes[kind].items():
            numbers[name], row[f"{name} µs"] = stream(run, frames, steps[kind].start(*shape))
        for name in ("export", "ONNX"):
            row[f"{name} error"] = (numbers[name] - numbers["eager"]).abs().max().item()
        rows.append(row)
    return rows


if __name__ == "__main__":
    print(tabulate(main(), "keys", "github", floatfmt=".1e"))
