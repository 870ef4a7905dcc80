"""With ``neighbours=``, an entity receives edges from the nearest few alone."""

from functools import partial

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

import memmods
from memmods import DNRI, NRI, MemDNRI
from memmods.graph import RelativeFrame
from memmods.graph.blocks import EntityLSTM
from memmods.graph.neighbours import keep_places, nearest
from tests.models.kinds import POOLS, SMALL, stirred, walks


@given(st.integers(2, 9), st.integers(1, 5), st.integers(0, 999))
def test_edges_go_to_the_nearest_who_keep_their_places(entities, count, seed):
    torch.manual_seed(seed)
    x, mask = torch.randn(1, 6, entities, 2), torch.rand(1, 6, entities) > 0.2
    senders, rewired = keep_places(nearest(x, mask, min(count, entities - 1)), None)
    for receiver in range(entities):
        before = []
        for t, now in enumerate(senders[0, :, receiver].tolist()):
            others = [
                n for n in range(entities) if n != receiver and mask[0, t, [n, receiver]].all()
            ]
            others.sort(key=lambda n, at=x[0, t], me=receiver: float((at[n] - at[me]).norm()))
            assert sorted(n for n in now if n >= 0) == sorted(others[:count])
            for place, sender in enumerate(now):
                if sender >= 0:
                    assert rewired[0, t, receiver, place] == (sender not in before)
                    assert sender not in before or before[place] == sender
            before = now


@pytest.mark.parametrize("reverse", [False, True])
def test_no_state_of_an_edge_crosses_a_change_of_sender(reverse):
    layer, x = EntityLSTM(3, 4, reverse), torch.randn(1, 9, 1, 3)
    apart = torch.cat([layer(part)[0] for part in x.split([4, 5], 1)], 1)
    assert_close(layer(x, reset=torch.arange(9).view(1, 9, 1) == 4)[0], apart)


@pytest.mark.parametrize("kind", [DNRI, MemDNRI])
def test_enough_neighbours_give_the_full_graph(kind):
    x, full = walks(entities=4), stirred(kind(4, **SMALL, **POOLS))
    x[0, :3, 1] = x[1, 9:, 2] = torch.nan
    near = kind(4, neighbours=5, **SMALL, **POOLS).double().eval()
    near.load_state_dict(full.state_dict())
    assert_close(near(x), full(x))
    found, expected = near.forecast(x, 5), full.forecast(x, 5)
    assert_close(found.trajectory, expected.trajectory)
    assert_close(found.relations.to_dense()[..., 1:], expected.relations[..., 1:])
    for posterior in False, True:
        found, expected = (model.relations(x, posterior=posterior) for model in (near, full))
        assert_close(found.to_dense()[..., 1:], expected[..., 1:])


def test_a_crowd_can_be_reordered_and_padded():
    model = stirred(MemDNRI(4, neighbours=2, **SMALL, **POOLS))
    x, order = walks(entities=7), torch.randperm(7)
    other = torch.cat([torch.full_like(x[:, :, :2], torch.nan), x[:, :, order]], 2)
    assert_close(model(other), model(x))
    expected = model.forecast(x, 5).trajectory[:, :, order]
    assert_close(model.forecast(other, 5).trajectory[:, :, 2:], expected)


def test_pieces_give_the_same_loss_and_gradients(monkeypatch):
    model, x, results = stirred(MemDNRI(4, neighbours=2, **SMALL, **POOLS)), walks(entities=7), []
    for edges in 2**16, 90:
        monkeypatch.setattr("memmods.models.teacher_forcing.PIECE_EDGES", edges)
        loss = model(x).loss
        results.append([loss, torch.autograd.grad(loss, [*model.source.parameters()])])
    assert_close(*results)


def test_it_trains_samples_and_is_saved(tmp_path):
    model, x = MemDNRI(4, neighbours=2, **SMALL, **POOLS), walks(6, entities=7).float()
    memmods.fit(model, x[:4], x[4:], steps=2, progress=False)
    memmods.save(model, tmp_path / "model.pt")
    assert_close(memmods.load(tmp_path / "model.pt").forecast(x, 3), model.forecast(x, 3))
    relations = model.forecast(x, 3, samples=4).relations.to_dense()
    assert_close(relations.sum((3, 5)), torch.full((4, 6, 3, 7), 2.0))


def test_models_that_need_every_pair_say_so():
    with pytest.raises(ValueError, match="use DNRI"):
        NRI(4, neighbours=2)
    with pytest.raises(ValueError, match="links every pair"):
        DNRI(4, recipe="paper", frame=RelativeFrame(4, True, neighbours=2))
    with pytest.raises(ValueError, match="neighbours of at least 1"):
        DNRI(4, neighbours=0)


def test_a_crowd_that_cannot_fit_is_refused_with_that_advice():
    model, x = MemDNRI(4), walks(1, 3, entities=200_000).float()
    calls = model, model.relations, model.observe, partial(model.forecast, steps=1)
    for call in (*calls, lambda x: memmods.fit(model, x, x, progress=False)):
        with pytest.raises(MemoryError, match=r"200,000 entities.*neighbours=8"):
            call(x)
