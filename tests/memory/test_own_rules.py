"""An addressing rule that the package has never seen."""

import pytest
import torch
from torch import nn

from memmods import PerEntityMemory
from memmods.ops import Addresses, Addressing, PaperAddressing, similarity
from tests.memory.cases import assert_same, each_kind


class Ring(Addressing):
    """Writes to each slot in turn, and reads by content with a learned strength."""

    start_slot = -1

    def __init__(self):
        super().__init__()
        self.strength = nn.Parameter(torch.tensor(3.0))

    def widths(self, slot_size, read_heads):
        return {"key": read_heads * slot_size, "add": slot_size}

    def initialise(self, weight, bias, shared):
        weight["add"].copy_(torch.eye(*weight["add"].shape))

    def forward(self, heads, state, writers):
        read = (self.strength * similarity(heads["key"], state.pool)).softmax(-1)
        add = heads["add"]
        return Addresses(read, state.write_weights.roll(1, -1), torch.ones_like(add), add)


def test_the_rule_decides_what_the_pool_holds():
    layer = PerEntityMemory(4, 8, slots=3, slot_size=4, controller=None, addressing=Ring())
    x = torch.randn(2, 5, 4)
    _, state = layer(x)
    assert_same(state.pool[:, 0], x[:, [3, 4, 2]])
    assert not state.free.any()


@each_kind
def test_it_gets_masks_resets_steps_and_training(kind):
    layer, x = kind(3, 5, read_heads=2, addressing=Ring()), torch.randn(2, 4, 3, 3)
    mask, reset = torch.rand(2, 4, 3) < 0.7, torch.rand(2, 4) < 0.3
    y, last = layer(x.where(mask[..., None], torch.nan), mask=mask, reset=reset)
    state = None
    for t in range(4):
        y_t, state = layer.step(x[:, t], state, mask[:, t], reset[:, t])
    assert_same((y_t, state), (y[:, -1], last))
    y.sum().backward()
    assert layer.addressing.strength.grad != 0
    assert [name for name in layer.state_dict() if "strength" in name] == ["addressing.strength"]


@each_kind
def test_an_object_is_the_rule_of_the_same_name(kind):
    outputs = []
    for rule in (
        {"addressing": "paper", "key_strength": False},
        {"addressing": PaperAddressing(False)},
    ):
        torch.manual_seed(0)
        outputs.append(kind(3, 5, **rule)(torch.randn(2, 4, 3)))
    assert_same(*outputs)


def test_addresses_of_the_wrong_shape_are_named():
    class Squeezed(Ring):
        def forward(self, heads, state, writers):
            addresses = super().forward(heads, state, writers)
            return addresses._replace(read_weights=addresses.read_weights.squeeze(2))

    with pytest.raises(ValueError, match=r"read_weights of shape \(2, 1, 1, 32\) from Squeezed"):
        PerEntityMemory(3, 5, addressing=Squeezed())(torch.randn(2, 4, 3))


def test_a_key_strength_beside_an_object_is_refused():
    with pytest.raises(ValueError, match="pass it to that rule"):
        PerEntityMemory(3, 5, addressing=Ring(), key_strength=False)
