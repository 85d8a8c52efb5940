"""Cluster spikes by source position and topography."""

from itertools import combinations

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import pdist

MIN_MEMBERS = 3
# In metres, larger than a head. Added to the distance between spikes of opposite polarity.
POLARITY_PENALTY = 1.0
# In noise standard deviations: the minimum projection for a weak spike to join a cluster, and the
# minimum topography difference between two clusters.
MIN_Z_SCORE = 3.0


def _has_distinct_topographies(first: np.ndarray, second: np.ndarray) -> bool:
    """Test whether two groups' whitened topographies differ by more than amplitude and noise."""
    weaker, stronger = sorted((first, second), key=lambda group: np.linalg.norm(group.mean(axis=0)))
    mean, other = weaker.mean(axis=0), stronger.mean(axis=0)
    scale = max(mean @ other / (other @ other), 0)
    noise = len(mean) * (1 / len(weaker) + scale**2 / len(stronger))
    return np.sum((mean - scale * other) ** 2) - noise > MIN_Z_SCORE**2


def _merge_similar_groups(groups: list[np.ndarray], topographies: np.ndarray) -> list[np.ndarray]:
    """Merge groups that were split only by the position noise of weak spikes."""
    labels = np.arange(len(groups))
    for i, j in combinations(range(len(groups)), 2):
        if not _has_distinct_topographies(topographies[groups[i]], topographies[groups[j]]):
            labels[labels == labels[j]] = labels[i]
    return [
        np.concatenate([groups[i] for i in np.flatnonzero(labels == label)])
        for label in np.unique(labels)
    ]


def cluster_spikes(
    positions: np.ndarray, topographies: np.ndarray, distance: float
) -> list[np.ndarray]:
    """Return the member indices of each cluster, largest first.

    Groups merge if their average-linkage distance is within ``distance``, or if their topographies
    are indistinguishable at single-spike SNR. Opposite polarities are kept separate, since they
    cancel in an average. A spike without a position joins the cluster on whose mean topography it
    has the largest projection, if that exceeds `MIN_Z_SCORE`.

    Parameters
    ----------
    positions : array, shape (n_spikes, 3)
        NaN for a spike that was not localized.
    topographies : array, shape (n_spikes, n_rows)
        The whitened topographies.
    distance : float
        The linkage threshold, in metres.
    """
    is_weak = np.isnan(positions[:, 0])
    if len(located := np.flatnonzero(~is_weak)) < MIN_MEMBERS:
        return []
    distances = pdist(positions[located]) + POLARITY_PENALTY * (
        pdist(topographies[located], "cosine") > 1
    )
    labels = fcluster(linkage(distances, "average"), distance, "distance")
    groups = [located[labels == label] for label in np.unique(labels)]
    if not (groups := [members for members in groups if len(members) >= MIN_MEMBERS]):
        return []
    groups = _merge_similar_groups(groups, topographies)
    templates = np.array([topographies[members].mean(axis=0) for members in groups])
    z_scores = topographies @ templates.T / np.linalg.norm(templates, axis=1)
    nearest = np.where(is_weak & (z_scores.max(axis=1) > MIN_Z_SCORE), z_scores.argmax(axis=1), -1)
    groups = [np.union1d(group, np.flatnonzero(nearest == k)) for k, group in enumerate(groups)]
    return sorted(groups, key=lambda members: (-len(members), members[0]))
