import torch

from memmods.data import precedents, reunions


def test_partners_meet_twice_alike_and_over_100_frames_apart():
    labels = reunions(300).relations[:, :, 0, 1]
    early, late = labels[:, :30].amax(1), labels[:, 120:].amax(1)
    assert not labels[:, 26:122].any()
    assert torch.equal(early, late)
    assert set(early.tolist()) == {1, 2}
    for scene in labels:
        assert scene.nonzero()[:, 0].diff().max() > 100


def test_labels_give_the_sign_of_the_force():
    scenes = reunions(50)
    x, labels = scenes.x.double(), scenes.relations[:, 1:, 1, 0]
    push = x[:, 1:, 0, 2:] - x[:, :-1, 0, 2:] + (torch.pi / 125) ** 2 * x[:, :-1, 0, :2]
    outward = (push * (x[:, :-1, 0, :2] - x[:, :-1, 1, :2])).sum(-1)
    assert outward[labels == 0].abs().max() < 1e-6
    assert outward[labels == 1].max() < 1e-7
    assert outward[labels == 2].min() > -1e-7


def test_the_second_pair_does_as_the_first_did_and_never_sees_it():
    scenes = precedents(300)
    first, second = scenes.relations[:, :, 0, 1], scenes.relations[:, :, 2, 3]
    assert torch.equal(first.amax(1), second.amax(1)) and set(first.amax(1).tolist()) == {1, 2}
    assert not first[:, 26:].any() and not second[:, :122].any()
    assert not (scenes.mask[..., :2].any(-1) & scenes.mask[..., 2:].any(-1)).any()
