"""The five-body systems of Kipf et al. (2018), whose relations are fixed for a whole scene."""

from collections.abc import Callable

import numpy as np
from einops import rearrange, repeat

from memmods.data.trajectories import Trajectories

_BODIES = 5
_WALL = 5.0
_SPEED = 0.5
_TICK = 0.001
_TICKS_PER_FRAME = 100
_MAX_FORCE = 100.0
_FIRST, _SECOND = np.triu_indices(_BODIES, 1)
# Times positions, this gives each pair's offset. Its transpose sums pair forces on each body.
_INCIDENCE = np.eye(_BODIES)[_FIRST] - np.eye(_BODIES)[_SECOND]


def springs(scenes: int, frames: int = 49, seed: int = 0) -> Trajectories:
    """Simulate five bodies in a box. Half of all pairs are joined by a spring (label 1).

    Frames are 0.1 time units apart, and velocities are per time unit.

    >>> springs(4, frames=3)
    Trajectories(scenes=4, time=3, entities=5, features=4)
    """
    random = np.random.default_rng(seed)
    joined = random.integers(2, size=(len(_FIRST), scenes))
    stiffness = -0.1 * joined
    return _simulate(lambda offset: stiffness * offset, joined, 0.5, frames, random)


def charges(scenes: int, frames: int = 49, seed: int = 0) -> Trajectories:
    """Simulate five charges in a box. Like charges repel (label 1), unlike attract (label 0).

    Frames are 0.1 time units apart, and velocities are per time unit.

    >>> charges(4, frames=3).relations.shape
    torch.Size([4, 3, 5, 5])
    """
    random = np.random.default_rng(seed)
    charge = random.choice([-1.0, 1.0], size=(_BODIES, scenes))
    product = charge[_FIRST] * charge[_SECOND]

    def coulomb(offset: np.ndarray) -> np.ndarray:
        squared = offset[0] ** 2 + offset[1] ** 2
        return product / (squared * np.sqrt(squared)) * offset

    return _simulate(coulomb, product > 0, 1.0, frames, random)


def _simulate(
    pair_force: Callable[[np.ndarray], np.ndarray],
    pair_labels: np.ndarray,
    spread: float,
    frames: int,
    random: np.random.Generator,
) -> Trajectories:
    """Integrate by leapfrog. Arrays are (coordinate, body or pair, scene), for long inner loops."""
    scenes = pair_labels.shape[1]
    position = random.normal(0, spread, (2, _BODIES, scenes))
    velocity = random.normal(size=position.shape)
    velocity *= _SPEED / np.linalg.norm(velocity, axis=0)
    x = np.empty((frames, 4, _BODIES, scenes), np.float32)
    for frame in range(frames):
        for _ in range(_TICKS_PER_FRAME):
            force = _INCIDENCE.T @ pair_force(_INCIDENCE @ position)
            velocity += _TICK * force.clip(-_MAX_FORCE, _MAX_FORCE)
            position += _TICK * velocity
            outside = np.nonzero(np.abs(position.ravel()) > _WALL)[0]
            side = np.sign(position.flat[outside])
            position.flat[outside] = 2 * _WALL * side - position.flat[outside]
            velocity.flat[outside] = -side * np.abs(velocity.flat[outside])
        x[frame] = np.concatenate([position, velocity])
    labels = np.zeros((scenes, _BODIES, _BODIES), np.int64)
    labels[:, _FIRST, _SECOND] = labels[:, _SECOND, _FIRST] = pair_labels.T
    return Trajectories(
        rearrange(x, "time feature entity scene -> scene time entity feature").copy(),
        relations=repeat(labels, "scene sender receiver -> scene t sender receiver", t=frames),
        velocities=True,
    )
