import numpy as np
import pytest

from sourceimg import fem_forward
from sourceimg._utils import memory
from sourceimg.head.fem import element_conductivities, mesh_from_elements
from sourceimg.head.fem.solver import transfer


def rebuild_mesh(mesh, points=None, elements=None, labels=None, unit="m"):
    pairs = zip((points, elements, labels), (mesh.points, mesh.elements, mesh.labels), strict=True)
    arrays = (original if new is None else new for new, original in pairs)
    return mesh_from_elements(*arrays, dict(enumerate(mesh.tissues)), unit=unit, frame="head")


def test_mesh_from_elements_normalizes_orientation_and_drops_unused_nodes(coarse):
    points = np.vstack([[1e6, 0, 0], 1e3 * coarse.points])
    mesh = rebuild_mesh(coarse, points, coarse.elements[:, [1, 0, 2, 3]] + 1, unit="mm")
    np.testing.assert_allclose(mesh.centres, coarse.centres, atol=1e-12)
    assert len(mesh.points) == len(coarse.points)
    assert mesh.surface().compute_signed_distances(np.array([[0, 0, 0.1]])) == pytest.approx(
        0.008, abs=1e-3
    )


def test_mesh_from_elements_reports_inverted_element(coarse):
    elements, index = coarse.elements.copy(), coarse.get_tissue_mask("skull").argmax()
    elements[index] = elements[index, [1, 0, 2, 3]]
    with pytest.raises(ValueError, match=rf"1 of .* inverted or flat \(in skull.*element {index} "):
        rebuild_mesh(coarse, elements=elements)


def test_mesh_from_elements_rejects_tangled_mesh(distorted):
    mesh, points = distorted[0], distorted[0].points.copy()
    points[np.linalg.norm(points, axis=1).argmin()] += 0.04
    with pytest.raises(ValueError, match=r"inverted or flat \(in brain"):
        rebuild_mesh(mesh, points)


def test_mesh_from_elements_rejects_disconnected_tissue(coarse):
    elements = coarse.elements + len(coarse.points) * coarse.get_tissue_mask("skin")[:, None]
    with pytest.raises(ValueError, match=r"disconnected from the rest of the head \(in skin"):
        rebuild_mesh(coarse, np.tile(coarse.points, (2, 1)), elements)


@pytest.mark.parametrize(
    ("scale", "unit", "remedy"),
    [
        (1, "mm", "unit='m'"),
        (100, "mm", "unit='cm'"),
        (1e3, "m", "unit='mm'"),
        (1e6, "mm", "scale"),
    ],
)
def test_mesh_from_elements_rejects_wrong_unit(coarse, scale, unit, remedy):
    with pytest.raises(ValueError, match=f"unit is wrong.*{remedy}"):
        rebuild_mesh(coarse, scale * coarse.points, unit=unit)


def test_mesh_from_elements_rejects_invalid_arrays(coarse):
    for change, message in (
        (dict(elements=coarse.elements + 1), "integers from 0 to"),
        (dict(elements=coarse.elements[:, :3]), "for tetrahedra"),
        (dict(labels=coarse.labels[1:]), "tissue labels for"),
        (dict(labels=coarse.labels + 0.5), "not whole numbers"),
        (dict(points=coarse.points * [1, 1, np.nan]), "NaN"),
    ):
        with pytest.raises(ValueError, match=message):
            rebuild_mesh(coarse, **change)


def test_element_conductivities_default_to_thesis_values(coarse):
    sigmas = element_conductivities(coarse, {"Scalp": 0.3})
    actual = {name: set(sigmas[coarse.get_tissue_mask(name)]) for name in coarse.tissues}
    assert actual == {"brain": {0.33}, "csf": {1.79}, "skull": {0.01}, "skin": {0.3}}


def test_element_conductivities_rejects_missing_or_invalid_values(coarse):
    with pytest.raises(ValueError, match="No conductivity is known for the tissue 'dura'"):
        element_conductivities(coarse.rename_tissues({"csf": "dura"}))
    negative, skew = np.diag([1, 1, -0.1]), np.triu(np.ones((3, 3)))
    in_skull = coarse.get_tissue_mask("skull")
    for conductivity, message in (
        ({"skul": 0.01}, "did you mean 'skull'"),
        ({"skull": 0}, "conductivity of skull is 0"),
        ((0.3, 0.006, 0.3), "give a dict"),
        (np.where(in_skull, np.nan, 0.3), "elements of skull have no valid"),
        (np.where(in_skull[:, None, None], negative, np.eye(3)), "elements of skull have no"),
        (np.where(in_skull[:, None, None], skew, np.eye(3)), "symmetric"),
    ):
        with pytest.raises(ValueError, match=message):
            element_conductivities(coarse, conductivity)


def test_check_mesh_size_raises_before_assembly(coarse, electrodes, monkeypatch):
    monkeypatch.setattr(transfer, "assemble_stiffness", pytest.fail)
    monkeypatch.setattr(memory, "get_available_memory", lambda: 10**6)
    for call in (lambda: rebuild_mesh(coarse), lambda: fem_forward(electrodes, coarse)):
        with pytest.raises(MemoryError, match=f"{len(coarse.points):,} nodes needs about .* GB"):
            call()
