"""Surface, volume and mixed source spaces (thesis 5.4.3)."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import mne
import numpy as np
from mne.io.constants import FIFF
from scipy.spatial import KDTree

from ..._utils.files.cache import ensure_cached_file
from ..._utils.spelling import find_closest_match
from ...sensors.file_readers import call_reader
from ..surface import Surface
from .atlas import CEREBELLUM_IDS, GREY_MATTER_IDS, SUBCORTICAL_IDS, get_structure_names
from .labels import Labels, make_label_filter
from .point_sampling import PointFilter, find_grid_step, sample_farthest_points
from .subject import Anatomy
from .template import is_template

SOURCE_SPACE_KINDS = ("cortex", "volume", "grey", "mixed")
# A BEM is inaccurate for sources nearer than this to a vertex of the inner skull.
SKULL_MARGIN = 0.005
# The minimum depth below the triangles, which SKULL_MARGIN does not ensure in a coarse mesh.
_MIN_DEPTH = 0.003
MAX_LOCATIONS = 300_000
GRID_STEP = 0.007
_SPACING_RANGE = (0.002, 0.03)
# The location count of "oct6", used for a cortex without a spherical surface.
CORTEX_LOCATIONS = 8196


@dataclass(frozen=True)
class SourceBounds:
    """The admissible source region of a conductor in the MRI frame, and a bounding sphere."""

    contains: PointFilter
    centre: np.ndarray
    radius: float

    @classmethod
    def from_inner_skull(cls, inner_skull: Surface) -> SourceBounds:
        """Return the interior of ``inner_skull``, less a margin."""
        tree, centre = KDTree(inner_skull.points), inner_skull.points.mean(axis=0)
        radii = np.linalg.norm(inner_skull.points - centre, axis=1)

        def contains(points: np.ndarray) -> np.ndarray:
            distances = np.linalg.norm(points - centre, axis=1)
            inside = distances < radii.max()
            inside &= np.isinf(tree.query(points, distance_upper_bound=SKULL_MARGIN)[0])
            is_near_surface = inside & (distances > 0.9 * radii.min())
            heights = inner_skull.compute_signed_distances(points[is_near_surface])
            inside[is_near_surface] = heights < -_MIN_DEPTH
            return inside

        return cls(contains, centre, radii.max())


@dataclass(frozen=True)
class SourceSpaceOptions:
    """The validated options of a source space.

    Attributes
    ----------
    sources : str | path-like | mne.SourceSpaces | None
        ``"cortex"``, ``"volume"`` (a grid that fills the skull), ``"grey"`` (the grid's points in
        grey matter), ``"mixed"`` (cortex, and a subcortical grid), or precomputed source
        spaces. By default a grid if ``spacing`` is a number, and else the cortex.
    spacing : str | float | None
        The distance between neighbours in metres, or one of MNE's cortical spacings, such as
        ``"oct6"``.
    n_locations : int | None
        The target number of locations, instead of ``spacing``.
    labels : str | mne.Label | sequence of them
        Keep only these regions, such as ``"superiortemporal-lh"``. A name without a side means
        both sides.
    atlas : str
        The parcellation that the names are from.
    """

    sources: str | Path | mne.SourceSpaces | None = None
    spacing: str | float | None = None
    n_locations: int | None = None
    labels: Labels = field(default=(), hash=False)
    atlas: str = "aparc"

    def __post_init__(self) -> None:
        spacing, count, sources = self.spacing, self.n_locations, self.sources
        if isinstance(sources, str) and sources not in SOURCE_SPACE_KINDS and ".fif" not in sources:
            raise ValueError(
                f"sources is {sources!r}; did you mean "
                f"{find_closest_match(sources, SOURCE_SPACE_KINDS)!r}? Choose one of "
                f"{', '.join(SOURCE_SPACE_KINDS)}, or a -src.fif file."
            )
        if sum([spacing is not None, count is not None, self.is_precomputed]) > 1:
            raise ValueError("Give only one of spacing, n_locations and precomputed source spaces.")
        if isinstance(spacing, str):
            if not re.fullmatch(r"(ico|oct)[1-7]|all", spacing) or sources in ("volume", "grey"):
                raise ValueError(
                    f"{spacing!r} is not a spacing for these sources; give a distance in metres, "
                    'such as 0.007, or on the cortex one of MNE\'s, such as "oct6" or "ico4".'
                )
        elif spacing is not None and not _SPACING_RANGE[0] <= spacing <= _SPACING_RANGE[1]:
            raise ValueError(
                f"A spacing of {spacing:g} m is outside {_SPACING_RANGE[0]} to "
                f"{_SPACING_RANGE[1]}; give it in metres, such as 0.007."
            )
        if count is not None and not (10 <= count <= MAX_LOCATIONS and count == int(count)):
            raise ValueError(f"n_locations is {count}; give from 10 to {MAX_LOCATIONS:,}.")

    @property
    def is_precomputed(self) -> bool:
        """Whether ``sources`` is a source space or its file."""
        return self.sources is not None and self.sources not in SOURCE_SPACE_KINDS

    def resolve_kind(self, has_anatomy: bool) -> str:
        """Return one of `SOURCE_SPACE_KINDS`."""
        if isinstance(self.sources, str):
            return self.sources
        is_grid = isinstance(self.spacing, int | float) or not (has_anatomy or self.spacing)
        return "volume" if is_grid else "cortex"


def get_source_positions(src: mne.SourceSpaces) -> np.ndarray:
    """Return the positions in use, shape (n_locations, 3), in the frame of ``src``."""
    return np.vstack([part["rr"][part["vertno"]] for part in src]).astype(float)


def make_source_space(
    anatomy: Anatomy, bounds: SourceBounds, options: SourceSpaceOptions
) -> mne.SourceSpaces:
    """Create a source space within ``bounds``, in the anatomy's unscaled MRI frame."""
    kind = None if options.is_precomputed else options.resolve_kind(anatomy.subject is not None)
    in_labels = make_label_filter(anatomy, options.labels, options.atlas)

    def make_filter(on_cortex: bool, tissues: Sequence[int] = ()) -> PointFilter:
        def is_admissible(points: np.ndarray) -> np.ndarray:
            is_selected = in_labels(points, on_cortex)
            if tissues:
                is_selected &= np.isin(anatomy.get_tissue_ids(points), tissues)
            is_selected[is_selected] = bounds.contains(points[is_selected])
            return is_selected

        return is_admissible

    if kind is None:
        src = _load_precomputed(anatomy, options.sources)
        parts = [_filter_vertices(part, make_filter(part["type"] == "surf")) for part in src]
    elif kind == "cortex":
        parts = _make_cortex_parts(anatomy, make_filter(True), options.spacing, options.n_locations)
    elif kind == "mixed":
        tissues = (*SUBCORTICAL_IDS, *CEREBELLUM_IDS) if options.labels else SUBCORTICAL_IDS
        subcortical_filter = make_filter(False, tissues)
        parts = _make_mixed_parts(anatomy, bounds, make_filter(True), subcortical_filter, options)
    else:
        point_filter = make_filter(False, GREY_MATTER_IDS if kind == "grey" else ())
        step = float(options.spacing or GRID_STEP)
        if options.n_locations:
            step = find_grid_step(options.n_locations, point_filter, bounds.centre, bounds.radius)
        parts = [_make_grid_part(anatomy, bounds, point_filter, step)]
    if not any(part["nuse"] for part in parts):
        raise ValueError("No location lies in the skull and the labels; use a finer spacing.")
    # MNE does not need the neighbours again, and they make copying and saving a forward slow.
    return mne.SourceSpaces([part | {"neighbor_vert": None} for part in parts])


