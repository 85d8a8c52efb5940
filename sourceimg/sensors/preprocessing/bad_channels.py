"""Detection of flat and noisy channels."""

from collections.abc import Iterator

import mne
import numpy as np
from scipy.fft import dct
from scipy.spatial.distance import cdist

from ..channel_types import SENSOR_TYPES
from ..data_access import Instance, check_has_trials, get_data_view
from .filtering import find_segment_boundaries
from .rejection import get_usable_mask

_N_WINDOWS = 40
_BAND = (2.0, 40.0)
_N_NEIGHBOURS = 8
_FLAT_RATIO = 0.1
# Good channels of the real recordings have up to 2.1; the sample recording's EEG 053 has 4.3.
_NOISY_RATIO = 3.0
_BURST_RATIO = 10.0
# A transient with this correlation to two neighbours is physiological, such as a blink.
_MIN_SHARED_CORRELATION = 0.7
# An intermittent defect counts if it occurs in this fraction of the windows.
_MIN_WINDOW_FRACTION = 0.25
_MIN_BASELINE_DURATION = 0.04
# With fewer frequencies, a good channel often has a low amplitude by chance.
_MIN_FREQUENCY_COUNT = 3
_NON_FINITE = "not a number"


def find_bad_channels(inst: Instance) -> dict[str, str]:
    """Find the MEG and EEG channels that are flat or noisy, and not yet marked.

    Each channel is compared with its neighbours of the same type, from 2 to 40 Hz, in up to 40
    evenly spaced windows. It is flat below a tenth of their amplitude, and noisy if its distance
    to the most similar of them is three times their own such distance. That ratio is invariant to
    the EEG reference and insensitive to spatially correlated signals such as blinks. In trials and
    averages the defect must also occur in the baseline, since a focal response can mimic it.

    Parameters
    ----------
    inst : mne.io.Raw | mne.Epochs | mne.Evoked
        It is not changed. A recording need not be in memory.

    Returns
    -------
    bads : dict
        ``"flat"``, ``"noisy"`` or ``"not a number"`` for each such channel.
    """
    check_has_trials(inst)
    bads = _classify_channels(inst)
    if bads and not isinstance(inst, mne.io.BaseRaw) and inst.times[0] <= -_MIN_BASELINE_DURATION:
        baseline_bads = _classify_channels(inst, int(np.sum(inst.times < 0)))
        bads = {
            n: reason for n, reason in bads.items() if n in baseline_bads or reason == _NON_FINITE
        }
    return {name: bads[name] for name in inst.ch_names if name in bads}


def _classify_channels(inst: Instance, n_times: int | None = None) -> dict[str, str]:
    bads: dict[str, str] = {}
    for picks, spectra in _iter_spectra_by_type(inst, n_times=n_times):
        names = np.array(inst.ch_names)[picks]
        non_finite = np.mean(~np.isfinite(spectra).all(axis=2), axis=0) >= _MIN_WINDOW_FRACTION
        bads |= dict.fromkeys(names[non_finite].tolist(), _NON_FINITE)
        names, picks = names[~non_finite], picks[~non_finite]
        spectra = np.nan_to_num(spectra[:, ~non_finite])
        amplitude = np.linalg.norm(spectra, axis=2)
        median_amplitude = np.median(amplitude, axis=1, keepdims=True) if len(picks) else amplitude
        is_zero = amplitude <= 1e-6 * np.maximum(median_amplitude, 1e-3 * amplitude.max(initial=0))
        active_windows = ~is_zero.all(axis=1)  # an acquisition pause zeroes every channel
        zero_fraction = is_zero[active_windows if active_windows.any() else slice(None)].mean(0)
        dead = zero_fraction >= _MIN_WINDOW_FRACTION
        bads |= dict.fromkeys(names[dead].tolist(), "flat")
        if np.sum(~dead) <= _N_NEIGHBOURS // 2:
            continue
        names, picks, spectra = names[~dead], picks[~dead], spectra[active_windows][:, ~dead]
        amplitude = amplitude[active_windows][:, ~dead]
        neighbours = _find_neighbours(inst.info, picks, spectra)
        flat = np.median(_normalize_by_neighbours(amplitude, neighbours), axis=0) < _FLAT_RATIO
        difference = _compute_neighbour_distance(spectra, neighbours)
        excess = _normalize_by_neighbours(difference, neighbours)
        above_median = difference > 2 * np.median(difference, axis=1, keepdims=True)
        noisy = np.mean((excess > _NOISY_RATIO) & above_median, axis=0) > 1 - _MIN_WINDOW_FRACTION
        correlation = _compute_neighbour_correlation(spectra, neighbours)
        is_isolated = above_median & (correlation < _MIN_SHARED_CORRELATION)
        noisy |= np.mean((excess > _NOISY_RATIO) & is_isolated, axis=0) > 0.5
        noisy |= np.mean((excess > _BURST_RATIO) & is_isolated, axis=0) >= _MIN_WINDOW_FRACTION
        bads |= dict.fromkeys(names[noisy].tolist(), "noisy")
        bads |= dict.fromkeys(names[flat].tolist(), "flat")
    return bads


