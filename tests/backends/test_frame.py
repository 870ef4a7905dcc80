"""The kernel that runs a whole step, against the reference in float64."""

import copy
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn.utils import prune

from memmods import PerEntityMemory
from memmods.memory.quick import quick_step
from tests.memory.cases import assert_same, each_kind, small


@each_kind
@given(
    seed=st.integers(0, 1000),
    controller=st.sampled_from(["lstm", "gru", None]),
    sizes=st.tuples(st.integers(2, 19), st.integers(4, 21), st.integers(1, 3), st.integers(1, 11)),
    options=st.tuples(st.booleans(), st.booleans()),
    mask_axes=st.integers(0, 2),
)
@torch.no_grad()
def test_the_kernel_equals_the_reference(kind, seed, controller, sizes, options, mask_axes):
    torch.manual_seed(seed)
    names = "slots", "slot_size", "read_heads", "output_size"
    names += "key_strength", "conflict_normalisation"
    layer = small(kind, controller=controller, **dict(zip(names, sizes + options, strict=True)))
    reference, state = copy.deepcopy(layer).double(), layer.initial_state(2, 3)
    for x in torch.randn(8, 2, 3, 3):
        mask = torch.rand(x.shape[:mask_axes]) < 0.7 if mask_axes else None
        if mask is not None:
            x[~mask] = torch.nan
        expected, ended = reference.step(x.double(), state.to(torch.float64), mask)
        y, state = quick_step(layer, x, state, mask, None)
        assert_same((y, state), (expected.float(), ended.to(torch.float32)))


def transposed(layer):
    layer.heads.weight = nn.Parameter(layer.heads.weight.T.contiguous().T)


@pytest.mark.parametrize(
    "change",
    [
        lambda layer: layer.merge[2].register_forward_hook(lambda _, __, y: 2 * y),
        lambda layer: layer.convolution.register_forward_hook(lambda _, __, y: (2 * y[0], y[1])),
        lambda layer: prune.l1_unstructured(layer.controller.input, "weight", 0.5),
        lambda layer: layer.merge.append(nn.Tanh()),
        lambda layer: layer.merge.__setitem__(1, nn.ELU(0.3)),
        lambda layer: layer.merge.__setitem__(2, nn.Linear(5, 9)),
        lambda layer: setattr(layer, "feedback", nn.Linear(5, layer.heads.out_features)),
        transposed,
    ],
)
def test_a_changed_layer_steps_alike_with_and_without_gradients(change):
    layer, x = small(PerEntityMemory), torch.randn(2, 4, 3)
    change(layer)
    state = layer(x)[1]
    expected = layer.step(x[:, 0], state)
    with torch.no_grad():
        assert_same(layer.step(x[:, 0], state), expected)


@torch.no_grad()
def test_a_wrong_state_is_still_refused_by_name():
    layer = PerEntityMemory(3, 5)
    with pytest.raises(ValueError, match="index_select"):
        layer.step(torch.randn(2, 3), layer.initial_state(1))
    with pytest.raises(TypeError, match=r"state\.to"):
        layer.step(torch.randn(2, 3), layer.initial_state(2).to(torch.float64))


def test_threads_that_share_a_layer_do_not_disturb_each_other():
    layer, streams = PerEntityMemory(3, 64), torch.randn(4, 200, 8, 3)

    @torch.no_grad()
    def run(stream):
        state = None
        for x in stream:
            y, state = layer.step(x, state)
        return y

    with ThreadPoolExecutor(4) as executor:
        assert torch.equal(*(torch.stack([*m(run, streams)]) for m in (executor.map, map)))
