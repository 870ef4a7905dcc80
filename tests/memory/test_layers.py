import io

import pytest
import torch
from torch import nn

from memmods import PerEntityMemory, SharedAddressedMemory
from tests.memory.cases import assert_same, each_kind, small


def test_defaults_are_the_sizes_and_controllers_of_the_paper():
    x = torch.randn(2, 3, 5, 32)
    y, state = SharedAddressedMemory(32, 64)(x)
    assert (y.shape, state.pool.shape, state.cell.shape) == (
        (2, 3, 5, 64),
        (2, 128, 16),
        (2, 5, 64),
    )
    y, state = PerEntityMemory(32, 64)(x)
    assert (y.shape, state.pool.shape, state.cell.numel()) == ((2, 3, 5, 64), (2, 5, 32, 16), 0)


@each_kind
def test_entities_meet_only_through_a_shared_pool_and_one_step_later(kind):
    x = torch.randn(1, 2, 2, 3, requires_grad=True)
    y, _ = small(kind)(x)
    now, later = (torch.autograd.grad(y[0, t, 1].sum(), x, retain_graph=True)[0] for t in (0, 1))
    assert not now[0, :, 0].any() and not later[0, 1, 0].any()
    assert later[0, 0, 0].any() == (kind is SharedAddressedMemory)


@each_kind
@pytest.mark.parametrize(("name", "cell_type"), [("lstm", nn.LSTMCell), ("gru", nn.GRUCell)])
def test_a_cell_of_the_users_equals_the_built_in_one_with_its_weights(kind, name, cell_type):
    built_in, cell = small(kind, controller=name), cell_type(3 + 4, 5)
    own = built_in.controller
    cell.load_state_dict(
        {
            "weight_ih": torch.cat([own.input.weight, own.read.weight], 1),
            "weight_hh": own.recurrent.weight,
            "bias_ih": own.input.bias,
            "bias_hh": own.recurrent.bias if name == "gru" else torch.zeros(20),
        }
    )
    custom = small(kind, controller=cell)
    custom.load_state_dict(built_in.state_dict(), strict=False)
    assert cell.training
    x, mask = torch.randn(2, 6, 3, 3), torch.rand(2, 6, 3) < 0.8
    assert_same(custom(x, mask=mask), built_in(x, mask=mask))


@each_kind
def test_stacked_layers_give_the_same_by_layer_and_by_frame(kind):
    lower, upper, x = small(kind, output_size=3), small(kind), torch.randn(2, 5, 2, 3)
    below = above = None
    for frame in x.unbind(1):
        middle, below = lower.step(frame, below)
        y, above = upper.step(middle, above)
    assert_same(y, upper(lower(x)[0])[0][:, -1])


@each_kind
@pytest.mark.parametrize("addressing", ["allocating", "paper"])
def test_each_read_head_has_weights_of_its_own(kind, addressing):
    layer = small(kind, read_heads=3, controller=None, addressing=addressing)
    read = layer.trace(torch.randn(1, 1, 3)).read[0, 0, 0]
    used = torch.stack(
        [torch.autograd.grad(head[0], layer.heads.bias, retain_graph=True)[0] != 0 for head in read]
    )
    assert used.any(1).all() and used.sum(0).max() == 1


@each_kind
def test_the_starting_pool_is_saved_with_the_weights(kind):
    layer, other, x, file = kind(3, 5), kind(3, 5), torch.randn(2, 4, 3), io.BytesIO()
    torch.save(layer.state_dict(), file)
    file.seek(0)
    other.load_state_dict(torch.load(file))
    assert torch.equal(other(x)[0], layer(x)[0])


@each_kind
def test_a_random_pool_is_redrawn_for_each_sequence(kind):
    layer = kind(3, 5, initial_pool="random", addressing="paper")
    state = layer.initial_state(2)
    assert not torch.equal(*state.pool) and state.pool.std() == pytest.approx(0.1, rel=0.1)
    absent, reset = torch.tensor([False, False]), torch.tensor([True, False])
    _, after = layer.step(torch.zeros(2, 3), state, absent, reset)
    assert [torch.equal(a, b) for a, b in zip(state.pool, after.pool, strict=True)] == [False, True]


@each_kind
def test_gradients_cross_a_state_until_it_is_detached(kind):
    layer, x = small(kind), torch.randn(2, 3, 3, requires_grad=True)
    _, state = layer(x)
    layer(x.detach(), state.detach())[0].sum().backward()
    assert x.grad is None
    layer(x.detach(), state)[0].sum().backward()
    assert x.grad.all()


@each_kind
def test_a_state_follows_its_layer_to_another_dtype(kind):
    layer, x = small(kind), torch.randn(2, 3, 3)
    state = layer(x)[1]
    expected = layer(x, state)[0]
    assert_same(layer.double()(x.double(), state.to(torch.float64))[0].float(), expected)


@each_kind
def test_a_layer_built_on_the_meta_device_can_be_initialised(kind):
    layer = kind(3, 5, device="meta", dtype=torch.float64)
    assert layer(torch.empty(2, 4, 3, device="meta", dtype=torch.float64))[0].shape == (2, 4, 5)
    for tensor in layer.to_empty(device="cpu").state_dict().values():
        tensor.fill_(torch.nan)
    layer.reset_parameters()
    assert all(tensor.isfinite().all() for tensor in layer.state_dict().values())


@each_kind
@pytest.mark.parametrize("shape", [(0, 4, 2), (2, 4, 0)])
def test_an_empty_batch_or_scene_runs(kind, shape):
    y, _ = small(kind)(torch.zeros(*shape, 3), mask=torch.ones(shape, dtype=torch.bool))
    y.sum().backward()
    assert y.shape == (*shape, 5)
