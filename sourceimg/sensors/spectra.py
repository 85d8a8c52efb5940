"""Read data in chunks or segments, and estimate the cross-spectrum of a frequency band."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import mne
import numpy as np

from .._utils.checks import check_type
from .._utils.progress import make_progress_bar
from .data_access import Instance, check_has_trials
from .preprocessing.filtering import find_segment_boundaries, get_annotation_spans
from .preprocessing.rejection import get_usable_mask

type Interval = tuple[float | None, float | None]

CHUNK_SAMPLES = 2048
# Segments last this many seconds, or this many periods of the bandwidth or of fmin if longer.
SEGMENT_DURATION, SEGMENT_PERIODS = 2.0, 4.0
# The tapered fraction of a segment. Consecutive segments overlap by at least one of its two ramps.
TAPER_FRACTION = 0.5
MAX_FOLDS = 16
# A window that exceeds the data by more than this many seconds was passed in milliseconds.
MAX_OVERSHOOT = 5.0


def select_samples(inst: Instance, tmin: float | None, tmax: float | None) -> np.ndarray:
    """Return the sample indices that ``inst.crop(tmin, tmax)`` would keep."""
    times, sfreq = inst.times, inst.info["sfreq"]
    start = times[0] if tmin is None else tmin
    end = times[-1] if tmax is None else tmax
    numbers = np.round(times * sfreq)
    samples = np.flatnonzero(
        (numbers >= np.round(start * sfreq)) & (numbers <= np.round(end * sfreq))
    )
    if start > end or len(samples) == 0:
        raise ValueError(
            f"The window from tmin={start:g} to tmax={end:g} s contains no sample; choose "
            f"tmin <= tmax, in seconds, between {times[0]:.4g} and {times[-1]:.4g}."
        )
    if MAX_OVERSHOOT < max(times[0] - start, end - times[-1]) < np.inf:
        raise ValueError(
            f"The window from tmin={start:g} to tmax={end:g} s extends far beyond the data; pass "
            f"it in seconds, between {times[0]:.4g} and {times[-1]:.4g}."
        )
    return samples


def check_band(fmin: float, fmax: float, info: mne.Info) -> None:
    """Raise `ValueError` unless the band is valid and overlaps the passband of the data."""
    nyquist = info["sfreq"] / 2
    if not 0 <= fmin < fmax <= nyquist:
        raise ValueError(
            f"fmin and fmax must satisfy 0 <= fmin < fmax <= {nyquist:g} Hz (the Nyquist "
            f"frequency), got {fmin:g} and {fmax:g}."
        )
    if fmin >= info["lowpass"] or fmax <= info["highpass"]:
        raise ValueError(
            f"The band from {fmin:g} to {fmax:g} Hz is outside the passband of the data, "
            f"{info['highpass']:g} to {info['lowpass']:g} Hz; change the band or the filter."
        )


@dataclass(frozen=True, eq=False)
class DataWindow:
    """The samples ``start`` to ``stop`` of each trial. Raw and evoked data are one trial."""

    inst: Instance
    picks: np.ndarray
    start: int
    stop: int

    @classmethod
    def from_instance(
        cls, inst: Instance, names: list[str], tmin: float | None, tmax: float | None
    ) -> DataWindow:
        """Select channels and a time range, without reading the data."""
        check_type("inst", inst, Instance.__value__, "an mne.Evoked, mne.Epochs or mne.io.Raw")
        if isinstance(inst, mne.BaseEpochs) and not inst.preload:
            inst = inst.copy().drop_bad(verbose="error")
        check_has_trials(inst)
        samples = select_samples(inst, tmin, tmax)
        picks = mne.pick_channels(inst.ch_names, names, ordered=True, verbose="error")
        return cls(inst, picks, int(samples[0]), int(samples[-1]) + 1)

    @property
    def sfreq(self) -> float:
        return self.inst.info["sfreq"]

    @property
    def n_trials(self) -> int:
        return len(self.inst) if isinstance(self.inst, mne.BaseEpochs) else 1

    @property
    def n_times(self) -> int:
        return self.stop - self.start

    def read_samples(self, trial: int, offset: int, n_times: int) -> np.ndarray:
        """Return ``n_times`` samples from ``offset`` in the window, shape (n_picks, n_times)."""
        inst, start = self.inst, self.start + offset
        if isinstance(inst, mne.io.BaseRaw):
            data = inst.get_data(self.picks, start, start + n_times, verbose="error")
        elif isinstance(inst, mne.Evoked):
            data = inst.data[self.picks, start : start + n_times]
        else:
            (whole,) = inst.get_data(item=slice(trial, trial + 1), copy=False, verbose=False)
            data = whole[self.picks, start : start + n_times]
        if np.iscomplexobj(data):
            raise ValueError("The data are complex; pass the real and imaginary parts separately.")
        if len(rows := np.flatnonzero(~np.isfinite(data.sum(axis=1)))):
            raise ValueError(
                f"The data contain NaN or infinity, first in {inst.ch_names[self.picks[rows[0]]]}; "
                "repair or drop those segments."
            )
        return data

    def _iter_samples(
        self, offsets: np.ndarray, n_times: int
    ) -> Iterator[tuple[int, slice, np.ndarray]]:
        with make_progress_bar(self.n_trials * len(offsets), "Reading") as progress_bar:
            for trial, offset in product(range(self.n_trials), offsets.tolist()):
                count = min(n_times, self.n_times - offset)
                yield trial, slice(offset, offset + count), self.read_samples(trial, offset, count)
                progress_bar.update()

    def iter_chunks(self, n_times: int = CHUNK_SAMPLES) -> Iterator[tuple[int, slice, np.ndarray]]:
        """Yield the trial index, the slice of the window and the data of consecutive chunks."""
        return self._iter_samples(np.arange(0, self.n_times, n_times), n_times)

    @cached_property
    def spans(self) -> np.ndarray:
        """The offset and the length of each contiguous part that is not annotated as bad."""
        if not isinstance(self.inst, mne.io.BaseRaw):
            return np.array([[0, self.n_times]])
        edges = np.union1d(
            find_segment_boundaries(self.inst), get_annotation_spans(self.inst, ("bad",))
        )
        edges = np.unique(edges.clip(self.start, self.stop))
        spans = np.column_stack([edges[:-1] - self.start, np.diff(edges)])
        # No annotation starts or ends within a part, so its first sample represents it.
        spans = spans[get_usable_mask(self.inst, edges[:-1], 1)]
        if len(spans) == 0:
            raise ValueError("The whole window is annotated as bad; choose other data.")
        return spans

    def get_segment_offsets(self, n_times: int) -> np.ndarray:
        """Return the offsets of overlapping segments that cover each span that is long enough."""
        step, offsets = n_times * (1 - TAPER_FRACTION / 2), []
        for start, length in self.spans[self.spans[:, 1] >= n_times]:
            count = int(np.ceil((length - n_times) / step)) + 1
            offsets.append(start + np.linspace(0, length - n_times, count).round().astype(int))
        return np.concatenate(offsets)

    def iter_segments(self, n_times: int) -> Iterator[np.ndarray]:
        """Yield the segments of all trials, each of shape (n_picks, n_times)."""
        return (data for *_, data in self._iter_samples(self.get_segment_offsets(n_times), n_times))


def open_windows(
    inst: Instance,
    control: Instance | Interval | None,
    names: list[str],
    tmin: float | None,
    tmax: float | None,
) -> list[DataWindow]:
    """Return the window of the data, and that of the control if there is one.

    Without ``tmin`` and ``tmax``, the window starts at the end of a ``control`` interval.
    """
    if control is None:
        return [DataWindow.from_instance(inst, names, tmin, tmax)]
    if isinstance(control, Instance.__value__):
        # Times refer to an event only in epochs; a continuous control is used as a whole.
        is_trials = isinstance(inst, mne.BaseEpochs) and isinstance(control, mne.BaseEpochs)
        limits = (tmin, tmax) if is_trials else (None, None)
        reference = DataWindow.from_instance(control, names, *limits)
        return [DataWindow.from_instance(inst, names, tmin, tmax), reference]
    reference = DataWindow.from_instance(inst, names, *control)
    if tmin is None and tmax is None and reference.stop < len(inst.times):
        tmin = inst.times[reference.stop]
    window = DataWindow.from_instance(inst, names, tmin, tmax)
    if min(window.stop, reference.stop) - max(window.start, reference.start) > 1:
        raise ValueError(
            f"The control interval {control} overlaps the window from tmin={tmin} to tmax={tmax}; "
            "choose separate intervals."
        )
    return [window, reference]


def compute_segment_spectra(
    segments: np.ndarray, sfreq: float, fmin: float, fmax: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean power spectral density of (n_segments, n, n_times), and its frequencies."""
    spectra, frequencies = mne.time_frequency.psd_array_welch(
        segments, sfreq, fmin, fmax, segments.shape[2], window="hann", verbose="error"
    )
    return spectra.mean(axis=0), frequencies


