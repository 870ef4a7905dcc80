"""The forecasting examples, run at a tiny size."""

import json
import math

import pandas as pd
import pytest
from _experiment import TITLES, Experiment, flags

import memmods
from memmods import data
from memmods.models import constant_velocity

TINY = "--steps 2 --option hidden_size=8 edge_size=4 relation_size=4"


@pytest.fixture
def few(monkeypatch):
    """Make a dataset's function return the last few scenes of each part."""

    def shrink(name, scenes):
        whole = getattr(data, name)
        monkeypatch.setattr(data, name, lambda *a: data.Splits(*(p[-scenes:] for p in whole(*a))))

    return shrink


def tables(out, *figures):
    assert {path.name for path in out.iterdir()} >= {"model.pt", *figures}
    results = json.loads((out / "results.json").read_text())["tables"]
    for rows in results.values():
        for seeds in rows.values():
            assert all(math.isfinite(v) for seed in seeds.values() for v in seed.values())
    return results


def test_particles_reports_the_saved_model(run, capsys):
    out = run("particles.py", TINY)
    rows = tables(out, "figure3.png", "figure4.png")["10 frames seen"]
    train, _, test = data.particles()
    errors = memmods.evaluate(memmods.load(out / "model.pt"), test, 10, 25, units=train)
    assert rows["MemDNRI"]["seed 0"]["step 25"] == pytest.approx(1e4 * float(errors.squared[-1]))
    assert rows["constant velocity"][""]["step 25"] == pytest.approx(244, abs=0.5)
    assert "MemDNRI (published)" in capsys.readouterr().out


@pytest.mark.parametrize("recipe", ["default", "paper"])
def test_one_command_compares_every_model(run, few, recipe):
    few("particles", 6)
    results = tables(run("particles.py", f"--model all --recipe {recipe} {TINY} --steps 1"))
    assert set(results["10 frames seen"]) == {
        *TITLES.values(),
        "ridge regression",
        "constant velocity",
    }


def test_each_flag_names_its_own_folder():
    given = ["", "--steps 9", "--validations 9", "--edge-types 9", "--option stride=9"]
    experiments = [
        Experiment("x", flags("").parse_args(text.split()), None, None, []) for text in given
    ]
    assert len({experiment.out for experiment in experiments}) == len(given)


@pytest.mark.parametrize("flag", ["validations", "steps"])
def test_a_count_of_zero_is_refused(run, flag):
    with pytest.raises(ValueError, match=flag):
        run("particles.py", f"{TINY} --{flag} 0")


@pytest.mark.parametrize("subject", [35, 118])
def test_mocap(run, few, shared, subject):
    few("cmu", 1)
    source = f"--data {shared}/data/cmu --subject {subject}"
    out = run("mocap.py", f"{source} --edge-types 4 {TINY} --steps 1")
    results = tables(out, "figure5.png", "figure6.png", "relations.png", "forecast.gif")
    assert {"49 frames seen", "50 frames seen"} <= set(results)


def test_mocap_over_a_long_past(run, few, shared):
    few("cmu", 1)
    out = run("mocap.py", f"--data {shared}/data/cmu --long-past {TINY} --steps 1")
    assert "MemDNRI" in tables(out, "figure5.png")["300 frames seen"]


def test_groups_give_distance_its_known_precision(run, shared):
    out = run("groups.py", f"--data {shared}/data/groups --model dnri {TINY}")
    found = tables(out)["Average precision, test data"]["mean distance"][""]
    assert [*found.values()] == pytest.approx([0.84, 0.43, 0.89, 0.97, 0.94, 0.81], abs=0.01)


def test_basketball(run, few, shared):
    few("basketball", 20)
    out = run("basketball.py", f"--data {shared}/data/nba --seed 3 4 {TINY} fallback=False")
    seeds = tables(out, "figure7.png", "plays.png")["40 frames seen"]["MemDNRI"]
    assert seeds["seed 3"] != seeds["seed 4"]


def test_basketball_with_everyone_scores_the_attackers_alone(run, few, shared):
    few("basketball", 20)
    out = run("basketball.py", f"--data {shared}/data/nba --everyone {TINY}")
    train, _, test = data.basketball(shared / "data/nba")
    expected = 1e4 * float(memmods.evaluate(constant_velocity, test, 30, 19, units=train)[0][-1])
    rows = tables(out, "plays.png")["30 frames seen"]
    assert rows["constant velocity"][""]["step 19"] == pytest.approx(expected)
    assert rows["MemDNRI"]["seed 0"]["step 19"] < 1.1 * expected


def test_traffic(run, few, shared):
    few("eth_ucy", 60)
    out = run("traffic.py", f"--data {shared}/data/eth_ucy {TINY}")
    assert len(tables(out, "errors.png", "scenes.png")) == 5


@pytest.mark.parametrize(
    "scene, reader, folder", [("hotel", "eth_ucy", "eth_ucy"), ("drone", "stanford_drone", "sdd")]
)
def test_futures(run, few, shared, scene, reader, folder):
    few(reader, 60)
    results = tables(run("futures.py", f"--data {shared}/data/{folder} --scene {scene} {TINY}"))
    best, one = (
        results[name]["MemDNRI"]["seed 0"] for name in ("Best of 20, test data", "One forecast")
    )
    assert best["FDE"] < one["FDE"]


def test_traffic_in_the_layout_of_ind(run, tmp_path):
    (folder := tmp_path / "ind").mkdir()
    for recording in range(33):
        rows = [
            (user, frame, (user + 1) * (frame - start) / 25, user, user + 1, 0)
            for user, start in enumerate([0, 30, 70])
            for frame in range(start, start + 500)
        ]
        columns = ["trackId", "frame", "xCenter", "yCenter", "xVelocity", "yVelocity"]
        pd.DataFrame(rows, columns=columns).to_csv(folder / f"{recording:02}_tracks.csv")
    results = tables(run("traffic.py", f"--scene ind --data {folder} {TINY}"), "scenes.png")
    rows = results["Each after its first 2 frames"]
    assert "step 40" in rows["constant velocity"][""]
    assert rows["constant velocity"][""]["FDE"] < 1e-3 and rows["MemDNRI"]["seed 0"]["FDE"] < 0.5


@pytest.mark.parametrize("system", ["charges", "precedents"])
def test_physics(run, monkeypatch, system):
    simulate = getattr(data, system)
    monkeypatch.setattr(data, system, lambda scenes, seed: simulate(6, seed=seed))
    assert "Relations of the posterior" in tables(run("physics.py", f"--system {system} {TINY}"))
