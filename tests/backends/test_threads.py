import threading

import pytest
import torch

from memmods.backends.cpu import threads


@pytest.fixture(autouse=True, params=["OpenMP", "a pool"])
def _two_threads(request, monkeypatch):
    if request.param == "a pool":
        monkeypatch.setattr(threads, "_PARALLEL", None)
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(1)


def test_jobs_run_at_the_same_time():
    meeting, arrived = threading.Barrier(2, timeout=20), []
    threads.in_parallel([lambda: arrived.append(meeting.wait())] * 2)
    assert sorted(arrived) == [0, 1]


def test_more_jobs_than_threads_each_run_once():
    done = []
    threads.in_parallel([lambda n=n: done.append(n) for n in range(7)])
    assert sorted(done) == list(range(7))


@pytest.mark.parametrize("error", [MemoryError, KeyboardInterrupt])
def test_an_error_in_a_job_reaches_the_caller(error):
    def fail():
        raise error("from the job")

    with pytest.raises(error, match="from the job"):
        threads.in_parallel([lambda: None, fail])
