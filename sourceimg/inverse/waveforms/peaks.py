"""The onset, peak latency and peak amplitude of a noisy waveform, under a smoothness prior.

The maximum of noisy draws follows the noise, so it is too high and its time is not calibrated.
The prior is a stationary Gaussian process. Its spectrum is relative to the noise's, because both
have passed the same filters, and its level, bandwidth and slope are integrated out.
"""

import numpy as np
from scipy.fft import dct, idct
from scipy.special import softmax

# The onset is the last time before the peak at which a waveform has this fraction of the peak.
ONSET_FRACTION = 0.5
# The grid of the prior. The spectra are those of Matérn kernels of order 0.5, 1.5 and 3.5.
N_LEVELS, N_BANDWIDTHS, EXPONENTS = 20, 20, (1, 2, 4)


def smooth_draws(
    estimate: np.ndarray, draws: np.ndarray, noise_spectrum: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Convert ``draws`` around ``estimate`` from a flat prior to the smoothness prior.

    ``noise_spectrum`` is the noise variance of each coefficient of the cosine transform.
    """
    coefficients, size = dct(estimate, norm="ortho"), len(estimate)
    if size < 3 or not (noise_spectrum.any() and estimate.any()):
        return draws
    ratios = coefficients[1:] ** 2 / np.maximum(noise_spectrum[1:], 1e-12 * noise_spectrum.max())
    frequencies = np.arange(1, size) / np.geomspace(1, 2 * size, N_BANDWIDTHS)[:, None]
    shapes = np.vstack([(1 + frequencies**2 / power) ** -power for power in EXPONENTS])
    levels = np.geomspace(1, 10 * max(ratios.max(), 1), N_LEVELS)
    totals = 1 + (levels[:, None, None] * shapes).reshape(-1, size - 1)
    probabilities = softmax(-0.5 * np.sum(ratios / totals + np.log(totals), axis=1))
    signal_ratios = totals[rng.choice(len(totals), len(draws), p=probabilities)] - 1
    # A transient has more variance around its peak than on average over the epoch.
    signal_ratios *= np.max(estimate**2) / np.mean(estimate**2)
    weights = signal_ratios / (1 + signal_ratios)
    # The mean over time keeps its flat prior, since baseline correction sets it.
    weights = np.pad(weights, ((0, 0), (1, 0)), constant_values=1)
    deviations = dct(draws - estimate, norm="ortho")
    return idct(weights * coefficients + np.sqrt(weights) * deviations, norm="ortho")


def measure_peaks(times: np.ndarray, draws: np.ndarray, interval: slice) -> np.ndarray:
    """Return the onset, latency and amplitude of each draw's maximum in ``interval``.

    All three are interpolated between samples. The result has the shape (3, n_draws).
    """
    indices, rows = np.arange(len(times)), np.arange(len(draws))
    first, last = indices[interval][[0, -1]]
    peaks = first + draws[:, interval].argmax(axis=1)
    before, peak, after = draws[rows, np.clip(peaks + np.c_[[-1, 0, 1]], 0, indices[-1])]
    slopes, curvatures = (after - before) / 2, np.maximum(2 * peak - before - after, 1e-100)
    offsets = np.clip(slopes / curvatures, first - peaks, last - peaks)
    amplitudes = peak + offsets * (slopes - offsets * curvatures / 2)

    excess = draws - ONSET_FRACTION * amplitudes[:, None]
    starts = np.max(indices * ((excess < 0) & (indices < peaks[:, None])), axis=1)
    low, high = excess[rows, starts], excess[rows, np.minimum(starts + 1, peaks)]
    onsets = starts + np.clip(-low / np.maximum(high - low, 1e-100), 0, 1)
    positions = [np.minimum(onsets, peaks + offsets), peaks + offsets]
    return np.vstack([np.interp(positions, indices, times), amplitudes])
