import runpy
import sys
from pathlib import Path

import pytest
import torch

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def run(monkeypatch, capsys):
    """Run an example on one seed, and return its table as scores by model."""

    def run(script, flags):
        monkeypatch.setattr(sys, "argv", [script, "--seeds", "0", *flags.split()])
        runpy.run_path(str(EXAMPLES / script), run_name="__main__")
        rows = [line.strip("| ").split(" | ") for line in capsys.readouterr().out.splitlines()[2:]]
        return {row[0]: [float(cell.replace(",", "")) for cell in row[1:]] for row in rows}

    return run


@pytest.mark.parametrize(
    ("script", "flags", "models"),
    [
        ("recall.py", "--gap 3", ["memory", "lstm"]),
        ("recall.py", "--gap 3 --writers 3", ["memory", "lstm", "unnormalised"]),
        ("copy_task.py", "", ["memory", "lstm"]),
    ],
)
def test_each_example_runs_beside_an_lstm_at_least_as_large(run, script, flags, models):
    table = run(script, f"--steps 1 --batch 2 --test 2 {flags}")
    assert list(table) == models
    assert table["lstm"][0] >= table["memory"][0]


def test_the_defaults_learn_recall_and_hold_it_across_a_gap(run):
    _, _, at_once, after_gap = run("recall.py", "--models memory --steps 1000 --test 200")["memory"]
    assert at_once >= 0.99 and after_gap >= 0.95


def test_the_defaults_learn_to_recall_another_writers_pair(run):
    table = run("recall.py", "--models memory --writers 8 --steps 1200 --test 200 --gap 1")
    assert table["memory"][2] >= 0.98


def test_the_defaults_learn_to_copy_twice_the_trained_length(run):
    assert run("copy_task.py", "--models memory --steps 1000 --test 200")["memory"][3] >= 0.99


@pytest.mark.parametrize("writers", [1, 8])
def test_a_question_hides_its_value_and_asks_about_another_writer(writers):
    x, values = runpy.run_path(str(EXAMPLES / "recall.py"))["recall"](4, writers, pairs=2, gap=3)
    told, gap, asked = x.split([2, 3, 2], 1)
    assert not gap.any() and not asked[..., 12:21].any()
    pairs = torch.cat([asked[..., :12], values], 3)
    seen_by = (pairs[:, :, :, None, None] == told[:, None, None, :, :, :20]).all(5).any(3)
    assert (seen_by.sum(3) == 1).all()
    assert (seen_by.diagonal(dim1=2, dim2=3) == (writers == 1)).all()


def test_no_script_shadows_the_standard_library():
    assert not {path.stem for path in EXAMPLES.glob("*.py")} & sys.stdlib_module_names
