"""``influence`` against the test written out, and its level and power with a linear forecaster."""

from itertools import product

import pandas as pd
import pytest
import torch
from torch.testing import assert_close

import memmods
from memmods import data
from memmods.data import Trajectories
from memmods.models import Ridge, constant_velocity
from tests.models.kinds import KINDS, stirred, walks

OTHERS = ~torch.eye(7, dtype=torch.bool)


def copy_the_previous(x, steps, mask):
    """Forecasts that each entity will be where the one before it was last seen."""
    return x[:, -1:].roll(1, 2).expand(-1, steps, -1, -1)


@pytest.fixture(scope="module")
def ridge():
    return Ridge(data.followers(600, 12, seed=1), data.followers(100, 12, seed=2), seen=8)


def test_strengths_and_p_values_are_those_of_the_definition():
    x = torch.randn(12, 2, 3, 2, dtype=torch.float64)
    x[:, 1, 1] += 0.7 * x[:, 0, 0]
    found = memmods.influence(copy_the_previous, x, 1, 1)

    def error(scene, shift, sender):
        donor = scene - scene % 4 + (scene - shift) % 4
        return (x[donor, 0, sender] - x[scene, 1, (sender + 1) % 3]).norm().item()

    for sender in range(3):
        table = torch.tensor([[error(i, k, sender) for k in range(4)] for i in range(12)]).double()
        shares = table / table.sum(1, keepdim=True)
        totals = [
            sum(shares[i, ks[i // 4]] for i in range(12)) for ks in product(range(4), repeat=3)
        ]
        receiver, bystander = (sender + 1) % 3, (sender + 2) % 3
        assert found.p_value[sender, receiver] == sum(total <= totals[0] for total in totals) / 64
        growth = table[:, 1:].mean(1) - table[:, 0]
        assert_close(found.strength[:, sender, receiver], growth, atol=1e-6, rtol=0)
        assert found.p_value[sender, bystander] == 1
        assert not found.strength[:, sender, bystander].any()
    assert found.p_value.diagonal().isnan().all()


def test_every_leader_is_found(ridge):
    test = data.followers(200, 12, seed=3)
    found = memmods.influence(ridge, test, 8, 4)
    assert torch.equal(found.p_value < 0.001, test.relations[0, 0].bool())


@pytest.mark.parametrize("stride", [12, 2], ids=["apart", "overlapping"])
def test_tracks_shifted_in_time_are_flagged_no_more_than_the_level_says(ridge, stride):
    p_values = []
    for seed in range(8):
        x = data.followers(1, 1200, seed).x
        shifted = torch.stack([x[:, 100 * n : 100 * n + 600, n] for n in range(7)], 2)
        windows = Trajectories(shifted, velocities=True).windows(12, stride)
        p_values.append(memmods.influence(ridge, windows, 8, 4).p_value[OTHERS])
    p_values = torch.cat(p_values)
    for level in 0.05, 0.2:  # within three standard errors
        spread = 3 * (level * (1 - level) / len(p_values)) ** 0.5
        assert (p_values <= level).double().mean().item() == pytest.approx(level, abs=spread)


@pytest.mark.parametrize("kind", ["memdnri", "paper dnri"])
def test_a_model_is_scored_where_both_ends_are_present(kind):
    x = walks(batch=9, time=8)
    x[0, :, 2] = x[1, 5:, 0] = torch.nan
    model, before = stirred(KINDS[kind]()), x.clone()
    found = memmods.influence(model, x, 5, 3)
    missing = torch.eye(3, dtype=torch.bool).repeat(9, 1, 1)
    missing[0, 2] = missing[0, :, 2] = missing[1, :, 0] = True
    assert torch.equal(found.strength.isnan(), missing)
    assert_close(x, before, equal_nan=True)
    assert_close(memmods.influence(model, x, 5, 3), found, equal_nan=True)


def test_a_place_whose_id_changes_has_no_p_value():
    rows = [(t, n, t * t, k) for t in range(32) for k, n in enumerate(["a", "b", "cd"[t // 16]])]
    tracks = data.read_tracks(pd.DataFrame(rows, columns=["time", "id", "x", "y"]), window=4)
    p_value = memmods.influence(constant_velocity, tracks, 2, 2).p_value
    assert p_value.isfinite().nonzero().tolist() == [[0, 1], [1, 0]]


def test_bad_arguments_are_named():
    with pytest.raises(ValueError, match="at least 4 scenes"):
        memmods.influence(constant_velocity, walks(3), 5, 3)
    with pytest.raises(ValueError, match="at most 14 frames"):
        memmods.influence(constant_velocity, walks(4), 12, 3)
    with pytest.raises(FloatingPointError, match="finite"):
        memmods.influence(lambda x, steps, mask: x[:, :steps] / 0, walks(4), 5, 3)