def _filter_vertices(part: dict, point_filter: PointFilter) -> dict:
    return select_vertices(part, point_filter(part["rr"][part["vertno"]]))


def select_vertices(part: dict, is_selected: np.ndarray) -> dict:
    """Return a copy of ``part`` that uses only the locations in the mask ``is_selected``."""
    vertices = part["vertno"][is_selected]
    in_use = np.zeros(part["np"], int)
    in_use[vertices] = 1
    patches = None if part.get("patch_inds") is None else part["patch_inds"][is_selected]
    return part | dict(vertno=vertices, nuse=len(vertices), inuse=in_use, patch_inds=patches)


def _load_precomputed(
    anatomy: Anatomy, sources: str | Path | mne.SourceSpaces | None
) -> mne.SourceSpaces:
    if isinstance(sources, mne.SourceSpaces):
        src = sources.copy()
    else:
        src = call_reader(mne.read_source_spaces, Path(str(sources)), "source spaces (-src.fif)")
    if any(part["coord_frame"] != FIFF.FIFFV_COORD_MRI for part in src):
        raise ValueError("The source spaces must be in the MRI frame, as MNE sets them up.")
    if (src_subject := src[0].get("subject_his_id")) not in (None, anatomy.subject):
        raise ValueError(f"The source spaces are of subject {src_subject!r}; give that as subject.")
    for part in src:
        part["subject_his_id"] = anatomy.subject
    return src


