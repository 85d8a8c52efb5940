"""Band-pass and notch filtering with MNE's zero-phase FIR filters.

Data in memory are filtered by MNE. Recordings on disk are read in chunks and convolved with the
same filters, combined into one kernel, so they need not fit in memory.
"""

import warnings
from collections.abc import Iterator
from dataclasses import astuple, dataclass
from itertools import pairwise
from threading import Semaphore

import mne
import numpy as np
from scipy import fft

from ..._utils.memory import check_memory, get_available_memory
from ..._utils.parallel import parallel_map, thread_pool
from ..._utils.progress import make_progress_bar
from ..._utils.warnings import DataWarning
from ..data_access import InstanceT, get_data_view

# Annotations that mark a discontinuity in MNE, EEGLAB, BrainVision and ANT recordings.
BOUNDARY_PREFIXES = (
    *("edge", "bad_acq_skip", "boundary", "new segment", "dc correction"),
    *("impedance", "marker/impedance", "amplifier disconnected", "amplifier reconnected"),
)
# The readers of these formats call C libraries that are not thread-safe.
_SERIAL_SUFFIXES = (".cnt", ".mefd")
# The copies of a block that one thread holds: as read, calibrated, padded and transformed.
_BLOCK_COPIES = 4
_MIN_FFT_LENGTH = 5120
# This many channels keep an FFT within the CPU cache.
_CHANNELS_PER_FFT = 72


@dataclass(frozen=True)
class Band:
    """A zero-phase band-pass and notch filter.

    Parameters
    ----------
    highpass, lowpass : float
        The passband edges, in Hz; 0 disables one.
    line : float
        The line frequency to notch with its harmonics, in Hz; 0 disables the notch.
    """

    highpass: float = 0.0
    lowpass: float = 0.0
    line: float = 0.0

    def __post_init__(self) -> None:
        if not all(value is not None and 0 <= value < np.inf for value in astuple(self)):
            raise ValueError(
                f"Frequencies must be finite and non-negative (0 disables), got {self}."
            )
        if 0 < self.lowpass <= self.highpass:
            raise ValueError(
                f"highpass ({self.highpass:g} Hz) must be less than lowpass ({self.lowpass:g} Hz)."
            )
        for name, minimum in ("highpass", 0.01), ("lowpass", 1), ("line", 10):
            if 0 < (value := getattr(self, name)) < minimum:
                raise ValueError(
                    f"{name} must be 0 (disabled) or at least {minimum:g} Hz, got {value:g}."
                )

    def make_kernel(self, sfreq: float) -> np.ndarray:
        """Design the filter.

        Parameters
        ----------
        sfreq : float
            The sampling rate, in Hz.

        Returns
        -------
        kernel : array
            The symmetric impulse response, of odd length.
        """
        nyquist = sfreq / 2
        lowpass = self.lowpass if 0 < self.lowpass < nyquist else None
        if self.highpass >= nyquist:
            raise ValueError(
                f"highpass ({self.highpass:g} Hz) must be less than the Nyquist frequency "
                f"({nyquist:g} Hz)."
            )
        kernel = np.ones(1)
        if self.highpass or lowpass:
            kernel = mne.filter.create_filter(
                None, sfreq, self.highpass or None, lowpass, verbose="error"
            )
        if len(lines := self.get_harmonics(sfreq)):
            half_width = lines / 400 + 0.5
            notch = mne.filter.create_filter(
                None, sfreq, lines + half_width, lines - half_width, "auto", 0.5, 0.5, verbose=False
            )
            kernel = np.convolve(kernel, notch)
        return kernel

    def get_harmonics(self, sfreq: float) -> np.ndarray:
        """Return the harmonics of the line frequency below the low-pass stopband.

        Parameters
        ----------
        sfreq : float
            The sampling rate, in Hz.

        Returns
        -------
        frequencies : array
            In Hz.
        """
        if not self.line:
            return np.empty(0)
        lines = np.arange(self.line, 0.995 * sfreq / 2 - 1, self.line)
        return lines[lines <= 1.25 * self.lowpass] if self.lowpass else lines

    def make_filtered_info(self, info: mne.Info) -> mne.Info:
        """Record the filter in a measurement info.

        Parameters
        ----------
        info : mne.Info
            The measurement info before filtering.

        Returns
        -------
        info : mne.Info
            A shallow copy with the new ``highpass`` and ``lowpass``.
        """
        highpass = max(float(self.highpass), info["highpass"] or 0.0)
        lowpass = min(float(self.lowpass) or np.inf, info["lowpass"])
        return mne.Info({**info, "highpass": highpass, "lowpass": lowpass})


