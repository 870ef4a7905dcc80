"""What is particular to ``chunk_size``. The other files test it with every promise."""

import pytest
import torch
from timing import count_operators

from memmods import PerEntityMemory, SharedAddressedMemory
from memmods.ops import PriorityAddressing
from tests.memory.cases import assert_same, each_kind, small


@each_kind
def test_1024_steps_train_in_at_most_1000_operators(kind):
    layer, x = kind(8, 8, chunk_size=64), torch.randn(2, 1024, 3, 8, requires_grad=True)
    assert 16 < count_operators(lambda: layer(x)[0].sum().backward()) <= 1000


def test_a_shared_pool_with_one_writer_is_a_pool_of_its_own():
    shared, own = (small(kind, chunk_size=3) for kind in (SharedAddressedMemory, PerEntityMemory))
    own.load_state_dict(shared.state_dict())
    x = torch.randn(2, 20, 3)
    assert_same(own(x)[0], shared(x)[0])


@each_kind
def test_chunks_of_one_are_ordinary_steps(kind):
    chunked = small(kind, chunk_size=1).double()
    stepwise = small(kind, controller=None, addressing=PriorityAddressing(ordered=False)).double()
    stepwise.load_state_dict(chunked.state_dict())
    x = torch.randn(2, 20, 3, 3, dtype=torch.float64)
    assert_same(chunked(x)[0], stepwise(x)[0])


@each_kind
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"chunk_size": 0}, "chunk_size of at least 1"),
        ({"chunk_size": 4, "controller": "gru"}, "no controller with a chunk_size"),
        ({"chunk_size": 4, "addressing": "paper"}, "other rules go step by step"),
        ({"chunk_size": 4, "addressing": PriorityAddressing()}, "ordered=False"),
    ],
)
def test_what_cannot_run_in_parallel_is_refused(kind, options, message):
    with pytest.raises(ValueError, match=message):
        kind(7, 5, **options)
