import pytest
import torch
from _protocols import Protocol
from torch.testing import assert_close

from memmods import data, evaluate
from memmods.models import Ridge, constant_velocity


@pytest.mark.parametrize(("seen", "known"), [(25, [0.270, 3.10, 3.82]), (10, [1.73, 199, 244])])
def test_constant_velocity_has_its_known_errors_on_particles(seen, known):
    train, _, test = data.particles()
    errors = evaluate(constant_velocity, test, seen, 25, units=train).squared[[0, 14, 24]]
    assert (1e4 * errors).tolist() == pytest.approx(known, rel=5e-3)


def test_ridge_has_its_known_errors_on_basketball(shared):
    train, valid, test = data.basketball(shared / "data" / "nba")
    protocol = Protocol("", test, 30, 19, ())
    errors = protocol.score(protocol.ridge(train, valid), train).squared[[0, 9, 18]]
    assert (1e4 * errors).tolist() == pytest.approx([2.80, 91.3, 182], rel=0.03)


def test_ridge_learns_a_linear_law():
    angle = 0.3 * torch.arange(12.0)[:, None, None] + 7 * torch.rand(200, 1, 2, 1)
    x = (torch.rand(200, 1, 2, 1) * torch.cat([angle.cos(), angle.sin()], -1)).double()
    ridge = Ridge(x[:100], x[100:150], seen=4)
    assert_close(ridge(x[150:, :4], 8), x[150:, 4:], atol=1e-3, rtol=0)
