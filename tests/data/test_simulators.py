import numpy as np
import pytest
import torch
from scipy.integrate import solve_ivp

from memmods.data import charges, particles, springs


def test_particles_equal_the_published_data(shared):
    published = np.load(shared / "fixtures/dnri_particles.npz")
    for split, name in zip(particles(), ["train", "val", "test"], strict=True):
        np.testing.assert_array_equal(split.x, published[f"{name}_feats"])
        edges = split.relations[:, :, ~torch.eye(3, dtype=torch.bool)]
        np.testing.assert_array_equal(edges, published[f"{name}_edges"])


def hooke(offset, label):
    return -0.1 * label * offset


def coulomb(offset, label):
    return (1 if label else -1) * offset / np.linalg.norm(offset) ** 3


@pytest.mark.parametrize(("simulate", "law"), [(springs, hooke), (charges, coulomb)])
def test_bodies_obey_the_law_that_their_labels_state(simulate, law):
    data = simulate(40, frames=3)
    nearest = [torch.pdist(scene[0, :, :2]).min() for scene in data.x]
    scene = data[int(np.argmax(nearest))]  # No close pass, where the force is clipped.
    x, labels = scene.x[0].numpy(), scene.relations[0, 0].numpy()
    assert 0 < labels.sum() < 20

    def change(_, state):
        p, v = np.split(state.reshape(5, 4), 2, axis=1)
        a = [sum(law(p[i] - p[j], labels[j, i]) for j in range(5) if j != i) for i in range(5)]
        return np.hstack([v, a]).ravel()

    exact = solve_ivp(change, (0, 0.2), x[0].ravel(), rtol=1e-8).y[:, -1]
    np.testing.assert_allclose(x[2].ravel(), exact, atol=5e-4)


def test_bodies_bounce_off_the_walls_and_seeds_repeat():
    data = charges(30, frames=60)
    assert 4.9 < data.x[..., :2].abs().max() <= 5
    assert torch.equal(data.x[:, :2], charges(30, frames=2).x)
    assert not torch.equal(data.x[:, :2], charges(30, frames=2, seed=1).x)