def filter_band(
    inst: InstanceT,
    highpass: float = 0.0,
    lowpass: float = 40.0,
    line: float = 0.0,
    *,
    n_jobs: int | None = None,
) -> InstanceT:
    """Apply a zero-phase filter to all channels except the stimulus channels.

    Parameters
    ----------
    inst : mne.io.Raw | mne.Epochs | mne.Evoked
        It is not modified. A Raw need not be preloaded; each contiguous segment is filtered
        separately.
    highpass, lowpass : float
        The passband edges in Hz; 0 disables one.
    line : float
        The line frequency in Hz, removed with its harmonics; 0 disables the notch filter.
    n_jobs : int | None
        The number of threads for a recording on disk; all cores by default.

    Returns
    -------
    filtered : mne.io.Raw | mne.Epochs | mne.Evoked
        In memory.
    """
    band = Band(highpass, lowpass, line)
    sfreq, is_raw = inst.info["sfreq"], isinstance(inst, mne.io.BaseRaw)
    kernel = band.make_kernel(sfreq)
    # MNE would propagate a NaN to its whole FFT block, not just over the kernel's length.
    if is_raw and not (inst.preload and np.isfinite(inst.get_data()).all()):
        return _stream_filtered_raw(inst, band, kernel, n_jobs)
    if not is_raw and len(kernel) > 2 * len(inst.times):
        warnings.warn(
            f"The filter ({len(kernel) / sfreq:.1f} s) is longer than the trials "
            f"({np.ptp(inst.times):.1f} s), so it distorts them; filter the continuous recording.",
            DataWarning,
            stacklevel=2,
        )
    filtered, picks = inst.copy(), np.flatnonzero(_get_signal_mask(inst.info))
    if is_raw:  # raw.filter would skip the duration of EEGLAB's boundary annotations
        for start, stop in pairwise(find_segment_boundaries(inst).tolist()):
            segment = inst.get_data(picks, start, stop)
            filtered[picks, start:stop] = _filter_array(segment, sfreq, band, "reflect_limited")
    else:
        data = get_data_view(filtered)
        data[:, picks] = _filter_array(data.take(picks, axis=1), sfreq, band, "edge")
    filtered.info = band.make_filtered_info(filtered.info)
    return filtered


def _filter_array(data: np.ndarray, sfreq: float, band: Band, pad: str) -> np.ndarray:
    options = {"copy": False, "pad": pad, "verbose": "error"}
    lowpass = band.lowpass if 0 < band.lowpass < sfreq / 2 else None
    if band.highpass or lowpass:
        data = mne.filter.filter_data(data, sfreq, band.highpass or None, lowpass, **options)
    if len(lines := band.get_harmonics(sfreq)):
        data = mne.filter.notch_filter(data, sfreq, lines, notch_widths=lines / 200, **options)
    return data


def _stream_filtered_raw(
    raw: mne.io.BaseRaw, band: Band, kernel: np.ndarray, n_jobs: int | None
) -> mne.io.RawArray:
    check_memory(
        8 * len(raw.ch_names) * int(raw.n_times),
        f"Filtering {raw.duration:.0f} s of {len(raw.ch_names)} channels at once",
        "crop or downsample the recording",
    )
    data = np.empty((len(raw.ch_names), raw.n_times))
    block_starts = np.arange(0, raw.n_times, _get_block_length(kernel))
    edges = np.union1d(find_segment_boundaries(raw), block_starts)
    chunks = [data[:, start:stop] for start, stop in pairwise(edges)]
    read_filtered(raw, kernel, edges[:-1], chunks, n_jobs=n_jobs)
    info, annotations = band.make_filtered_info(raw.info), raw.annotations.copy()
    if annotations.orig_time is None:  # set_annotations adds first_time to such onsets
        annotations.onset -= raw.first_time
    filtered = mne.io.RawArray(data, info, raw.first_samp, verbose="error")
    return filtered.set_annotations(annotations, verbose="error")


def get_annotation_spans(raw: mne.io.BaseRaw, prefixes: tuple[str, ...]) -> np.ndarray:
    """Return the (start, stop) samples of the annotations that begin with one of `prefixes`."""
    annotations = raw.annotations
    selected = np.array(
        [text.lower().startswith(prefixes) for text in annotations.description], bool
    )
    # The duration of EEGLAB's boundary is that of the removed data.
    lengths = np.where(annotations.description == "boundary", 0, annotations.duration)
    times = np.column_stack([annotations.onset, annotations.onset + lengths])[selected]
    return np.rint((times - raw.first_time) * raw.info["sfreq"]).astype(int)


