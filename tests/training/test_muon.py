import pytest
import torch
from torch.testing import assert_close

from memmods.training.muon import Muon, orthogonalised


@pytest.mark.parametrize("shape", [(12, 40), (40, 12), (300, 96)])
def test_singular_vectors_stay_and_singular_values_come_near_one(shape):
    left, _, right = torch.linalg.svd(torch.randn(shape), full_matrices=False)
    matrix = left * torch.logspace(3, 1.5, min(shape)) @ right
    values = left.T @ orthogonalised(matrix) @ right.T
    assert_close(values, values.diag().diag(), atol=1e-3, rtol=0)
    assert values.diag().min() > 0.65 and values.diag().max() < 1.25


@pytest.mark.parametrize("shape", [(12, 40), (40, 12)])
def test_the_steps_are_those_of_torchs_muon(shape):
    start = torch.randn(shape)
    ours, theirs = start.clone().requires_grad_(), start.clone().requires_grad_()
    rates = {"lr": 0.1, "weight_decay": 0.2}
    optimisers = [
        Muon([ours], **rates),
        torch.optim.Muon([theirs], momentum=0.9, adjust_lr_fn="match_rms_adamw", **rates),
    ]
    for gradient in torch.randn(4, *shape):
        ours.grad, theirs.grad = gradient.clone(), gradient.clone()
        for optimiser in optimisers:
            optimiser.step()
    assert (ours - theirs).norm() < 0.02 * (theirs - start).norm()  # theirs rounds to bfloat16


def test_a_weight_without_a_gradient_stays_and_a_zero_gradient_only_decays():
    unused, idle = torch.ones(2, 8, 8).unbind()
    idle.grad = torch.zeros(8, 8)
    Muon([unused, idle], lr=0.5, weight_decay=0.5).step()
    assert (unused == 1).all() and (idle == 0.75).all()
