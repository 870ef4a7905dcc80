import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from memmods.data import read_tracks


def walk(times, id="a", **columns):
    return pd.DataFrame({"time": times, "id": id, "x": np.arange(len(times)) * 1.0, **columns})


def test_unsorted_rows_gaps_late_starts_and_a_lone_entity():
    rows = [("s", 0, "p10", 1), ("s", 1, "p10", 2), ("s", 4, "p10", 8), ("s", 3, "p2", 5)]
    rows += [("s", 4, "p2", 4), ("s", 2, "p10", None), ("lone", 70, "q", 0), ("lone", 71, "q", 3)]
    tracks = read_tracks(pd.DataFrame(rows[::-1], columns=["scene", "time", "id", "x"]))
    assert (tracks.scenes, tracks.ids) == (["lone", "s"], [["q"], ["p2", "p10"]])
    assert tracks.mask.nonzero().tolist() == [[0, 1, 0], [1, 1, 1], [1, 4, 0], [1, 4, 1]]
    assert tracks.x[tracks.mask].tolist() == [[3, 3], [2, 1], [4, -1], [8, 2]]

    recent = tracks.last(3)
    assert recent.x[:, -1, 0].tolist() == [[3, 3], [4, -1]]
    for source in (tracks, recent):
        table = source.to_table(torch.arange(8.0).reshape(2, 1, 2, 2).requires_grad_())
        assert table.to_numpy().tolist() == [
            ["lone", 72, "q", 0],
            ["s", 5, "p2", 4],
            ["s", 5, "p10", 6],
        ]


@given(st.sampled_from([None, 1, 4, 30]), st.integers(0, 99))
def test_every_row_comes_back_in_the_users_terms(window, seed):
    random = np.random.default_rng(seed)
    keys = [["May", "June"], (100 + 0.1 * np.arange(12)).round(1), [7, 3, 11]]
    table = pd.MultiIndex.from_product(keys, names=["Match", "Clock", "Shirt"]).to_frame(
        index=False
    )
    table = table.assign(East=random.normal(5e6, 1, 72), Speed=random.normal(size=72))
    table = table.sample(frac=0.8, random_state=seed)
    tracks = read_tracks(
        table,
        scene="Match",
        time="Clock",
        id="Shirt",
        position=["East"],
        velocity=["Speed"],
        window=window,
    )
    # Each frame, offered as a forecast of the next, must land one step after its own row.
    frames = range(tracks.x.shape[1])
    back = pd.concat([tracks.to_table(tracks.x[:, t : t + 1], seen=t + 1) for t in frames])
    expected = table.assign(Clock=(table.Clock + 0.1).round(1))
    assert sorted(back.to_numpy().tolist()) == sorted(expected.to_numpy().tolist())
    assert list(back.columns) == list(table.columns)


@pytest.mark.parametrize(
    ("times", "options", "following"),
    [
        ([10, 20, 40], {}, 50),
        ([1_700_000_000_000_000_001 + 10**8 * n for n in range(3)], {}, 1_700_000_000_300_000_001),
        ([1_700_000_000.1, 1_700_000_000.2, 1_700_000_000.3], {}, 1_700_000_000.4),
        (np.float32([0.1, 0.2, 0.3]), {}, 0.4),
        ((np.arange(3001) / 60).round(3), {}, 50.017),
        ([0, 0.9, 2.2], {"step": 1}, 3),
        (pd.to_timedelta([0, 40], unit="ms"), {}, pd.Timedelta("80ms")),
        (["2024-02-27", "2024-02-28"], {}, pd.Timestamp("2024-02-29")),
        (["2024-03-31T01:00+01:00", "2024-03-31T03:00+02:00"], {}, pd.Timestamp("2024-03-31T02Z")),
        (["30/01/2024", "31/01/2024"], {"time_format": "%d/%m/%Y"}, "01/02/2024"),
        ([0, 1, 2], {"step": 0.75}, 2.25),
        ([20240130, 20240131], {}, "20240201"),
        ([20240228, 20240229, 20240301], {}, "20240302"),
        ([202311, 202312, 202401], {}, "202402"),
        ([200001, 200002], {}, 200003),
        (["2023-11-01", "2023-12-01", "2024-01-01"], {}, pd.Timestamp("2024-02-01")),
        (["2023-11-30", "2023-12-31", "2024-01-31"], {}, pd.Timestamp("2024-02-29")),
        (["2022-03-05", "2023-03-05"], {}, pd.Timestamp("2024-03-05")),
        (
            ["2024-03-30T00:00+01:00", "2024-03-31T00:00+01:00", "2024-04-01T00:00+02:00"],
            {},
            pd.Timestamp("2024-04-02T00:00+02:00"),
        ),
        (
            pd.date_range("2024-03-29", periods=3, tz="Europe/Paris"),
            {},
            pd.Timestamp("2024-04-01T00:00+02:00"),
        ),
    ],
)
def test_forecast_times_continue_the_users(times, options, following):
    table = read_tracks(walk(times), **options).to_table(np.zeros((1, 1, 1, 2)))
    assert table.time.tolist() == [following]


