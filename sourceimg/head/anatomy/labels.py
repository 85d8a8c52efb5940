"""Restrict source locations to atlas regions or `mne.Label` objects."""

from collections.abc import Callable, Sequence

import mne
import numpy as np
from scipy.spatial import KDTree

from ..._utils.spelling import find_closest_match
from ..surface import read_surface
from .atlas import HEMISPHERES, MAX_CORTEX_DISTANCE, get_structure_names
from .point_sampling import PointFilter
from .region_names import RegionName, name_positions, spell_out_label
from .subject import Anatomy

type SurfaceLabel = mne.Label | mne.BiHemiLabel
type Labels = str | SurfaceLabel | Sequence[str | SurfaceLabel]


def make_label_filter(
    anatomy: Anatomy, labels: Labels, atlas: str
) -> Callable[[np.ndarray, bool], np.ndarray]:
    """Return a function of MRI-frame ``points`` and ``on_cortex`` that masks ``labels``."""
    label_list = [labels] if isinstance(labels, str | mne.Label | mne.BiHemiLabel) else list(labels)
    requested_names = [label for label in label_list if isinstance(label, str)]
    surface_labels = [label for label in label_list if not isinstance(label, str)]
    names = resolve_label_names(requested_names, anatomy, atlas) if requested_names else []
    surface_filter = _make_surface_label_filter(anatomy, surface_labels) if surface_labels else None

    def is_in_labels(points: np.ndarray, on_cortex: bool) -> np.ndarray:
        mask = surface_filter(points) if surface_filter else np.full(len(points), not label_list)
        if names:
            mask |= np.isin(anatomy.get_region_names(points, atlas, on_cortex=on_cortex), names)
        return mask

    return is_in_labels


def resolve_label_names(requested_names: Sequence[str], anatomy: Anatomy, atlas: str) -> list[str]:
    """Return the atlas labels that identifiers, names in words or lobes select."""
    labels = [*anatomy.get_parcellation(atlas).list_parcel_names(), *get_structure_names().values()]
    regions = list(map(spell_out_label, labels))
    return [
        labels[index]
        for name in requested_names
        for index in np.flatnonzero(_match_name(name, regions, f"The atlas {atlas!r}"))
    ]


def find_named_positions(
    anatomy: Anatomy, positions: np.ndarray, name: str, on_cortex: bool
) -> np.ndarray:
    """Return the mask of the head-frame ``positions`` that source tables would list as ``name``."""
    regions = name_positions(anatomy, positions, on_cortex=on_cortex)
    return _match_name(name, regions, "The source space")


def _match_name(name: str, regions: Sequence[RegionName], owner: str) -> np.ndarray:
    aliases = {region: region.aliases - {""} for region in set(regions)}
    key = name.strip().lower().removesuffix("-proper")
    if key not in (choices := sorted(set().union(*aliases.values()))):
        hint = f"did you mean {find_closest_match(name, choices)!r}?" if choices else "it has none."
        raise ValueError(f"{owner} has no label {name!r}; {hint}")
    return np.array([key in aliases[region] for region in regions])


def _make_surface_label_filter(anatomy: Anatomy, labels: list[SurfaceLabel]) -> PointFilter:
    """Return a filter of the points whose nearest cortical vertex is in ``labels``."""
    points = {h: read_surface(anatomy.folder / "surf" / f"{h}.white").points for h in HEMISPHERES}
    vertex_masks = {hemi: np.zeros(len(points[hemi]), bool) for hemi in HEMISPHERES}
    for label in labels:
        for hemi_label in (label.lh, label.rh) if label.hemi == "both" else (label,):
            is_in_range = hemi_label.vertices.max(initial=0) < len(points[hemi_label.hemi])
            if label.subject not in (None, anatomy.subject) or not is_in_range:
                raise ValueError(
                    f"The label {label.name!r} is not defined on the cortex in {anatomy.folder}; "
                    "morph it to that subject first."
                )
            vertex_masks[hemi_label.hemi][hemi_label.vertices] = True
    tree = KDTree(np.vstack(list(points.values())))
    is_labelled = np.concatenate([*vertex_masks.values(), [False]])
    return lambda rr: is_labelled[tree.query(rr, distance_upper_bound=MAX_CORTEX_DISTANCE)[1]]