def choose_segment_length(fmin: float, fmax: float, *windows: DataWindow) -> int:
    """Return a number of samples that resolves the band, and that fits in every window."""
    for window in windows:
        check_band(fmin, fmax, window.inst.info)
    sfreq, available = windows[0].sfreq, min(int(window.spans[:, 1].max()) for window in windows)
    if available / sfreq < 2 / (fmin + fmax):
        raise ValueError(
            f"A window of {available / sfreq:.3g} s is shorter than one period at "
            f"{(fmin + fmax) / 2:g} Hz; choose a longer window or a higher band."
        )
    duration = max(SEGMENT_DURATION, SEGMENT_PERIODS / min(fmax - fmin, max(fmin, 1.0)))
    return min(round(duration * sfreq), available)


def make_band_basis(fmin: float, fmax: float, sfreq: float, n_times: int) -> np.ndarray:
    """Return detrended, tapered complex exponentials, shape (n_times, n_frequencies).

    The squared moduli of a segment's coefficients sum to its power in the band.
    """
    from scipy.signal import detrend, windows  # slow to import

    count = int(np.ceil((fmax - fmin) * n_times / sfreq))
    step, taper = (fmax - fmin) / count, windows.tukey(n_times + 2, TAPER_FRACTION)[1:-1]
    phases = np.outer(np.arange(n_times) / sfreq, fmin + step * (np.arange(count) + 0.5))
    basis = taper[:, None] * np.exp(-2j * np.pi * phases)
    scale = np.sqrt(2 * step / sfreq / (taper @ taper))
    return scale * np.ascontiguousarray(detrend(basis, axis=0))


