"""num_layers, bidirectional, dropout and batch_first, against nn.LSTM and against single layers."""

import copy

import pytest
import torch
from torch import nn
from torch.export import Dim
from torch.nn.utils.rnn import pack_sequence, unpack_sequence

from memmods import MemoryState, PerEntityMemory
from tests.memory.cases import assert_same, each_form, each_kind, gradients


def single(kind, core, **form):
    """A layer by itself, with the weights of one layer and direction of a stack."""
    layer = kind(core.input_size, 5, slots=6, **form)
    layer.load_state_dict({k: v for k, v in core.state_dict().items() if not k.startswith("stack")})
    return layer


def flags(*shape, share):
    return torch.rand(shape) < share


@each_kind
@pytest.mark.parametrize("num_layers", [1, 3])
@pytest.mark.parametrize("bidirectional", [False, True])
@pytest.mark.parametrize("batch_first", [False, True])
def test_the_output_has_the_shape_of_an_lstms(kind, num_layers, bidirectional, batch_first):
    options, x = {"bidirectional": bidirectional, "batch_first": batch_first}, torch.randn(4, 7, 3)
    y, state = kind(3, 5, num_layers, **options)(x)
    expected, (hidden, _) = nn.LSTM(3, 5, num_layers, **options)(x)
    assert y.shape == expected.shape and y.is_contiguous()
    assert state.hidden.movedim(0, -2).reshape(-1, *hidden.shape[1:]).shape == hidden.shape


@each_kind
@each_form
def test_a_stack_is_its_layers_joined_by_residual_connections(kind, form):
    stack = kind(3, 5, 2, bidirectional=True, slots=6, **form)
    layers = [single(kind, core, **form) for core in (stack, *stack.stack)]
    x, mask = torch.randn(2, 7, 3, 3, requires_grad=True), flags(2, 7, 3, share=0.8)
    expected, states, traces = x, [], []
    for depth, (ahead, back) in enumerate([layers[:2], layers[2:]]):
        forwards, backwards = (expected, None, mask), (expected.flip(1), None, mask.flip(1))
        (a, first), (b, second) = ahead(*forwards), back(*backwards)
        traces += [ahead.trace(*forwards), [part.flip(1) for part in back.trace(*backwards)]]
        expected = torch.cat([a, b.flip(1)], 3) + (expected if depth else 0)
        states += [first, second]
    y, state = stack(x, mask=mask)
    assert_same(y, expected)
    assert_same(gradients([y], [x]), gradients([expected], [x]))
    for whole, each in (state, states), (stack.trace(x, mask=mask), traces):
        assert_same(list(whole), [torch.stack(parts, 1) for parts in zip(*each, strict=True)])


@each_kind
@each_form
def test_a_stack_steps_as_it_runs_and_its_rows_can_be_picked(kind, form):
    stack, x = kind(3, 5, 3, slots=6, **form), torch.randn(3, 6, 2, 3)
    mask, reset, rows = flags(3, 6, 2, share=0.8), flags(3, 6, share=0.2), [2, 2, 0]
    y, last = stack(x, mask=mask, reset=reset)
    state = stack(x[:, :2], None, mask[:, :2], reset[:, :2])[1].detach().index_select(rows)
    for t in range(2, 6):
        frame, state = stack.step(x[rows, t], state, mask[rows, t], reset[rows, t])
        assert_same(frame, y[rows, t])
    assert_same(state, last.index_select(rows))


@each_kind
@each_form
def test_a_reset_parts_two_episodes_in_both_directions(kind, form):
    stack, x = kind(3, 5, 2, bidirectional=True, **form), torch.randn(2, 9, 3, 3)
    y, _ = stack(x, reset=(torch.arange(9) == 4).expand(2, 9))
    assert_same(y, torch.cat([stack(x[:, :4])[0], stack(x[:, 4:])[0]], 1))


@each_kind
@pytest.mark.parametrize("batch_first", [False, True])
def test_a_packed_batch_runs_backwards_from_each_sequences_own_end(kind, batch_first):
    stack = kind(3, 5, 2, bidirectional=True, batch_first=batch_first)
    sequences, axis = [torch.randn(length, 3) for length in (2, 6, 4)], 1 - batch_first
    y, state = stack(pack_sequence(sequences, enforce_sorted=False))
    for row, (x, found) in enumerate(zip(sequences, unpack_sequence(y), strict=True)):
        alone, ended = stack(x.unsqueeze(axis))
        assert_same(found, alone.squeeze(axis))
        assert_same(state.index_select([row]), ended)


@each_kind
def test_time_first_swaps_the_input_the_flags_and_the_output_only(kind):
    usual, swapped = kind(3, 5), kind(3, 5, batch_first=False)
    swapped.load_state_dict(usual.state_dict())
    given = {"mask": flags(2, 6, 4, share=0.8), "reset": flags(2, 6, share=0.2)}
    given["x"] = torch.randn(2, 6, 4, 3)
    turned = {name: part.transpose(0, 1) for name, part in given.items()}
    y, state = swapped(**turned)
    assert_same((y.transpose(0, 1), state), usual(**given))
    assert_same(swapped.trace(**turned), usual.trace(**given))


def test_dropout_acts_between_layers_and_only_in_training():
    stack, (a, b) = PerEntityMemory(3, 5, 2, dropout=1.0), torch.randn(2, 2, 4, 3)
    assert torch.equal(stack(a)[0], stack(b)[0]) and stack(a)[0].all()
    plain = PerEntityMemory(3, 5, 2)
    plain.load_state_dict(stack.state_dict())
    assert_same(stack.eval()(a), plain(a))
    with pytest.warns(UserWarning, match="num_layers=1"):
        PerEntityMemory(3, 5, dropout=0.5)


def test_every_layer_of_a_stack_has_weights_of_its_own_and_is_reset():
    stack = PerEntityMemory(5, 5, 2, controller=nn.GRUCell(21, 5))
    assert len(list(stack.parameters())) == len(stack.state_dict()) - 2  # the two pools
    before = copy.deepcopy(stack)
    stack.reset_parameters()
    assert not torch.equal(stack.stack[0].heads.weight, before.stack[0].heads.weight)


def test_a_stack_exports_with_a_dynamic_batch():
    stack, batch = PerEntityMemory(3, 5, 2, bidirectional=True), {0: Dim("batch")}
    arguments = torch.randn(2, 2, 3), stack.initial_state(2)
    shapes = batch, MemoryState(*[batch] * 10)
    program = torch.export.export(stack, arguments, dynamic_shapes=shapes).module()
    arguments = torch.randn(5, 2, 3), stack(torch.randn(5, 4, 3))[1].detach()
    assert_same(program(*arguments), stack(*arguments))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: PerEntityMemory(3, 5, 0), "num_layers of at least 1"),
        (lambda: PerEntityMemory(3, 5, 2, dropout=1.5), "probability"),
        (lambda: PerEntityMemory(3, 5, bidirectional=True).step(torch.ones(1, 3)), "later frames"),
        (lambda: PerEntityMemory(3, 5, batch_first=False)(torch.ones(0, 2, 3)), "one step"),
        (lambda: PerEntityMemory(3, 5, batch_first=False)(torch.ones(2, 2, 4)), r"\(time, batch"),
    ],
)
def test_a_wrong_stack_or_call_names_its_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()
