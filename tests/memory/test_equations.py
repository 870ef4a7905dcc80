import copy
import math

import pytest
import torch
from torch.func import functional_call

from memmods import MemoryState, SharedAddressedMemory
from tests.memory.cases import each_kind, gradients, relative_error, small
from tests.memory.literal import literal


@each_kind
@pytest.mark.parametrize("addressing", ["allocating", "paper"])
@pytest.mark.parametrize(
    ("controller", "key_strength", "conflicts"),
    [("lstm", True, True), ("gru", False, True), (None, True, True), ("gru", True, False)],
)
def test_outputs_and_gradients_follow_the_equations(
    kind, addressing, controller, key_strength, conflicts
):
    rules = {
        "addressing": addressing,
        "key_strength": key_strength,
        "conflict_normalisation": conflicts,
    }
    layer = small(kind, slots=4, read_heads=2, controller=controller, **rules).double()
    x = torch.randn(1, 5, 3, 3, dtype=torch.float64)
    x[0, 3] *= 6  # beyond the limit on a query
    x.requires_grad_()
    mask = torch.rand(1, 5, 3) < 0.8
    outputs = literal(layer, x[0], mask[0], **rules)
    expected = *outputs, *gradients(outputs, [x, *layer.parameters()])

    for dtype, tolerance in (torch.float64, 1e-9), (torch.float32, 1e-4):
        cast = copy.deepcopy(layer).to(dtype)
        y, state = cast(x.to(dtype), mask=mask)
        outputs = y[0], state.pool[0]
        actual = *outputs, *gradients(outputs, [x, *cast.parameters()])
        assert max(map(relative_error, actual, expected)) < tolerance


@each_kind
@pytest.mark.parametrize("addressing", ["allocating", "paper"])
def test_gradcheck_of_input_state_and_weights(kind, addressing):
    layer = small(kind, addressing=addressing).double()
    x = torch.randn(2, 3, 2, 3, dtype=torch.float64)
    mask, reset = torch.rand(2, 3, 2) < 0.8, torch.rand(2, 3, 2) < 0.2
    names, weights = zip(*layer.named_parameters(), strict=True)

    def run(x, *rest):
        arguments = x, MemoryState(*rest[:7]), mask, reset
        y, state = functional_call(layer, dict(zip(names, rest[7:], strict=True)), arguments)
        return y, *(part for part in state if part.numel())

    inputs = [part.detach().clone().requires_grad_() for part in (x, *layer(x)[1], *weights)]
    assert torch.autograd.gradcheck(run, inputs, fast_mode=True)


def test_only_a_key_strength_lets_a_read_single_out_one_of_128_slots():
    def sharpest(key_strength):
        layer = SharedAddressedMemory(
            16, 8, controller=None, addressing="paper", key_strength=key_strength
        )
        x = torch.randn(16)
        state = layer.initial_state(1)
        key = layer.heads(x)[:16].detach()
        state.pool[:] = -key
        state.pool[0, 5] = key
        return layer.trace(x[None, None], state).read.max().item()

    assert sharpest(False) == pytest.approx(math.e / (math.e + 127 / math.e), rel=1e-3)
    assert sharpest(True) > 0.8