def compute_montage_agreement(inst: Instance) -> float:
    """Return the fraction of electrodes whose most similar signal is at a spatial neighbour.

    It is corrected for chance: about 0 for shuffled positions and about 1 for correct ones. It is
    NaN with too few electrodes.
    """
    for picks, spectra in _iter_spectra_by_type(inst, ["eeg"]):
        if len(picks) > 2 * _N_NEIGHBOURS:
            spectra = np.nan_to_num(spectra)
            neighbours = _find_neighbours(inst.info, picks, spectra)
            chance = _N_NEIGHBOURS / (len(picks) - 1)
            fraction = np.mean((neighbours == _find_similar_channels(spectra)[:, :1]).any(axis=1))
            return float((fraction - chance) / (1 - chance))
    return np.nan


def _iter_spectra_by_type(
    inst: Instance, kinds: list[str] | None = None, n_times: int | None = None
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield each type's good picks and their DCT, shape (n_windows, n_picks, n_frequencies)."""
    sfreq = inst.info["sfreq"]
    if isinstance(inst, mne.io.BaseRaw):
        edges = find_segment_boundaries(inst)
        length = min(round(sfreq / 2), np.diff(edges).max())
        segments = zip(edges, edges[1:] - length + 1, strict=False)
        starts = np.concatenate([np.arange(start, stop, length) for start, stop in segments])
        usable = get_usable_mask(inst, starts, length)
        starts = starts[usable] if any(usable) else starts
        starts = starts[_select_windows(len(starts))]
        windows = (inst.get_data(start=int(start), stop=int(start + length)) for start in starts)
    else:
        trials, length = get_data_view(inst), n_times or len(inst.times)
        windows = (trials[index, :, :length] for index in _select_windows(len(trials)))
    frequencies = np.arange(length) * sfreq / (2 * length)
    low = max(_BAND[0], inst.info["highpass"])
    in_band = (frequencies >= low) & (frequencies <= max(_BAND[1], 2 * low))
    if in_band.sum() < _MIN_FREQUENCY_COUNT:
        return
    spectra = np.array([dct(window - window[:, :1])[:, in_band] for window in windows])
    types = np.array(inst.get_channel_types())
    good = ~np.isin(inst.ch_names, inst.info["bads"])
    for kind in kinds or SENSOR_TYPES:
        if len(picks := np.flatnonzero(good & (types == kind))):
            yield picks, spectra[:, picks]


def _select_windows(count: int) -> np.ndarray:
    return np.linspace(0, count - 1, min(count, _N_WINDOWS)).round().astype(int)


def _find_neighbours(info: mne.Info, picks: np.ndarray, spectra: np.ndarray) -> np.ndarray:
    """Return each channel's nearest neighbours by position, or by signal without positions."""
    positions = np.array([info["chs"][pick]["loc"][:3] for pick in picks])
    if not (np.isfinite(positions).all() and positions.any(axis=1).all()):
        return _find_similar_channels(spectra)
    return _find_nearest_points(positions)


def _find_similar_channels(spectra: np.ndarray) -> np.ndarray:
    return _find_nearest_points(np.concatenate(spectra, axis=1))


def _find_nearest_points(points: np.ndarray) -> np.ndarray:
    squared = cdist(points, points, "sqeuclidean")
    np.fill_diagonal(squared, np.inf)
    return np.argsort(squared, axis=1)[:, : min(_N_NEIGHBOURS, len(points) - 1)]


def _compute_neighbour_distance(spectra: np.ndarray, neighbours: np.ndarray) -> np.ndarray:
    """Return each channel's mean distance to its two most similar neighbours, per window."""
    distances = [np.linalg.norm(spectra - spectra[:, indices], axis=2) for indices in neighbours.T]
    return np.sort(distances, axis=0)[:2].mean(axis=0)


def _compute_neighbour_correlation(spectra: np.ndarray, neighbours: np.ndarray) -> np.ndarray:
    """Return each channel's second highest correlation with a neighbour, per window."""
    normalized = spectra - np.median(spectra, axis=1, keepdims=True)
    normalized /= np.maximum(np.linalg.norm(normalized, axis=2, keepdims=True), 1e-30)
    correlations = [np.abs(np.sum(normalized * normalized[:, i], axis=2)) for i in neighbours.T]
    return np.sort(correlations, axis=0)[-2]


def _normalize_by_neighbours(values: np.ndarray, neighbours: np.ndarray) -> np.ndarray:
    return values / np.maximum(np.median(values[:, neighbours], axis=2), 1e-30)
