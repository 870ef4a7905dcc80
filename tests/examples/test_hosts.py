"""The language model and the PPO agent, at a tiny size."""

import language_model
import ppo
import pytest
import torch
from torch.testing import assert_close


def test_distilgpt2_trains_is_saved_and_answers_through_generate(tmp_path, monkeypatch):
    monkeypatch.setattr(language_model, "FACTS", 2)
    monkeypatch.setattr(language_model, "NAMES", language_model.NAMES[:3])
    monkeypatch.setattr(language_model, "CITIES", ["Oslo"])  # which the frozen model never says
    sizes = "--seeds 0 --steps 24 --batch 1 --test 2 --sentences 3 --windows 1 --gap 4"
    (row,) = language_model.main([*sizes.split(), "--out", str(tmp_path)])
    assert row["added loss"] != 0 and row["greedy"] == row["2 beams"] == 1


@pytest.mark.parametrize("kind", ["memory", "gru"])
def test_replaying_a_rollout_gives_the_policy_that_played_it(kind):
    agent, player = ppo.Agent(kind, 4, 4), ppo.Player("RepeatPreviousEasy", 3, seed=0)
    player.play(agent, 30)
    start, rollout = player.state, player.play(agent, 80)
    logits, value, _ = agent(rollout.seen, start, rollout.new)
    taken = logits.log_softmax(2).gather(2, rollout.action[..., None])[..., 0]
    assert rollout.new.sum() == 6
    assert_close((taken, value), (rollout.log_probability, rollout.value), atol=1e-4, rtol=1e-3)


def test_an_advantage_stops_at_the_end_of_its_episode():
    new, zeros = torch.tensor([[True, False, True]]), torch.zeros(1, 3)
    rollout = ppo.Rollout(None, new, None, None, zeros, torch.tensor([[1.0, 2.0, 4.0]]))
    found = ppo.advantages(rollout, torch.tensor([10.0]), torch.tensor([False]), discount=0.5)
    assert_close(found, torch.tensor([[1 + 0.5 * ppo.TRACE_DECAY * 2, 2, 4 + 0.5 * 10]]))


def test_ppo_learns_an_easy_task_from_rewards():
    flags = "--environment RepeatPreviousEasy --models memory --seeds 0 --steps 250000 --enough 0.5"
    assert ppo.main([*flags.split(), "--test", "20"])[0]["return"] >= 0.5
