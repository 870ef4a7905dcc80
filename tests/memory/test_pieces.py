import pytest
import torch
from torch.func import functional_call

from benchmarks.timing import peak_memory
from memmods import SharedAddressedMemory
from memmods.memory import pieces
from tests.memory.cases import assert_same, each_form, each_kind, gradients, small


def shrink_budgets(monkeypatch, to=1):
    monkeypatch.setattr(pieces, "TRAINING_BUDGET", to)
    monkeypatch.setattr(pieces, "PIECE_BUDGET", to)


@each_kind
@each_form
@pytest.mark.parametrize("restarts", [False, True])
def test_recomputation_changes_no_result(kind, form, restarts, monkeypatch):
    layer = small(kind, initial_pool="random" if restarts else "fixed", **form)
    x = torch.randn(2, 17, 3, 3, requires_grad=True)
    flags = torch.rand(2, 17, 3) < 0.8, (torch.rand(2, 17) < 0.2) if restarts else None
    swapped = {name: (1.1 * w).detach().requires_grad_() for name, w in layer.named_parameters()}

    def results():
        torch.manual_seed(1)
        y, state = functional_call(layer, swapped, (x, None, *flags))
        with torch.no_grad():
            inference = layer(x, None, *flags), layer.trace(x, None, *flags)
        return y, state, inference, gradients([y, state.pool], [x, *swapped.values()])

    expected = results()
    shrink_budgets(monkeypatch)
    assert_same(results(), expected)


def test_recomputation_and_inference_in_pieces_hold_far_less(monkeypatch):
    layer, x = SharedAddressedMemory(3, 16, output_size=1), torch.randn(1, 200, 50, 3)
    jobs = (lambda: layer(x)[0].sum().backward()), torch.no_grad()(lambda: layer(x))
    whole = [peak_memory(job) for job in jobs]
    shrink_budgets(monkeypatch, 2**20)
    for job, before in zip(jobs, whole, strict=True):
        assert peak_memory(job) < before / 4
