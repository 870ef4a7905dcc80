import math
from dataclasses import replace
from itertools import product

import pytest
import torch
from torch.distributions import Normal, StudentT
from torch.testing import assert_close

from memmods import DNRI, NRI, MemDNRI, PerEntityMemory, SharedAddressedMemory
from memmods.graph.blocks import EntityLSTM
from memmods.models import Edges, Output, Target
from memmods.models.recipes.default.elbo import LOG_VARIANCE_SCALE
from memmods.models.recipes.default.forces import ForcePrediction
from tests.models.kinds import POOLS, SMALL, stirred, walks


@pytest.mark.parametrize("recipe", ["default", "paper"])
@pytest.mark.parametrize(("relation", "entity"), [*product([False, True], repeat=2)])
def test_the_memories_are_the_public_layers(recipe, relation, entity):
    model = MemDNRI(4, recipe=recipe, relation_memory=relation, entity_memory=entity, **SMALL)
    kinds = [type(module) for module in model.modules()]
    assert (kinds.count(SharedAddressedMemory), kinds.count(PerEntityMemory)) == (relation, entity)


@pytest.mark.parametrize("direct", [False, True])
@pytest.mark.parametrize("identities", [0, 3])
def test_stated_symmetries_hold_exactly(direct, identities):
    x = walks(dimensions=3)
    symmetries = ("translation", "isotropy")
    model = stirred(
        MemDNRI(6, 3, symmetries=symmetries, identities=identities, **SMALL, **POOLS), x
    )
    model.direct = direct
    turn = torch.block_diag(*[torch.linalg.qr(torch.randn(3, 3).double()).Q] * 2)
    shift = torch.tensor([4, -7, 2, 0, 0, 0])
    moved = model.forecast(x @ turn + shift, 5).trajectory
    assert_close(moved, model.forecast(x, 5).trajectory @ turn + shift)


def test_no_symmetry_is_assumed_by_default():
    model, x = stirred(DNRI(4, **SMALL)), walks()
    shift = torch.tensor([4, -7, 0, 0])
    difference = model.forecast(x + shift, 5).trajectory - shift - model.forecast(x, 5).trajectory
    assert difference.abs().max() > 0.01


def test_no_relation_sends_no_message():
    model, x = stirred(MemDNRI(4, **SMALL, **POOLS)), walks()
    other = torch.cat([x[:, :, :1], walks(entities=2)], 2)
    for bias, alone in [(1e3, True), (-1e3, False)]:
        model.source.prior_head[-1].bias.data[0] = bias
        first, second = (model.forecast(scene, 4).trajectory[:, :, 0] for scene in (x, other))
        assert torch.allclose(first, second) == alone


def test_the_expected_error_is_the_mean_over_every_graph():
    model, x = stirred(DNRI(4, 3, **SMALL)), walks(batch=1, time=1)
    scene, _ = model.frame.observe(x, None, None)
    weights = torch.rand(1, 1, 3, 2, 3).double().softmax(-1)
    target = torch.randn(1, 1, 3, 1, 4).double()

    def decode(chosen):
        return model.decoder(scene, Edges(chosen, weights, torch.zeros(1, 1, 3, 2, 5)), None)[0]

    total = 0
    for first, second in product(range(3), repeat=2):  # a receiver's two edges alone affect it
        graph = torch.eye(3)[[first, second]].double().expand_as(weights)
        chance = weights[..., 0, first] * weights[..., 1, second]
        total += chance[..., None] * (decode(graph).change - target).square().sum(-1)
    assert_close(decode(weights).squared_error(target, weights), total)


@pytest.mark.parametrize("kind", [NRI, MemDNRI])
@pytest.mark.parametrize("posterior", [False, True])
def test_under_long_range_every_pair_is_related(kind, posterior):
    model = stirred(kind(4, 3, long_range=True, **SMALL))
    unrelated = model.relations(walks(), posterior=posterior)[..., 0]
    assert torch.equal(unrelated, torch.eye(3).double().expand_as(unrelated))


