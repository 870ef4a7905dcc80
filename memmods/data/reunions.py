"""Simulators in which the long past decides the future."""

import numpy as np

from memmods.data.trajectories import Trajectories

FRAMES = 155
TURN = np.pi / 125  # the trap's angular frequency: partners cross every 125 frames
STRENGTH = 0.012
ORBIT = 5.0
LEAVES, ARRIVES = 40, 45


def reunions(scenes: int, seed: int = 0) -> Trajectories:
    """Two pairs of bodies meet, stay apart for over 100 frames, and meet again.

    Four bodies swing in a harmonic trap for 155 frames. Within a distance of 1, partners attract
    (label 1) or repel (label 2) each other, by a coin tossed once per pair. They first meet within
    30 frames, from a random direction. The force conserves energy and angular momentum, so they
    part as they would have under the other coin from another direction, and only that meeting
    shows what will happen at the next, after frame 120. Label ``t`` is the force that produced
    frame ``t``.

    >>> reunions(8)
    Trajectories(scenes=8, time=155, entities=4, features=4)
    """
    random = np.random.default_rng(seed)
    x, labels = _swing(random.random((scenes, 2)) < 0.5, random)
    return Trajectories(x, relations=labels, velocities=True)


def precedents(scenes: int, seed: int = 0) -> Trajectories:
    """One pair meets and leaves, and 100 frames later another pair does as it did.

    These are :func:`reunions` with one coin for both pairs. The first pair is present for the first
    40 frames, and the second from frame 45, once its own first meeting is over. So no entity, and
    no edge, both sees the precedent and needs it.

    >>> precedents(8).mask[0, [0, 42, 154]].int().tolist()
    [[1, 1, 0, 0], [0, 0, 0, 0], [0, 0, 1, 1]]
    """
    random = np.random.default_rng(seed)
    x, labels = _swing(np.repeat(random.random((scenes, 1)) < 0.5, 2, 1), random)
    x[:, LEAVES:, :2] = x[:, :ARRIVES, 2:] = np.nan
    labels[:, LEAVES:, :2] = labels[:, :ARRIVES, 2:] = 0
    return Trajectories(x, relations=labels, velocities=True)


def _swing(repels: np.ndarray, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Frames and labels, given ``(scenes, 2)`` flags for the pairs that repel."""
    scenes, pairs = len(repels), repels.shape
    # Points of the plane are complex numbers. A pair is a centre and a separation.
    heading = np.exp(2j * np.pi * random.random(pairs))
    centre = ORBIT * np.exp(2j * np.pi * random.random((scenes, 1))) * np.array([1, -1])
    gap = heading * (-random.uniform(1.2, 2.6, pairs) + 1j * random.uniform(-0.5, 0.5, pairs))
    closing = heading * random.uniform(0.14, 0.18, pairs)
    ends = np.array([0.5, -0.5])
    position = centre[..., None] + gap[..., None] * ends
    velocity = 1j * TURN * centre[..., None] + closing[..., None] * ends

    x = np.zeros((scenes, FRAMES, 4, 4), np.float32)
    labels = np.zeros((scenes, FRAMES, 4, 4), np.int64)
    for frame in range(FRAMES):
        away = position - position[..., ::-1]
        overlap = np.maximum(1 - np.abs(away), 0)
        push = np.where(repels, STRENGTH, -STRENGTH)[..., None] * overlap * away / np.abs(away)
        velocity = velocity + push - TURN**2 * position
        position = position + velocity
        parts = [position.real, position.imag, velocity.real, velocity.imag]
        x[:, frame] = np.stack(parts, -1).reshape(scenes, 4, 4)
        kind = (overlap > 0) * (1 + repels[..., None])
        labels[:, frame, [1, 0, 3, 2], [0, 1, 2, 3]] = kind.reshape(scenes, 4)
    return x, labels
