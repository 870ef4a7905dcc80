"""The script that takes a user's table to a forecast."""

import numpy as np
import pandas as pd
import pytest
import torch

import memmods
import memmods.plots
from memmods.training import Influence

QUICK = "--steps 2 --seen 4 --ahead 4"


def straight(path, names, frames=70, step=0.5):
    rows = [
        (step * t, name, 5e6 + (k + 1) * t, 10.0 * k, "ab"[k % 2])
        for t in range(frames)
        for k, name in enumerate(names)
        if name != "late" or t > 40
    ]
    table = pd.DataFrame(rows, columns=["Time", "ID", "X", "Y", "team"])
    table.sample(frac=1, random_state=0).to_csv(path, index=False)
    return path


def last_rows(out):
    table = pd.read_csv(out / "forecast.csv", dtype={"ID": str})
    return table[table.Time == table.Time.max()].set_index("ID")


@pytest.mark.parametrize("names", [["solo"], ["007", "$x$", "late", "=1+1", "-1"]])
def test_forecasts_are_in_the_users_ids_and_units(run, tmp_path, names, capsys):
    last = last_rows(run("own_tracks.py", f"{straight(tmp_path / 'a.csv', names)} {QUICK}"))
    expected = {name.replace("=", "'="): 73 * (k + 1) for k, name in enumerate(names)}
    assert (last.X - 5e6).to_dict() == pytest.approx(expected, abs=0.05)
    assert set(last.Time) == {36.5} and (last.X.between(last.X_low, last.X_high)).all()
    printed = capsys.readouterr().out
    assert all(part in printed for part in ["Time step: 0.5", f"Ids: {len(names)}", "Verdict"])


def test_a_saved_model_forecasts_a_new_file_with_its_flags(run, tmp_path):
    flags = f"{QUICK} --context team=a,b"
    out = run("own_tracks.py", f"{straight(tmp_path / 'a.csv', 'pq')} {flags}")
    run("own_tracks.py", f"{straight(tmp_path / 'a.csv', 'pq', frames=80)} {flags}")  # it grew
    run("own_tracks.py", f"{straight(tmp_path / 'b.csv', 'uv', frames=6)} --model {out}/model.pt")
    assert (last_rows(out).X - 5e6).to_dict() == pytest.approx({"u": 9, "v": 18}, abs=0.05)
    with pytest.raises(SystemExit, match=r"time step of 0\.5, got 2"):
        run("own_tracks.py", f"{straight(tmp_path / 'c.csv', 'u', step=2)} --model {out}/model.pt")


def test_step_is_the_readers_and_a_short_file_is_told_so(run, tmp_path, capsys):
    with pytest.raises(SystemExit, match="lower --seen"):
        run("own_tracks.py", f"{straight(tmp_path / 'a.csv', 'p')} --step 3")
    assert "Time step: 3" in capsys.readouterr().out


def test_no_stretch_that_scores_or_tests_was_trained_on(run, tmp_path, monkeypatch):
    places, drawn = [], {}
    fit, evaluate = memmods.fit, memmods.evaluate

    def note(*parts):  # entity p's X tells the frame
        frames = [part.x[..., 0][part.mask & (part.x[..., 1] == 0)] - 5e6 for part in parts]
        places.append(set(torch.cat(frames).tolist()))

    def influence(model, data, seen, steps):
        note(data)
        return Influence(torch.ones(1, 2, 2), torch.tensor([[torch.nan, 0.001], [0.4, torch.nan]]))

    monkeypatch.setattr(memmods, "fit", lambda m, *d, **k: note(*d) or fit(m, *d, **k))
    monkeypatch.setattr(
        memmods, "evaluate", lambda m, d, *a, **k: note(d) or evaluate(m, d, *a, **k)
    )
    monkeypatch.setattr(memmods, "influence", influence)
    draw = memmods.plots.influence
    monkeypatch.setattr(
        memmods.plots, "influence", lambda *a, **k: drawn.update(k) or draw(*a, **k)
    )
    out = run("own_tracks.py", f"{straight(tmp_path / 'a.csv', 'pq', frames=200)} {QUICK}")
    chosen_on, scored, *_, second, tested = places
    assert max(chosen_on) < min(scored) and max(scored) == 199
    assert not second & tested and np.ptp(list(tested)) > 160
    assert drawn["marked"].tolist() == [[False, True], [False, False]]
    assert (out / "influence.png").exists()