def test_keys_may_be_a_dataframes_index():
    tracks = read_tracks(walk([0, 1]).set_index(["id", "time"]))
    assert tracks.x[0, 1].tolist() == [[1, 1]]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (walk([0, 1, 2, 1]), "row 3: .*id 'a' at time 1.*duplicate of row 1"),
        (walk([0, 1, 2, 2.5, 3, 4, 5]), "row 3: .*even time steps of 1 .*'2.5'.*step="),
        (walk([0, 1, 2, 3, 4.3]), "row 4: .*even time steps"),
        (walk([0, 1, 2, 0.5, 1.5], id=list("aaabb")), "row 3: .*even time steps"),
        (walk(np.cumsum([1] * 50 + [1.04] * 50)), "even time steps"),
        (walk([0, 1, 2], y=[1.5, "far", 2]), "row 1: .*column 'y', got 'far'"),
        (walk([0, 1], y=[1, np.inf]), "row 1: .*finite"),
        (walk([0, 1], id=["a", None]), "row 1: .*'id', got an empty cell"),
        (walk(["01/02/2024", "02/02/2024"]), "row 0: .*time_format="),
        (walk([0, 1], frame=[0, 1]), r"\['time', 'frame'\].*time="),
        (walk([0, 1], y=0, vx=0), "one velocity column for each"),
        (walk([0, 1]).rename(columns={"x": "east"}), "east.*position="),
        (walk([0, 1], id=["a", "b"]), "two times"),
        (walk([]), "no rows"),
        (walk([0, 1, 2, 3], id=["Bob", "Bob", "bob", "Bob"]), "row 2: .*'bob' within .*'Bob'"),
        (walk([0, 1, 2], id=["Zo\xeb", "Zo\xeb", "Zoe\u0308"]), r"'Zoe\\u0308' within .*'Zo\\xeb'"),
        (walk([0, 1, 2, 3], scene=["May", "may", "May", "May"]), "row 1: .*'may' within .*'May'"),
    ],
)
def test_bad_tables_name_the_row_and_the_fix(table, message):
    with pytest.raises(ValueError, match=message):
        read_tracks(table)


def test_a_forecast_of_other_tracks_is_refused():
    with pytest.raises(ValueError, match=r"\(1, steps, 1, 2\), got \(1, 5, 2, 2\)"):
        read_tracks(walk([0, 1])).to_table(torch.zeros(1, 5, 2, 2))


def test_velocities_pair_with_coordinates_by_name():
    tracks = read_tracks(walk([0, 1], z=5, vx=1, vy=2, vz=3))
    assert tracks.x[0, 0, 0].tolist() == [0, 5, 1, 3]


def test_ids_that_differ_in_case_may_be_two():
    together, apart = ([0, 1, 0, 1], [0, 1, 5, 6])
    for times in together, apart:
        table = pd.concat([walk(times, id=list("aaAA")), walk(range(7), id="b")])
        assert read_tracks(table).ids == [["A", "a", "b"]]


def test_no_id_or_row_goes_unaccounted_for():
    table = walk([0, 1, 2, 3, 1, 0], id=["a"] * 4 + ["once", "never"], x=[0, 1, None, 3, 5, None])
    tracks = read_tracks(table)
    assert tracks.ids == [["a", "never", "once"]] and tracks.mask.sum((0, 1)).tolist() == [2, 0, 0]
    text = tracks.describe()
    assert "6 read; 2 with an empty coordinate" in text and "2 that begin a track" in text
    assert "no usable frame: 2 ('never', 'once')" in text


@given(st.integers(0, 99))
def test_resampling_is_numpys_interpolation_and_bridges_no_long_gap(seed):
    random = np.random.default_rng(seed)
    gaps = random.uniform(0.2, 1.4, 30)
    gaps[15] = 4
    times, x = gaps.cumsum() - gaps[0], random.normal(size=30)
    tracks = read_tracks(walk(times, x=x, vx=0), step=1)
    grid, present = np.arange(tracks.x.shape[1]), tracks.mask[0, :, 0].numpy()
    inside = (grid <= times[14]) | ((times[15] <= grid) & (grid <= times[-1]))
    assert present[inside].all() and len(grid) > times[-1] - 1
    assert not present[(times[14] + 0.06 < grid) & (grid < times[15] - 0.06)].any()
    assert tracks.x[0, inside, 0, 0].numpy() == pytest.approx(np.interp(grid[inside], times, x))


def test_one_crowded_moment_in_a_long_recording():
    table = pd.concat([walk(range(300_000)), walk([5] * 100, id=range(100))])
    tracks = read_tracks(table)
    assert len(tracks.ids[0]) == 101 and tracks.x.shape[1] == 300_000


def test_thousands_of_short_lived_ids():
    times = np.arange(100_000)
    table = walk(times, id=times // 10)
    with pytest.raises(ValueError, match=r"100,000 frames x 10,000 ids.*window=50"):
        read_tracks(table)
    tracks = read_tracks(table, window=50)
    assert tracks.x.shape == (2000, 50, 5, 2)
    assert tracks.last(20).ids == [[9998, 9999]]


@pytest.mark.parametrize("order", [[0, 1, 2, 3, 4], [2, 4, 0, 1, 3]])
def test_a_misspelt_scene_is_found_in_any_order_of_rows(order):
    scenes = ["Pond", "Pond", "pond", "Pond", "Pond"]
    table = pd.DataFrame({"scene": scenes, "time": range(5), "id": "a", "x": range(5)})
    other = pd.DataFrame({"scene": "Lake", "time": range(10, 15), "id": "b", "x": range(5)})
    table = table.iloc[order].reset_index(drop=True)
    table = pd.concat([table, other]).sort_index(kind="stable")
    with pytest.raises(ValueError, match="'pond' within the track of 'Pond'"):
        read_tracks(table)
