"""The recall tasks ask what they claim to, and the default layers learn them."""

import runpy
from itertools import pairwise
from pathlib import Path

import pytest
import recall_data as data
import torch
from popgym import envs
from recall_tasks import TASKS, tokens

benchmark = runpy.run_path(str(Path(data.__file__).with_name("recall.py")))  # an example's name too


@pytest.mark.parametrize("lag", [0, 1, 3])
def test_a_keys_answer_is_the_token_that_came_lag_after_it(lag):
    x, answers = data.token_pairs(3, 5, lag)
    for row, wanted in zip(x, answers, strict=True):
        told = row[:-5].flatten().tolist()
        assert [told[told.index(key) + max(lag, 1)] for key in row[-5:, 0]] == wanted[-5:].tolist()
        assert (wanted[:-5] == data.UNASKED).all()


def test_among_filler_the_last_value_of_a_key_counts():
    x, answers = data.among_filler(4, 32, 200, twice=16)
    for row, wanted in zip(x[..., 0].tolist(), answers.tolist(), strict=True):
        facts = [pair for pair in pairwise(row[:-32]) if pair[0] < 512]
        assert (len(facts), len(dict(facts))) == (48, 32)
        assert [dict(facts)[key] for key in row[-32:]] == wanted[-32:]


def test_a_question_is_about_one_of_the_last_facts():
    (x,), (answers,) = data.recent_facts(1, 60)
    for turn in range(30):
        recent = x[0::2][max(0, turn - 5) : turn + 1]
        pair = torch.cat([x[2 * turn + 1, :12], answers[2 * turn + 1]])
        assert (recent[:, :20] == pair).all(1).any() and not x[2 * turn + 1, 12:20].any()


def test_a_key_is_asked_for_the_value_that_it_had():
    (x,), (answers,) = data.latest_value(1, 50)
    held = {}
    for step, answer in zip(x, answers, strict=True):
        key = int(step[:8].argmax())
        assert answer.tolist() == held.get(key, [0] * 8)
        held[key] = step[8:].tolist()


def test_mqar_asks_each_key_once_after_all_the_pairs():
    x, answers = data.mqar(4, 64, 8)
    for row, wanted in zip(x[..., 0], answers, strict=True):
        asked = wanted != data.UNASKED
        pairs = dict(row[:16].view(8, 2).tolist())
        assert max(pairs) < 4096 <= min(pairs.values()) and not asked[:16].any()
        assert dict(zip(row[asked].tolist(), wanted[asked].tolist(), strict=True)) == pairs


@pytest.mark.parametrize(
    "name", ["RepeatPreviousMedium", "RepeatPreviousHard", "AutoencodeEasy", "AutoencodeMedium"]
)
@pytest.mark.parametrize(("shift", "earned"), [(0, 1), (1, -1)])
def test_popgym_pays_in_full_for_the_demonstrated_actions(name, shift, earned):
    (actions,), environment = data.popgym_episodes(name, range(7, 8))[1], getattr(envs, name)()
    environment.reset(seed=7)
    rewards = [environment.step((int(action) + shift) % 4)[1] for action in actions]
    assert sum(rewards) == pytest.approx(earned)


@pytest.mark.parametrize("name", ["per-entity", "shared", "chunked"])
def test_the_defaults_learn_a_value_three_tokens_after_its_key(name):
    task = tokens(4, 3)
    model = benchmark["train"](name, task, seed=0, rate=3e-3, steps=400)
    assert benchmark["scores"](model, task, seed=1)["4 pairs"] >= 0.97


@pytest.mark.parametrize("name", ["per-entity", "chunked"])
def test_a_pool_keeps_storing_long_after_it_is_full(name):
    model = benchmark["train"](name, TASKS["last-6"], seed=0, rate=3e-3, steps=400)
    with torch.no_grad():
        assert model.score(*data.recent_facts(2, 2000))[1] >= 0.97


@pytest.mark.parametrize("name", ["deltanet", "attention", "log-attention", "lstm"])
def test_no_rival_sees_the_future(name):
    layer, x = benchmark["build"](name, TASKS["latest"]), torch.randn(2, 9, 64)
    torch.testing.assert_close(layer(x)[0][:, :5], layer(x[:, :5])[0])
