import io

import numpy as np
import pytest
import torch
from PIL import Image, ImageSequence

from memmods import plots

BONES = [(0, 1), (1, 2)]
AWKWARD = ["$a_$", r"$\cost$", "_hidden"]  # Two fail as mathtext; legends skip the third.


def drawn(axes, kind):
    return [line.get_xydata() for line in axes.lines if line.get_label() == kind]


def test_trajectories_draw_each_part_and_nothing_absent():
    x, forecast = torch.randn(5, 6, 2, 4), torch.randn(5, 4, 2, 4, requires_grad=True)
    mask = torch.ones(5, 6, 2, dtype=torch.bool)
    mask[4, 5, 1] = False
    figure = plots.trajectories(x, 4, forecast, mask=mask)
    assert len(figure.axes) == 5
    axes, gap = figure.axes[4], [np.nan, np.nan]
    np.testing.assert_array_equal(drawn(axes, "seen")[1], x[4, :4, 1, :2])
    np.testing.assert_array_equal(drawn(axes, "true")[0], x[4, 3:, 0, :2])
    expected = [x[4, 3, 1, :2].tolist(), forecast[4, 0, 1, :2].tolist(), gap, gap, gap]
    np.testing.assert_array_equal(drawn(axes, "forecast")[1], expected)


def test_trajectories_draw_a_fan_and_names_as_text():
    x, futures = torch.randn(1, 4, 3, 2), torch.randn(6, 1, 2, 3, 2)
    figure = plots.trajectories(x, 4, futures=futures, ids=[AWKWARD], axis_names=AWKWARD[:2])
    figure.savefig(io.BytesIO())
    (axes,) = figure.axes
    assert [text.get_text() for text in axes.texts] == AWKWARD
    assert [axes.get_xlabel(), axes.get_ylabel()] == AWKWARD[:2]
    np.testing.assert_array_equal(axes.texts[2].xy, x[0, 3, 2])
    np.testing.assert_array_equal(drawn(axes, "futures")[6 + 4][1:], futures[4, 0, :, 1])


def test_one_coordinate_is_drawn_against_the_frame():
    figure = plots.trajectories(np.full((1, 2, 1, 1), 7), 2, np.full((1, 1, 1, 1), 9))
    assert drawn(figure.axes[0], "forecast")[0].tolist() == [[1, 7], [2, 9]]


def test_arrows_run_from_sender_to_receiver_on_the_court():
    x = np.array([[[[10.0, 25], [80, 25]]]])
    figure = plots.trajectories(x, 1, relations=[[[1, 0], [1, 1]]], court=True)
    arrow, _floor = figure.axes[0].patches
    np.testing.assert_allclose(arrow.get_path().vertices[[0, 2], 0], [80, 10], atol=4)


def test_correlation_matches_the_papers_double_sum():
    read, write = torch.rand(6, 3, 2, 5).double(), torch.rand(6, 3, 5).double()

    def score(t, u):
        return float(sum(w @ r for w in write[t] for r in read[u].flatten(0, 1)))

    curves, best, _ = plots.read_write_correlation(read, write, seen=4).axes
    number = [-2, -1, 0, 1, 2, 3]
    for t in range(5):
        expected = [(number[u], score(t, u)) for u in range(t + 1, 6)]
        np.testing.assert_allclose(curves.lines[t].get_xydata(), expected)
    for rank in (0, 1):
        ranked = {u: sorted(range(u), key=lambda t: -score(t, u)) for u in range(rank + 1, 6)}
        expected = [[number[u], number[order[rank]]] for u, order in ranked.items()]
        assert best.lines[rank].get_xydata().tolist() == expected


def test_memory_trace_has_slots_up_and_time_across():
    read, write = torch.rand(6, 3, 2, 5), torch.rand(6, 3, 5)
    writes, reads = (
        axes.images[0].get_array() for axes in plots.memory_trace(read, write).axes[:2]
    )
    np.testing.assert_allclose(writes, write.sum(1).T, rtol=1e-5)
    np.testing.assert_allclose(reads, read.sum((1, 2)).T, rtol=1e-5)


