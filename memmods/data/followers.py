"""A simulator of noisy walkers, some of whom follow another."""

import numpy as np

from memmods.data.trajectories import Trajectories, with_velocities

WALKERS, PAIRS = 7, ((0, 1), (2, 3), (4, 5))  # leader, follower
DELAY, WARM_UP = 3, 30
INERTIA, PULL, JOSTLE, BLUR = 0.9, 0.3, 0.1, 0.03


def followers(scenes: int, frames: int = 20, seed: int = 0) -> Trajectories:
    """Seven walkers wander at random. Walkers 1, 3 and 5 follow walkers 0, 2 and 4 (label 1).

    A follower's velocity is drawn towards its leader's of three frames before. All are jostled
    alike, positions are measured with noise, and velocities are the measured moves.

    >>> followers(4).relations[0, 0].nonzero().tolist()
    [[0, 1], [2, 3], [4, 5]]
    """
    random, (leaders, led) = np.random.default_rng(seed), np.array(PAIRS).T
    velocity = random.normal(0, JOSTLE, (scenes, WARM_UP + frames + 1, WALKERS, 2))
    for frame in range(DELAY, velocity.shape[1]):
        last = velocity[:, frame - 1]
        velocity[:, frame] += INERTIA * last
        velocity[:, frame, led] += PULL * (velocity[:, frame - DELAY, leaders] - last[:, led])
    position = random.normal(0, 3, (scenes, 1, WALKERS, 2)) + velocity[:, WARM_UP:].cumsum(1)
    labels = np.zeros((scenes, frames, WALKERS, WALKERS), np.int64)
    labels[..., leaders, led] = 1
    x = with_velocities(random.normal(position, BLUR)).astype(np.float32)
    return Trajectories(x, relations=labels, velocities=True)
