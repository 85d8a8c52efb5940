"""Spatial whitening of sensor noise."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import mne
import numpy as np

from ..preprocessing.channel_selection import make_projection_matrix
from .rank import ROUNDING_TOLERANCE, estimate_data_span, estimate_rank, get_maxwell_rank

Rank = dict[str, int] | Literal["info", "full"] | None

# Cleaning leaves at least this rank and this fraction of the channels; data of a lower rank are
# treated as a noise-free simulation.
MIN_CLEANED_RANK, MIN_CLEANED_RANK_FRACTION = 8, 1 / 8
# A higher EEG-MEG noise correlation indicates too few samples for a joint estimate.
MAX_CROSS_CORRELATION = 0.999


@dataclass(frozen=True, eq=False)
class Whitener:
    """A whitening matrix and the projection that it includes.

    Attributes
    ----------
    matrix : array, shape (n_rows, n_channels)
        With projections and average reference built in.
    projector : array, shape (n_channels, n_channels)
        Those projections and that reference.
    ranks : dict
        The number of rows for ``"meg"`` and ``"eeg"``.
    """

    matrix: np.ndarray
    projector: np.ndarray
    ranks: dict[str, int]

    @cached_property
    def _inverse(self) -> np.ndarray:
        scale = np.linalg.norm(self.matrix, axis=0)
        scale[scale == 0] = 1
        return self.projector @ (np.linalg.pinv(self.matrix / scale) / scale[:, None])

    def unwhiten_data(self, whitened: np.ndarray) -> np.ndarray:
        """Return the projected sensor data that correspond to `whitened`."""
        return self._inverse @ whitened


def _parse_rank(rank: Rank, modality: str, types: set[str]) -> int | None:
    if isinstance(rank, dict):
        if unknown := set(rank) - {"meg", "mag", "grad", "eeg"}:
            raise ValueError(f"rank has the key {unknown.pop()!r}; use meg, mag, grad or eeg.")
        if modality not in rank and types & set(rank):
            if missing := types - set(rank):
                raise ValueError(f"rank lacks {missing.pop()!r}; give both MEG types, or 'meg'.")
            return sum(rank[kind] for kind in types)
        return rank.get(modality)
    if rank not in (None, "info", "full"):
        raise ValueError(
            f"rank is {rank!r}; give None, 'info', 'full' or a dict like {{'eeg': 50}}."
        )
    return None


def _estimate_cleaned_span(samples: np.ndarray) -> np.ndarray | None:
    """Return the span of `samples` if cleaning, not absence of noise, has reduced their rank."""
    energy = np.sum(samples**2, axis=0)
    span = estimate_data_span(samples) if np.quantile(energy, 0.1) > 1e-6 * energy.mean() else None
    min_rank = max(MIN_CLEANED_RANK, MIN_CLEANED_RANK_FRACTION * len(samples))
    return span if span is not None and span.shape[1] >= min_rank else None


def _make_auto_rank_whitener(
    eigenvalues: np.ndarray, coefficients: np.ndarray, limit: int
) -> np.ndarray:
    """Return the whitener, in the covariance's eigenbasis, of the span common to it and the data.

    A regularised or diagonal covariance has full rank, so the data must supply the null space.
    """
    n_components = estimate_rank(eigenvalues)
    root = np.eye(len(eigenvalues))[:n_components] / np.sqrt(eigenvalues[:n_components, None])
    span = _estimate_cleaned_span(coefficients[:n_components])
    if span is not None and span.shape[1] <= limit:
        variances, axes = np.linalg.eigh(span.T * eigenvalues[:n_components] @ span)
        return (span @ axes / np.sqrt(variances)).T @ np.eye(n_components, len(eigenvalues))
    # After regularisation the null space is the last eigenvectors, so few samples identify it.
    power = np.sum(coefficients[:n_components] ** 2, axis=1)
    n_nonzero = np.flatnonzero(power >= ROUNDING_TOLERANCE / 100 * power.max())[-1] + 1
    return root[: min(n_nonzero if n_nonzero >= MIN_CLEANED_RANK else n_components, limit)]


def compute_type_variances(variances: np.ndarray, types: np.ndarray) -> np.ndarray:
    """Return, for each channel, the mean of the variances of its sensor type."""
    means = np.empty(len(types))
    for kind in set(types):
        means[types == kind] = mean = variances[types == kind].mean()
        if not mean > 0:
            raise ValueError(
                f"The {kind} channels have no noise left after projection and referencing; use a "
                "covariance of real noise and at least two good channels of that type."
            )
    return means


def _make_modality_whitener(
    covariance: np.ndarray,
    samples: np.ndarray,
    types: np.ndarray,
    modality: str,
    rank: Rank,
    limit: int,
) -> np.ndarray:
    scale = compute_type_variances(np.diag(covariance), types) ** -0.5
    eigenvalues, vectors = np.linalg.eigh(covariance * np.outer(scale, scale))
    eigenvalues, axes = eigenvalues[::-1], vectors[:, ::-1].T * scale
    max_rank = int(np.sum(eigenvalues > ROUNDING_TOLERANCE * eigenvalues[0]))
    n_components = _parse_rank(rank, modality, set(types.tolist()))
    if n_components is None and rank not in ("info", "full"):
        return _make_auto_rank_whitener(eigenvalues, axes @ samples, limit) @ axes
    if n_components is None:
        n_components = max_rank if rank == "full" else min(max_rank, limit)
    elif not 0 < n_components <= max_rank:
        raise ValueError(f"rank[{modality!r}] must be from 1 to {max_rank}, got {n_components}.")
    return axes[:n_components] / np.sqrt(eigenvalues[:n_components, None])


def get_covariance_matrix(noise_cov: mne.Covariance, names: list[str]) -> np.ndarray:
    """Return the square matrix of these channels, in their order."""
    position = {name: row for row, name in enumerate(noise_cov.ch_names)}
    rows = [position[name] for name in names]
    full = np.diag(noise_cov.data) if noise_cov["diag"] else noise_cov.data
    covariance = full[np.ix_(rows, rows)].astype(float)
    if not np.isfinite(covariance).all():
        raise ValueError("The noise covariance holds NaN or infinity; compute it from clean data.")
    return covariance


def make_whitener(
    info: mne.Info,
    noise_cov: mne.Covariance,
    nave: float,
    rank: Rank,
    samples: np.ndarray | None = None,
    *,
    joint: bool,
) -> Whitener:
    """Return the whitener of noise with covariance ``noise_cov / nave``.

    Parameters
    ----------
    info : mne.Info
        The channels to whiten, all MEG or EEG.
    noise_cov : mne.Covariance
    nave : float
    rank : None | "info" | "full" | dict
        As in MNE. ``None`` takes the lowest of the ranks of `info`, `noise_cov` and `samples`.
    samples : array, shape (n_channels, n_samples) | None
        Of the data to whiten, in the order of time.
    joint : bool
        Whether to use the covariance between EEG and MEG, which MNE leaves out.
    """
    covariance = get_covariance_matrix(noise_cov, info.ch_names)
    projection = make_projection_matrix(info, [*info["projs"], *noise_cov["projs"]])
    types = np.array(info.get_channel_types())
    covariance = projection @ covariance @ projection.T
    samples = np.zeros((len(types), 1)) if samples is None else samples
    blocks, ranks = [], {}
    for modality, mask in (("meg", types != "eeg"), ("eeg", types == "eeg")):
        if mask.any():
            block_covariance = covariance[np.ix_(mask, mask)]
            # The axes of a diagonal covariance are channels, which SSS does not remove.
            maxwell_rank = modality == "meg" and not noise_cov["diag"] and get_maxwell_rank(info)
            limit = maxwell_rank or len(block_covariance)
            projected = projection[mask] @ samples
            block = _make_modality_whitener(
                block_covariance, projected, types[mask], modality, rank, limit
            )
            blocks.append(block @ projection[mask])
            ranks[modality] = len(block)
    matrix = np.concatenate(blocks)
    if joint and len(blocks) == 2:
        eigenvalues, vectors = np.linalg.eigh(matrix @ covariance @ matrix.T)
        if eigenvalues[0] > 1 - MAX_CROSS_CORRELATION:
            matrix = (vectors / np.sqrt(eigenvalues)) @ vectors.T @ matrix
    return Whitener(matrix * np.sqrt(nave), projection, ranks)