@dataclass(frozen=True, eq=False)
class BandSpectrum:
    """The cross-spectrum integrated over a band. Its real part is the band's covariance.

    Attributes
    ----------
    folds : complex array, shape (n_folds, n_channels, n_channels)
        The estimates from consecutive groups of segments.
    weights : array, shape (n_folds,)
        The fraction of the segments in each fold.
    n_samples : float
        The number of independent real samples, if the spectrum is flat within the band.
    """

    folds: np.ndarray
    weights: np.ndarray
    n_samples: float

    @classmethod
    def from_window(
        cls, window: DataWindow, fmin: float, fmax: float, n_times: int
    ) -> BandSpectrum:
        """Average over the window's segments of ``n_times`` samples."""
        basis = make_band_basis(fmin, fmax, window.sfreq, n_times).view(float)
        offsets = window.get_segment_offsets(n_times)
        n_segments = window.n_trials * len(offsets)
        fold_indices = np.arange(n_segments) * min(MAX_FOLDS, n_segments) // n_segments
        counts = np.bincount(fold_indices)
        folds = np.zeros((len(counts), len(window.picks), len(window.picks)), complex)
        for fold, data in zip(fold_indices, window.iter_segments(n_times), strict=True):
            coefficients = (data @ basis).view(complex)
            folds[fold] += coefficients @ coefficients.conj().T / counts[fold]
        # Satterthwaite's degrees of freedom of the power, with the overlap of adjacent segments.
        lags, lag_counts = np.unique(np.diff(offsets), return_counts=True)
        gram = basis.T @ basis
        variance = len(offsets) * np.sum(gram**2)
        for lag, count in zip(lags[lags < n_times], lag_counts, strict=False):
            variance += 2 * count * np.sum((basis[lag:].T @ basis[:-lag]) ** 2)
        n_samples = window.n_trials * (len(offsets) * np.trace(gram)) ** 2 / variance
        return cls(folds, counts / n_segments, float(n_samples))

    @cached_property
    def matrix(self) -> np.ndarray:
        """The mean over all segments."""
        return np.tensordot(self.weights, self.folds, 1)
