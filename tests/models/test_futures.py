"""Modes and samples."""

import pytest
import torch
from torch.testing import assert_close

import memmods
from memmods import DNRI, NRI, MemDNRI
from memmods.data import Trajectories
from memmods.graph.motion import heading
from memmods.training import calibrate_samples
from tests.models.kinds import POOLS, SMALL, stirred, walks

BOTH = {"symmetries": ["translation", "isotropy"]}


def forks(scenes, left=0.75):
    """Walkers who turn at a fixed place: most of them left, and the others right."""
    side = torch.where(torch.rand(scenes, 1, 1) < left, 1.0, -1.0)
    across = side * (torch.arange(9) > 3)[:, None]
    velocity = torch.stack([torch.ones_like(across), across], -1)
    velocity = velocity + 0.01 * torch.randn_like(velocity)
    return torch.cat([velocity.cumsum(1), velocity], -1)


def restless(scenes):
    """Velocities that wander with heavy tails, ten times as much for entity 1 as for entity 0."""
    kicks = torch.distributions.StudentT(4).sample((scenes, 14, 2, 2))
    velocity = (kicks * torch.tensor([[0.1], [1.0]])).cumsum(1)
    return Trajectories(torch.cat([velocity.cumsum(1), velocity], -1))


def test_modes_find_both_ways_of_a_fork_and_their_odds():
    model = DNRI(4, modes=2, horizon=5, stride=3, **SMALL)
    memmods.fit(model, forks(2000), forks(50), steps=250, batch_size=32, seen=4, progress=False)
    trajectory, probability = model.modes(forks(8)[:, :4], 5)
    assert trajectory.shape == (2, 8, 5, 1, 4)
    ends = torch.tensor([[9.0, 5], [9, -5]])[:, None].expand(2, 8, 2)
    assert_close(trajectory[:, :, -1, 0, :2], ends, atol=0.7, rtol=0)
    assert_close(probability[0], torch.full((8, 1), 0.75), atol=0.12, rtol=0)
    assert_close(probability.sum(0), torch.ones(8, 1))


def test_a_modes_velocities_are_its_moves():
    model, x = stirred(NRI(4, modes=3, horizon=6, **SMALL)), walks()
    position, velocity = model.modes(x, 5).trajectory.chunk(2, -1)
    moves = position.diff(dim=2, prepend=x[None, :, -1:, :, :2].expand(3, -1, -1, -1, -1))
    assert_close(moves, velocity)


@pytest.mark.parametrize("dimensions", [2, 3])
def test_modes_turn_and_mirror_with_the_scene(dimensions):
    x = walks(dimensions=dimensions)
    model = stirred(MemDNRI(2 * dimensions, modes=3, **BOTH, **SMALL, **POOLS), x)
    turn = torch.linalg.qr(torch.randn(dimensions, dimensions, dtype=x.dtype)).Q
    for sign in 1, -1:
        turn[0] *= sign
        both, modes = torch.block_diag(turn, turn), model.modes(x, 4)
        assert_close(model.modes(x @ both, 4), modes._replace(trajectory=modes.trajectory @ both))


@pytest.mark.parametrize("move", [[0.0, 0, 0], [0, 2, 0], [1, 1, 1]])
def test_a_heading_is_orthonormal_at_rest_and_on_a_straight_line(move):
    move = torch.tensor(move, dtype=torch.float32)
    axes = heading(move.expand(7, 3))
    assert_close(axes @ axes.T, torch.eye(3), atol=1e-3, rtol=0)
    assert_close(axes[0] @ move, move.norm())


def test_modes_ignore_the_absent_stream_and_survive_saving(tmp_path):
    model, x = stirred(MemDNRI(4, modes=3, stride=2, **SMALL, **POOLS)), walks()
    expected = model.modes(x, 4)
    padded = model.modes(torch.cat([x, torch.full_like(x[:, :, :1], torch.nan)], 2), 4)
    assert_close((padded.trajectory[:, :, :, :3], padded.probability[..., :3]), tuple(expected))
    assert not padded.trajectory[:, :, :, 3].any() and not padded.probability[..., 3].any()
    assert_close(model.modes(model.observe(x), 4), expected)
    memmods.save(model, tmp_path / "model.pt")
    assert_close(memmods.load(tmp_path / "model.pt").modes(x, 4), expected)


