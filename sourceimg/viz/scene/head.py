"""The head geometry that scenes need: source locations, surfaces and sensors."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import mne
import numpy as np
from mne.io.constants import FIFF

from ...head.anatomy.atlas import HEMISPHERES
from ...head.anatomy.source_space import get_source_positions
from ...head.anatomy.subject import Anatomy
from ...head.provenance import find_recorded_subjects_dir
from ...inverse.grid import LocationIndex
from ...inverse.hbm.posterior import Posterior
from ...inverse.solution_space import SolutionSpace, get_surfaces
from ...inverse.source_table import find_anatomy
from ..scene_data import SurfaceMesh
from .meshes import Triangulation, decimate_mesh, make_envelope

MM = 1e3


@dataclass(frozen=True, repr=False, eq=False)
class HeadGeometry:
    """Geometry in the head frame, in metres. Missing anatomy is omitted."""

    anatomy: Anatomy
    positions: np.ndarray  # (n_locations, 3)
    vertices: tuple[np.ndarray, ...]  # the vertex numbers in each part of the source space
    cortical: bool  # whether the first two parts are the left and the right cortex
    surfaces: tuple[Triangulation, ...] = ()  # the points and triangles stored in the source space
    # The keys are "electrodes", "coils", "coil_normals", "fiducials" and "head_shape".
    sensors: dict[str, np.ndarray] = field(default_factory=dict)

    @classmethod
    def from_forward(
        cls,
        forward: mne.Forward | mne.SourceSpaces,
        subject: str | None = None,
        subjects_dir: str | Path | None = None,
        info: mne.Info | None = None,
    ) -> HeadGeometry:
        """Create the geometry of a forward model, or of a source space in the MRI frame."""
        if isinstance(forward, mne.Forward):
            src, info = forward["src"], forward["info"] if info is None else info
            mri_head_t = forward["mri_head_t"]
            subjects_dir = subjects_dir or find_recorded_subjects_dir(forward)
        elif (
            isinstance(forward, mne.SourceSpaces)
            and forward[0]["coord_frame"] == FIFF.FIFFV_COORD_MRI
        ):
            src, mri_head_t = forward, mne.Transform("mri", "head")
        else:
            raise TypeError(
                "forward must be the estimate's mne.Forward, or its mne.SourceSpaces in the MRI "
                f"frame, got {type(forward).__name__}."
            )
        subject_id = src[0].get("subject_his_id")
        return cls(
            Anatomy.from_subject_id(subject_id, mri_head_t, subject, subjects_dir),
            get_source_positions(src),
            tuple(part["vertno"] for part in src),
            src.kind in ("surface", "mixed"),
            get_surfaces(src),
            {} if info is None else _get_sensor_geometry(info),
        )

    @classmethod
    def from_posterior(
        cls, posterior: Posterior, subject: str | None, subjects_dir: str | Path | None
    ) -> HeadGeometry:
        """Create the geometry of the forward model that a posterior was fitted with."""
        return cls.from_space(posterior.space, subject, subjects_dir, posterior.info)

    @classmethod
    def from_space(
        cls,
        space: SolutionSpace,
        subject: str | None = None,
        subjects_dir: str | Path | None = None,
        info: mne.Info | None = None,
    ) -> HeadGeometry:
        """Create the geometry of a result's locations, by default with their recorded anatomy."""
        no_anatomy = Anatomy(None, None, mne.Transform("mri", "head", space.mri_to_head))
        return cls(
            find_anatomy(space, subject, subjects_dir) or no_anatomy,
            space.positions,
            space.vertices,
            space.kind in ("surface", "mixed"),
            space.surfaces,
            {} if info is None else _get_sensor_geometry(info),
        )

    def get_coordinates(self, positions: np.ndarray) -> tuple[str, np.ndarray]:
        """Return a frame's name, MNI if available, and head-frame ``positions`` in it, in mm."""
        mni = self.anatomy.to_mni(positions)
        return ("head frame", MM * positions) if mni is None else ("MNI", mni)

    def format_positions(self, positions: np.ndarray) -> tuple[str, ...]:
        """Format head-frame ``positions`` (n, 3) as coordinates in a named frame."""
        frame, points = self.get_coordinates(positions)
        return tuple(f"{frame} ({x:z.0f}, {y:z.0f}, {z:z.0f}) mm" for x, y, z in points)

    @cached_property
    def spacing(self) -> float:
        """The typical distance between neighbouring locations."""
        return LocationIndex(self.positions).compute_spacing()

    @property
    def axes(self) -> np.ndarray:
        """The MRI's RAS axes in the head frame, or the identity if they are unknown."""
        rotation = self.anatomy.mri_head_t["trans"][:3, :3].T
        if self.anatomy.subject is None and np.diag(rotation).min() < 0.7:
            return np.eye(3)  # an imported frame with unknown axis conventions
        return rotation / np.linalg.norm(rotation, axis=1, keepdims=True)

    @property
    def n_cortical(self) -> int:
        """The number of cortical locations, which precede all others."""
        return sum(map(len, self.vertices[:2])) if self.cortical else 0

    @cached_property
    def cortex(self) -> tuple[Triangulation, ...]:
        """The source space's surfaces, or else the subject's white surfaces, if any."""
        if self.surfaces:
            return self.surfaces
        surfaces = [self.anatomy.surface("white", side) for side in HEMISPHERES]
        return tuple((mesh.points, mesh.triangles) for mesh in surfaces if mesh is not None)

    @cached_property
    def _brain(self) -> tuple[str, Triangulation]:
        if self.cortex:
            points, faces = zip(*self.cortex, strict=True)
            offsets = np.cumsum([0, *map(len, points)])
            triangles = [part + offset for part, offset in zip(faces, offsets, strict=False)]
            return "cortex", (np.vstack(points), np.vstack(triangles))
        if (skull := self.anatomy.surface("inner_skull")) is not None:
            return "inner skull", (skull.points, skull.triangles)
        radius = float(np.clip(0.7 * self.spacing, 0.004, 0.03))
        closing_radius = float(np.clip(2 * self.spacing, 0.012, 0.03))
        return "source space", make_envelope(self.positions, radius, 0.003, closing_radius)

    @cached_property
    def _glass_brain_cache(self) -> dict[int, SurfaceMesh]:
        return {}

    def get_glass_brain(self, n_points: int = 20_000) -> SurfaceMesh:
        """Return the transparent brain surface, decimated to about ``n_points`` points."""
        if n_points not in self._glass_brain_cache:
            name, (points, triangles) = self._brain
            point_indices, triangles = decimate_mesh(points, triangles, n_points)
            opacity = 0.09 if self.cortex else 0.13
            mesh = SurfaceMesh(name, MM * points[point_indices], triangles, "#8C929C", opacity)
            self._glass_brain_cache[n_points] = mesh
        return self._glass_brain_cache[n_points]

    def get_location_indices(self, stc: Any) -> np.ndarray:
        """Return the location index of each row of ``stc``."""
        if not hasattr(stc, "vertices"):
            raise TypeError(f"stc must be an MNE source estimate, got {type(stc).__name__}.")
        if len(stc.vertices) != len(self.vertices) or not all(
            np.isin(*pair).all() for pair in zip(stc.vertices, self.vertices, strict=True)
        ):
            raise ValueError(
                "The estimate has locations that the forward model lacks; pass the forward model "
                "that it was made with, or the source space that it was morphed to."
            )
        masks = [np.isin(*pair) for pair in zip(self.vertices, stc.vertices, strict=True)]
        return np.flatnonzero(np.concatenate(masks))

    def expand_data(self, stc: Any) -> np.ndarray:
        """Return ``stc.data`` at all locations, with zeros for missing or non-finite values."""
        rows = self.get_location_indices(stc)
        if np.iscomplexobj(stc.data):
            raise ValueError("stc is complex; plot abs(stc), or its real part.")
        values = np.zeros((len(self.positions), *stc.data.shape[1:]), np.float32)
        values[rows] = np.where(np.isfinite(stc.data), stc.data, 0)
        return values


