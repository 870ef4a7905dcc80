"""The default recipe's posterior follows Bayes' rule."""

from itertools import product

import pytest
import torch
from torch.nn.functional import one_hot
from torch.testing import assert_close

from memmods import DNRI
from memmods.graph.edges import to_square
from memmods.models.recipes.default.posterior import weigh_graphs
from tests.models.kinds import SMALL, stirred, walks


@pytest.mark.parametrize(("types", "options"), [(2, {"stride": 2}), (3, {"long_range": True})])
@torch.no_grad()
def test_it_weighs_every_graph_by_prior_and_likelihood(types, options):
    model = stirred(DNRI(4, types, **SMALL, **options))
    stride = model.frame.stride
    x = walks(1, stride + 1)
    prior, found = (model.relations(x, posterior=p)[:, :1] for p in (False, True))
    graphs, logits = [], []
    for kinds in product(range(types)[-2:], repeat=6):
        graph = one_hot(torch.tensor(kinds), types).view(1, 1, 3, 2, types).double()
        model.source.posterior_head.forward = lambda _, graph=graph: 1e3 * graph
        graphs.append(to_square(graph, None))
        logits.append((graphs[-1] * prior).sum(-1).log().sum() - 3 * stride * model(x).nll)
    expected = torch.tensordot(torch.stack(logits).softmax(0), torch.stack(graphs), 1)
    assert_close(found, expected)
    assert (found - prior).abs().max() > 0.01


def test_many_edges_are_exact_where_their_forces_are_orthogonal():
    prior, residual = torch.randn(14, 2), torch.randn(14)
    weights, sizes = torch.randn(14, 2).softmax(-1), torch.randn(14, 2)
    forces = sizes[..., None] * torch.eye(14)[:, None]
    found = weigh_graphs(prior, weights, forces, lambda added: (residual - added).square().sum(-1))
    whole = residual + (weights * sizes).sum(-1)
    assert_close(found, (prior - (whole[:, None] - sizes).square()).softmax(-1))


def test_a_crowd_can_be_reordered():
    model, x, order = stirred(DNRI(4, **SMALL)), walks(entities=10), torch.randperm(10)
    expected = model.relations(x, posterior=True)[:, :, order][:, :, :, order]
    assert_close(model.relations(x[:, :, order], posterior=True), expected)


@pytest.mark.parametrize("shape", [(2, 1, 3), (2, 5, 1)])
def test_with_no_next_frame_or_no_pair_it_is_the_prior(shape):
    model, x = stirred(DNRI(4, **SMALL)), walks(*shape)
    assert_close(model.relations(x, posterior=True), model.relations(x))
