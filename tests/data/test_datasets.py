import numpy as np
import pandas as pd
import pytest
import torch

from memmods import evaluate
from memmods.data import basketball, eth_ucy, ind, read_tracks, stanford_drone
from memmods.models import constant_velocity


def test_basketball(shared):
    splits = basketball(shared / "data/nba")
    assert [len(split) for split in splits] == [2240, 561, 700]
    play = np.load(shared / "data/nba/train.npz")["data"][2240]
    last_attacker = np.hstack([play[1:, 10:12], play[1:, 10:12] - play[:-1, 10:12]])
    np.testing.assert_array_equal(splits.valid.x[0, :, 4], last_attacker)


def test_basketball_splits_the_papers_data_as_they_do(tmp_path):
    np.savez(tmp_path / "train.npz", data=np.zeros((107_146, 2, 22), np.int8))
    np.savez(tmp_path / "test.npz", data=np.zeros((3, 2, 22)))
    assert [len(split) for split in basketball(tmp_path)] == [79_456, 27_690, 3]


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"plays": np.zeros((5, 50, 22))}, "named 'data'"),
        ({"data": np.zeros((5, 50, 11, 2))}, r"got \(5, 50, 11, 2\)"),
        ({"data": np.array([{}])}, "allow_pickle"),
    ],
)
def test_basketball_refuses_other_layouts_and_pickles(tmp_path, arrays, message):
    for name in ("train", "test"):
        np.savez(tmp_path / name, **arrays)
    with pytest.raises(ValueError, match=message):
        basketball(tmp_path)


def test_raw_plays_read_as_tracks(shared):
    path = min((shared / "data/nba/raw_samples").iterdir())
    tracks = read_tracks(path, names=["frame", "id", "x", "y", "kind"])
    ball = np.loadtxt(path, usecols=(2, 3))[::11]
    assert (tracks.step, len(tracks.ids[0])) == (12, 11)
    np.testing.assert_allclose(tracks.x[0, 1:, tracks.ids[0].index("-1"), :2], ball[1:])


def test_eth_ucy_matches_the_file(shared):
    test = eth_ucy(shared / "data/eth_ucy", "univ").test
    at = {(f, i): xy for f, i, *xy in np.loadtxt(shared / "data/eth_ucy/students001.txt")}
    assert torch.equal(test.x[:, 0, :, 2:], test.x[:, 1, :, 2:]), "it saw a frame before the window"
    for step in (1, 19):
        frame = 10 * (100 + step)
        expected = [
            [*xy, *np.subtract(xy, at[f - 10, i])]
            for (f, i), xy in sorted(at.items())
            if f == frame and (f - 10, i) in at
        ]
        np.testing.assert_allclose(test.x[100, step][test.mask[100, step]], expected, atol=1e-5)


def test_eth_ucy_has_the_published_test_windows(shared):
    places = "eth", "hotel", "univ", "zara1", "zara2"
    tests = [eth_ucy(shared / "data/eth_ucy", place).test for place in places]
    assert [int(test.mask.all(1).sum()) for test in tests] == [364, 1197, 24334, 2356, 5910]
    errors = [evaluate(constant_velocity, t, 8, 12, whole_tracks=True).distance for t in tests]
    mean = torch.stack(errors).mean(0)
    assert (mean.mean(), mean[-1]) == pytest.approx((0.534, 1.148), abs=1e-3)


def test_eth_ucy_splits_share_no_frame(shared, tmp_path):
    for index, file in enumerate(sorted((shared / "data/eth_ucy").iterdir())):
        np.savetxt(tmp_path / file.name, [(10 * t, 1, t, index) for t in range(101)])
    train, valid, test = (split.x[:, :, 0] for split in eth_ucy(tmp_path, "hotel"))
    assert test[..., 1].unique().tolist() == [1]
    assert train[..., 1].unique().tolist() == valid[..., 1].unique().tolist() == [0, *range(2, 8)]
    assert train[..., 0].unique().tolist() == list(range(80))
    assert valid[..., 0].unique().tolist() == list(range(80, 101))


def test_ind(tmp_path):
    for recording in range(33):
        frames = {0: range(25), 1: range(15, 56), 2: range(31, 39)}
        rows = [(recording, i, f, f, recording, 90, 25, i) for i in frames for f in frames[i]]
        columns = ["recordingId", "trackId", "frame", "xCenter", "yCenter", "heading"]
        columns += ["xVelocity", "yVelocity"]
        pd.DataFrame(rows, columns=columns).to_csv(tmp_path / f"{recording:02}_tracks.csv")
        (tmp_path / f"{recording:02}_tracksMeta.csv").touch()
    splits = ind(tmp_path, window=3, test_window=3)
    assert [len(split) for split in splits] == [38, 14, 14]
    assert splits.test.mask[:2].int().tolist() == [[[1, 0], [1, 0], [1, 1]], [[1, 0]] * 3]
    assert [split.x.shape[1] for split in ind(tmp_path)] == [100, 100, 50]
    assert splits.test.x[1, :, 0].tolist() == [[f, 26, 25, 1] for f in (30, 40, 50)]


def test_missing_data_says_where_to_get_it(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"licence.*levelxdata.*00_tracks\.csv"):
        ind(tmp_path / "absent")
    with pytest.raises(FileNotFoundError, match=r"licence.*github.*\(plays, 50, 22\)"):
        basketball(tmp_path / "absent")
    with pytest.raises(FileNotFoundError, match=r"biwi_eth\.txt.*Trajectron"):
        eth_ucy(tmp_path / "absent", "eth")
    with pytest.raises(ValueError, match=r"zara1.*got 'zara'"):
        eth_ucy(tmp_path, "zara")


def test_stanford_drone_has_every_published_track(shared):
    train, valid, test = stanford_drone(shared / "data/sdd")
    people = [int(part.mask.all(1).sum()) for part in (train, valid, test)]
    assert (people[0] + people[1], people[2]) == (8985, 2829) and 1500 < people[1] < 2100
    published = np.load(shared / "data/sdd/test.npz")
    found = test.x.transpose(1, 2)[test.mask.all(1)]
    assert np.allclose(found[..., :2], published["xy"], atol=1e-3)
    assert test.mask.all(1).sum(1).tolist() == np.bincount(published["scene"]).tolist()


def test_basketball_with_everyone_keeps_the_attackers_and_names_roles(shared):
    attackers, everyone = (basketball(shared / "data/nba", flag).test for flag in (False, True))
    assert (everyone.x[:, :, 1:6] == attackers.x).all()
    assert everyone.context[3, 7].argmax(-1).tolist() == [0] + [1] * 5 + [2] * 5
