"""The scores of several futures."""

import math

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from memmods import DNRI, evaluate
from memmods.data import Trajectories
from memmods.models import constant_velocity
from memmods.training.scores import covered, energy
from tests.models.kinds import SMALL, stirred, walks


@pytest.mark.parametrize("draws", [19, 20, 50])
def test_the_range_is_numpys_and_holds_nine_tenths_of_a_like_draw(draws):
    errors = torch.randn(draws, 20_000).double() - torch.randn(20_000)
    low, high = np.quantile(errors.numpy(), [0.05, 0.95], axis=0, method="weibull")
    assert covered(errors).bool().tolist() == ((low <= 0) & (high >= 0)).tolist()
    assert covered(errors).mean() == pytest.approx(0.9, abs=0.01)


def test_too_few_draws_have_no_range():
    assert covered(torch.randn(18, 3)).isnan().all()


def test_the_energy_score_is_least_for_the_true_spread():
    truth = torch.randn(50_000, 1)
    scores = [energy(spread * torch.randn(3, 50_000, 1) - truth).mean() for spread in (0.5, 1, 2)]
    assert scores[1] == pytest.approx(1 / math.sqrt(math.pi), abs=0.01) and scores[1] == min(scores)


def test_best_of_k_takes_each_entitys_best_mean_and_best_end():
    model, x = stirred(DNRI(4, modes=5, **SMALL)), walks(batch=4)
    x[0, 12:, 1] = torch.nan  # leaves early, and has no final distance
    modes, means, ends = model.modes(x[:, :8], 6).trajectory, [], []
    for scene, entity in x.isfinite().all(-1).all(1).nonzero():
        paths = [
            (m[scene, :, entity, :2] - x[scene, 8:, entity, :2]).norm(dim=1) for m in modes[:3]
        ]
        means.append(min(float(path.mean()) for path in paths))
        ends.append(min(float(path[-1]) for path in paths))
    scores = evaluate(model, Trajectories(x), 8, 6, samples=3)
    assert scores[-2:] == pytest.approx((np.mean(means), np.mean(ends)))
    assert_close(scores[:2], tuple(evaluate(model, Trajectories(x), 8, 6)))


def test_scores_repeat_and_leave_the_callers_random_numbers():
    model, data = stirred(DNRI(4, **SMALL)), Trajectories(walks())
    state, first = torch.get_rng_state(), evaluate(model, data, 8, 4, samples=19)
    assert torch.equal(state, torch.get_rng_state())
    torch.rand(1)
    assert_close(evaluate(model, data, 8, 4, samples=19), first)


def test_chosen_entities_are_scored_though_padding_moves_them():
    model, x = stirred(DNRI(4, **SMALL)), walks()
    x[:, :, 0] = torch.nan
    expected = (model.forecast(x[:, :8], 6).trajectory - x[:, 8:])[:, :, 2, :2].norm(dim=-1).mean(0)
    assert_close(evaluate(model, Trajectories(x), 8, 6, entities=[2]).distance, expected)


def test_a_function_has_no_samples():
    with pytest.raises(TypeError, match="leave samples out"):
        evaluate(constant_velocity, Trajectories(walks()), 8, 4, samples=19)
