"""What holds for every model."""

import copy

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close

from memmods.models import rollout, teacher_forcing
from tests.models.kinds import KINDS, stirred, walks

every_kind = pytest.mark.parametrize("kind", KINDS)


@every_kind
@settings(max_examples=4)
@given(t=st.integers(0, 11), entities=st.integers(1, 4), absent=st.sampled_from([0, 0.3]))
def test_later_frames_change_no_prior(kind, t, entities, absent):
    model = stirred(KINDS[kind]()).train()
    x, other = walks(entities=entities), walks(entities=entities)
    mask, other_mask = torch.rand(2, *x.shape[:3]) >= absent
    other[:, : t + 1], other_mask[:, : t + 1] = x[:, : t + 1], mask[:, : t + 1]
    relations = model.relations(x, mask)
    assert relations.shape == (2, 14, entities, entities, model.recipe.edge_types)
    assert_close(relations.sum(-1), torch.ones_like(relations[..., 0]))
    assert_close(model.relations(other, other_mask)[:, : t + 1], relations[:, : t + 1])
    assert model.training


@every_kind
def test_forecasts_repeat_extend_and_start_from_the_prior(kind):
    model, x = stirred(KINDS[kind]()).train(), walks()
    short, long = model.forecast(x[:, :7], 4), model.forecast(x[:, :7].clone(), 9)
    assert long.trajectory.shape == (2, 9, 3, 4)
    assert_close(long.trajectory[:, :4], short.trajectory)
    assert_close(short.relations[:, 0], model.relations(x)[:, 6])
    assert_close(copy.deepcopy(model).forecast(x[:, :7].numpy(), 4), short)


@pytest.mark.parametrize(
    "kind", [k for k in KINDS if k not in ("nri", "paper nri", "paper nri reevaluated")]
)
def test_forecasting_on_from_a_forecast_changes_nothing(kind):
    model, x = stirred(KINDS[kind]()), walks(time=7)
    whole = model.forecast(x, 9).trajectory
    assert_close(model.forecast(torch.cat([x, whole[:, :3]], 1), 6).trajectory, whole[:, 3:])


@every_kind
@pytest.mark.parametrize("direct", [False, True])
def test_rows_padding_and_order_do_not_matter(kind, direct):
    model, x = stirred(KINDS[kind]()), walks()
    model.direct = direct and model.decoder.has_outlook
    expected = model.forecast(x, 6)
    assert_close(model.forecast(x[1:], 6).trajectory, expected.trajectory[1:])

    padded = torch.cat([torch.full_like(x[:, :, :1], torch.nan), x[:, :, [2, 0, 1]]], 2)
    out = model.forecast(padded, 6, padded.isfinite().all(-1))
    back = [2, 3, 1]
    assert_close(out.trajectory[:, :, back], expected.trajectory)
    assert_close(out.relations[:, :, back][:, :, :, back], expected.relations)
    assert not out.mask[:, :, 0].any()
    assert not out.trajectory[:, :, 0].any()
    assert (out.relations[:, :, 0, :, 0] == 1).all()


@every_kind
def test_every_weight_can_learn(kind):
    model = stirred(KINDS[kind]()).train()
    model(walks(batch=8)).loss.backward()
    idle = [name for name, weight in model.named_parameters() if not weight.grad.any()]
    long_range_only = () if model.long_range else ("log_size", "noise")
    assert [name for name in idle if name.split(".")[-2] not in long_range_only] == []


@every_kind
@pytest.mark.parametrize(("entities", "absent"), [(3, 0), (4, 0.3), (1, 0), (1, 0.3), (2, 1)])
def test_every_weight_gets_a_finite_gradient(kind, entities, absent):
    model, x = KINDS[kind](), walks(entities=entities).float()
    mask = torch.rand(x.shape[:3]) >= absent
    model(x.masked_fill(~mask[..., None], torch.nan), mask).loss.backward()
    for name, parameter in model.named_parameters():
        assert parameter.grad is not None, name
        assert parameter.grad.isfinite().all(), name


@every_kind
def test_units_do_not_matter(kind):
    x, model = walks(), KINDS[kind]()
    scale, shift = torch.tensor([1e3, 1e3, 25, 25]), torch.tensor([5e6, 5e6, 0, 0])
    if kind == "positions":
        scale = 1e3
    stirred(model, x).float()
    other = copy.deepcopy(model)
    other.calibrate(x * scale + shift)
    forecast = other.forecast(x * scale + shift, 3).trajectory
    assert_close((forecast - shift) / scale, model.forecast(x, 3).trajectory, atol=2e-3, rtol=0)


