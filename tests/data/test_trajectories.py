import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from memmods.data import Trajectories


def test_nan_marks_absence_and_float64_survives():
    x = np.full((1, 2, 2, 2), 5_400_000.001)
    x[0, 1, 0, 1] = np.nan
    data = Trajectories(x)
    assert data.mask.tolist() == [[[True, True], [False, True]]]
    assert data.x[0, 1].tolist() == [[0, 0], [5_400_000.001] * 2]
    assert np.isnan(x[0, 1, 0, 1])


def test_reversed_and_read_only_arrays():
    x = np.broadcast_to(np.arange(3.0)[::-1, None, None], (1, 3, 1, 2))
    assert Trajectories(x).x[0, :, 0, 0].tolist() == [2, 1, 0]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((torch.zeros(5, 3, 4),), r"got \(5, 3, 4\).*x\[None\]"),
        ((torch.full((1, 2, 3, 4), torch.inf),), r"inf at x\[0, 0, 0, 0\]"),
        ((torch.full((1, 2, 3, 4), torch.nan), torch.ones(1, 2, 3)), "finite"),
        ((torch.zeros(1, 2, 3, 4), torch.ones(1, 3)), "mask of shape"),
        ((torch.zeros(1, 2, 3, 4), torch.full((1, 2, 3), 0.5)), "True and False"),
        ((torch.zeros(1, 2, 3, 4), None, torch.zeros(1, 2, 6)), "sender, receiver"),
        ((torch.zeros(1, 2, 3, 4), None, torch.full((1, 2, 3, 3), 0.5)), "whole-number"),
    ],
)
def test_bad_input(arguments, message):
    with pytest.raises(ValueError, match=message):
        Trajectories(*arguments)


@pytest.mark.parametrize(
    ("index", "rows"),
    [
        (slice(1, 3), [1, 2]),
        (torch.tensor([3, 0]), [3, 0]),
        (-1, [3]),
        (np.array([True, False, True, False]), [0, 2]),
    ],
)
def test_indexing(index, rows):
    x, relations = torch.randn(4, 2, 3, 2), torch.randint(9, (4, 2, 3, 3))
    chosen = Trajectories(x, relations=relations)[index]
    assert torch.equal(chosen.x, x[rows])
    assert torch.equal(chosen.relations, relations[rows])


@given(st.integers(1, 6), st.integers(1, 4), st.sampled_from([0.1, 0.5, 1.0]))
def test_windows_match_a_loop(length, stride, density):
    x, relations = torch.randn(3, 11, 5, 2), torch.randint(9, (3, 11, 5, 5))
    mask = torch.rand(3, 11, 5) < density
    mask[0, [0, -1], 0], mask[1, 7:] = True, False
    windows = Trajectories(x, mask, relations).windows(length, stride)
    widths = []
    for scene in range(3):
        end = max((t + 1 for t in range(11) if mask[scene, t].any()), default=0)
        first = min((t for t in range(11) if mask[scene, t].any()), default=0)
        for start in range(first, end - length + 1, stride):
            span = (scene, slice(start, start + length))
            kept = mask[span].any(0)
            if width := int(kept.sum()):
                got = windows[len(widths)]
                widths.append(width)
                assert torch.equal(got.mask[0, :, :width], mask[span][:, kept])
                assert torch.equal(got.x[got.mask], x[span][mask[span]])
                labels = relations[span][:, kept][:, :, kept]
                assert torch.equal(got.relations[0, :, :width, :width], labels)
    assert windows.x.shape == (len(widths), length, max(widths), 2)


def test_windows_refuse_impossible_lengths():
    data = Trajectories.stack([torch.ones(4, 1, 2), torch.ones(6, 2, 2)])
    with pytest.raises(ValueError, match="longest scene, 6 frames"):
        data.windows(7)
    with pytest.raises(ValueError, match="stride of at least 1"):
        data.windows(2, 0)


def test_stack_keeps_the_widest_type_and_refuses_unequal_features():
    data = Trajectories.stack([torch.ones(1, 1, 2), np.full((2, 1, 2), 1e7 + 0.25)])
    assert data.x[..., 0, 0].tolist() == [[1, 0], [1e7 + 0.25] * 2]
    with pytest.raises(ValueError, match="same features"):
        Trajectories.stack([torch.ones(1, 1, 2), torch.ones(1, 1, 4)])


def test_importing_needs_no_extra():
    extras = {"pandas", "scipy", "pooch", "matplotlib", "bs4"}
    code = f"import sys, memmods.data, memmods.plots; sys.exit(len({extras} & set(sys.modules)))"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(("features", "velocities", "dimensions"), [(4, False, 4), (2, True, 1)])
def test_the_layout_survives_every_way_of_cutting_scenes(features, velocities, dimensions):
    data = Trajectories.stack([torch.randn(6, 2, features)] * 2, velocities=velocities)
    assert {part.layout.dimensions for part in (data, data[1], data.windows(3))} == {dimensions}
