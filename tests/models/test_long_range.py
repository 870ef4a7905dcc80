"""A default model finds out from its data whether forces reach every pair."""

import pytest
import torch
from torch.testing import assert_close

import memmods
from memmods import DNRI, MemDNRI, data
from memmods.models import Edges
from tests.models.kinds import POOLS, SMALL, stirred

SYSTEMS = {
    "springs": lambda: data.springs(8),
    "particles": lambda: data.particles().train,
    "reunions": lambda: data.reunions(8),
    "precedents": lambda: data.precedents(8),
    "followers": lambda: data.followers(8),
}


@pytest.fixture(scope="module")
def charges():
    return data.charges(8, frames=20).x.double()


def calibrated(x, *types, **options):
    model = DNRI(x.shape[-1], *types, **SMALL, **options)
    model.calibrate(x)
    return model


def test_charges_are_found_in_any_units_and_with_gaps(charges):
    gaps = charges.clone()
    gaps[:4, :, 0] = gaps[:, 7, 2] = torch.nan
    for x in charges, 1e3 * charges[..., :2] + 5e6, gaps:
        assert calibrated(x).long_range


@pytest.mark.parametrize("system", SYSTEMS)
def test_other_systems_are_not(system):
    scenes = SYSTEMS[system]()
    assert not calibrated(scenes.x.where(scenes.mask[..., None], torch.nan)).long_range


def test_people_are_not(shared):
    for scenes in (
        data.basketball(shared / "data/nba").valid,
        data.cmu(shared / "data/cmu", 35).valid,
    ):
        model = DNRI(scenes.x.shape[-1], **SMALL)
        model.calibrate(scenes)
        assert not model.long_range


@pytest.mark.parametrize("few", [(1, 20, 2), (8, 2, 5), (8, 20, 1)])
def test_too_little_data_shows_nothing(charges, few):
    assert not calibrated(charges[: few[0], : few[1], : few[2]]).long_range


def test_what_was_stated_or_trained_with_stays(charges):
    assert not calibrated(charges, long_range=False).long_range
    assert calibrated(data.springs(8).x, long_range=True).long_range
    model = calibrated(charges)
    model.calibrate(data.springs(8))
    assert model.long_range


def test_a_loop_of_ones_own_finds_it_and_files_keep_it(charges, tmp_path):
    model = MemDNRI(4, **SMALL, **POOLS)
    optimiser = torch.optim.Adam(model.parameters())
    for _ in range(5):
        model(charges).loss.backward()
        optimiser.step()
    assert all(weight.grad.any() for weight in model.parameters())
    memmods.save(model, tmp_path / "model.pt")
    fresh = MemDNRI(4, **SMALL, **POOLS)
    fresh.load_state_dict(model.state_dict())
    for copy in fresh, memmods.load(tmp_path / "model.pt"):
        assert copy.long_range
        assert_close(copy.forecast(charges, 3), model.forecast(charges, 3))


@pytest.mark.parametrize("types", [2, 3])
def test_where_it_is_not_found_the_model_is_that_without_it(types):
    x = data.springs(4, frames=12).x.double()
    model = stirred(DNRI(4, types, **SMALL), x)
    plain = DNRI(4, types, long_range=False, **SMALL).double().eval()
    weights = {
        name.replace("head.0.", "head.", types - 2): w for name, w in model.state_dict().items()
    }
    assert not plain.load_state_dict(weights, strict=False).missing_keys
    assert_close(model(x), plain(x))


def test_of_three_types_the_first_is_ruled_out(charges):
    unrelated = stirred(DNRI(4, 3, **SMALL), charges).relations(charges)[..., 0]
    assert torch.equal(unrelated, torch.eye(5).double().expand_as(unrelated))


def test_two_types_are_a_force_and_its_opposite(charges):
    model = stirred(DNRI(4, **SMALL), charges)
    scene, _ = model.frame.observe(charges[:1, :1], None, None)
    weights = torch.full((1, 1, 5, 4, 2), 0.5).double()
    edges = Edges(weights, weights, torch.zeros(1, 1, 5, 4, 5))
    forces = model.decoder(scene, edges, None)[0].forces
    assert forces.all()
    assert_close(forces[..., 0, :], -forces[..., 1, :])
