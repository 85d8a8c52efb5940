"""Filtered back projection, the classical reconstruction (thesis 2.3.1)."""

import numpy as np
from scipy import fft

from ..._utils.docs import fill_doc
from ..checks import to_real_array
from .ct_geometry import CTGeometry


def _apply_ramp_filter(sinogram: np.ndarray, pitch: float, cutoff: float) -> np.ndarray:
    """Apply the ramp filter, with a Hann window that ends at ``cutoff`` cycles per cell."""
    length = 2 * fft.next_fast_len(sinogram.shape[1])
    lags = np.minimum(np.arange(length), np.arange(length, 0, -1))
    # Sampling the ramp in space, not in frequency, avoids a DC offset in the image.
    ramp = -(lags % 2) / (np.pi * np.maximum(lags, 1)) ** 2 + (lags == 0) / 4
    window = np.cos(np.pi / 2 * np.minimum(fft.rfftfreq(length) / cutoff, 1)) ** 2
    filtered = fft.irfft(fft.rfft(sinogram, length) * fft.rfft(ramp).real * window)
    return filtered[:, : sinogram.shape[1]] / pitch


@fill_doc
def filtered_back_projection(
    sinogram: np.ndarray, geometry: CTGeometry, size: int, width: float | None = None
) -> np.ndarray:
    """Reconstruct an image from its sinogram.

    The angles are assumed to be equally spaced, over 180° or 360° for a parallel beam and over 360°
    for a fan beam. A smaller range gives streak artefacts.

    Parameters
    ----------
    sinogram : array, shape (n_angles, n_cells)
        The line integrals.
    geometry : CTGeometry
        The beam and the detector.
    %(ct_grid)s

    Returns
    -------
    image : array, shape (size, size)
        On the grid of `ct_matrix`.
    """
    sinogram = to_real_array("the sinogram", sinogram)
    if sinogram.shape != geometry.shape:
        raise ValueError(f"sinogram must have shape {geometry.shape}, got {sinogram.shape}.")
    side, offsets = geometry.compute_pixel_width(size, width), geometry.offsets
    cosine_weighted = sinogram / np.hypot(1, offsets * geometry.divergence)
    filtered = _apply_ramp_filter(cosine_weighted, geometry.pitch, min(geometry.pitch / side, 0.5))
    x = (np.arange(size) - (size - 1) / 2) * side
    y, image = -x[:, None], np.zeros((size, size))
    cosines, sines = np.cos(geometry.angles), np.sin(geometry.angles)
    for cos, sin, row in zip(cosines, sines, filtered, strict=True):
        distance = 1 + geometry.divergence * (y * cos - x * sin)
        image += np.interp((x * cos + y * sin) / distance, offsets, row, 0, 0) / distance**2
    return image * np.pi / len(filtered)
