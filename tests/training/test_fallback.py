"""The regression that an outlook falls back on, and when it does."""

import pytest
import torch
from torch.testing import assert_close

import memmods
from memmods import DNRI
from memmods.data import Trajectories
from memmods.training.calibration import fit_fallback
from memmods.training.policies import _trust
from tests.models.kinds import SMALL


def with_moves(position):
    return Trajectories(torch.cat([position[:, 1:], position.diff(dim=1)], -1))


def swings(scenes, rates=(0.5, 0.5)):
    """Each coordinate is a sine, which its last two moves determine."""
    size, phase, place = torch.rand(3, scenes, 1, 2, 2, dtype=torch.float64)
    angle = torch.arange(31.0)[:, None, None] * torch.tensor(rates) + 6.3 * phase
    return with_moves(5 * place + (1 + size) * angle.sin())


def started(data, **options):
    model = DNRI(data().x.shape[-1], horizon=6, **options, **SMALL).double()
    model.calibrate(train := data())
    fit_fallback(model, train, data())
    model.direct = True
    model.decoder.outlook.trust.zero_()
    return model


@pytest.mark.parametrize("seen", [3, 9, 24])
@pytest.mark.parametrize("rates", [(0.5, 0.5), (0.3, 0.9)])
def test_it_continues_sines_from_any_length_of_past(seen, rates):
    model, x = started(lambda: swings(40, rates), stride=2), swings(3, rates).x
    assert_close(
        model.forecast(x[:, :seen], 6).trajectory, x[:, seen : seen + 6], atol=1e-3, rtol=0
    )


def test_it_needs_no_velocities_and_reads_nothing_from_before_a_gap():
    model, x = started(lambda: Trajectories(swings(40).x[..., :2])), swings(3).x[..., :2]
    gapped = x.clone()
    gapped[:, :10], gapped[:, 10] = 7.0, torch.nan
    assert_close(model.forecast(gapped[:, :15], 6).trajectory, x[:, 15:21], atol=1e-3, rtol=0)


def test_it_prefers_no_direction_where_the_model_must_not():
    model, x = started(lambda: swings(40, (0.3, 0.9)), symmetries="isotropy"), swings(3).x[:, :9]
    swap = [1, 0, 3, 2]
    moved = [model.forecast(y, 6).trajectory - y[:, -1:] for y in (x, x[..., swap])]
    assert_close(moved[0][..., swap], moved[1])


def test_fit_on_a_few_frames_of_noise_ends_near_the_best_possible():
    def recording(scenes, frames):
        velocity = [torch.randn(scenes, 3, 2) / 0.6]
        for _ in range(frames):
            velocity.append(0.8 * velocity[-1] + torch.randn(scenes, 3, 2))
        return with_moves(torch.stack(velocity, 1).cumsum(1))

    def best(x, steps, mask):
        velocity = x[:, -1:, :, 2:] * 0.8 ** torch.arange(1, steps + 1)[:, None, None]
        return torch.cat([x[:, -1:, :, :2] + velocity.cumsum(1), velocity], -1)

    model, test = DNRI(4, horizon=6, stride=6, **SMALL), recording(300, 14)
    memmods.fit(model, recording(1, 150), recording(1, 50), steps=100, progress=False)
    ours, least = (memmods.evaluate(f, test, 8, 6).squared.mean() for f in (model, best))
    assert ours < 1.15 * least


@pytest.mark.parametrize(
    "best, luck, expected", [(0.4, 0, 0.4), (3, 0, 1), (-1, 0, 0), (0.5, 0.1, 0.25), (0.5, 0.25, 0)]
)
def test_trust_is_the_best_share_less_what_luck_explains(best, luck, expected):
    def error(share):
        return 1 + (share - best) ** 2

    found = _trust(error(0), error(0.5), error(1), luck)
    assert found == pytest.approx((expected, error(expected)))


def test_a_network_that_diverged_gets_no_trust():
    assert _trust(2.0, torch.inf, torch.inf, 0) == (0, 2.0)