@pytest.fixture(scope="module")
def trained():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        model = DNRI(4, horizon=7, stride=7, **SMALL)
        options = {"steps": 150, "seen": 8, "validations": 1, "progress": False}
        memmods.fit(model, restless(500), restless(1000), **options)
    return model


@pytest.mark.parametrize("direct", [False, True])
def test_a_range_holds_nine_tenths_and_is_wider_where_errors_are(trained, direct):
    trained.direct = direct
    calibrate_samples(trained, restless(1000), seen=8)
    x = restless(1500).x
    low, high = trained.forecast(x[:, :8], 6, samples=19).trajectory.aminmax(dim=0)
    held = ((low <= x[:, 8:]) & (x[:, 8:] <= high)).float()
    assert_close(held.mean((0, 2)), torch.full((6, 4), 0.9), atol=0.035, rtol=0)
    assert_close(held.mean((0, 1, 3)), torch.full((2,), 0.9), atol=0.06, rtol=0)
    calm, wild = (high - low).median(0).values.mean((0, 2))
    assert wild > 5 * calm


def test_fit_calibrates_to_the_validation_data():
    model, valid = DNRI(4, horizon=7, stride=7, **SMALL), restless(600)
    valid.x[:, 8:] += torch.randn(600, 1, 2, 4) * torch.tensor([30, 30, 0, 0])  # unlike training
    memmods.fit(model, restless(50), valid, steps=2, seen=8, progress=False)
    coverage = memmods.evaluate(model, valid, 8, 6, samples=19).coverage
    assert_close(coverage, torch.full_like(coverage, 0.9), atol=0.03, rtol=0)


def test_samples_centre_on_the_forecast_and_widen_beyond_the_horizon(trained):
    x = restless(2).x[:, :8]
    errors = trained.forecast(x, 12, samples=4000).trajectory - trained.forecast(x, 12).trajectory
    assert (errors.mean(0).abs() < 0.1 * errors.std(0)).all()
    assert (errors[..., :2].abs().mean(0).diff(dim=1) > 0).all()


def test_a_known_frame_has_no_error_and_the_next_starts_small():
    model, x = stirred(DNRI(4, **SMALL)), walks(time=20)
    for weight in model.elbo.spread.log_scale.parameters():
        weight.data.zero_()
    arrivals = torch.full_like(x[:, 10:], torch.nan)
    arrivals[:, 6, 0] = x[:, 16, 0]
    drawn = model.forecast(x[:, :10], 10, arrivals=arrivals, samples=200).trajectory
    assert_close(drawn[:, :, 6, 0], x[:, 16, 0].expand(200, -1, -1))
    width = drawn[..., :2].std(0).mean((0, 3))
    assert width[7, 0] < width[5, 0] / 3 and width[7, 1] > width[5, 1]


def test_the_spread_teaches_the_forecast_nothing():
    model, x = stirred(DNRI(4, **SMALL)), walks()
    model(x).loss.backward()
    assert model.elbo.spread.log_scale.weight.grad.any()
    model.elbo.spread = None
    expected = {name: weight.grad for name, weight in model.named_parameters()}
    model.zero_grad()
    model(x).loss.backward()
    assert_close({name: weight.grad for name, weight in model.named_parameters()}, expected)


def test_fit_trains_the_same_network_with_or_without_a_spread_and_a_fallback():
    data, weights = restless(20), []
    for flag in False, True:
        torch.manual_seed(0)
        model = DNRI(4, spread=flag, fallback=flag, **SMALL)
        memmods.fit(model, data, data, steps=3, validations=1, progress=False)
        weights.append(dict(model.decoder.named_parameters()))
    assert_close(*weights, rtol=0, atol=0)


def test_mistakes_are_named():
    x = walks().float()
    with pytest.raises(TypeError, match="modes=20"):
        DNRI(4, **SMALL).modes(x, 3)
    with pytest.raises(ValueError, match="horizon=9"):
        DNRI(4, modes=2, horizon=4, **SMALL).modes(x, 9)
    with pytest.raises(TypeError, match="no option 'modes'"):
        DNRI(4, modes=2, recipe="paper")
    with pytest.raises(TypeError, match="spread=True"):
        calibrate_samples(DNRI(4, spread=False, **SMALL), Trajectories(x))
