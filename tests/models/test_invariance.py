"""No result depends on the origin, the units, padding, an earlier call or a guess at the layout."""

import copy

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn.functional import pad
from torch.testing import assert_close

from memmods import DNRI, MemDNRI, data, evaluate, fit
from memmods.data import Trajectories
from memmods.graph import RelativeFrame
from memmods.models import Ridge, constant_velocity
from tests.models.kinds import KINDS, SMALL, stirred, walks

every_kind = pytest.mark.parametrize("kind", KINDS)
UTM = torch.tensor([5e5, 5e6, 0, 0], dtype=torch.float64)


def arcs(scenes=12, time=20):
    """The positions of three entities that move 5 cm a frame along arcs."""
    turn = 0.1 * torch.randn(scenes, 1, 3) * torch.arange(time)[:, None]
    heading = (7 * torch.rand(scenes, 1, 3) + turn).double()
    moves = 0.05 * torch.stack([heading.cos(), heading.sin()], -1)
    return torch.randn(scenes, 1, 3, 2) + moves.cumsum(1), moves


def without_sampling(model):
    model = copy.deepcopy(model)
    model.elbo.relation_weights = lambda posterior: posterior.softmax(-1)
    for module in model.modules():
        if hasattr(module, "initial_pool"):
            module.initial_pool = "fixed"
    return model


@every_kind
@settings(max_examples=3)
@given(origin=st.tuples(*[st.floats(-1e7, 1e7)] * 2), length=st.floats(1e-3, 1e3))
def test_neither_the_origin_nor_the_unit_changes_a_fit(kind, origin, length):
    torch.manual_seed(0)
    x, shift = walks(batch=4), torch.tensor([*origin, 0, 0], dtype=torch.float64)
    model, results = KINDS[kind]().double(), []
    for scenes in x, length * (x + shift):
        fitted = copy.deepcopy(model)
        history = fit(fitted, scenes, scenes, steps=2, validations=1, progress=False)
        squared, distance = evaluate(fitted, Trajectories(scenes), 6, 3)
        results.append([history.train, history.valid, squared, distance / distance.sum()])
    assert_close(*results, rtol=1e-3, atol=1e-6)


def test_the_baselines_and_their_scores_are_as_at_the_origin():
    x, results = walks(batch=30), []
    for scenes in Trajectories(x), Trajectories(x + UTM):
        forecasters = constant_velocity, Ridge(scenes[:20], scenes[20:], 6)
        results.append([evaluate(forecaster, scenes, 6, 8) for forecaster in forecasters])
    assert_close(*results, rtol=1e-5, atol=0)
    assert_close(
        evaluate(constant_velocity, scenes, 6, 8, units=scenes), results[0][0], rtol=0.3, atol=0
    )


@pytest.mark.parametrize("kind", ["memdnri", "paper dnri"])
def test_moves_below_the_rounding_of_their_coordinates_are_refused(kind):
    x, model = torch.cat(arcs(), -1) + UTM, KINDS[kind]()
    for call in lambda x: fit(model, x, x, steps=1, progress=False), model, model.calibrate:
        with pytest.raises(ValueError, match=r"float32 has steps.*read them as float64"):
            call(x.float())
    model.calibrate(x)
    with pytest.raises(ValueError, match="read them as float64"):
        model.forecast(x.float(), 2)
    x[::2] -= UTM
    with pytest.raises(ValueError, match="centre each scene"):
        model.calibrate(x)


@every_kind
@settings(max_examples=4)
@given(
    training=st.booleans(),
    before=st.integers(0, 4),
    after=st.integers(0, 4),
    entities=st.integers(1, 2),
)
def test_padding_changes_no_loss_gradient_relation_or_forecast(
    kind, training, before, after, entities
):
    torch.manual_seed(before + after)
    model, x = stirred(KINDS[kind]()).train(training), walks()
    padded = pad(x, (0, 0, 0, entities, before, after), value=torch.nan)

    def learned(x):
        copied = without_sampling(model)
        loss = copied(x)
        return loss, torch.autograd.grad(loss.loss, list(copied.parameters())), copied.state_dict()

    assert_close(learned(padded), learned(x))
    for posterior in False, True:
        relations = model.relations(padded, posterior=posterior)
        assert_close(relations[:, before:][:, :14, :3, :3], model.relations(x, posterior=posterior))
        assert (relations[:, :before, ..., 0] == 1).all()
    forecast = model.forecast(padded[:, : before + 14], 4).trajectory
    assert_close(forecast[:, :, :3], model.forecast(x, 4).trajectory)


