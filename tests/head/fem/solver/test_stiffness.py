import numpy as np
import skfem
from skfem.helpers import dot, grad, mul

from sourceimg.head.fem import element_conductivities
from sourceimg.head.fem.solver.stiffness import assemble_stiffness
from sourceimg.head.fem.solver.volume_currents import VolumeCurrents
from sourceimg.sensors.coils import Coils


def make_basis(mesh):
    if mesh.elements.shape[1] == 4:
        grid = skfem.MeshTet(mesh.points.T.copy(), mesh.elements.T.copy())
        return skfem.Basis(grid, skfem.ElementTetP1())
    grid = skfem.MeshHex(mesh.points.T.copy(), mesh.elements[:, [6, 2, 5, 7, 1, 3, 4, 0]].T.copy())
    return skfem.Basis(grid, skfem.ElementHex1(), intorder=3)


def test_assemble_stiffness_matches_scikit_fem(distorted):
    mesh, tensors = distorted
    field, scalars = tensors.transpose(1, 2, 0)[..., None], element_conductivities(mesh)
    for sigmas, form in (
        (tensors, lambda u, v, _: dot(mul(field, grad(u)), grad(v))),
        (scalars, lambda u, v, _: scalars[:, None] * dot(grad(u), grad(v))),
    ):
        expected = skfem.BilinearForm(form).assemble(make_basis(mesh))
        assert abs(assemble_stiffness(mesh, sigmas) - expected).max() < 1e-10 * expected.max()


def test_compute_readout_matches_quadrature_with_anisotropy(coarse, coils):
    tensors = element_conductivities(coarse)[:, None, None] * np.eye(3)
    tensors[coarse.centres[:, 0] > 0.02] += 0.5 * np.outer([1, 2, 2], [1, 2, 2]) / 9
    x, y, z = coarse.points.T
    potential, basis = x + 20 * y * z, make_basis(coarse)
    currents = -mul(tensors.transpose(1, 2, 0)[..., None], basis.interpolate(potential).grad)
    positions, sensors = (
        np.asarray(basis.global_coordinates()),
        Coils.from_info(coils, coils.ch_names[:4]),
    )
    fields = sensors.compute_primary_field(positions.reshape(3, -1).T)
    expected = np.einsum("cpd,dp->c", fields, (currents * basis.dx).reshape(3, -1))
    actual = potential @ VolumeCurrents(coarse, tensors).compute_readout(sensors)
    assert np.linalg.norm(actual - expected) < 0.01 * np.linalg.norm(expected)
