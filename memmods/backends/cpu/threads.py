"""Run a kernel's shares of a batch on PyTorch's own threads.

After each operator those threads spin for some milliseconds, so a thread of ours would have to
fight one of them for its core.
"""

import ctypes
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

import torch

# The entry to an OpenMP parallel region. The runtime on Windows has none by this name.
_PARALLEL = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)
_Worker = ctypes.CFUNCTYPE(None, ctypes.c_void_p)


def in_parallel(jobs: Sequence[Callable[[], None]]) -> None:
    """Run every job, or raise. The jobs must release the interpreter's lock to gain anything."""
    waiting, finished, errors = iter(jobs), [], list[BaseException]()

    def work(_: object) -> None:
        try:
            for job in waiting:
                job()
                finished.append(job)
        except BaseException as error:  # which cannot pass through C
            errors.append(error)

    if _PARALLEL is None:
        with ThreadPoolExecutor(len(jobs)) as executor:
            list(executor.map(work, jobs))
    else:  # a team of another size would make OpenMP end or start threads
        _PARALLEL(_Worker(work), None, torch.get_num_threads(), 0)
    if errors or len(finished) < len(jobs):
        raise errors[0] if errors else KeyboardInterrupt
