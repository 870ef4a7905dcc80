import pytest
import torch
from torch.nn.functional import elu_

from memmods.backends import linear as ours
from tests.memory.cases import gradients, relative_error

pytestmark = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")


@pytest.fixture(autouse=True)
def _always(monkeypatch):
    monkeypatch.setattr(ours, "WIDE_VECTORS", True)
    monkeypatch.setattr(ours, "LEAST_WORK", 1)


@pytest.mark.parametrize(("inputs", "outputs"), [(3, 5), (70, 65), (65, 130), (1, 1)])
@pytest.mark.parametrize("rows", [(1,), (7, 3), (2, 1, 5, 4)])
@pytest.mark.parametrize("biased", [False, True])
def test_it_matches_pytorch_in_two_derivatives(inputs, outputs, rows, biased):
    parts = torch.randn(inputs, *rows), torch.randn(outputs, 2 * inputs), torch.randn(2 * outputs)

    def results(function, dtype):
        x, weight, bias = leaves = [part.to(dtype).requires_grad_() for part in parts]
        leaves = leaves if biased else leaves[:2]
        y = function(x.movedim(0, -1), weight[:, inputs:], bias[::2] if biased else None)
        assert ("_Linear" in y.grad_fn.name()) == (function is ours.linear)
        first = torch.autograd.grad(elu_(y).square().sum(), leaves, create_graph=True)
        return y, *first, *gradients(first, leaves)

    expected = results(torch.nn.functional.linear, torch.float64)
    assert max(map(relative_error, results(ours.linear, torch.float32), expected)) < 1e-4


def test_autocast_and_vmap_get_the_plain_product():
    layer, x = ours.Linear(4, 3), torch.randn(5, 2, 4)
    with torch.autocast("cpu"):
        assert layer(x).dtype == torch.bfloat16
    torch.testing.assert_close(torch.vmap(layer)(x), x @ layer.weight.T + layer.bias)