def find_segment_boundaries(raw: mne.io.BaseRaw) -> np.ndarray:
    """Return the first sample of each contiguous segment of `raw`, and ``raw.n_times``."""
    spans = get_annotation_spans(raw, BOUNDARY_PREFIXES)
    return np.union1d(spans.clip(0, raw.n_times), [0, raw.n_times])


def read_filtered(
    raw: mne.io.BaseRaw,
    kernel: np.ndarray,
    starts: np.ndarray,
    out: np.ndarray | list[np.ndarray],
    *,
    decim: int = 1,
    n_jobs: int | None = None,
) -> None:
    """Fill each ``out[i]``, shape (n_channels, n_times), with filtered data from ``starts[i]``.

    `starts` is ascending, and no chunk crosses a segment boundary. Every `decim`-th sample is kept.
    """
    edges, signals = find_segment_boundaries(raw), _get_signal_mask(raw.info)
    half = len(kernel) // 2
    stops = starts + np.array([decim * (chunk.shape[1] - 1) + 1 for chunk in out], int)
    segments = np.searchsorted(edges, starts, side="right") - 1
    groups: list[list[int]] = []
    for i in range(len(starts)):
        extends_group = (
            groups
            and segments[i] == segments[i - 1]
            and starts[i] - stops[i - 1] <= 2 * half
            and stops[i] - starts[groups[-1][0]] <= _get_block_length(kernel)
        )
        if extends_group:
            groups[-1].append(i)
        else:
            groups.append([i])

    def filter_group(group: list[int]) -> None:
        start, stop, segment = starts[group[0]], stops[group].max(), segments[group[0]]
        first, last = max(start - half, edges[segment]), min(stop + half, edges[segment + 1])
        data = raw.get_data(start=int(first), stop=int(last))
        if any(padding := (first - (start - half), stop + half - last)):
            data = np.pad(data, [(0, 0), padding], mode="reflect", reflect_type="odd")
        for rows, result in _convolve_channels(data, kernel, signals):
            for i in group:
                out[i][rows] = result[:, starts[i] - start : stops[i] - start : decim]

    def run_group(group: list[int]) -> None:
        with semaphore:
            filter_group(group)
        progress_bar.update()

    length = max((stops[group].max() - starts[group[0]] for group in groups), default=1) + 2 * half
    block_bytes = _BLOCK_COPIES * 8 * len(signals) * int(length)
    # The pages of `out` are not resident until they are written.
    reserved_bytes = sum(chunk.nbytes for chunk in out)
    check_memory(block_bytes, f"A filter of {len(kernel):,} samples", "raise highpass")
    is_serial = str(raw.filenames[0]).lower().endswith(_SERIAL_SUFFIXES)
    max_blocks = 1 if is_serial else (get_available_memory() - reserved_bytes) // block_bytes
    semaphore = Semaphore(max(max_blocks, 1))
    with thread_pool(n_jobs), make_progress_bar(len(groups), "Filtering") as progress_bar:
        parallel_map(run_group, groups)


def _get_block_length(kernel: np.ndarray) -> int:
    """Return a block length that is a fast FFT length once padded for `kernel`."""
    return fft.next_fast_len(max(_MIN_FFT_LENGTH, 3 * len(kernel)), real=True) - len(kernel) + 1


def _get_signal_mask(info: mne.Info) -> np.ndarray:
    return np.not_equal(info.get_channel_types(), "stim")


def _convolve_channels(
    data: np.ndarray, kernel: np.ndarray, signals: np.ndarray
) -> Iterator[tuple[slice, np.ndarray]]:
    """Yield batches of rows without their padding, filtered where `signals` is true."""
    half, n_times = len(kernel) // 2, data.shape[1]
    valid = data[:, half : n_times - half]
    if not half:
        yield slice(None), valid
        return
    size = fft.next_fast_len(n_times, real=True)
    response = fft.rfft(kernel, size)
    for first in range(0, len(data), _CHANNELS_PER_FFT):
        rows = slice(first, first + _CHANNELS_PER_FFT)
        spectrum = fft.rfft(data[rows], size)
        affected = None
        if not np.isfinite(spectrum[:, 0]).all():
            # A NaN would otherwise propagate to the whole FFT block.
            non_finite = ~np.isfinite(data[rows])
            spectrum = fft.rfft(np.where(non_finite, 0, data[rows]), size)
            counts = np.pad(non_finite.cumsum(axis=1), [(0, 0), (1, 0)])
            affected = counts[:, len(kernel) :] > counts[:, : -len(kernel)]
        spectrum *= response
        result = fft.irfft(spectrum, size, overwrite_x=True)[:, 2 * half : n_times]
        if affected is not None:
            result[affected] = np.nan
        result[~signals[rows]] = valid[rows][~signals[rows]]
        yield rows, result
