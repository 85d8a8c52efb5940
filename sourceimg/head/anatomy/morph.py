"""Morph source estimates to fixed template locations, for group statistics."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import mne
import numpy as np
from mne.transforms import Transform, apply_trans
from scipy import sparse
from scipy.spatial import KDTree

from ..surface import read_surface
from .atlas import HEMISPHERES
from .fsaverage import TEMPLATE_SUBJECT
from .layers import BEM_LAYERS, get_layer_path
from .source_space import (
    SourceBounds,
    SourceSpaceOptions,
    get_source_positions,
    make_source_space,
    read_cortex,
)
from .subject import Anatomy
from .template import template_subjects_dir

# The maximum distance from a template location to its nearest source location.
_MAX_DISTANCE_IN_SPACINGS = 2.0


@dataclass(frozen=True, eq=False)
class TemplateMorph:
    """A linear map from a forward solution's locations to the template's.

    Attributes
    ----------
    matrix : sparse array, shape (n_template_locations, n_locations)
        Each row sums to 1, or is zero if no source location is near.
    src : mne.SourceSpaces
        The template's locations, in MNI space.
    """

    matrix: sparse.csr_array
    src: mne.SourceSpaces

    def apply(self, stc: mne.SourceEstimate) -> mne.SourceEstimate | mne.VolSourceEstimate:
        """Morph a source estimate of any kind. Vector estimates are reduced to magnitudes."""
        if len(stc.data) != self.matrix.shape[1]:
            raise ValueError(
                f"The estimate has {len(stc.data):,} locations and the forward solution "
                f"{self.matrix.shape[1]:,}; make the morph from the estimate's own forward."
            )
        values = np.linalg.norm(stc.data, axis=1) if stc.data.ndim == 3 else stc.data
        return make_template_estimate(self.matrix @ values, self.src, stc.tmin, stc.tstep)


def make_template_estimate(
    values: np.ndarray, src: mne.SourceSpaces, tmin: float = 0.0, tstep: float = 1.0
) -> mne.SourceEstimate | mne.VolSourceEstimate:
    """Wrap ``values``, shape (n_locations, n_times), on the template's source space ``src``."""
    estimate_class = mne.SourceEstimate if src.kind == "surface" else mne.VolSourceEstimate
    vertices = [part["vertno"].copy() for part in src]
    return estimate_class(values, vertices, tmin, tstep, TEMPLATE_SUBJECT)


def get_template_source_space(kind: str | None) -> mne.SourceSpaces:
    """Return the template's cortex (5,124 locations) for ``"surface"``, or else a 7 mm grid."""
    src = _make_template_source_space(kind == "surface", template_subjects_dir())
    return mne.SourceSpaces([dict(part) for part in src])


@lru_cache(maxsize=2)
def _make_template_source_space(is_surface: bool, subjects_dir: Path) -> mne.SourceSpaces:
    template = Anatomy(TEMPLATE_SUBJECT, subjects_dir, Transform("mri", "head"))
    if is_surface:
        return read_cortex(template, "ico4")
    skull = read_surface(get_layer_path(template.folder, BEM_LAYERS[0]))
    bounds = SourceBounds.from_inner_skull(skull)
    return make_source_space(template, bounds, SourceSpaceOptions("volume"))


def template_morph(
    forward: mne.Forward,
    subject: str | None = None,
    subjects_dir: str | Path | None = None,
    *,
    onto: str | None = None,
) -> TemplateMorph:
    """Compute the morph from the source space of ``forward`` to the template.

    Surfaces are matched by ``sphere.reg`` if the subject has it, and all else by MNI
    coordinates. Each location on the template averages its nearest location and all those to
    which it is the nearest, so that a source at a single location is not lost.

    Parameters
    ----------
    forward : mne.Forward
        The forward solution of the estimates.
    subject, subjects_dir
        Its anatomy. The template needs neither.
    onto : "cortex" | "volume" | None
        By default the cortex for a cortical source space, and a 7 mm grid for any other.

    Returns
    -------
    morph : TemplateMorph
        Its ``apply`` method maps a source estimate to the template.

    Examples
    --------
    >>> morph = sourceimg.template_morph(forward, "sample", subjects_dir)
    >>> template_stc = morph.apply(stc)
    """
    kinds = {"cortex": "surface", "volume": "volume"}
    if onto and onto not in kinds:
        raise ValueError(f"onto is {onto!r}; choose 'cortex' or 'volume'.")
    anatomy, src = Anatomy.of(forward, subject, subjects_dir), forward["src"]
    target = get_template_source_space(kinds[onto] if onto else src.kind)
    if src.kind == target.kind == "surface":
        pairs = zip(HEMISPHERES, src, target, strict=True)
        blocks = [_make_hemisphere_morph(anatomy, *pair) for pair in pairs]
        return TemplateMorph(sparse.block_diag(blocks, "csr"), target)
    points = apply_trans(anatomy.mri_to_mni, anatomy.to_mri(get_source_positions(src)))
    matrix = _make_nearest_neighbour_morph(points, get_source_positions(target))
    return TemplateMorph(matrix, target)


def _make_hemisphere_morph(
    anatomy: Anatomy, hemi: str, part: dict, target: dict
) -> sparse.csr_array:
    points = anatomy.to_mri(part["rr"][part["vertno"]])
    sphere_path = Path("surf", f"{hemi}.sphere.reg")
    if anatomy.subject is None or not (anatomy.folder / sphere_path).is_file():
        mni = apply_trans(anatomy.mri_to_mni, points)
        return _make_nearest_neighbour_morph(mni, target["rr"][target["vertno"]])
    # Match by position: an imported cortex has different vertex numbers.
    white = read_surface(anatomy.folder / "surf" / f"{hemi}.white").points
    vertices = KDTree(white).query(points)[1]
    subject_sphere = read_surface(anatomy.folder / sphere_path).points[vertices]
    template_sphere = read_surface(template_subjects_dir() / TEMPLATE_SUBJECT / sphere_path).points
    return _make_nearest_neighbour_morph(subject_sphere, template_sphere[target["vertno"]])


def _make_nearest_neighbour_morph(points: np.ndarray, targets: np.ndarray) -> sparse.csr_array:
    if not len(points):
        return sparse.csr_array((len(targets), 0))
    source_tree, target_tree = KDTree(points), KDTree(targets)
    trees = [tree for tree in (source_tree, target_tree) if tree.n > 1]
    spacings = [np.median(tree.query(tree.data, [2])[0]) for tree in trees]
    distances, sources = source_tree.query(targets)
    covered = np.flatnonzero(distances <= _MAX_DISTANCE_IN_SPACINGS * max(spacings))
    rows = np.concatenate([covered, target_tree.query(points)[1]])
    columns = np.concatenate([sources[covered], np.arange(len(points))])
    rows, columns = np.unique([rows, columns], axis=1)
    weights = 1 / np.bincount(rows)[rows]
    return sparse.csr_array((weights, (rows, columns)), shape=(len(targets), len(points)))
