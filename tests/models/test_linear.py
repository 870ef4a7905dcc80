import pytest
import torch
from _protocols import Protocol
from torch.testing import assert_close

from memmods import data, evaluate
from memmods.data import Trajectories
from memmods.models import Ridge, constant_velocity


@pytest.mark.parametrize(("seen", "known"), [(25, [0.270, 3.10, 3.82]), (10, [1.73, 199, 244])])
def test_constant_velocity_has_its_known_errors_on_particles(seen, known):
    train, _, test = data.particles()
    errors = evaluate(constant_velocity, test, seen, 25, units=train).squared[[0, 14, 24]]
    assert (1e4 * errors).tolist() == pytest.approx(known, rel=5e-3)


def test_ridge_is_as_good_as_the_known_one_on_basketball(shared):
    train, valid, test = data.basketball(shared / "data" / "nba")
    protocol = Protocol("", test, 30, 19, ())
    errors = protocol.score(protocol.ridge(train, valid), train).squared[[0, 9, 18]]
    assert (1e4 * errors <= 1.01 * torch.tensor([2.80, 91.3, 182])).all()


def test_ridge_learns_a_linear_law():
    angle = 0.3 * torch.arange(12.0)[:, None, None] + 7 * torch.rand(200, 1, 2, 1)
    x = (torch.rand(200, 1, 2, 1) * torch.cat([angle.cos(), angle.sin()], -1)).double()
    ridge = Ridge(x[:100], x[100:150], seen=4)
    assert_close(ridge(x[150:, :4], 8), x[150:, 4:], atol=1e-3, rtol=0)


def test_constant_velocity_takes_measured_velocities_where_they_are_better():
    velocity = torch.randn(50, 1, 3, 2).double().expand(-1, 14, -1, -1)
    position = (0.4 * velocity).cumsum(1) + 0.03 * torch.randn(50, 14, 3, 2)
    noisy_fixes = Trajectories(torch.cat([position, velocity], -1))
    errors = [
        evaluate(constant_velocity, d, 8, 6).distance for d in (noisy_fixes, Trajectories(position))
    ]
    assert errors[0].mean() < errors[1].mean() / 3

    position = (0.4 * velocity).cumsum(1)
    noisy_speeds = Trajectories(
        torch.cat([position, velocity + 0.3 * torch.randn_like(velocity)], -1)
    )
    assert evaluate(constant_velocity, noisy_speeds, 8, 6).distance.max() < 1e-9


def circles(scenes, entities):
    angle = 0.3 * torch.arange(12.0)[:, None, None] + 7 * torch.rand(scenes, 1, entities, 1)
    radius, centre = torch.rand(scenes, 1, entities, 1), torch.randn(scenes, 1, entities, 2)
    return (centre + radius * torch.cat([angle.cos(), angle.sin()], -1)).double()


@pytest.mark.parametrize("counts", [(2, 2, 5), (4, 3, 1)])
def test_ridge_takes_any_number_of_entities_and_absent_ones(counts):
    train, valid, test = (circles(100, count) for count in counts)
    train[::3, 6:, 0] = torch.nan
    padded = torch.nn.functional.pad(test, (0, 0, 0, 1), value=torch.nan)
    forecast = Ridge(train, valid, seen=4)(padded[:, :4], 8)
    assert_close(forecast[:, :, :-1], test[:, 4:], atol=1e-3, rtol=0)


def test_ridge_reads_other_entities_where_that_helps():
    leader = torch.randn(600, 10, 1, 2).double().cumsum(1)
    x = torch.cat([leader[:, 2:], leader[:, :-2]], 2)[:, :6]
    ridge = Ridge(x[:400], x[400:500], seen=4)
    assert_close(ridge(x[500:, :4], 2)[:, :, 1], x[500:, 4:, 1], atol=0.05, rtol=0)


def test_ridge_is_as_good_as_one_fitted_plainly_to_each_entity(shared):
    parts = data.eth_ucy(shared / "data" / "eth_ucy", "hotel")
    train, _, test = (part.x[..., :2].transpose(1, 2)[part.mask.all(1)] for part in parts)
    train, test = ((x - x[:, 7:8]).flatten(1).double() for x in (train, test))
    weight = torch.linalg.solve(
        train[:, :16].T @ train[:, :16] + torch.eye(16), train[:, :16].T @ train
    )
    plain = (test[:, :16] @ weight - test)[:, 16:].view(-1, 12, 2).norm(dim=-1).mean()
    ours = evaluate(Ridge(parts.train, parts.valid, 8), parts.test, 8, 12, whole_tracks=True)
    assert ours.distance.mean() < 1.02 * plain
