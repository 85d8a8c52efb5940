"""Orientation constraints, and the whitened gain under them."""

import mne
import numpy as np
from mne.io.constants import FIFF

from .._utils.parallel import fill_in_chunks, multiply_banded
from ..head.provenance import IMPORTED_MNI
from .options import MethodOptions

Loose = float | dict[str, float] | str

# The subject names of source spaces on the template.
TEMPLATE_SUBJECTS = ("fsaverage", IMPORTED_MNI)
_KINDS = {"surf": "surface", "vol": "volume", "discrete": "discrete"}


def is_fixed(forward: mne.Forward) -> bool:
    """Return whether the forward model has one column for each location."""
    return forward["source_ori"] == FIFF.FIFFV_MNE_FIXED_ORI


def compute_source_normals(forward: mne.Forward) -> np.ndarray:
    """Return the head-frame normal of each location, or NaN where it has none.

    As in MNE, a cortical location has the mean normal of its patch, if the source space has patch
    statistics.
    """
    parts, up = [], forward["mri_head_t"]["trans"][:3, 2]
    for part in forward["src"]:
        normals = part["nn"][part["vertno"]].astype(float)
        if part.get("patch_inds") is not None:
            patches = [part["pinfo"][index] for index in part["patch_inds"]]
            labels = np.repeat(np.arange(len(patches)), [len(patch) for patch in patches])
            vertices = np.concatenate([np.zeros(0, int), *patches])
            normals = np.column_stack(
                [np.bincount(labels, axis[vertices], len(patches)) for axis in part["nn"].T]
            )
        # MNE sets the normals of a grid to the MRI z axis as a placeholder.
        is_grid = part["np"] > part["nuse"] and np.allclose(
            normals, up / np.linalg.norm(up), atol=1e-5
        )
        if part["type"] == "vol" or (part["type"] == "discrete" and is_grid):
            normals[:] = np.nan
        parts.append(normals)
    normals = np.concatenate(parts)
    if is_fixed(forward):
        normals = np.where(np.isnan(normals), np.nan, forward["source_nn"])
    with np.errstate(invalid="ignore"):
        return normals / np.linalg.norm(normals, axis=1, keepdims=True)


def resolve_loose(forward: mne.Forward, loose: Loose) -> np.ndarray:
    """Return each location's constraint, from 0 (along its normal) to 1 (free)."""
    MethodOptions.from_mapping({"loose": loose})  # raises if invalid
    kinds = [_KINDS[part["type"]] for part in forward["src"]]
    if isinstance(loose, dict):
        by_kind = loose
    elif loose == "auto" and is_fixed(forward):
        by_kind = dict.fromkeys(kinds, 0.0)
    elif loose == "auto":
        # The template's cortical folding is not the subject's, so its normals are uninformative.
        by_kind = {
            "surface": 1 if forward["src"][0].get("subject_his_id") in TEMPLATE_SUBJECTS else 0.2
        }
    else:
        by_kind = {"surface": loose} if "surface" in kinds else dict.fromkeys(kinds, loose)  # type: ignore[dict-item,arg-type]
    counts = [part["nuse"] for part in forward["src"]]
    return np.repeat([float(by_kind.get(kind, 1)) for kind in kinds], counts)


def make_orientation_basis(forward: mne.Forward, loose: Loose, normals: np.ndarray) -> np.ndarray:
    """Return, shape (n_locations, n_orientations, 3), the head-frame moment of each unknown.

    A loose constraint shrinks the prior variance across the normal by the factor ``loose``. Its
    basis is symmetric, so that no choice of tangents enters.
    """
    looseness = resolve_loose(forward, loose)
    if np.isnan(normals[looseness < 1]).any():
        raise ValueError(
            "A volume source space has no normals to constrain currents to; use loose=1 and a "
            "forward model with free orientations."
        )
    if not looseness.any():
        return normals[:, None]
    if is_fixed(forward):
        raise ValueError(
            f"loose is {loose!r}, but the forward model has fixed orientations; use loose=0, or a "
            "forward model with free orientations."
        )
    along = np.nan_to_num(normals[:, :, None] * normals[:, None])
    return along + np.sqrt(looseness)[:, None, None] * (np.eye(3) - along)


def whiten_gain(
    forward: mne.Forward, names: list[str], whitener: np.ndarray, basis: np.ndarray
) -> np.ndarray:
    """Return the gain of the unknowns, shape (n_locations, n_orientations, n_rows)."""
    row_indices = {name: row for row, name in enumerate(forward["sol"]["row_names"])}
    rows = [row_indices[name] for name in names]
    stored, width = forward["sol"]["data"], 1 if is_fixed(forward) else 3

    def whiten_chunk(chunk: slice) -> np.ndarray:
        columns = stored[rows, chunk.start * width : chunk.stop * width].astype(float, copy=False)
        gain = multiply_banded(columns.T, whitener.T).reshape(-1, width, len(whitener))
        if not np.isfinite(gain).all():
            raise ValueError(
                "The forward model contains NaN or infinity; check the sensor positions and "
                "recompute it."
            )
        if is_fixed(forward):
            return gain
        # source_nn has the axes of the gain columns, with or without surf_ori.
        return basis[chunk] @ forward["source_nn"].reshape(-1, 3, 3)[chunk].mT @ gain

    return fill_in_chunks(np.empty((*basis.shape[:2], len(whitener))), whiten_chunk)
