"""MNE's cluster permutation test, for a term of a linear model of the subjects' maps."""

from dataclasses import dataclass

import mne
import numpy as np
from scipy import sparse, stats
from scipy.sparse.csgraph import breadth_first_order, connected_components, minimum_spanning_tree


@dataclass(frozen=True, eq=False)
class ClusterTestResult:
    """The result of a two-sided test.

    Attributes
    ----------
    t : array, shape (n_locations, n_times)
    cluster_ids : array of int, shape (n_locations, n_times)
        The cluster of each point, from 1 in the order of ``p_values``; 0 for none.
    p_values : array, shape (n_clusters,)
        Ascending, and corrected for all locations and times.
    """

    t: np.ndarray
    cluster_ids: np.ndarray
    p_values: np.ndarray


def remove_other_terms(values: np.ndarray, design: np.ndarray, term: int) -> np.ndarray:
    """Return the residuals of ``values``, (n_subjects, ...), from all columns except ``term``."""
    basis = np.linalg.qr(np.delete(design, term, axis=1)).Q.astype(values.dtype)
    return values - np.tensordot(basis, np.tensordot(basis.T, values, 1), 1)


def run_cluster_test(
    residuals: np.ndarray,
    adjacency: sparse.sparray,
    design: np.ndarray,
    term: int,
    *,
    threshold: float,
    permutations: int,
    rng: int,
) -> ClusterTestResult:
    """Test one coefficient of a linear model, by sign flips of the reduced model's residuals.

    ``residuals``, of shape (n_subjects, n_locations, n_times), are from `remove_other_terms`. If
    ``design`` is one constant column, this is the exact paired test. Clusters are made of the
    points whose uncorrected two-sided p is below ``threshold``.
    """
    basis, triangle = np.linalg.qr(np.column_stack([np.delete(design, term, 1), design[:, term]]))
    basis[:, -1] *= np.sign(triangle[-1, -1])
    dof, samples = len(design) - design.shape[1], np.ascontiguousarray(residuals.mT, float)
    energy = np.einsum("stl,stl->tl", samples, samples).ravel()  # invariant to sign flips

    def compute_t_values(flipped: np.ndarray) -> np.ndarray:
        scores = basis.T @ flipped
        # Where no subject has a location, such as outside their grids, all values are zero.
        with np.errstate(invalid="ignore", divide="ignore"):
            t = scores[-1] / np.sqrt((energy - np.sum(scores**2, axis=0)) / dof)
        return np.nan_to_num(t, posinf=0, neginf=0)

    t, members, p_values, _ = mne.stats.spatio_temporal_cluster_1samp_test(
        samples,
        threshold=stats.t.isf(threshold / 2, dof),
        n_permutations=permutations,
        stat_fun=compute_t_values,
        adjacency=sparse.coo_array(adjacency),
        rng=rng,
        buffer_size=None,
        verbose="error",
    )
    order = np.lexsort(([-abs(t[points].sum()) for points in members], p_values))
    cluster_ids = np.zeros(t.shape, int)
    for cluster_id, index in enumerate(order, 1):
        cluster_ids[members[index]] = cluster_id
    return ClusterTestResult(t.T, cluster_ids.T, np.asarray(p_values)[order])


def project_on_principal_axes(
    vectors: np.ndarray, adjacency: sparse.sparray, positions: np.ndarray
) -> np.ndarray:
    """Project currents (n_subjects, n_locations, 3, n_times) onto one axis per location.

    The axis is the principal axis of the currents of all subjects and times. It is invariant to
    sign flips of subjects, so the permutation test remains exact. Neighbouring axes are oriented
    consistently, and outwards on average.
    """
    scatter = np.einsum("slit,sljt->lij", vectors, vectors, optimize=True)
    axes = np.linalg.eigh(scatter)[1][..., -1]
    rows, columns = sparse.coo_array(adjacency).coords
    edge_weights = 2 - np.abs(np.sum(axes[rows] * axes[columns], axis=1))
    tree = minimum_spanning_tree(sparse.csr_array((edge_weights, (rows, columns)), adjacency.shape))
    _, component = connected_components(tree, directed=False)
    radial = positions - positions.mean(axis=0)
    for root in np.unique(component, return_index=True)[1]:
        order, parent = breadth_first_order(tree, root, directed=False)
        for location in order[1:]:
            if axes[location] @ axes[parent[location]] < 0:
                axes[location] *= -1
        if np.sum(axes[order] * radial[order]) < 0:
            axes[order] *= -1
    return np.einsum("li,slit->slt", axes, vectors)
