from types import SimpleNamespace

import numpy as np
import pytest
from scipy.spatial import KDTree
from support.layered_sphere import LayeredSphere

from sourceimg._utils import memory
from sourceimg._utils.warnings import HeadModelWarning
from sourceimg.head.fem import mesh_from_volume
from sourceimg.head.fem.mesh.elements import compute_volumes

TISSUES = {1: "brain", 2: "csf", 3: "skull", 4: "skin"}


def make_mesh(labels, affine, step=0.004, **options):
    return mesh_from_volume(labels, affine, TISSUES, unit="m", step=step, **options)


def find_leaks(mesh):
    """The nodes that the skin shares with the inside of the skull."""
    inner, outer = (
        mesh.elements[mesh.get_tissue_mask(names)] for names in (("brain", "csf"), "skin")
    )
    return mesh.points[np.intersect1d(inner, outer)]


def make_skull_hole(sphere, direction):
    labels, affine = sphere.make_segmentation(0.003)
    positions = np.moveaxis(np.indices(labels.shape), 0, -1) * 0.003 + affine[:3, 3]
    labels[
        (labels == 3) & (np.linalg.norm(positions - 0.083 * np.array(direction), axis=-1) < 0.009)
    ] = 4
    return labels, affine


def test_mesh_from_volume_preserves_volumes_and_smooths_scalp(sphere):
    mesh = sphere.make_hexahedral_mesh(0.004, 0.00133)
    volumes, min_volumes = compute_volumes(mesh.points, mesh.elements)
    exact = np.diff(np.r_[0, sphere.radii] ** 3) * 4 / 3 * np.pi
    actual = [volumes[mesh.get_tissue_mask(name)].sum() for name in sphere.tissues]
    np.testing.assert_allclose(actual, exact, rtol=0.05)
    assert min_volumes.min() > 0.09 * 0.004**3
    stepped = sphere.make_hexahedral_mesh(0.004, smooth=False)
    radius_stds = [
        np.linalg.norm(variant.surface().points, axis=1).std() for variant in (mesh, stepped)
    ]
    assert radius_stds[0] < 0.75 * radius_stds[1]


def test_mesh_from_volume_is_invariant_to_axis_order(sphere):
    labels, affine = sphere.make_segmentation(0.004)
    labels[:20, :25, 30:] *= labels[:20, :25, 30:] != 4
    flip = np.array([[0, 1, 0, 0], [1, 0, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]])
    mesh, other = make_mesh(labels, affine), make_mesh(labels.swapaxes(0, 1), affine @ flip)
    assert KDTree(mesh.points).query(other.points)[0].max() < 1e-6
    assert compute_volumes(other.points, other.elements)[1].min() > 0
    brain = mesh.centres[mesh.get_tissue_mask("brain")]
    assert abs(brain.mean(axis=0)).max() < 2e-4


def test_mesh_from_volume_keeps_thin_skull_closed():
    labels, affine = LayeredSphere(radii=(0.078, 0.080, 0.082, 0.092)).make_segmentation(0.0015)
    assert not len(find_leaks(make_mesh(labels, affine, step=0.005)))


def test_mesh_from_volume_applies_hole_policy(sphere):
    labels, affine = make_skull_hole(sphere, [1, 0, 0])
    with pytest.raises(ValueError, match=r"skull has a hole.*around \(8\d, -?\d, -?\d\) mm"):
        make_mesh(labels, affine)
    assert not len(find_leaks(make_mesh(labels, affine, holes="close")))
    leak_positions = find_leaks(make_mesh(labels, affine, holes="keep"))
    assert len(leak_positions) > 9
    assert np.linalg.norm(leak_positions - [0.08, 0, 0], axis=1).max() < 0.015


def test_mesh_from_volume_accepts_foramen_magnum(sphere):
    assert find_leaks(make_mesh(*make_skull_hole(sphere, [0, 0, -1])))[:, 2].max() < -0.07


def test_mesh_from_volume_accepts_long_spinal_cord(sphere):
    labels, affine = sphere.make_segmentation(0.004)
    labels = np.pad(labels, [(0, 0), (0, 0), (20, 0)])
    affine[2, 3] -= 20 * 0.004
    x, y, z = 0.004 * np.indices(labels.shape) + affine[:3, 3, None, None, None]
    radius, is_neck = np.hypot(x, y), z < -0.07
    labels[is_neck & (labels == 0) & (radius < 0.04)] = 4
    labels[is_neck & (labels != 1) & (radius < 0.012)] = 2
    assert np.ptp(find_leaks(make_mesh(labels, affine))[:, 2]) > 0.07


def test_scalp_excludes_air_cavities(sphere):
    labels, affine = sphere.make_segmentation(0.003)
    x, y, z = 0.003 * np.indices(labels.shape) + affine[:3, 3, None, None, None]
    labels[(abs(np.sqrt(x**2 + y**2 + z**2) - 0.083) < 0.003) & (abs(y) > 0.075)] = 0
    labels[(y > 0.08) & (np.hypot(x, z + 0.022) < 0.005)] = 0  # Open one of the two cavities.
    mesh, positions = (
        make_mesh(labels, affine, 0.003),
        np.array([[0.01, 0.087, 0.01], [0, -0.088, 0]]),
    )
    assert (mesh.surface().compute_signed_distances(positions) > -0.003).all()
    np.testing.assert_allclose(mesh.scalp().compute_signed_distances(positions), -0.004, atol=0.001)


def test_mesh_from_volume_drops_islands_and_rejects_disconnected_tissue(sphere):
    labels, affine = sphere.make_segmentation(0.004)
    intact = make_mesh(labels, affine)
    labels[2, 2, 2] = 4
    with pytest.warns(HeadModelWarning, match="1 voxels are disconnected"):
        assert make_mesh(labels, affine).size == intact.size
    labels, affine = LayeredSphere(radii=(0.06, 0.07, 0.08, 0.092)).make_segmentation(0.004)
    with pytest.raises(ValueError, match="disconnected from the rest"):
        make_mesh(labels * (labels != 2), affine)


def test_mesh_from_volume_rejects_invalid_input(sphere, monkeypatch):
    labels, affine = sphere.make_segmentation(0.004)
    for call, message in (
        (lambda: mesh_from_volume(labels, affine, TISSUES), "unit is wrong.*unit='m'"),
        (lambda: make_mesh(0 * labels, affine), "every voxel is air"),
        (lambda: make_mesh(labels / 3, affine), "not whole numbers"),
        (lambda: make_mesh(np.arange(labels.size).reshape(labels.shape), affine), "not an image"),
        (lambda: make_mesh(labels, affine, step=2), "give it in metres"),
        (lambda: make_mesh(labels, affine, holes="fill"), "refuse, close, keep"),
        (lambda: mesh_from_volume(labels, affine, ["skin"]), "name of each number"),
    ):
        with pytest.raises(ValueError, match=message):
            call()
    memory_status = SimpleNamespace(available=8e9, total=10**12)
    monkeypatch.setattr(memory.psutil, "virtual_memory", lambda: memory_status)
    with pytest.raises(MemoryError, match="larger step"):
        make_mesh(labels, affine, step=0.0005)