@pytest.mark.parametrize(
    "kind", ["memdnri", "dnri", "positions", "fcgraph", "paper memdnri", "single lstm"]
)
def test_pieces_give_the_whole_result(kind, monkeypatch):
    model, x = stirred(KINDS[kind]()), walks()
    model.elbo.relation_weights = lambda posterior: posterior.softmax(-1)
    mask = torch.rand(x.shape[:3]) > 0.2

    def results():
        loss = model(x, mask).loss
        return loss, torch.autograd.grad(loss, model.parameters()), model.forecast(x, 4, mask)

    whole = results()
    monkeypatch.setattr(teacher_forcing, "WHOLE_EDGES", 0)
    monkeypatch.setattr(teacher_forcing, "PIECE_EDGES", 24)
    monkeypatch.setattr(rollout, "PIECE_EDGES", 36)
    assert_close(results(), whole)


@pytest.mark.parametrize("kind", ["memdnri", "positions", "paper memdnri"])
def test_an_entity_can_enter_while_others_are_forecast(kind):
    model, x = stirred(KINDS[kind]()), walks(time=10)
    mask = torch.ones(2, 10, 3, dtype=torch.bool)
    mask[:, :7, 2] = False
    arrivals = torch.full((2, 8, 3, 4), torch.nan, dtype=torch.float64)
    arrivals[:, 2:4, 2] = x[:, 7:9, 2]
    out = model.forecast(x[:, :5], 8, mask[:, :5], arrivals=arrivals)
    assert out.mask[0, :, 2].tolist() == [False] * 2 + [True] * 6
    assert_close(out.trajectory[:, 2:4, 2], x[:, 7:9, 2])
    joined = torch.cat([x[:, :5], out.trajectory[:, :4]], 1)
    assert_close(model.forecast(joined, 4, mask[:, :9]).trajectory, out.trajectory[:, 4:])


@pytest.mark.parametrize("kind", ["memdnri", "paper dnri"])
def test_samples_differ_and_follow_the_seed(kind):
    model, x = stirred(KINDS[kind]()), walks()
    torch.manual_seed(1)
    out = model.forecast(x, 5, samples=3)
    assert out.trajectory.shape == (3, 2, 5, 3, 4)
    assert not torch.allclose(out.trajectory[0], out.trajectory[1])
    torch.manual_seed(1)
    assert_close(model.forecast(x, 5, samples=3), out)


@pytest.mark.parametrize("kind", ["memdnri", "dnri", "paper memdnri", "paper nri"])
def test_autocast_trains_and_forecasts(kind):
    model, x = KINDS[kind](), walks().float()
    with torch.autocast("cpu", torch.bfloat16):
        loss, forecast = model(x).loss, model.forecast(x, 1).trajectory
    loss.backward()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())
    assert_close(forecast, model.forecast(x, 1).trajectory, atol=0.3, rtol=0)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda m, x: m(x[0]), ValueError, r"\(batch, time, entities, 4\)"),
        (lambda m, x: m(x[:, :1]), ValueError, "at least 2 frames"),
        (lambda m, x: m(x.long()), TypeError, r"x.float\(\)"),
        (lambda m, x: m(x.tolist()), TypeError, "tensor or array"),
        (lambda m, x: m(x.to("meta")), ValueError, "device"),
        (lambda m, x: m(x, np.ones((2, 14, 3))), TypeError, "bool"),
        (lambda m, x: m(x, np.ones((2, 3), bool)), ValueError, "mask of shape"),
        (lambda m, x: m.forecast(x, 0), ValueError, "steps"),
        (lambda m, x: m.forecast(x, 2, samples=0), ValueError, "samples"),
        (lambda m, x: m.forecast(x / 0, 2), ValueError, "pass mask="),
        (lambda m, x: m.forecast(x, 2, arrivals=x), ValueError, "arrivals of shape"),
        (lambda m, x: type(m)(4, 1), ValueError, "edge_types"),
        (lambda m, x: type(m)(4, recipe="best"), ValueError, "recipe"),
        (lambda m, x: type(m)(4, rounds=2), TypeError, "no option 'rounds'"),
        (lambda m, x: type(m)(4, symmetries=["time"]), ValueError, "symmetry"),
        (lambda m, x: type(m)(3, velocities=True), ValueError, "even number"),
        (lambda m, x: type(m)(4, identities=5)(x), ValueError, "the 5 entities"),
        (lambda m, x: type(m)(4, recipe="paper", decoder="mlp", rounds=2), ValueError, "rounds"),
    ],
)
def test_bad_input_is_named(call, error, words):
    with pytest.raises(error, match=words):
        call(KINDS["memdnri"](), walks())
