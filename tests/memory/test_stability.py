import gc

import pytest
import torch

from memmods import SharedAddressedMemory
from tests.memory.cases import each_form, each_kind, each_variant


def assert_finite(layer, x):
    y, state = layer(x.requires_grad_())
    (y.float().mean() + state.pool.float().mean()).backward()
    for tensor in y, *state, x.grad, *(weight.grad for weight in layer.parameters()):
        assert tensor.isfinite().all()


@pytest.mark.parametrize("addressing", ["allocating", "paper"])
def test_2000_writers_on_one_slot_write_as_one(addressing):
    options = {"slots": 8, "slot_size": 4, "addressing": addressing}
    layer = SharedAddressedMemory(3, 4, **options)
    crowd = torch.randn(1, 40, 1, 3).repeat(1, 1, 2000, 1)
    assert layer.trace(crowd[:, :1]).write.sum(2).max() > 0.5
    assert_finite(layer, crowd)
    alone = layer(crowd[:, :, :1])[1].pool
    torch.testing.assert_close(layer(crowd)[1].pool, alone, rtol=0, atol=1e-3)

    unnormalised = SharedAddressedMemory(3, 4, conflict_normalisation=False, **options)
    unnormalised.load_state_dict(layer.state_dict())
    assert not unnormalised(crowd)[1].pool.abs().max() < 1e3


@each_form
def test_2000_writers_with_one_key_weigh_as_much_as_a_pool_of_them(form):
    layer = SharedAddressedMemory(3, 4, slots=8, **form)
    crowd = torch.randn(1, 3, 1, 3).repeat(1, 1, 2000, 1)
    assert_finite(layer, crowd)

    def weight(x):  # of all that the first step wrote
        state = layer(x[:, :1])[1]
        free = state.pending[0, :8, 0, -2] if form else state.free
        return (-20 * free).exp().sum().item()

    assert weight(crowd) == pytest.approx(weight(crowd[:, :, :1]), rel=0.15)


@each_kind
@each_variant
@pytest.mark.parametrize("scale", [0.0, 1e4])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_zero_and_huge_inputs_stay_finite_on_an_empty_pool(kind, options, scale, dtype):
    layer = kind(3, 4, slots=8, dtype=dtype, **options)
    layer.first_pool.zero_()
    assert_finite(layer, scale * torch.randn(2, 12, 3, 3, dtype=dtype))


@each_kind
@each_variant
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_weights_stay_finite(kind, options, dtype):
    assert_finite(kind(3, 4, dtype=dtype, **options), torch.randn(2, 8, 3, 3, dtype=dtype))


@each_kind
def test_huge_inputs_with_no_controller_keep_long_gradients_finite(kind):
    assert_finite(kind(16, 16, controller=None), 1e4 * torch.randn(2, 1000, 3, 16))


@each_kind
@each_form
def test_gradients_do_not_grow_over_thousands_of_steps(kind, form):
    layer = kind(8, 16, **form)

    def gradient_norm(steps):
        loss = layer(torch.randn(2, steps, 3, 8))[0].square().mean()
        return torch.nn.utils.get_total_norm(torch.autograd.grad(loss, list(layer.parameters())))

    assert gradient_norm(3000) < 10 * gradient_norm(30)


@each_kind
@torch.no_grad()
def test_100_000_streamed_steps_stay_bounded_at_constant_memory(kind):
    layer, state, held = kind(4, 8), None, []
    for _ in range(2):
        for _ in range(490):
            _, state = layer(torch.randn(1, 100, 2, 4), state)
        for frame in torch.randn(1000, 1, 2, 4):
            y, state = layer.step(frame, state)
        gc.collect()
        tensors = sum(type(thing) is torch.Tensor for thing in gc.get_objects())
        held.append((tensors, sum(part.untyped_storage().nbytes() for part in (y, *state))))
    assert held[0] == held[1]
    assert y.isfinite().all() and state.pool.abs().max() < 10
    assert (state.read_weights.sum(-1) <= 1).all() and state.age.min() < 10  # it still stores


@each_kind
@each_form
def test_a_nan_in_a_present_input_shows_from_its_step_until_a_reset(kind, form):
    x, reset = torch.randn(2, 12, 3), torch.arange(12).expand(2, -1) == 10
    x[0, 1, 0] = torch.nan
    y, _ = kind(3, 4, **form)(x, reset=reset)
    assert y.isnan().all(2).nonzero().tolist() == [[0, t] for t in range(1, 10)]


@each_kind
@each_form
def test_a_long_run_of_one_input_does_not_flood_a_pool(kind, form):
    layer, facts = kind(16, 16, slots=32, **form), torch.randn(1, 8, 16)
    with torch.no_grad():
        _, state = layer(torch.cat([facts, torch.randn(1, 1, 16).expand(1, 200, 16)], 1))
    assert (state.age > 200).sum() >= 6
