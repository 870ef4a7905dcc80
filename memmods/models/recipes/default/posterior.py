"""The posterior over relations by Bayes' rule, which forces that add make affordable."""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import one_hot

MOST_GRAPHS = 64  # of one receiver's edges, that are weighed at once
SWEEPS = 2


def weigh_graphs(
    prior: Tensor, weights: Tensor, forces: Tensor, energy: Callable[[Tensor], Tensor]
) -> Tensor:
    """Each edge's probabilities, from every way to give types to a receiver's edges.

    If there are too many ways, it takes a few edges at a time, strongest first, and holds the rest
    at their mean. That starts from ``weights``, with which the prediction was made.

    Shapes:
        - prior: (..., other, type), logits
        - weights, result: (..., other, type), 0 on absent edges
        - forces: (..., other, type, dimension)
        - energy: from a force added to the prediction, (..., graph, dimension), to the negative log
          likelihood of what followed, (..., graph)
    """
    *_, others, types = prior.shape
    present = weights.sum(-1, keepdim=True) > 0
    forces, weights = forces * present.unsqueeze(-1), weights.clone()
    size = max(int(math.log(MOST_GRAPHS + 0.5, max(types, 2))), 1)
    blocks = forces.square().sum((-2, -1)).argsort(descending=True).split(size, -1)
    added = torch.zeros_like(forces.sum((-3, -2))).unsqueeze(-2)
    for block in blocks * SWEEPS if others > size else blocks[:others]:
        kinds = [torch.arange(types, device=prior.device)] * block.shape[-1]
        graphs = one_hot(torch.cartesian_prod(*kinds).view(-1, len(kinds)), types).flatten(1)
        graphs, edges = graphs.to(prior.dtype), block.unsqueeze(-1).expand(*block.shape, types)
        pushes = forces.take_along_dim(edges.unsqueeze(-1), -3).flatten(-3, -2)
        added = added - weights.gather(-2, edges).flatten(-2).unsqueeze(-2) @ pushes
        logits = prior.gather(-2, edges).flatten(-2) @ graphs.T - energy(added + graphs @ pushes)
        found = logits.softmax(-1) @ graphs
        added = added + found.unsqueeze(-2) @ pushes
        weights.scatter_(-2, edges, found.view_as(edges))
    return weights * present
