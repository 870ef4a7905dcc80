"""Layers and inputs for the tests."""

from typing import NamedTuple

import pytest
import torch
from hypothesis import strategies as st
from torch import Tensor, nn

from memmods import PerEntityMemory, SharedAddressedMemory
from memmods.ops import RULES

KINDS = [SharedAddressedMemory, PerEntityMemory]
each_kind = pytest.mark.parametrize("kind", KINDS)
each_form = pytest.mark.parametrize("form", [{}, {"chunk_size": 3}], ids=["stepwise", "chunked"])
CONTROLLERS = [{"controller": name} for name in ("lstm", "gru", None)]
VARIANTS = [{"addressing": rule, **controller} for rule in RULES for controller in CONTROLLERS]
each_variant = pytest.mark.parametrize("options", [*VARIANTS, {"chunk_size": 3}], ids=str)


def small(kind, **options):
    """A layer with 3 inputs, moved off its starting weights, which tie and saturate some heads."""
    layer = kind(3, 5, **{"slots": 6, "slot_size": 4, **options})
    with torch.no_grad():
        layer.heads.weight.normal_(std=0.5)
        layer.heads.bias.normal_(std=0.7)
        if layer.convolution is None:
            layer.first_pool.normal_(std=0.5)
        else:
            layer.convolution.taps.normal_(std=0.6)
            for lag_scores in layer.addressing.parameters():
                lag_scores.normal_(std=0.1)
    return layer


def relative_error(actual, expected):
    return ((actual - expected).norm() / (expected.norm() + 1e-3)).item()


def score(tensors):
    """A number that depends on every element, with the same weights at every call."""
    generator = torch.Generator().manual_seed(1)
    return sum((x * torch.randn(x.shape, generator=generator).to(x)).sum() for x in tensors)


def gradients(outputs, inputs, **options):
    return torch.autograd.grad(score(outputs), list(inputs), materialize_grads=True, **options)


def assert_same(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=1e-3, atol=1e-4)


class Case(NamedTuple):
    layer: nn.Module
    x: Tensor
    mask: Tensor
    reset: Tensor


@st.composite
def cases(draw, kind):
    """Random sizes, options and flags. Float32 runs the kernels and float64 the reference."""
    torch.manual_seed(draw(st.integers(0, 1000)))
    controller = draw(st.sampled_from(["lstm", "gru", None, nn.GRUCell, nn.LSTMCell]))
    dtype = draw(st.sampled_from([torch.float32, torch.float64]))
    form = draw(st.sampled_from(["priority", "chunked", "priority", "chunked", *RULES]))
    smallest = 4 if form in ("priority", "chunked") else 2
    slot_size, heads = draw(st.integers(smallest, 9)), draw(st.integers(1, 3))
    options = {"addressing": form, "controller": controller}
    if form == "chunked":
        options = {"chunk_size": draw(st.integers(1, 4))}
    elif callable(controller):
        options["controller"] = controller(3 + heads * slot_size, 5)
    layer = small(
        kind,
        slots=draw(st.integers(2, 19)),
        slot_size=slot_size,
        read_heads=heads,
        output_size=draw(st.integers(1, 4)),
        **options,
    ).to(dtype)
    shape = draw(st.integers(2, 4)), draw(st.integers(2, 10)), draw(st.integers(2, 4))
    mask = torch.rand(shape) < draw(st.sampled_from([0.7, 0.3, 1.0]))
    return Case(layer, torch.randn(*shape, 3, dtype=dtype), mask, torch.rand(shape) < 0.3)
