from types import SimpleNamespace

import numpy as np
import pytest

from sourceimg.inverse.hbm.joint.lattice import VOXEL_SIZE, Lattice


@pytest.fixture(scope="module")
def space():
    """A slab with a location every 4 mm, and at positive x a second grid between those."""
    grid = 0.004 * np.mgrid[-15:15, -7:8, -7:8].reshape(3, -1).T
    positions = np.vstack([grid, grid[grid[:, 0] >= 0] + 0.002])
    return SimpleNamespace(positions=positions, spacing=0.004, subject="subject")


def test_lattice_density_is_proportional_to_that_of_the_locations(space):
    lattice = Lattice.from_space(space, np.ones(len(space.positions)))
    centers, density = lattice.origin + VOXEL_SIZE * lattice.sites.centers, lattice.density.sum(1)
    sparse, dense = (
        density[np.linalg.norm(centers - [x, 0, 0], axis=1).argmin()] for x in (-0.03, 0.03)
    )
    assert dense / sparse == pytest.approx(2, rel=0.03)


def test_lattice_is_shared_only_between_equal_locations_and_weights(space):
    weights = np.ones(len(space.positions))
    first = Lattice.from_space(space, weights)
    assert Lattice.from_space(space, weights.copy()) is first
    weights[space.positions[:, 0] < 0] = 0
    assert len(Lattice.from_space(space, weights).sites.centers) < 0.6 * len(first.sites.centers)
