"""The layers under PyTorch's own machinery."""

import copy

import pytest
import torch
from torch import nn
from torch.export import Dim
from torch.func import functional_call, grad, jvp, vmap

from memmods import MemoryState, SharedAddressedMemory
from tests.memory.cases import (
    CONTROLLERS,
    assert_same,
    each_form,
    each_kind,
    each_variant,
    gradients,
    relative_error,
    small,
)


class Stepper(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.layer = layer

    def forward(self, x, state, mask, reset):
        return self.layer.step(x, state, mask, reset)


def frame(layer, batch, entities):
    x = torch.randn(batch, 3, entities, 3)
    flags = torch.rand(2, batch, entities) < 0.6
    return x[:, 0].clone(), layer(x)[1].detach(), flags[0], ~flags[1]


@each_kind
@each_form
def test_a_sequence_compiles_as_one_graph(kind, form):
    layer, x, mask = small(kind, **form), torch.randn(2, 2, 3, 3), torch.rand(2, 2, 3) < 0.8
    compiled = torch.compile(layer, fullgraph=True, backend="aot_eager")
    results = [module(x, mask=mask) for module in (compiled, layer)]
    assert_same(*results)
    assert_same(*(gradients([y], layer.parameters()) for y, _ in results))


@each_kind
@each_form
def test_a_step_exports_with_dynamic_batch_and_entities(kind, form):
    stepper = Stepper(small(kind, **form))
    both = {0: Dim("batch"), 1: Dim("entities")}
    pool = {0: both[0]} if stepper.layer.shared else both
    shapes = both, MemoryState(pool, pool, *[both] * 5, pool, both, both), both, both
    exported = torch.export.export(stepper, frame(stepper.layer, 2, 3), dynamic_shapes=shapes)
    for sizes in (5, 7), (1, 1):
        arguments = frame(stepper.layer, *sizes)
        assert_same(exported.module()(*arguments), stepper(*arguments))


@each_kind
@each_form
def test_vmap_gives_each_rows_gradient(kind, form):
    layer, x = small(kind, **form), torch.randn(3, 4, 2, 3)
    weights = dict(layer.named_parameters())

    def loss(weights, row):
        return functional_call(layer, weights, row[None])[0].square().sum()

    batched = vmap(grad(loss), in_dims=(None, 0))(weights, x)
    expected = torch.autograd.grad(loss(weights, x[1]), list(weights.values()))
    assert_same([rows[1] for rows in batched.values()], expected)


@each_kind
@each_form
def test_forward_mode_agrees_with_backward_mode(kind, form):
    layer, (x, direction) = small(kind, **form), torch.randn(2, 2, 4, 2, 3)
    (backward,) = torch.autograd.grad(layer(x.requires_grad_())[0].sum(), x)
    expected = (backward * direction).sum()
    assert_same(jvp(lambda x: layer(x)[0].sum(), (x,), (direction,))[1], expected)
    with torch.autograd.forward_ad.dual_level():
        y, _ = layer(torch.autograd.forward_ad.make_dual(x, direction))
        assert_same(torch.autograd.forward_ad.unpack_dual(y.sum()).tangent, expected)


@each_kind
@pytest.mark.parametrize("options", [*CONTROLLERS, {"chunk_size": 3}], ids=str)
def test_second_and_batched_derivatives_match_float64(kind, options):
    def derivatives(layer, x):
        y, _ = layer(x.requires_grad_(), layer(x)[1])
        directions = torch.eye(y.numel(), dtype=x.dtype)[-3:].view(3, *y.shape)
        rows = torch.autograd.grad(y, x, directions, retain_graph=True, is_grads_batched=True)
        first = gradients([y], layer.parameters(), create_graph=True)
        return *rows, *first, *gradients(first, layer.parameters())

    layer, x = small(kind, **options), torch.randn(2, 2, 2, 3)
    expected = derivatives(copy.deepcopy(layer).double(), x.double())
    assert max(map(relative_error, derivatives(layer, x), expected)) < 1e-3


@each_kind
@each_variant
def test_autocast_stays_close_and_keeps_the_state_in_float32(kind, options):
    layer = kind(3, 8, **options)
    x, mask = torch.randn(2, 4, 3, 3), torch.rand(2, 4, 3) < 0.8
    with torch.autocast("cpu", torch.bfloat16):
        early, state = layer(x[:, :2].bfloat16(), mask=mask[:, :2])
        late, state = layer(x[:, 2:], state, mask[:, 2:])
    y = torch.cat([early, late], 1)
    assert y.dtype == torch.bfloat16 and {part.dtype for part in state} == {torch.float32}
    assert relative_error(y.float(), layer(x, mask=mask)[0]) < 0.05
    assert all(part.isfinite().all() for part in gradients([y], layer.parameters()))


@each_form
def test_a_step_runs_under_inductor(form):
    stepper = Stepper(small(SharedAddressedMemory, **form))
    arguments = frame(stepper.layer, 2, 3)
    results = [module(*arguments) for module in (torch.compile(stepper, fullgraph=True), stepper)]
    assert_same(*results)
    assert_same(*(gradients([y, state.pool], stepper.parameters()) for y, state in results))


def graph_sizes(layer, lengths, fullgraph):
    """The operators that torch.compile is given for each length."""
    sizes = []

    def backend(graph, _):
        sizes[-1] += sum(
            node.op != "placeholder" and torch.is_tensor(node.meta.get("example_value"))
            for node in graph.graph.nodes
        )
        return graph

    for length in lengths:
        torch.compiler.reset()
        sizes.append(0)
        x = torch.randn(2, length, 3)
        assert_same(torch.compile(layer, backend=backend, fullgraph=fullgraph)(x), layer(x))
    return sizes


@each_form
@pytest.mark.parametrize("fullgraph", [False, True])
def test_compiling_does_not_grow_with_the_length(form, fullgraph):
    short, long = graph_sizes(small(SharedAddressedMemory, **form), [9, 90], fullgraph)
    assert short == long and (short > 0) == fullgraph


@pytest.mark.parametrize("options", [*CONTROLLERS, {"addressing": "paper"}], ids=str)
def test_a_whole_graph_follows_masks_resets_and_the_state(options):
    torch.compiler.reset()
    layer, x = small(SharedAddressedMemory, **options), torch.randn(2, 5, 3, 3)
    state, flags = layer(x)[1].detach(), torch.rand(2, 2, 5, 3) < 0.7
    inputs = [x.requires_grad_(), state.pool.requires_grad_(), *layer.parameters()]
    modules = torch.compile(layer, fullgraph=True, backend="aot_eager"), layer
    results = [module(x, state, flags[0], ~flags[1]) for module in modules]
    assert_same(*results)
    assert_same(*(gradients([y, last.pool], inputs) for y, last in results))


def test_the_compiled_step_equals_the_reference(monkeypatch):
    layer = small(SharedAddressedMemory, controller=None).double()
    x = torch.randn(2, 3, 2, 3, dtype=torch.float64, requires_grad=True)
    expected = layer(x)[0]
    monkeypatch.setenv("MEMMODS_COMPILE", "1")
    with torch.compiler.set_stance(force_backend="aot_eager"):
        y = layer(x)[0]
    assert layer.explain(x).backend == "compiled step"
    assert_same([y, *gradients([y], [x])], [expected, *gradients([expected], [x])])
