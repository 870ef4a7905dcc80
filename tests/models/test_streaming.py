"""Feeding frames a few at a time gives the forecast of all of them at once."""

import pytest
import torch
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves

from memmods import MemDNRI
from tests.models.kinds import KINDS, POOLS, SMALL, stirred, walks

KINDS = KINDS | {"neighbours": lambda: MemDNRI(4, neighbours=1, horizon=4, **SMALL, **POOLS)}
DYNAMIC = [kind for kind in KINDS if "nri" not in kind.split()]


@pytest.mark.parametrize("kind", DYNAMIC)
@pytest.mark.parametrize("direct", [False, True])
def test_it_equals_a_forecast_from_all_frames(kind, direct):
    model, x, past, done = stirred(KINDS[kind]()), walks(), None, 0
    model.direct = direct and model.decoder.has_outlook
    x[0, :3, 1] = x[1, 6:8, 2] = x[1, :2] = torch.nan
    for piece in x.split([1, 1, 5, 1, 2, 4], 1):
        past, done = model.observe(piece, past=past), done + piece.shape[1]
        assert_close(model.forecast(past, 5), model.forecast(x[:, :done], 5))


def test_the_past_keeps_its_size_and_no_call_changes_it():
    model, x = stirred(KINDS["long range"]()), walks(time=40)
    early = model.observe(x[:, :9])
    expected, late = model.forecast(early, 4), model.observe(x[:, 9:], past=early)
    sizes = [[t.shape for t in tree_leaves(past) if t is not None] for past in (early, late)]
    assert sizes[0] == sizes[1]
    assert_close(model.forecast(early, 4), expected)


@pytest.mark.parametrize("kind", ["memdnri", "dnri", "paper memdnri", "neighbours"])
def test_samples_keep_each_scenes_own_past(kind, monkeypatch):
    monkeypatch.setattr("memmods.models.base.sampled", lambda logits: logits.softmax(-1))
    monkeypatch.setattr("memmods.models.base.most_probable", lambda logits: logits.softmax(-1))
    model, x = stirred(KINDS[kind]()), walks()
    model.elbo.sample = lambda prediction, direct: prediction.last(direct)
    if model.elbo.spread is not None:
        model.elbo.spread.paths.zero_()
    drawn = model.forecast(model.observe(x), 4, samples=3).trajectory
    assert_close(drawn, model.forecast(x, 4).trajectory.expand_as(drawn))


def test_mistakes_are_named():
    model, x = stirred(KINDS["dnri"]()), walks()
    with pytest.raises(ValueError, match="2 scenes of 3 entities, as in past"):
        model.observe(x[:, :, :2], past=model.observe(x))
    with pytest.raises(ValueError, match="no mask with a Past"):
        model.forecast(model.observe(x), 3, torch.ones(2, 3, dtype=torch.bool))
    with pytest.raises(TypeError, match="whole window"):
        stirred(KINDS["nri"]()).observe(x)
