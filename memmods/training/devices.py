"""The devices and processes of a run, and their random numbers."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch
from torch import distributed


def local_device(device: torch.device | str) -> torch.device:
    """The device for this process. Under ``torchrun``, ``"cuda"`` becomes the GPU of its rank."""
    device = torch.device(device)
    if device.type != "cpu" and device.index is None and "LOCAL_RANK" in os.environ:
        return torch.device(device.type, int(os.environ["LOCAL_RANK"]))
    return device


def join_processes(device: torch.device) -> None:
    """Join the other processes of ``torchrun``, if there are any."""
    if "RANK" in os.environ and "MASTER_ADDR" in os.environ and not distributed.is_initialized():
        if device.type == "cuda":
            torch.cuda.set_device(device)
        distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")


def rank() -> int:
    """The number of this process, from 0."""
    return distributed.get_rank() if distributed.is_initialized() else 0


def processes() -> int:
    """How many processes share the run."""
    return distributed.get_world_size() if distributed.is_initialized() else 1


def from_first_process[Value](value: Value) -> Value:
    """The value that process 0 gives. Every process must call this."""
    values = [value]
    if processes() > 1:
        distributed.broadcast_object_list(values)
    return values[0]


def seed(number: int, *devices: torch.device) -> None:
    """Seed the CPU and these devices. ``torch.manual_seed`` would seed every other one too."""
    torch.default_generator.manual_seed(number)
    for device in _accelerators(devices):
        with torch.accelerator.device_index(device.index):
            torch.get_device_module(device).manual_seed(number)


@contextmanager
def own_random_state(*devices: torch.device) -> Iterator[None]:
    """Put the random state of the CPU and of these devices back afterwards."""
    with ExitStack() as stack:
        stack.enter_context(torch.random.fork_rng([], device_type="cpu"))
        for device in _accelerators(devices):
            stack.enter_context(torch.random.fork_rng([device], device_type=device.type))
        yield


def _accelerators(devices: tuple[torch.device, ...]) -> set[torch.device]:
    return {device for device in devices if device.type != "cpu"}
