"""Known facts about each entity are seen, and never forecast."""

import pandas as pd
import pytest
import torch
from torch.testing import assert_close

import memmods
from memmods import DNRI, NRI, MemDNRI
from memmods.data import Trajectories, read_tracks
from memmods.models import constant_velocity
from memmods.training import evaluate_arrivals
from tests.models.kinds import PAPER, POOLS, SMALL, stirred, walks

KINDS = {
    "memdnri": lambda: MemDNRI(4, context=2, horizon=4, **SMALL, **POOLS),
    "strided": lambda: DNRI(4, context=2, stride=3, neighbours=1, **SMALL),
    "paper": lambda: MemDNRI(4, context=2, **PAPER, **POOLS),
    "paper nri": lambda: NRI(4, context=2, window=5, **PAPER),
}


def informed(kind):
    x, context = walks(), torch.randn(2, 14, 3, 2).double()
    return stirred(KINDS[kind](), Trajectories(x, context=context)), x, context


@pytest.mark.parametrize("kind", KINDS)
def test_it_follows_its_entity_and_its_units_do_not_matter(kind):
    model, x, context = informed(kind)
    expected = model.forecast(x, 5, context=context).trajectory
    assert not torch.allclose(model.forecast(x, 5, context=context.flip(2)).trajectory, expected)
    assert_close(model.forecast(x.flip(2), 5, context=context.flip(2)).trajectory, expected.flip(2))
    model.calibrate(x, context=50 * context + 7)
    assert_close(model.forecast(x, 5, context=50 * context + 7).trajectory, expected)
    x[0, :11, 1] = context[0, :11, 1] = torch.nan
    model(x, context=context).loss.backward()
    assert all(w.grad.isfinite().all() for w in model.parameters() if w.grad is not None)


@pytest.mark.parametrize("kind", ["memdnri", "strided", "paper"])
def test_the_last_holds_unless_later_context_is_given(kind):
    model, x, context = informed(kind)
    seen, held = x[:, :7], torch.cat([context[:, :7], context[:, 6:7].expand(-1, 7, -1, -1)], 1)
    expected = model.forecast(seen, 7, context=held).trajectory
    assert_close(model.forecast(seen, 7, context=context[:, :7]).trajectory, expected)
    steered, stride = model.forecast(seen, 7, context=context).trajectory, model.frame.stride
    assert not torch.allclose(steered, expected)
    longer = torch.cat([seen, steered[:, :stride]], 1)
    assert_close(
        model.forecast(longer, 7 - stride, context=context).trajectory, steered[:, stride:]
    )
    past = model.observe(seen, context=context[:, :7])
    assert_close(model.forecast(past, 7, context=context[:, 7:]).trajectory, steered)
    fixed = context[:, :1].expand(-1, 7, -1, -1)
    assert_close(*(model.forecast(seen, 7, context=c) for c in (fixed, fixed[:, 0])))


def test_it_tells_what_no_past_frame_shows(tmp_path):
    """Walkers stand until frame 5, and then leave at the pace that their context gives."""
    pace = torch.randn(160, 1, 2, 1)
    velocity = pace * (torch.arange(9) > 4).view(9, 1, 1)
    x = torch.cat([torch.randn(160, 1, 2, 1) + velocity.cumsum(1), velocity], -1)
    scenes = Trajectories(x, context=pace[:, 0], velocities=True)
    model = DNRI(2, context=1, velocities=True, horizon=4, **SMALL | {"hidden_size": 16})
    memmods.fit(model, scenes[:120], scenes[120:140], seen=5, steps=150, progress=False)
    memmods.save(model, tmp_path / "model.pt")
    models = memmods.load(tmp_path / "model.pt"), constant_velocity
    ours, blind = (memmods.evaluate(m, scenes[140:], 5, 4).distance[-1] for m in models)
    assert ours < blind / 3
    assert evaluate_arrivals(model, scenes[140:], 5, 4).distance[-1] < blind
    assert memmods.influence(model, scenes[140:], 5, 4).p_value[0, 1] > 1e-3


def test_windows_keep_each_entitys_context():
    x = walks(entities=4)
    x[0, :9, 0] = x[1, 3:, 2] = torch.nan
    windows = Trajectories(x, context=2 * x[..., :2]).windows(4, 3)[1:]
    assert_close(windows.context, 2 * windows.x[..., :2])


@pytest.mark.parametrize("as_file", [False, True])
def test_tables_give_numbers_and_categories(as_file, tmp_path):
    rows = [
        (t, id, t, 2.5 + t, team) for t in range(3) for id, team in [("b", "01"), ("a", "away")]
    ]
    source = table = pd.DataFrame(rows, columns=["t", "id", "x", "Mass", "team"])
    if as_file:
        table.to_csv(source := tmp_path / "tracks.csv", sep=";", decimal=",", index=False)
    tracks = read_tracks(source, context={"mass": None, "team": ["01", "ball", "away"]})
    assert tracks.last(1).context[0, 0].tolist() == [[4.5, 0, 0, 1], [4.5, 1, 0, 0]]
    with pytest.raises(ValueError, match="For categories, pass"):
        read_tracks(source, context=["team"])
    with pytest.raises(ValueError, match=r"one of \['01'\] in column 'team', got 'away'"):
        read_tracks(source, context={"team": ["01"]})


def test_mistakes_are_named():
    model, x, context = informed("memdnri")
    for message, call in {
        "got none; pass context=": lambda: model(x),
        "context of size 2, got shape": lambda: model(x, context=context[..., :1]),
        "for each entity": lambda: model(x, context=context[:, :, :2]),
        r"at context\[0, 0, 0, 0\]": lambda: model(x, context=context * torch.nan),
        "14 frames seen, or for all 17": lambda: model.forecast(x, 3, context=context[:, :5]),
        "arrivals' context": lambda: model.forecast(x, 3, context=context, arrivals=x[:, :3]),
        "context of size 2, got 0": lambda: memmods.fit(model, x, x),
        "with context=2": lambda: memmods.evaluate(DNRI(4), Trajectories(x, context=context), 5, 2),
    }.items():
        with pytest.raises(ValueError, match=message):
            call()