def test_error_bands_are_one_deviation_wide():
    axes = plots.error_curves({"a": [[1, 10], [2, 20], [3, 30]], "b": [5, 6]}).axes[0]
    assert axes.lines[0].get_xydata().tolist() == [[1, 2], [2, 20]]
    (band,) = axes.collections
    assert set(map(tuple, band.get_paths()[0].vertices)) == {(1, 1), (1, 3), (2, 10), (2, 30)}


def test_skeletons_show_the_chosen_step_with_y_up():
    truth = np.random.default_rng(0).normal(size=(5, 3, 6))
    figure = plots.skeletons(truth, truth + np.arange(6) + 1, BONES, [2], azimuth=0)
    true, forecast = (line.get_xydata()[[0, 1, 3, 4]] for line in figure.axes[0].lines)
    np.testing.assert_allclose(true[:, 1], truth[1, [0, 1, 1, 2], 1])
    np.testing.assert_allclose(forecast - true, [[1, 2]] * 4)


def test_only_the_strongest_relations_are_drawn():
    relations = np.array([[[1, 0.1, 0.8], [0.2, 1, 0.4], [0.3, 0, 1]]])
    figure = plots.skeleton_relations(np.eye(3)[None], relations, BONES, top=2)
    first, second = (arrow.get_alpha() for arrow in figure.axes[0].patches)
    assert first / second == pytest.approx(0.8 / 0.4)
    assert relations[0, 0, 1] == 0.1


def test_animation_has_a_frame_for_each_step(tmp_path):
    truth = torch.randn(3, 3, 3)
    figure = plots.skeleton_animation(truth, truth + 1, BONES, tmp_path / "walk.gif")
    with Image.open(tmp_path / "walk.gif") as gif:
        assert len({frame.convert("RGB").tobytes() for frame in ImageSequence.Iterator(gif)}) == 3
    assert len(figure.axes[0].lines) == 2


def test_influence_has_senders_as_rows():
    axes = plots.influence([[1, 0.25], [0.75, 1]], ["007", 8]).axes[0]
    assert axes.images[0].get_array().tolist() == [[None, 0.25], [0.75, None]]
    assert [label.get_text() for label in axes.get_xticklabels()] == ["007", "8"]


@pytest.mark.parametrize(
    "draw",
    [
        lambda: plots.influence(np.ones((3, 3)), AWKWARD, title=AWKWARD[0]),
        lambda: plots.error_curves(dict.fromkeys(AWKWARD, np.ones(2)), ylabel=AWKWARD[0], log=True),
        lambda: plots.trajectories(np.ones((3, 2, 1, 2)), 1, titles=AWKWARD),
        lambda: plots.skeletons(
            np.eye(3)[None], dict.fromkeys(AWKWARD, np.eye(3)[None]), BONES, [1]
        ),
    ],
)
def test_text_stays_text_and_pyplot_is_not_involved(draw):
    figure = draw()
    figure.savefig(io.BytesIO(), dpi=30)
    texts = {text.get_text() for text in figure.findobj(lambda artist: hasattr(artist, "get_text"))}
    assert set(AWKWARD) <= texts
    assert figure.canvas.manager is None


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda: plots.trajectories(np.ones((5, 3, 4)), 2), r"scenes, time.*got \(5, 3, 4\)"),
        (lambda: plots.trajectories(np.ones((1, 5, 3, 4)), 6), "seen from 1 to 5"),
        (lambda: plots.influence(np.ones((2, 3))), "receiver=2"),
        (lambda: plots.influence(np.ones((2, 2)), ["a"]), "2 ids, got 1"),
        (lambda: plots.memory_trace(np.ones((1, 5, 3, 1, 4)), np.ones((1, 5, 3, 4))), r"read\[0\]"),
        (lambda: plots.skeletons(np.eye(3)[None], np.eye(3)[None], BONES, [0]), "count from 1"),
        (lambda: plots.skeletons(np.eye(3)[None], np.eye(3)[None], [(0, 3)], [1]), "below 3"),
    ],
)
def test_bad_input_names_the_fix(draw, message):
    with pytest.raises(ValueError, match=message):
        draw()