def read_cortex(anatomy: Anatomy, spacing: str) -> mne.SourceSpaces:
    """Return the white surfaces at an MNE ``spacing``. The template's are cached on disk."""
    if not is_template(anatomy.subject, anatomy.subjects_dir):
        return _set_up_cortex(anatomy, spacing)
    path = anatomy.folder / "bem" / f"{anatomy.subject}-{spacing}-src.fif"
    ensure_cached_file(
        path, lambda target: _set_up_cortex(anatomy, spacing).save(target, verbose="error")
    )
    return mne.read_source_spaces(path, verbose="error")


def _set_up_cortex(anatomy: Anatomy, spacing: str) -> mne.SourceSpaces:
    subject, subjects_dir = anatomy.folder.name, anatomy.folder.parent
    try:
        return mne.setup_source_space(
            subject, spacing, "white", subjects_dir, False, verbose="error"
        )
    except OSError as error:
        raise FileNotFoundError(
            f"The cortex at the spacing {spacing!r} needs FreeSurfer's surfaces ({error}); run "
            "recon-all, or set spacing to the step of a volume grid, such as 0.007."
        ) from error
    except (RuntimeError, ValueError, IndexError) as error:
        raise ValueError(
            f"The cortex of {subject} is damaged or too coarse for the spacing {spacing!r} "
            f"({error}); give n_locations, or a wider spacing."
        ) from error


def _make_cortex_parts(
    anatomy: Anatomy, point_filter: PointFilter, spacing: str | float | None, count: int | None
) -> list[dict]:
    if spacing is None and count is None and (anatomy.folder / "surf" / "lh.sphere").exists():
        spacing = "ico4" if anatomy.is_template else "oct6"
    src = read_cortex(anatomy, spacing if isinstance(spacing, str) else "all")
    points = get_source_positions(src)
    is_selected = is_allowed = point_filter(points)
    if not isinstance(spacing, str):
        if count and count > is_allowed.sum():
            raise ValueError(
                f"n_locations is {count:,}, but only {is_allowed.sum():,} vertices of the cortex "
                "can be locations; ask for fewer."
            )
        max_count = count or (len(points) if spacing else CORTEX_LOCATIONS)
        is_selected = np.zeros(len(points), bool)
        indices = sample_farthest_points(points[is_allowed], max_count, spacing)
        is_selected[np.flatnonzero(is_allowed)[indices]] = True
    # Excluded vertices keep their patches; otherwise the adjacent patches would grow.
    split_indices = [src[0]["nuse"]]
    in_use = np.split(is_selected | ~is_allowed, split_indices)
    src = mne.SourceSpaces([select_vertices(p, used) for p, used in zip(src, in_use, strict=True)])
    mne.add_source_space_distances(src, dist_limit=0, verbose="error")
    hemispheres = zip(src, np.split(is_selected, split_indices), in_use, strict=True)
    return [select_vertices(part, selected[used]) for part, selected, used in hemispheres]


def _make_grid_part(
    anatomy: Anatomy, bounds: SourceBounds, point_filter: PointFilter, step: float
) -> dict:
    (part,) = mne.setup_volume_source_space(
        anatomy.subject if anatomy.mri else None,
        1e3 * step,
        anatomy.mri,
        (*bounds.centre, bounds.radius),
        mindist=0,
        subjects_dir=anatomy.subjects_dir,
        add_interpolator=False,
        verbose="error",
    )
    return _filter_vertices(part | {"subject_his_id": anatomy.subject}, point_filter)


def _make_mixed_parts(
    anatomy: Anatomy,
    bounds: SourceBounds,
    cortex_filter: PointFilter,
    subcortical_filter: PointFilter,
    options: SourceSpaceOptions,
) -> list[dict]:
    """Return the cortex and a grid of similar spacing, with one part per structure as in MNE."""
    count = options.n_locations
    cortex = _make_cortex_parts(anatomy, cortex_filter, options.spacing, count)
    points = get_source_positions(mne.SourceSpaces(cortex))
    step = options.spacing if isinstance(options.spacing, float) else GRID_STEP
    if len(points) > 1 and not isinstance(options.spacing, float):
        step = np.clip(np.median(KDTree(points).query(points, [2])[0]), 0.005, _SPACING_RANGE[1])
    grid = _make_grid_part(anatomy, bounds, subcortical_filter, float(step))
    if count:
        cortex = _make_cortex_parts(anatomy, cortex_filter, None, max(count - grid["nuse"], 1))
    tissues = anatomy.get_tissue_ids(grid["rr"][grid["vertno"]])
    return cortex + [
        select_vertices(grid, tissues == tissue_id) | {"seg_name": name, "id": tissue_id}
        for tissue_id, name in get_structure_names().items()
        if tissue_id in tissues
    ]
