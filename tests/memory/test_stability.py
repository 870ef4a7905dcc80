import gc

import pytest
import torch

from memmods import SharedAddressedMemory
from tests.memory.cases import each_kind

each_addressing = pytest.mark.parametrize("addressing", ["allocating", "paper"])


def assert_finite(layer, x):
    y, state = layer(x.requires_grad_())
    (y.float().mean() + state.pool.float().mean()).backward()
    for tensor in y, *state, x.grad, *(weight.grad for weight in layer.parameters()):
        assert tensor.isfinite().all()


@each_addressing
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


@each_kind
@each_addressing
@pytest.mark.parametrize("controller", ["lstm", "gru", None])
@pytest.mark.parametrize("scale", [0.0, 1e4])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_zero_and_huge_inputs_stay_finite_on_an_empty_pool(
    kind, addressing, controller, scale, dtype
):
    layer = kind(3, 4, slots=8, controller=controller, addressing=addressing, dtype=dtype)
    layer.first_pool.zero_()
    assert_finite(layer, scale * torch.randn(2, 12, 3, 3, dtype=dtype))


@each_kind
@each_addressing
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_weights_stay_finite(kind, addressing, dtype):
    assert_finite(
        kind(3, 4, addressing=addressing, dtype=dtype), torch.randn(2, 8, 3, 3, dtype=dtype)
    )


@each_kind
def test_huge_inputs_with_no_controller_keep_long_gradients_finite(kind):
    assert_finite(kind(16, 16, controller=None), 1e4 * torch.randn(2, 1000, 3, 16))


@each_kind
def test_gradients_do_not_grow_over_thousands_of_steps(kind):
    layer = kind(8, 16)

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
    torch.testing.assert_close(state.read_weights.sum(-1), torch.ones(1, 2, 1))


@each_kind
def test_a_nan_in_a_present_input_is_not_hidden(kind):
    x = torch.randn(2, 3, 3)
    x[0, 1, 0] = torch.nan
    y, _ = kind(3, 4)(x)
    assert y.isnan().all(2).tolist() == [[False, True, True], [False, False, False]]
