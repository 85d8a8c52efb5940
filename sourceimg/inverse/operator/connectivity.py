"""Spectral connectivity between label time courses, computed by ``mne-connectivity``."""

from collections.abc import Sequence
from importlib.util import find_spec

import numpy as np

DEFAULT_MEASURE = "wpli2_debiased"
# Each measure's description, and whether it ignores the zero-lag coupling that leakage produces.
MEASURES = {
    DEFAULT_MEASURE: ("debiased squared weighted phase lag index", True),
    "wpli": ("weighted phase lag index", True),
    "pli": ("phase lag index", True),
    "imcoh": ("absolute imaginary coherency", True),
    "ciplv": ("corrected imaginary phase-locking value", True),
    "coh": ("coherence", False),
    "plv": ("phase-locking value", False),
}
MIN_SEGMENTS = 5


def check_measure(measure: str) -> str:
    """Return ``measure`` in lower case; raise if it is unknown or its library is missing."""
    if (name := str(measure).lower()) not in MEASURES:
        raise ValueError(
            f"The connectivity measure must be one of {', '.join(MEASURES)}, got {measure!r}."
        )
    if find_spec("mne_connectivity") is None:
        raise ImportError(
            'Connectivity requires mne-connectivity; run pip install "sourceimg[connectivity]".'
        )
    return name


def compute_connectivity_matrices(
    segments: np.ndarray, sfreq: float, bands: Sequence[tuple[float, float]], measure: str
) -> np.ndarray:
    """Return a symmetric matrix with zero diagonal for each band, shape (n_bands, n, n).

    ``segments`` has the shape (n_segments, n, n_times).
    """
    measure = check_measure(measure)
    from mne_connectivity import spectral_connectivity_epochs

    if len(segments) < MIN_SEGMENTS or segments.shape[1] < 2:
        raise ValueError(
            f"Connectivity requires at least {MIN_SEGMENTS} epochs or segments and 2 labels, got "
            f"{len(segments)} and {segments.shape[1]}."
        )
    # The measures are scale-invariant, and products of spectra in A·m are close to underflow.
    segments = segments - segments.mean(axis=2, keepdims=True)
    segments /= np.maximum(segments.std(axis=(0, 2), keepdims=True), 1e-300)
    fmin, fmax = zip(*bands, strict=True)
    result = spectral_connectivity_epochs(
        segments,
        method=measure,
        sfreq=sfreq,
        mode="fourier",
        fmin=fmin,
        fmax=fmax,
        faverage=True,
        verbose="error",
    )
    lower = np.tril(np.moveaxis(result.get_data("dense"), 2, 0), -1)
    lower = np.abs(lower) if measure == "imcoh" else lower  # a time course's sign is arbitrary
    return lower + lower.mT
