"""Pulse detection on analogue trigger inputs, such as a photodiode or a TTL line on an ADC."""

import numpy as np

# Calibration and quantisation move a digital code by less than this.
_CODE_TOLERANCE = 0.1
# The largest of 10**8 Gaussian samples is under 6 standard deviations.
_MIN_PEAK_TO_NOISE = 7.0
# Crosstalk and ringing stay under this fraction of the largest pulse.
_MIN_RELATIVE_HEIGHT = 0.1
# In seconds. A shorter interruption is contact bounce or ringing.
_MIN_PULSE_GAP = 0.005
# Pulse heights with a smaller ratio are one level.
_MIN_LEVEL_RATIO = 1.25
_MAX_VOLTS = 12.0


def is_analog(trace: np.ndarray) -> bool:
    """Return whether `trace` has non-integer values, or the noise of an ADC's integer counts."""
    codes, extent = np.rint(trace), np.ptp(trace)
    if np.abs(trace - codes).max() > _CODE_TOLERANCE or 0 < extent < 0.5:
        return True
    if not (steps := np.abs(np.diff(codes))).any():
        return False
    small_limit, deviation = _MIN_RELATIVE_HEIGHT * extent, codes - np.median(codes)
    small_step_fraction = np.mean((steps > 0) & (steps < small_limit))
    # Noise lies on both sides of the idle value; codes lie on one.
    near_idle = deviation[np.abs(deviation) < small_limit]
    is_two_sided = min(np.sum(near_idle > 0), np.sum(near_idle < 0)) > 0.005 * len(trace)
    return bool(np.mean(steps > 0) > 0.5 or small_step_fraction > (0.02 if is_two_sided else 0.2))


def find_pulses(trace: np.ndarray, sfreq: float) -> np.ndarray:
    """Return a row (sample, code) for each pulse of either polarity, at half of its height."""
    deviation = trace - _estimate_idle_level(trace)
    magnitude = np.abs(deviation)
    peak = magnitude.max()
    median_deviation = np.median(magnitude[magnitude <= peak / 2])
    # The median deviation of coarsely quantised noise is zero.
    noise = max(1.4826 * median_deviation, np.abs(np.diff(trace)).mean() / 2)
    if peak <= _MIN_PEAK_TO_NOISE * noise:
        return np.empty((0, 2), int)
    threshold = max(min(_MIN_PEAK_TO_NOISE * noise, 0.6 * peak), _MIN_RELATIVE_HEIGHT * peak)
    signs = np.sign(deviation[magnitude > threshold])
    # An AC-coupled input has both polarities equally, and the first is the onset.
    deviation *= np.sign(signs.mean()) if abs(signs.mean()) > 0.5 else signs[0]

    edges = np.flatnonzero(np.diff(deviation > threshold / 2, prepend=False, append=False))
    intervals = edges.reshape(-1, 2)
    intervals = intervals[np.maximum.reduceat(deviation, intervals[:, 0]) > threshold]
    is_gap = intervals[1:, 0] - intervals[:-1, 1] >= _MIN_PULSE_GAP * sfreq
    starts, stops = intervals[np.r_[True, is_gap], 0], intervals[np.r_[is_gap, True], 1]
    is_noiseless = median_deviation == 0 and bool(np.any(trace % 1))
    onsets, heights = [], []
    for start, stop in zip(starts[starts > 0], stops[starts > 0], strict=True):
        pulse = deviation[start:stop]
        heights.append(np.median(pulse[pulse >= pulse.max() / 2]))
        onsets.append(start + np.argmax(pulse >= heights[-1] / 2))
    return np.c_[onsets, _assign_codes(np.array(heights), is_noiseless)].astype(int)


def _estimate_idle_level(trace: np.ndarray) -> float:
    """Return the median, unless the trace both starts and ends at another level."""
    median, ends = np.median(trace), np.median([trace[:3], trace[-3:]], axis=1)
    if np.abs(ends - median).min() > np.ptp(trace) / 4 > np.ptp(ends):
        median = np.median(trace[np.abs(trace - ends.mean()) < np.abs(trace - median)])
    return float(median)


def _assign_codes(heights: np.ndarray, is_noiseless: bool) -> np.ndarray:
    """Return each pulse's level in whole volts if that is distinct, or else the level's rank."""
    if not len(heights):
        return heights
    rounded = np.rint(heights)
    if is_noiseless and rounded.min() > 0 and np.abs(heights - rounded).max() < _CODE_TOLERANCE:
        return rounded  # digital codes with interpolated edges
    ordered = np.sort(heights)
    lower_bounds = ordered[1:][ordered[1:] > _MIN_LEVEL_RATIO * ordered[:-1]]
    ranks = np.searchsorted(lower_bounds, heights, side="right")
    levels = np.array([np.median(heights[ranks == rank]) for rank in range(ranks.max() + 1)])
    # Rounding up from 0.6 gives the common 2.5 V the same code in every run.
    volts = np.maximum(np.floor(levels + 0.4), 1)
    return volts[ranks] if levels[-1] <= _MAX_VOLTS and np.diff(volts).all() else ranks + 1
