"""The source locations of a problem, and conversion of arrays to MNE source estimates."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import mne
import numpy as np
from mne.io.constants import FIFF

from .._utils.parallel import fill_in_chunks
from ..head.provenance import IMPORTED, IMPORTED_MNI, find_recorded_subjects_dir
from .grid import LocationIndex
from .orientation import Loose, compute_source_normals, make_orientation_basis

# MNE's source estimates share no public base class.
AnySourceEstimate = Any

CORTICAL_THICKNESS = 0.0025
RESOLVED_CELLS, BEST_RESOLUTION = 2.3, 0.012
# Locations with a larger spacing are treated as discrete candidates, not as a grid.
MAX_GRID_SPACING = 0.016

_ESTIMATE_CLASSES = {
    "surface": (mne.SourceEstimate, mne.VectorSourceEstimate),
    "volume": (mne.VolSourceEstimate, mne.VolVectorSourceEstimate),
    "discrete": (mne.VolSourceEstimate, mne.VolVectorSourceEstimate),
    "mixed": (mne.MixedSourceEstimate, mne.MixedVectorSourceEstimate),
}


def _compute_cell_volumes(part: dict) -> np.ndarray:
    grid = LocationIndex(part["rr"][part["vertno"]])
    is_surface = part["type"] == "surf" or part.get("tris") is not None
    cell = (
        CORTICAL_THICKNESS * grid.compute_cell_area() if is_surface else grid.compute_spacing() ** 3
    )
    return np.full(part["nuse"], cell)


def get_surfaces(src: mne.SourceSpaces) -> tuple[tuple[np.ndarray, np.ndarray], ...]:
    """Return the points and triangles of each part of a source space that has triangles."""
    meshed = (part for part in src if part.get("tris") is not None and len(part["tris"]))
    return tuple((part["rr"].copy(), part["tris"].copy()) for part in meshed)


@dataclass(frozen=True, eq=False)
class SolutionSpace:
    """The locations and orientations of a forward model, without its gain.

    Attributes
    ----------
    kind : str
        ``"surface"``, ``"volume"``, ``"discrete"`` or ``"mixed"``.
    subject : str | None
    vertices : tuple of array
    positions, normals : array, shape (n_locations, 3)
        In the head frame. Normals are NaN in a volume.
    basis : array, shape (n_locations, n_orientations, 3)
        The head-frame moment of each unknown.
    volumes : array, shape (n_locations,)
        The tissue volume per location, in m³.
    mri_to_head : array, shape (4, 4)
    surfaces : tuple of (array, array)
        The points and triangles of an imported surface, which is in no subject directory.
    subjects_dir : str | None
        The directory that contains ``subject``, if it is known and is not the template's.
    mri_subject : str | None
        The subject in ``subjects_dir``, if it was given later, as for an imported lead field.
    """

    kind: str
    subject: str | None
    vertices: tuple[np.ndarray, ...]
    positions: np.ndarray
    normals: np.ndarray
    basis: np.ndarray
    volumes: np.ndarray
    mri_to_head: np.ndarray
    surfaces: tuple[tuple[np.ndarray, np.ndarray], ...] = ()
    subjects_dir: str | None = None
    mri_subject: str | None = None

    @classmethod
    def from_forward(cls, forward: mne.Forward, loose: Loose) -> SolutionSpace:
        """Describe a forward model's locations under an orientation constraint."""
        if forward["coord_frame"] != FIFF.FIFFV_COORD_HEAD:
            raise ValueError(
                "The forward model is not in the head frame; compute it with "
                "mne.make_forward_solution."
            )
        source_space, normals = forward["src"], compute_source_normals(forward)
        subject = source_space[0].get("subject_his_id")
        return cls(
            source_space.kind,
            subject,
            tuple(part["vertno"].copy() for part in source_space),
            np.array(forward["source_rr"], float),
            normals,
            make_orientation_basis(forward, loose, normals),
            np.concatenate([_compute_cell_volumes(part) for part in source_space if part["nuse"]]),
            np.array(forward["mri_head_t"]["trans"]),
            get_surfaces(source_space) if subject in (IMPORTED, IMPORTED_MNI) else (),
            find_recorded_subjects_dir(forward),
        )

    @cached_property
    def index(self) -> LocationIndex:
        """The k-d tree of the positions."""
        return LocationIndex(self.positions)

    @cached_property
    def spacing(self) -> float:
        """The median distance between neighbouring locations."""
        return self.index.compute_spacing()

    @property
    def resolution(self) -> float:
        """The distance below which sources with the same time course are merged."""
        spacing = self.spacing
        return max(RESOLVED_CELLS * spacing, BEST_RESOLUTION) if spacing < MAX_GRID_SPACING else 0.0

    def select_locations(self, indices: np.ndarray) -> SolutionSpace:
        """Return the space of the locations with these ascending indices."""
        mask = np.isin(np.arange(len(self.positions)), indices)
        masks = np.split(mask, np.cumsum([len(part) for part in self.vertices])[:-1])
        vertices = tuple(part[used] for part, used in zip(self.vertices, masks, strict=True))
        names = "positions", "normals", "basis", "volumes"
        return replace(
            self, vertices=vertices, **{name: getattr(self, name)[mask] for name in names}
        )

    def check_pick_ori(self, pick_ori: str | None) -> None:
        """Raise a `ValueError` if ``pick_ori`` is invalid for this source space."""
        if pick_ori not in (None, "normal", "vector"):
            raise ValueError(f"pick_ori must be None, 'normal' or 'vector', got {pick_ori!r}.")
        if pick_ori == "normal" and np.isnan(self.normals).any():
            raise ValueError(
                "pick_ori is 'normal', but a volume source space has no normals; choose None or "
                "'vector'."
            )

    def to_head(self, unknowns: np.ndarray) -> np.ndarray:
        """Convert unknowns (n_locations, n_orientations, n_times) to head-frame vectors."""
        return self.basis.mT @ unknowns

    def make_estimate(self, values: np.ndarray, tmin: float, tstep: float) -> AnySourceEstimate:
        """Wrap values of shape (n_locations, n_times) or (n_locations, 3, n_times)."""
        vertices = [part.copy() for part in self.vertices]
        return _ESTIMATE_CLASSES[self.kind][values.ndim - 2](
            values, vertices, tmin, tstep, self.subject
        )

    def pick_orientation(self, vectors: np.ndarray, pick_ori: str | None) -> np.ndarray:
        """Reduce head-frame vectors as MNE does: by default signed if fixed, else their norm."""
        self.check_pick_ori(pick_ori)
        if pick_ori == "vector":
            return vectors
        if pick_ori == "normal" or self.basis.shape[1] == 1:
            return np.einsum("ic,ict->it", self.normals, vectors)
        return fill_in_chunks(
            np.empty(vectors.shape[::2]),
            lambda chunk: np.sqrt(np.einsum("ict,ict->it", vectors[chunk], vectors[chunk])),
        )

    def get_label_mask(self, label: mne.Label | mne.BiHemiLabel) -> np.ndarray:
        """Return the mask of the locations in a cortical label."""
        if self.kind not in ("surface", "mixed"):
            raise ValueError("A label needs a cortical source space; use a ball in a volume.")
        if self.subject in (IMPORTED, IMPORTED_MNI) and label.subject != self.subject:
            raise ValueError(
                "An imported surface has a different vertex numbering, so FreeSurfer's labels "
                f"do not apply; use a ball, or a label made for the subject {self.subject!r}."
            )
        if None not in (label.subject, self.subject) and label.subject != self.subject:
            raise ValueError(
                f"The label is for subject {label.subject!r} and the sources for "
                f"{self.subject!r}; morph the label first."
            )
        inside = [np.zeros(len(part), bool) for part in self.vertices]
        for half in (label.lh, label.rh) if label.hemi == "both" else (label,):
            side = ("lh", "rh").index(half.hemi)
            inside[side] = np.isin(self.vertices[side], half.vertices)
        if not any(part.any() for part in inside):
            raise ValueError(
                f"The label {label.name!r} contains no location; use a finer source space."
            )
        return np.concatenate(inside)