def test_nan_under_a_true_mask_and_infinity_are_refused_in_the_loss_too():
    model, x = KINDS["memdnri"](), walks()
    x[0, 3, 1, 2] = torch.nan
    for scenes, mask in (x, torch.ones(2, 14, dtype=torch.bool)), (x.nan_to_num(torch.inf), None):
        with pytest.raises(ValueError, match=r"at x\[0, 3, 1, 2\]"):
            model(scenes, mask)


@pytest.mark.parametrize("kind", ["memdnri", "positions", "paper memdnri"])
@pytest.mark.parametrize("loop", ["fit", "own"])
@settings(max_examples=3)
@given(calls=st.lists(st.sampled_from(["loss", "backward", "forecast"]), min_size=1, max_size=5))
def test_earlier_calls_on_other_data_change_no_training(kind, loop, calls):
    torch.manual_seed(0)
    x, fresh = 30 * walks(batch=4).float(), KINDS[kind]()
    checked = copy.deepcopy(fresh)
    for call in calls:
        noise = torch.randn(2, 9, 3, 4)
        result = checked.forecast(noise, 2) if call == "forecast" else checked(noise).loss
        if call == "backward":
            result.backward()
    for model in fresh, checked:
        torch.manual_seed(1)
        if loop == "fit":
            fit(model, x, x, steps=3, progress=False)
        else:
            own_loop(model, [x] * 5)
        assert model.calibrated
    assert_close(checked.state_dict(), fresh.state_dict(), rtol=0, atol=0)


def own_loop(model, batches, rate=1e-3):
    optimiser = torch.optim.Adam(model.parameters(), rate)
    for x in batches:
        optimiser.zero_grad()
        model(x).loss.backward()
        optimiser.step()


@pytest.mark.parametrize("training", [False, True])
def test_a_trial_step_does_not_fix_the_normalisation_and_real_training_does(training):
    model, x = KINDS["memdnri"]().train(training), 30 * walks().float()
    own_loop(model, [torch.randn(2, 9, 3, 4), x, x, x, 1e3 * x])
    expected = KINDS["memdnri"]()
    expected.calibrate(x)
    assert_close(model.frame.state_dict(), expected.frame.state_dict())


@pytest.mark.parametrize("kind", ["memdnri", "paper memdnri"])
def test_the_losses_of_two_first_batches_can_be_summed(kind):
    model = KINDS[kind]()
    (model(walks().float()).loss + model(3 * walks().float()).loss).backward()
    assert all(weight.grad.isfinite().all() for weight in model.parameters())


@pytest.mark.parametrize("spoiled", ["drive", "outlook.curves"])
def test_an_own_loop_ends_on_the_head_that_forecasts_better(spoiled):
    model, x = DNRI(4, horizon=5, **SMALL), walks(batch=8).float()
    model.decoder.get_submodule(spoiled).linear.bias.data += 3
    own_loop(model, [x] * 8)
    assert model.direct == (spoiled == "drive")
    model.direct = chosen = not model.direct
    own_loop(model, [x] * 10)
    assert model.direct == chosen


def test_a_model_without_an_outlook_refuses_to_follow_one():
    with pytest.raises(ValueError, match="MLPDecoder has none"):
        KINDS["paper dnri"]().direct = True


def four_positions(relation):
    first, moves = arcs()
    second = {"apart": arcs()[0], "ahead": first + 6 * moves, "box": first + 0.3}[relation]
    return torch.cat([first, second], -1)


