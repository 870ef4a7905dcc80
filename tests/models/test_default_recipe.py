from itertools import product

import pytest
import torch
from torch.testing import assert_close

from memmods import DNRI, MemDNRI, PerEntityMemory, SharedAddressedMemory
from memmods.models.calibrated import expected_error
from memmods.models.decoders import Edges
from memmods.models.recurrent import EntityLSTM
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
    assert_close(expected_error(decode(weights), target, weights), total)


@pytest.mark.parametrize("reverse", [False, True])
def test_the_masked_lstm_skips_absent_frames(reverse):
    layer, x, mask = EntityLSTM(3, 4, reverse), torch.randn(1, 9, 2, 3), torch.rand(1, 9, 2) > 0.4
    y, (hidden, _) = layer(x, mask=mask)
    for entity, present in enumerate(mask[0].T):
        alone, (last, _) = layer(x[:, present, entity, None])
        assert_close(y[:, present, entity, None], alone)
        assert_close(hidden[entity], last[0])
    assert not y[~mask].any()
