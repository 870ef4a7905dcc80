"""The three-particle system of Graber and Schwing (2020), whose relations switch on and off."""

import numpy as np

from memmods.data.trajectories import Splits, Trajectories

_RUNS, _FRAMES = 100, 50
# The ends of the uniform draws: (particle, position or velocity, end).
_RANGES = np.array([[(-2, -1), (0.05, 0.1)], [(1, 2), (-0.05, -0.1)], [(-1, 1), (-0.05, 0.05)]])


def particles() -> Splits:
    """Simulate the published particle data: 100 runs each for training, validation and test.

    Particles 0 and 1 move in straight lines and push particle 2 when nearer to it than 1.
    Label ``t`` is 1 for a push that produced frame ``t``, as published.

    >>> particles().train
    Trajectories(scenes=100, time=50, entities=3, features=4)
    """
    runs = 3 * _RUNS
    draws = np.random.RandomState(1).uniform(_RANGES[..., :1], _RANGES[..., 1:], (runs, 3, 2, 2))
    position, velocity = draws[:, :, 0], draws[:, :, 1]
    x = np.empty((runs, _FRAMES, 3, 4), np.float32)
    labels = np.zeros((runs, _FRAMES, 3, 3), np.int64)
    for frame in range(_FRAMES):
        for pusher in (0, 1):
            offset = position[:, 2] - position[:, pusher]
            distance = np.linalg.norm(offset, axis=-1, keepdims=True)
            velocity[:, 2] += 0.05 * np.maximum(1 - distance, 0) * offset / distance
            labels[:, frame, pusher, 2] = distance[:, 0] < 1
        position += velocity
        x[:, frame] = np.concatenate([position, velocity], axis=-1)
    data = Trajectories(x, relations=labels, velocities=True)
    return Splits(data[:_RUNS], data[_RUNS:-_RUNS], data[-_RUNS:])
