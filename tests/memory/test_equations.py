import copy
import math

import pytest
import torch
from torch.func import functional_call

from memmods import MemoryState, SharedAddressedMemory
from memmods.ops import RULES
from tests.memory.cases import each_kind, gradients, relative_error, small
from tests.memory.literal import literal, run_pool
from tests.memory.literal_priority import run_priority_pool


@each_kind
@pytest.mark.parametrize("addressing", RULES)
@pytest.mark.parametrize(
    ("controller", "key_strength", "conflicts"),
    [("lstm", True, True), ("gru", False, True), (None, True, True), ("gru", True, False)],
)
def test_outputs_and_gradients_follow_the_equations(
    kind, addressing, controller, key_strength, conflicts
):
    assert_literal(kind, addressing, key_strength, conflicts, controller=controller)


@each_kind
@pytest.mark.parametrize(
    ("chunk_size", "key_strength", "conflicts"),
    [(1, True, True), (3, True, True), (4, False, False)],
)
def test_chunks_follow_the_same_equations(kind, chunk_size, key_strength, conflicts):
    assert_literal(kind, "priority", key_strength, conflicts, chunk_size=chunk_size)


def assert_literal(kind, addressing, key_strength, conflicts, **options):
    rules = {
        "addressing": addressing,
        "key_strength": key_strength,
        "conflict_normalisation": conflicts,
    }
    steps, run = (14, run_priority_pool) if addressing == "priority" else (5, run_pool)
    layer = small(kind, slots=4, read_heads=2, **options, **rules).double()
    x = torch.randn(1, steps, 3, 3, dtype=torch.float64)
    x[0, 3] *= 6  # beyond the limit on a query
    x.requires_grad_()
    mask = torch.rand(1, steps, 3) < 0.8
    outputs = literal(run, layer, x[0], mask[0], **rules)
    expected = *outputs, *gradients(outputs, [x, *layer.parameters()])

    exact = 1e-6 if addressing == "priority" else 1e-9  # Eq 14's floor leaves 2e-8 of a slot
    for dtype, tolerance in (torch.float64, exact), (torch.float32, 1e-4):
        cast = copy.deepcopy(layer).to(dtype)
        y, state = cast(x.to(dtype), mask=mask)
        outputs = y[0], state.pool[0]
        actual = *outputs, *gradients(outputs, [x, *cast.parameters()])
        assert max(map(relative_error, actual, expected)) < tolerance


@each_kind
@pytest.mark.parametrize("options", [*({"addressing": name} for name in RULES), {"chunk_size": 2}])
def test_gradcheck_of_input_state_and_weights(kind, options):
    layer = small(kind, **options).double()
    x = torch.randn(2, 7, 2, 3, dtype=torch.float64)
    mask, reset = torch.rand(2, 7, 2) < 0.8, torch.rand(2, 7, 2) < 0.2
    names, weights = zip(*layer.named_parameters(), strict=True)

    def run(x, *rest):
        arguments = x, MemoryState(*rest[:10]), mask, reset
        y, state = functional_call(layer, dict(zip(names, rest[10:], strict=True)), arguments)
        return y, *(state[n] for n in varying)

    start = layer(x)[1]
    varying = [n for n, part in enumerate(start) if part.requires_grad and part.numel()]
    inputs = [x.new_empty(part.shape).copy_(part.detach()) for part in (x, *start, *weights)]
    inputs = [part.requires_grad_(part.numel() > 0) for part in inputs]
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
