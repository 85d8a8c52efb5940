"""Six template head models of decreasing detail, after HM1 to HM6 (thesis 5.4.2, Table 5.7)."""

from dataclasses import replace

import numpy as np
from scipy import optimize
from scipy.spatial import ConvexHull, KDTree

from ...head import fem
from ...head.anatomy.subject import Anatomy
from ...head.fem.anatomy_meshes import THREE_TISSUES, make_voxel_grid, template_mesh
from ...head.fem.tissues import encode_tissues

HEADS = {
    "HM1": "HM2 with anisotropic grey and white matter",
    "HM2": "HM3 with compact and spongy bone",
    "HM3": "skin, skull, CSF, grey and white matter",
    "HM4": "skin, skull and brain",
    "HM5": "three ellipsoids",
    "HM6": "one ellipsoid",
}
ELLIPSOIDS = ("HM5", "HM6")
# The template has no diffusion image. These are ratios of normal to tangential diffusivity.
ANISOTROPY = {"grey": 1.3, "white": 3.0}
# The semi-axes of skin, skull and brain.
SEMI_AXIS_RATIOS = (1, 0.93, 0.85)
# Elements between the outermost locations and the ellipsoid's skull, for the Venant constraint.
_MARGIN = 2.5


def make_cascade_head(
    name: str, anatomy: Anatomy, locations: np.ndarray, step: float
) -> tuple[fem.HeadMesh, np.ndarray | None]:
    """Return one of `HEADS` in the head frame, and its tensors if it is anisotropic."""
    if name in ELLIPSOIDS:
        mesh = _make_ellipsoid_mesh(locations, step)
        merged = {"skin": "brain", "skull": "brain"}
        return mesh if name == "HM5" else mesh.rename_tissues(merged), None
    mesh = template_mesh(step=step).apply_transform(anatomy.mri_head_t["trans"], "head")
    if name == "HM4":
        return mesh.rename_tissues(dict.fromkeys(("csf", "grey", "white"), "brain")), None
    if name != "HM3":
        mesh = _add_spongy_bone(mesh, anatomy)
    return mesh, _compute_conductivity_tensors(mesh, anatomy) if name == "HM1" else None


def _add_spongy_bone(mesh: fem.HeadMesh, anatomy: Anatomy) -> fem.HeadMesh:
    """Make the middle third of the skull spongy, and the rest compact."""
    inner, outer = anatomy.surface("inner_skull"), anatomy.surface("outer_skull")
    assert inner is not None
    assert outer is not None
    skull = np.flatnonzero(mesh.get_tissue_mask("skull"))
    centres = mesh.centres[skull]
    above, below = inner.compute_signed_distances(centres), -outer.compute_signed_distances(centres)
    numbers = mesh.labels.copy()
    numbers[skull[np.abs(above - below) < (above + below) / 3]] = len(mesh.tissues)
    labels, tissues = encode_tissues(numbers, dict(enumerate([*mesh.tissues, "spongy_bone"])))
    return replace(mesh, labels=labels, tissues=tissues).rename_tissues({"skull": "compact_bone"})


def _compute_conductivity_tensors(mesh: fem.HeadMesh, anatomy: Anatomy) -> np.ndarray:
    """Return tensors for fibres along the normal of the nearest cortical vertex."""
    cortex = anatomy.surface("white")
    assert cortex is not None
    normals = cortex.compute_vertex_area_vectors()
    tree, centres = KDTree(cortex.points), mesh.centres
    normals /= np.linalg.norm(normals, axis=1, keepdims=True)
    diffusion = np.tile(np.eye(3), (len(centres), 1, 1))
    for tissue, ratio in ANISOTROPY.items():
        members = mesh.get_tissue_mask(tissue)
        fibres = normals[tree.query(centres[members])[1]]
        diffusion[members] += (ratio - 1) * fibres[:, :, None] * fibres[:, None]
    return fem.conductivity_from_diffusion(mesh, diffusion, tissues=tuple(ANISOTROPY))


def fit_enclosing_ellipsoid(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the centre and semi-axes of the smallest axis-aligned ellipsoid around ``points``."""
    centroid, size = points.mean(axis=0), np.ptp(points)
    hull = (points[ConvexHull(points).vertices] - centroid) / size

    def compute_slack(shape: np.ndarray) -> np.ndarray:
        return 1 - np.sum(((hull - shape[:3]) / np.exp(shape[3:])) ** 2, axis=1)

    constraints = {"type": "ineq", "fun": compute_slack}
    shape = optimize.minimize(lambda shape: shape[3:].sum(), np.zeros(6), constraints=constraints).x
    return centroid + size * shape[:3], size * np.exp(shape[3:])


def _make_ellipsoid_mesh(locations: np.ndarray, step: float) -> fem.HeadMesh:
    centre, brain = fit_enclosing_ellipsoid(locations)
    skin = (brain + _MARGIN * step) / SEMI_AXIS_RATIOS[-1]
    grid = make_voxel_grid(np.array([centre - skin, centre + skin]), step)
    axes = zip(np.indices(grid.shape, sparse=True), grid.origin - centre, skin, strict=True)
    squares = sum(((start + grid.step * index) / size) ** 2 for index, start, size in axes)
    labels = np.digitize(np.asarray(squares), np.square(SEMI_AXIS_RATIOS))
    return fem.mesh_from_volume(
        labels, grid.affine, THREE_TISSUES, unit="m", frame="head", step=step, holes="close"
    )
