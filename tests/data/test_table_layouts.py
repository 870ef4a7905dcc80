"""The layouts that real tools write: made-up numbers in each, and random tables read back."""

import gzip
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from memmods.data import read_tracks

CASES = Path(__file__).parents[1] / "fixtures" / "cases"
BOXES = ["frame", "id", "x", "y", *"abcdef"]


@pytest.mark.parametrize(
    ("name", "options", "ids"),
    [
        ("height_for_one_id.csv", {"position": ["x", "y"]}, ["0", "1", "2"]),
        ("wide_numbered.csv", {}, ["1", "2"]),
        ("wide_pose.csv", {}, ["a/nose", "b/nose"]),
        ("wide_three_headers.csv", {}, ["Ball", "Player4", "Player9"]),
        ("boxes_no_header.txt", {"names": BOXES}, ["1", "2"]),
        ("ball_without_id.tsv", {"id": "label"}, ["ball", "p1", "p2"]),
    ],
)
def test_every_id_and_frame_is_read(name, options, ids):
    tracks = read_tracks(CASES / name, **options)
    assert tracks.ids == [ids] and tracks.x.shape == (1, 4, len(ids), 4)
    assert tracks.mask[0, 2:].all()


def test_wide_values_reach_their_ids():
    numbered = read_tracks(CASES / "wide_numbered.csv")
    assert numbered.x[0, -1, 0].tolist() == [13, 20, 1, 0]
    assert numbered.mask[0, 1].tolist() == [True, False]
    x, y, vx, vy = read_tracks(CASES / "wide_three_headers.csv").x[0, 1, 0].tolist()
    assert (x - vx, y - vy) == pytest.approx((0.5, 0.7))


@pytest.mark.parametrize("name", ["gps_jitter.csv", "gps_jitter.csv.gz"])
def test_jittered_fixes_fill_a_grid(name):
    tracks = read_tracks(CASES / name, step=300)
    assert tracks.ids == [["a", "b"]] and tracks.mask[0, 1:-1].all()
    assert tracks.x[0, :, 0, 2][tracks.mask[0, :, 0]].numpy() == pytest.approx(0.0003)


def test_irregular_fixes_are_interpolated():
    options = {"step": 1800, "time_format": "%d/%m/%Y %H:%M"}
    tracks = read_tracks(CASES / "ships_irregular.csv", **options)
    assert tracks.ids == [["1", "2"]] and tracks.mask.any(1).all()
    assert tracks.x[0, :, 0, 2][tracks.mask[0, :, 0]].numpy() == pytest.approx(0.03)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("height_for_one_id.csv", {}, r"\['z'\] empty in most rows of ids \['1', '2'\]"),
        ("ball_without_id.tsv", {"id": "playerId"}, r"line \d+: .*'playerId', got an empty cell"),
        ("gps_jitter.csv", {}, "even time steps.*step="),
        ("gps_jitter.csv", {"step": 10}, "step larger than 10"),
        ("lines.ndjson", {}, "JSON.*read_json"),
        ("array.npy", {}, "NumPy array.*Trajectories"),
        ("one_file_each", {}, "folder.*concat"),
    ],
)
def test_anything_else_is_named_with_the_way_to_pass_it(name, options, message):
    with pytest.raises(ValueError, match=message):
        read_tracks(CASES / name, **options)


@pytest.mark.parametrize("name", ["big.csv", "big.csv.gz"])
def test_a_table_past_the_limit_is_refused(tmp_path, monkeypatch, name):
    monkeypatch.setattr("memmods.data.tables.source.MOST_BYTES", 1000)
    text = b"t,id,x\n" * 200
    (tmp_path / name).write_bytes(gzip.compress(text) if name.endswith("gz") else text)
    with pytest.raises(ValueError, match="at most 1,000 bytes"):
        read_tracks(tmp_path / name)


def test_a_cut_archive_is_refused(tmp_path):
    (tmp_path / "cut.csv.gz").write_bytes((CASES / "gps_jitter.csv.gz").read_bytes()[:-20])
    with pytest.raises(ValueError, match=r"cut\.csv\.gz: expected a file that can be read"):
        read_tracks(tmp_path / "cut.csv.gz")


def pivoted(long):
    return long.pivot(index="time", columns="id")


def joined(form):
    def layout(long):
        wide = pivoted(long)
        return wide.set_axis([form.format(*pair) for pair in wide.columns], axis=1)

    return layout


def ids_first(long):
    return pivoted(long).swaplevel(axis=1).sort_index(axis=1)


def over_blanks(long):
    wide = ids_first(long)
    return wide.set_axis([id * (axis == "x") for id, axis in wide.columns], axis=1)


LAYOUTS = {
    "long": lambda long: long.sample(frac=1, random_state=0).set_index("time"),
    "x_id": joined("{}_{}"),
    "id x (m)": joined("{1} {0} (m)"),
    "coordinates above ids": pivoted,
    "ids above coordinates": ids_first,
    "ids over blanks": over_blanks,
}
STYLES = [{}, {"sep": ";", "decimal": ","}, {"sep": "\t", "na_rep": "NaN"}, {"encoding": "utf-16"}]


@pytest.mark.parametrize("layout", LAYOUTS)
@given(st.integers(0, 999), st.sampled_from(STYLES), st.sampled_from(["csv", "gz", "zip", None]))
def test_a_random_table_reads_back(tmp_path_factory, layout, seed, style, ending):
    random = np.random.default_rng(seed)
    ids = ["3", "11", "Ann", "José", "box", "left_eye"]
    ids = [id for id in ids if random.random() < 0.5 or id in ("Ann", "box")]
    axes, frames = list("xyz"[: random.integers(2, 4)]), random.integers(4, 9)
    x = random.normal(0, 100, (frames, len(ids), len(axes))).round(2)
    x[2:][random.random((frames - 2, len(ids))) < 0.2] = np.nan
    index = pd.MultiIndex.from_product([np.arange(frames) / 4, ids], names=["time", "id"])
    source = LAYOUTS[layout](pd.DataFrame(x.reshape(-1, len(axes)), index, axes).reset_index())
    if ending:
        table, source = source, tmp_path_factory.mktemp("t") / f"tracks.{ending}"
        table.to_csv(source, **style)
    tracks = read_tracks(source)
    found = tracks.x.where(tracks.mask[..., None], np.nan)[0, 1:, :, : len(axes)].numpy()
    assert tracks.ids == [ids] and tracks.step == 0.25
    np.testing.assert_allclose(found, x[1 : len(found) + 1])
    assert np.isnan(x[len(found) + 1 :]).all()