@pytest.mark.parametrize("relation", ["apart", "ahead", "box"])
def test_four_positions_are_not_taken_for_velocities(relation):
    x = four_positions(relation)
    assert not Trajectories(x).layout.velocities
    for train in lambda m: fit(m, x, x, steps=1, progress=False), lambda m: m(x):
        with pytest.raises(ValueError, match="velocities=False"):
            train(MemDNRI(4, **SMALL))
        for stated in False, True:
            train(MemDNRI(4, velocities=stated, **SMALL))


@pytest.mark.parametrize("noise", [0, 0.02, 0.15])
@pytest.mark.parametrize("per_frame", [1, 25])
def test_velocities_are_recognised_in_any_units_beside_noisy_positions(noise, per_frame):
    position, moves = arcs()
    x = torch.cat([position + noise * torch.randn_like(position), per_frame * moves], -1)
    assert Trajectories(x + UTM).layout.velocities


def test_velocities_are_recognised_in_the_simulators_and_real_data(shared):
    scenes = [data.particles().train, data.springs(5), data.charges(5), data.reunions(2)]
    scenes += [data.basketball(shared / "data/nba").test, data.cmu(shared / "data/cmu", 35).test]
    for part in scenes:
        assert all(Trajectories(x.x, x.mask).layout.velocities for x in (part, part[0], part[1]))


def test_data_that_states_another_layout_is_refused():
    x = walks()
    with pytest.raises(ValueError, match="stated to be all positions"):
        fit(DNRI(4, velocities=True), *[Trajectories(x, velocities=False)] * 2)
    with pytest.raises(ValueError, match="velocities=True"):
        fit(DNRI(2, symmetries="isotropy"), *[Trajectories(x[..., ::2], velocities=True)] * 2)


def test_the_model_the_baseline_and_the_score_share_one_layout():
    time = torch.arange(20.0)[:, None, None]
    x = time * torch.randn(6, 1, 3, 4).double()
    assert evaluate(constant_velocity, Trajectories(x), 8, 12).squared.max() < 1e-20
    assert_close(constant_velocity(x[:, :8], 12), x[:, 8:])

    x = torch.randn(2, 6, 3, 4).double()  # says nothing of its own layout
    model = stirred(KINDS["positions"](), x)
    distance = (model.forecast(x[:, :4], 2).trajectory - x[:, 4:]).norm(dim=-1).mean((0, 2))
    assert_close(evaluate(model, Trajectories(x), 4, 2).distance, distance)
    distance = (2 * x[:, 3] - x[:, 2] - x[:, 4]).norm(dim=-1).mean()
    errors = evaluate(constant_velocity, Trajectories(x, velocities=False), 4, 1)
    assert_close(errors.distance[0], distance)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"symmetries": "isotropy"}, "pass it to the frame"),
        ({"stride": 2}, "pass it to the frame"),
        ({"horizon": 30}, "same horizon"),
        ({"features": 6}, "frame of 6 features"),
    ],
)
def test_an_option_that_a_given_frame_would_overrule_is_refused(options, words):
    with pytest.raises(ValueError, match=words):
        DNRI(**{"features": 4} | options, frame=RelativeFrame(4, True, horizon=25))


@every_kind
@pytest.mark.parametrize("absent", [0, 0.2])
def test_a_hook_on_any_layer_is_called_in_training_and_in_a_forecast(kind, absent):
    model, x, called = stirred(KINDS[kind]()).float(), walks().float(), set()
    x[torch.rand(x.shape[:3]) < absent] = torch.nan

    def forecast(direct):  # one that follows single steps has no use for the outlook
        model.direct = direct and model.decoder.has_outlook
        return model.forecast(x, 3)

    before = forecast(False), forecast(True)
    layers = {
        module: name
        for name, module in model.named_modules()
        if "." in name and not isinstance(module, nn.ModuleList) and "kinematics" not in name
    }
    for module in layers:
        module.register_forward_hook(lambda module, *_: called.add(module))
    assert_close((forecast(False), forecast(True)), before, rtol=1e-3, atol=1e-3)
    skipped = [name for module, name in layers.items() if module not in called]
    training_only = "reverse", "posterior", "elbo"
    assert [name for name in skipped if not any(part in name for part in training_only)] == []
    called.clear()
    model(x)
    assert called == set(layers)