def loss_of(model, error, noise=0):
    """The loss of a step and an outlook of one frame that both miss a velocity by ``error``."""
    scene, _ = model.frame.observe(torch.zeros(1, 1, 2, model.features), None, None)
    change, logits = torch.zeros(1, 1, 2, 1, model.features), torch.zeros(1, 1, 2, 1, 2)
    forces = torch.zeros(1, 1, 2, 1, 2, model.features // 2)
    prediction, truth = (
        ForcePrediction(change, forces, noise, *[change] * 7),
        change.clone(),
    )
    truth[..., -1] = error
    target = Target(truth, torch.ones(1, 1, 2, 1, dtype=torch.bool))
    return model.elbo(model.frame, Output(scene, prediction, logits, logits), target), prediction


@pytest.mark.parametrize("long_range", [False, True])
def test_the_step_likelihood_is_gaussian_or_students(long_range):
    model = DNRI(2, velocities=True, horizon=1, long_range=long_range, spread=False, **SMALL)
    ours, theirs = [], []
    for error, log_variance in [(0.1, 0.0), (3.0, 1.0), (40.0, 2.5)]:
        scale = torch.tensor(log_variance / 2).exp()
        if long_range:
            noise, law = torch.full((1, 1, 2, 1), log_variance), StudentT(3, 0, scale)
        else:
            noise, law = 0, Normal(0, scale)
            model.elbo.step_noise.data.fill_(log_variance / LOG_VARIANCE_SCALE)
        ours.append(loss_of(model, error, noise)[0].nll)
        theirs.append(-law.log_prob(torch.tensor(error)))
    assert_close(torch.stack(ours).diff(), torch.stack(theirs).diff(), atol=2e-3, rtol=1e-3)


@pytest.mark.parametrize("outlook_loss", ["squared", "distance"])
@pytest.mark.parametrize("features", [4, 6])
def test_samples_of_the_outlook_spread_as_its_errors_did(outlook_loss, features):
    model = DNRI(features, horizon=1, outlook_loss=outlook_loss, spread=False, **SMALL)
    optimiser = torch.optim.SGD([model.elbo.outlook_noise], lr=2e-3)
    for _ in range(100):
        optimiser.zero_grad()
        loss, prediction = loss_of(model, 0.5)
        loss.loss.backward()
        optimiser.step()
    many = replace(prediction, trusted=prediction.outlook.expand(5000, -1, -1, -1, -1))
    drawn = model.elbo.sample(many, direct=True).detach()
    assert drawn.square().sum(-1).mean().sqrt() == pytest.approx(0.5, rel=0.03)


def test_the_relations_get_the_stated_share_of_the_outlooks_gradient():
    trained, x, gradients = stirred(MemDNRI(4, **SMALL, **POOLS)), walks(), {}
    for share, log_variance in product([0, 0.25, None, 1], [0.0, -0.3]):
        model = MemDNRI(4, outlook_gradient=share, **SMALL, **POOLS).double().eval()
        model.load_state_dict(trained.state_dict())
        model.elbo.step_noise.data.fill_(-0.2)  # a log variance of -2
        model.elbo.outlook_noise.data.fill_(log_variance)  # this changes the outlook's loss alone
        model(x).loss.backward()
        gradients.setdefault(share, []).append(model.source.recurrence.heads.weight.grad)
    none, quarter, default, whole = (second - first for first, second in gradients.values())
    assert not none.any() and whole.abs().max() > 1e-4
    assert_close(quarter, whole / 4)
    assert_close(default, whole * math.exp(-2), rtol=0.01, atol=1e-9)


@pytest.mark.parametrize(
    "option", [{"outlook_loss": "mse"}, {"long_range": "no"}, {"addressing": "paper"}]
)
def test_a_bad_choice_is_named(option):
    with pytest.raises(ValueError, match=f"{next(iter(option))} to be one of"):
        DNRI(4, **option)


@pytest.mark.parametrize("reverse", [False, True])
def test_the_masked_lstm_skips_absent_frames(reverse):
    layer, x, mask = EntityLSTM(3, 4, reverse), torch.randn(1, 9, 2, 3), torch.rand(1, 9, 2) > 0.4
    y, (hidden, _) = layer(x, mask=mask)
    for entity, present in enumerate(mask[0].T):
        alone, (last, _) = layer(x[:, present, entity, None])
        assert_close(y[:, present, entity, None], alone)
        assert_close(hidden[entity], last[0])
    assert not y[~mask].any()


@pytest.mark.parametrize("share", [-0.1, 2, float("nan"), "all"])
def test_a_bad_share_of_the_gradient_is_named(share):
    with pytest.raises(ValueError, match="outlook_gradient to be a share"):
        DNRI(4, outlook_gradient=share)
