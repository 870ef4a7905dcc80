import pytest
import torch
from torch import nn
from torch.nn.utils.rnn import pack_sequence

from memmods import PerEntityMemory, SharedAddressedMemory
from tests.memory.cases import each_kind

X = torch.zeros(2, 4, 3, 7)
FLAGS = torch.ones(2, 4, 3, dtype=torch.bool)


@each_kind
@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda m: m(X.movedim(3, 1)), ValueError, r"got \(2, 7, 4, 3\); move the feature axis"),
        (lambda m: m(X[..., :6]), ValueError, "input_size=6"),
        (lambda m: m(X[:, 0, 0]), ValueError, "call step"),
        (lambda m: m(X[None]), ValueError, "flatten"),
        (lambda m: m(X[:, :0]), ValueError, "at least one step"),
        (lambda m: m.step(X), ValueError, "call the layer itself"),
        (lambda m: m.trace(X[..., :6]), ValueError, "input_size=6"),
        (lambda m: m(X.numpy()), TypeError, "torch.as_tensor"),
        (lambda m: m(X.double()), TypeError, r"x.to\(torch.float32\)"),
        (lambda m: m(X.long()), TypeError, r"x.to\(torch.float32\)"),
        (lambda m: m(X.to("meta")), ValueError, r'x.to\("cpu"\)'),
        (lambda m: m(X, mask=FLAGS.float()), TypeError, r"mask.bool\(\)"),
        (lambda m: m(X, mask=FLAGS[:, 0]), ValueError, r"\(2, 4, 3\) or \(2, 4\), got \(2, 3\)"),
        (lambda m: m(X, mask=FLAGS.to("meta")), ValueError, r'mask.to\("cpu"\)'),
        (lambda m: m(X, reset=FLAGS[:1]), ValueError, "reset of shape"),
        (lambda m: m.step(X[:, 0], reset=True), TypeError, "reset to be a tensor"),
        (lambda m: m.step(X[:, 0], mask=FLAGS), ValueError, r"\(2, 3\) or \(2,\)"),
        (lambda m: m(X, (X, X)), TypeError, "initial_state"),
        (lambda m: m(X, m.initial_state(5, 3)), ValueError, "index_select"),
        (lambda m: m(X, m.initial_state(2, 1)), ValueError, "entity counts"),
        (lambda m: m(X, m.initial_state(2, 3).to(torch.float64)), TypeError, "state.to"),
        (lambda m: m(X, m.initial_state(2, 3).to("meta")), ValueError, r'state.to\("cpu"\)'),
        (lambda m: m(pack_sequence(list(X)), mask=FLAGS), ValueError, "PackedSequence"),
    ],
)
def test_a_wrong_call_names_its_fix(kind, call, error, message):
    with pytest.raises(error, match=message):
        call(kind(7, 5))


def test_the_state_of_the_other_layer_is_refused():
    state = PerEntityMemory(7, 5, slots=128, controller="lstm").initial_state(2, 3)
    with pytest.raises(ValueError, match="a state of this layer"):
        SharedAddressedMemory(7, 5)(X, state)


@each_kind
@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"slots": 0}, ValueError, "slots of at least 1"),
        ({"slot_size": 4.0}, TypeError, "slot_size to be an integer"),
        ({"controller": "rnn"}, ValueError, '"lstm", "gru"'),
        ({"controller": nn.GRUCell(7, 5)}, ValueError, r"nn.GRUCell\(23, 5\)"),
        ({"controller": nn.LSTMCell(23, 6)}, ValueError, r"nn.GRUCell\(23, 5\)"),
        ({"initial_pool": "zeros"}, ValueError, "'fixed', 'random'"),
        ({"addressing": "ntm"}, ValueError, "'allocating', 'paper'"),
    ],
)
def test_a_wrong_option_names_its_fix(kind, options, error, message):
    with pytest.raises(error, match=message):
        kind(7, 5, **options)
