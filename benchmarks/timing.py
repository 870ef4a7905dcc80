"""Time rivals fairly on a busy machine: in one process, in turns, by the median of their ratios."""

import itertools
import os
import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import torch
from torch.profiler import ProfilerActivity, profile
from torch.utils._python_dispatch import TorchDispatchMode

Job = Callable[[], object]


@dataclass(frozen=True)
class Timing:
    """One candidate's first call and later calls, in seconds, and its peak memory in bytes."""

    first: float
    rounds: list[float]
    peak: int

    @property
    def median(self) -> float:
        return statistics.median(self.rounds)

    def over(self, other: "Timing") -> float:
        """How many times longer this takes than ``other``: the median over paired rounds."""
        return statistics.median(a / b for a, b in zip(self.rounds, other.rounds, strict=True))


def seconds(job: Job, device: str = "cpu", wall: bool = False) -> float:
    """The time of one call. On one thread it is CPU time, which other processes do not add to."""
    alone = not wall and device == "cpu" and torch.get_num_threads() == 1
    clock = time.process_time if alone else time.perf_counter
    finish = torch.get_device_module(device).synchronize
    finish()
    start = clock()
    job()
    finish()
    return clock() - start


def peak_memory(job: Job, device: str = "cpu") -> int:
    """The most bytes of tensors that one call holds at once, beyond what was held before it."""
    if device != "cpu":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        job()
        return torch.cuda.max_memory_allocated() - before
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # its log would break up the tables
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as profiler:
        job()
    events = [e for e in profiler.profiler.kineto_results.events() if e.name() == "[memory]"]
    events.sort(key=lambda event: event.start_ns())
    return max(itertools.accumulate((event.nbytes() for event in events), initial=0))


class _Counter(TorchDispatchMode):
    count = 0

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        self.count += not operator.is_view
        return operator(*args, **(kwargs or {}))


def count_operators(job: Job) -> int:
    """How many operators one call dispatches, views aside. On a GPU each is a launch."""
    with _Counter() as counter:
        job()
    return counter.count


def compare(
    jobs: Mapping[str, Job],
    rounds: int = 5,
    device: str = "cpu",
    warm_up: int = 1,
    memory: bool = True,
) -> dict[str, Timing]:
    """Call each job once cold, ``warm_up`` times untimed, and then ``rounds`` times in turns."""
    first = {name: seconds(job, device) for name, job in jobs.items()}
    for job in list(jobs.values()) * warm_up:
        job()
    times = [{name: seconds(job, device) for name, job in jobs.items()} for _ in range(rounds)]
    return {
        name: Timing(
            first[name], [turn[name] for turn in times], peak_memory(job, device) if memory else 0
        )
        for name, job in jobs.items()
    }