def _get_sensor_geometry(info: mne.Info) -> dict[str, np.ndarray]:
    def get_channel_locs(**kind: bool) -> np.ndarray:
        picks = mne.pick_types(info, ref_meg=False, **kind)
        locs = np.array([info["chs"][pick]["loc"] for pick in picks]).reshape(-1, 12)
        return locs[np.nan_to_num(locs[:, :3]).any(axis=1)]

    def get_dig_points(*kinds: int) -> np.ndarray:
        points = [point["r"] for point in info.get("dig") or () if point["kind"] in kinds]
        return np.array(points).reshape(-1, 3)

    coils = get_channel_locs(meg=True)
    coils = coils[np.unique(coils[:, :3].round(4), axis=0, return_index=True)[1]]
    to_head = info["dev_head_t"]["trans"] if info["dev_head_t"] else np.eye(4)
    return {
        "electrodes": get_channel_locs(eeg=True)[:, :3],
        "coils": mne.transforms.apply_trans(to_head, coils[:, :3]),
        "coil_normals": coils[:, 9:] @ to_head[:3, :3].T,
        "fiducials": get_dig_points(FIFF.FIFFV_POINT_CARDINAL),
        "head_shape": get_dig_points(FIFF.FIFFV_POINT_EXTRA, FIFF.FIFFV_POINT_HPI),
    }
