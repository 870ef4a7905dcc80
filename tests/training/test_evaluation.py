import pytest
import torch
from _protocols import ArrivalProtocol
from torch.testing import assert_close

from memmods import evaluate
from memmods.data import Trajectories
from memmods.models import SingleLSTM, constant_velocity
from memmods.training import score_relations
from tests.models.kinds import stirred, walks


def test_errors_count_only_entities_that_were_seen_and_stay():
    x = torch.zeros(1, 4, 3, 2)
    x[0, 2:, 0], x[0, 2, 1], x[0, 2:, 2] = torch.tensor([3.0, 4.0]), torch.tensor([0.0, 1.0]), 2
    mask = torch.tensor([[[1, 1, 0], [1, 1, 0], [1, 1, 1], [1, 0, 1]]])
    errors = evaluate(constant_velocity, Trajectories(x, mask), 2, 2)
    assert errors.distance.tolist() == [3, 5]
    assert errors.squared.tolist() == [(25 + 1) / 16, 25 / 8]
    whole = evaluate(constant_velocity, Trajectories(x, mask), 2, 2, whole_tracks=True)
    assert whole.distance.tolist() == [5, 5]


def test_arrivals_score_as_separate_tracks_for_a_model_without_relations():
    model, x = stirred(SingleLSTM(4, hidden_size=8)), walks()
    time = torch.arange(14)[:, None]
    mask = ((time >= torch.tensor([0, 3, 6])) & (time < torch.tensor([5, 14, 12]))).expand(
        2, -1, -1
    )
    scenes = Trajectories(x, mask)
    protocol = ArrivalProtocol("", scenes, 2, 5, ())
    alone = protocol.score(lambda x, steps, mask: model.forecast(x, steps, mask).trajectory, scenes)
    assert_close(protocol.score(model, scenes), alone)


def test_relation_scores():
    labels = torch.tensor([[0, 1, 1], [0, 0, 0], [1, 0, 0]])[None, None]
    guess = torch.tensor([[1, 1, 0], [1, 1, 0], [0, 0, 1]])[None, None]
    scores = score_relations(torch.eye(2)[guess], labels)
    assert scores == pytest.approx((1 / 2, 1 / 3, 0.4, 0.5))


def test_three_types_are_matched_to_labels():
    labels = torch.randint(3, (2, 5, 4, 4))
    assert score_relations(torch.eye(3)[(labels + 1) % 3], labels) == (1, 1, 1, 1)
