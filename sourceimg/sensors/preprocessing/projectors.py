"""SSP projectors. They remain in ``info``, so they are applied to the forward model too."""

from collections.abc import Sequence

import mne
import numpy as np
from scipy.sparse.csgraph import connected_components

from ..._utils.docs import fill_doc
from ..channel_names import match_names
from ..data_access import InstanceT, transform_data
from ..fif_names import rename_projector_channels


@fill_doc
def apply_projectors(inst: InstanceT, projectors: Sequence[mne.Projection] = ()) -> InstanceT:
    """Load `inst` and apply `projectors` and those in ``inst.info``, in place.

    ``inst.apply_proj`` is used only to validate the projectors. It multiplies all channels by one
    dense matrix, which propagates NaN from bad and auxiliary channels and leaks rounding errors of
    EEG into MEG. It cannot be limited to some channels in place, so calling it on the good channels
    of each type would copy all the data. This function changes only the good channels that the
    projectors cover, in chunks, and also reapplies active projectors.

    Parameters
    ----------
    %(inst_in_place)s
    projectors : sequence of mne.Projection
        The SSP projectors to add.

    Returns
    -------
    inst : mne.io.Raw | mne.Epochs | mne.Evoked
        The same object.
    """
    projectors = merge_projectors(inst.info["projs"], projectors)
    if not projectors:
        return inst
    # On one sample, MNE validates the projectors and warns if bad channels have weakened one.
    info = mne.Info({**inst.info, "projs": []})
    sample = mne.EvokedArray(np.zeros((info["nchan"], 1)), info, verbose="error")
    sample.add_proj(projectors, verbose="warning").apply_proj(verbose="warning")
    projectors = sample.info["projs"]
    vectors = get_projection_vectors(projectors, inst.ch_names)
    rows = np.flatnonzero(vectors.any(axis=0) & ~np.isin(inst.ch_names, info["bads"]))
    basis = compute_orthonormal_basis(vectors[:, rows])

    def project_chunk(data: np.ndarray) -> np.ndarray:
        data[rows] = remove_subspace(basis, data[rows])
        return data

    transform_data(inst, project_chunk)
    for projector in projectors:
        projector["active"] = True  # MNE leaves them inactive if none covers a good channel
    inst.info = mne.Info({**inst.info, "projs": projectors})
    return inst


def get_projection_vectors(projectors: Sequence[mne.Projection], names: list[str]) -> np.ndarray:
    """Return the vectors of `projectors` on the channels `names`, shape (n_vectors, n_channels)."""
    blocks = [np.empty((0, len(names)))]
    for data in (projector["data"] for projector in projectors):
        column = {name: number for number, name in enumerate(data["col_names"])}
        columns = np.array([column.get(name, -1) for name in names])
        blocks.append(np.where(columns < 0, 0, data["data"][:, columns]))
    return np.vstack(blocks)


def compute_orthonormal_basis(vectors: np.ndarray) -> np.ndarray:
    """Return an orthonormal basis of the rows of `vectors`, shape (n_channels, rank)."""
    vectors = vectors[vectors.any(axis=1)]
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    # Orthonormalize groups with disjoint channels separately, so that rounding errors do not
    # mix volts with teslas.
    group_count, groups = connected_components(vectors @ vectors.T != 0)
    bases = [np.empty((0, vectors.shape[1]))]
    for group in (vectors[groups == index] for index in range(group_count)):
        left, singular, _ = np.linalg.svd(group, full_matrices=False)
        # MNE's tolerance: data and covariance often carry the same vectors, rounded differently.
        bases.append((left / singular.clip(1e-30))[:, singular > 1e-2 * singular[0]].T @ group)
    return np.vstack(bases).T


def remove_subspace(basis: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Project `columns` onto the orthogonal complement of the orthonormal `basis`."""
    return columns - basis @ (basis.T @ columns)


def merge_projectors(*lists: Sequence[mne.Projection]) -> list[mne.Projection]:
    """Concatenate `lists` of projectors, without duplicates."""
    merged: list[mne.Projection] = []
    for projector in (projector for projectors in lists for projector in projectors):
        if not any(_is_same_projector(projector, other) for other in merged):
            merged.append(projector)
    return merged


def match_projectors(projectors: Sequence[mne.Projection], info: mne.Info) -> list[mne.Projection]:
    """Return copies of the `projectors` that cover channels of `info`, with its channel names."""
    matched = []
    for projector in projectors:
        if pairs := match_names(projector["data"]["col_names"], info.ch_names):
            matched.append(rename_projector_channels(projector, pairs))
    return matched


def is_average_reference(projector: mne.Projection) -> bool:
    """Whether a projector is the average EEG reference."""
    kind = mne.io.constants.FIFF.FIFFV_PROJ_ITEM_EEG_AVREF
    return projector["kind"] == kind or projector["desc"] == "Average EEG reference"


def make_projectors(basis: np.ndarray, names: list[str], label: str) -> list[mne.Projection]:
    """One projector for each column of ``basis``, whose rows are the named channels."""
    shape = {"nrow": 1, "ncol": len(names), "row_names": None}
    return [
        mne.Projection(
            data={"data": vector[None].copy(), "col_names": list(names), **shape},
            desc=f"{label}-{number}",
        )
        for number, vector in enumerate(basis.T, 1)
    ]


def _is_same_projector(one: mne.Projection, other: mne.Projection) -> bool:
    first, second = one["data"], other["data"]
    return all(np.array_equal(first[key], second[key]) for key in ("col_names", "data"))
