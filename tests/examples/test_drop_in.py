"""The examples that put a memory layer into another model, run at a tiny size."""

import importlib
from itertools import islice

import pytest
import torch
from torch.testing import assert_close


@pytest.fixture
def example():
    return importlib.import_module


def run(module, flags):
    """One seed's row for each model."""
    return {row["model"]: row for row in module.main(["--seeds", "0", *flags.split()])}


@pytest.mark.parametrize("task", ["lookup", "majority"])
def test_classes_follow_from_the_unpadded_tokens(example, task):
    classifier = example("classifier")
    for tokens, length, label in zip(*classifier.sequences(50, task), strict=True):
        *records, (key, blank) = (tokens[:length] - torch.tensor([0, classifier.KEYS])).tolist()
        labels = sorted(label for _, label in records)
        assert blank == classifier.LABELS
        assert label == (dict(records)[key] if task == "lookup" else max(labels, key=labels.count))


@pytest.mark.parametrize("kind", ["memory", "lstm"])
def test_classifier_gives_a_padded_sequence_the_logits_it_has_alone(example, kind):
    classifier = example("classifier")
    model = classifier.Classifier(kind)
    tokens, lengths, _ = classifier.sequences(6, "lookup")
    alone = [model(row[None, :n], n[None]) for row, n in zip(tokens, lengths, strict=True)]
    assert_close(model(tokens, lengths), torch.cat(alone))


def test_stacked_memories_learn_lookup_and_the_lstm_learns_majority(example):
    classifier = example("classifier")
    memory = run(classifier, "--models memory --steps 350 --test 200")["memory"]
    lstm = run(classifier, "--models lstm --task majority --steps 40 --test 200")["lstm"]
    assert memory["accuracy"] > 0.7
    assert lstm["accuracy"] > 0.7
    assert lstm["parameters"] >= memory["parameters"]


@pytest.mark.parametrize("kind", ["memory", "chunks", "whole"])
def test_transformer_sees_no_later_token(example, kind):
    transformer = example("transformer")
    model = transformer.Reader(kind, slots=16)
    tokens, other = (transformer.streams(2, 24)[0] for _ in range(2))
    cut = transformer.CHUNK + 3
    spliced = torch.cat([tokens[:, :cut], other[:, cut:]], 1)
    assert_close(model(spliced)[:, :cut], model(tokens)[:, :cut])


def test_only_the_pool_carries_values_between_chunks(example):
    rows = run(example("transformer"), "--models memory chunks --steps 120 --test 64")
    assert rows["memory"]["earlier chunk"] > 0.7
    assert rows["chunks"]["earlier chunk"] < 0.25


def test_agents_are_scored_on_what_the_team_saw_earlier_in_the_episode(example):
    agents = example("agents")
    known, scored = {}, 0
    for (observation,), new, (answers,) in islice(agents.worlds(1, 6), 60):
        known = {} if new else known
        views = (observation - torch.tensor([0, agents.SITES])).tolist()
        due = [
            known.get(site, agents.DARK) if c == agents.DARK else agents.DARK for site, c in views
        ]
        assert answers.tolist() == due
        known |= {site: colour for site, colour in views if colour != agents.DARK}
        scored += sum(answer != agents.DARK for answer in due)
    assert scored > 10


@pytest.mark.parametrize("kind", ["memory", "alone", "messages"])
def test_a_new_episode_forgets_the_last(example, kind):
    agents = example("agents")
    team = agents.Team(kind)
    *_, state = team.play(agents.worlds(2, 3), 3)
    episode = list(islice(agents.worlds(2, 3), 3))
    assert_close(team.play(episode, 3, state)[0], team.play(episode, 3)[0])


def test_agents_learn_from_their_teammates(example):
    rows = run(example("agents"), "--models memory --steps 300 --test 32")
    # An agent saw about a quarter of the answers itself, so alone it would stay near 0.4.
    assert rows["memory"]["4 agents"] > 0.6


def test_exported_steps_match_eager_at_other_shapes(example, tmp_path):
    rows = example("serving").main(["--seeds", "0", "--steps", "20", "--out", str(tmp_path)])
    assert len(rows) == 4
    for row in rows:
        assert row["export error"] < 1e-4
        assert row["ONNX error"] < 1e-4


def test_inside_shows_that_answers_come_from_the_pool(example, tmp_path):
    shares = example("inside").main(["--steps", "250", "--out", str(tmp_path)])
    assert shares["questions that read their own pair"] > 0.6
    assert shares["bits right with its own pool"] > shares["bits right with another pool"] + 0.2
    assert len(list(tmp_path.glob("*.png"))) == 2
