"""Localize marked events of a continuous recording, individually and as aligned averages."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import mne
import numpy as np

from ..._utils.docs import fill_doc
from ..._utils.parallel import thread_pool
from ...inverse.orientation import Loose
from ...inverse.solution_space import SolutionSpace
from ...sensors.noise.estimation import cross_validate_covariance
from ...sensors.noise.samples import ensure_list, pick_good_channels
from ...sensors.noise.whitening import make_whitener
from ...sensors.preprocessing.channel_selection import (
    check_compensation,
    make_projection_matrix,
    select_common_channels,
)
from ...sensors.preprocessing.head_position import MIN_HEAD_MOVEMENT, head_movement
from .clustering import cluster_spikes
from .fitting import SpikeFitter, compute_signal_whitener
from .options import CLUSTER_DISTANCE, SEARCH, check_spike_options
from .results import Spike, SpikeCluster, SpikeSources
from .timing import align_shifts, find_peak_shift, find_rising_phase
from .windows import (
    BASELINE,
    MAX_SPIKES,
    WINDOW,
    SpikeWindow,
    collect_noise_samples,
    get_sample_offsets,
    read_spike_windows,
    to_event_samples,
)


@dataclass(frozen=True, eq=False)
class _TimedSpike:
    """A usable spike: its event index, peak shift and mean rising-phase topography."""

    index: int
    window: SpikeWindow
    shift: int
    topography: np.ndarray


def _collect_event_samples(
    runs: list[mne.io.BaseRaw], events: Any, *, is_run_list: bool
) -> list[np.ndarray]:
    if isinstance(events, str):
        # A run may have no spikes if another run has some.
        has_annotation = [events in raw.annotations.description for raw in runs]
        events = [
            events if is_named or not any(has_annotation) else [] for is_named in has_annotation
        ]
    elif not is_run_list:
        events = [events]
    elif len(events) != len(runs) or any(np.ndim(entry) == 0 for entry in events):
        raise ValueError(f"events must be a list with one entry for each of the {len(runs)} runs.")
    samples = [to_event_samples(raw, entry) for raw, entry in zip(runs, events, strict=True)]
    if not 0 < (count := sum(map(len, samples))) <= MAX_SPIKES:
        raise ValueError(f"events must contain from 1 to {MAX_SPIKES} events, got {count}.")
    return samples


def _check_runs(runs: list[mne.io.BaseRaw], first: mne.Info) -> None:
    projector = make_projection_matrix(first, first["projs"])
    for number, info in enumerate((raw.info for raw in runs[1:]), 2):
        if info["sfreq"] != first["sfreq"]:
            raise ValueError(f"Runs 1 and {number} differ in sampling rate; resample one.")
        check_compensation(first, info, first.ch_names, f"run {number}")
        run_projector = make_projection_matrix(first, info["projs"])
        if not np.allclose(projector @ run_projector, projector, atol=1e-2):
            raise ValueError(
                f"Run {number} has SSP projectors that run 1 lacks; they must be equal."
            )
        if head_movement(first, info) >= MIN_HEAD_MOVEMENT:
            raise ValueError(
                f"Runs 1 and {number} have different head positions, so they cannot share a "
                "forward model; realign them, or localize each run separately."
            )


def _get_time_range(samples: np.ndarray, sfreq: float) -> tuple[float, float]:
    start, end = (get_sample_offsets(WINDOW, sfreq)[samples[[0, -1]]] / sfreq).tolist()
    return start, end


def _find_spike_timing(
    runs: list[mne.io.BaseRaw], event_samples: list[np.ndarray], fitter: SpikeFitter, max_shift: int
) -> tuple[list[Spike], list[_TimedSpike]]:
    """Find the peak and rising phase of each event."""
    sfreq = fitter.info["sfreq"]
    spikes: list[Spike] = []
    timed = []
    for run, (raw, run_samples) in enumerate(zip(runs, event_samples, strict=True), 1):
        numbers: dict[int, int] = {}
        windows = read_spike_windows(raw, fitter.info.ch_names, run_samples, max_shift)
        for sample, window in zip((run_samples - raw.first_samp).tolist(), windows, strict=True):
            spike = Spike(run, sample + int(raw.first_samp), sample / sfreq)
            if window is None:
                spikes.append(replace(spike, note="at an edge or in a bad segment"))
                continue
            shift = find_peak_shift(window, fitter.signal_whitener, max_shift)
            spike = replace(spike, peak=(sample + shift) / sfreq)
            if sample + shift in numbers:
                spikes.append(replace(spike, note=f"duplicate of spike {numbers[sample + shift]}"))
                continue
            data = window.extract_epoch(shift)
            rising_phase = find_rising_phase(fitter.signal_whitener @ data, sfreq)
            topography = data[:, rising_phase].mean(axis=1)
            timed.append(_TimedSpike(len(spikes), window, shift, topography))
            spikes.append(replace(spike, rising_phase=_get_time_range(rising_phase, sfreq)))
            numbers[sample + shift] = len(spikes)
    if not timed:
        raise ValueError(
            "Every event is at an edge of the recording or overlaps an annotation that starts "
            "with 'bad'."
        )
    return spikes, timed


def _align_spikes(
    members: list[_TimedSpike], fitter: SpikeFitter, max_shift: int
) -> mne.EpochsArray:
    windows, sfreq = [spike.window for spike in members], fitter.info["sfreq"]
    shifts = np.array([spike.shift for spike in members])
    shifts = align_shifts(windows, shifts, fitter.signal_whitener, max_shift)
    trials = [window.extract_epoch(shift) for window, shift in zip(windows, shifts, strict=True)]
    start, end = get_sample_offsets(BASELINE, sfreq)[[0, -1]] / sfreq
    return mne.EpochsArray(
        trials, fitter.info, tmin=start, baseline=(start, end), proj=False, verbose="error"
    )


@fill_doc
def localize_spikes(
    raw: mne.io.BaseRaw | Sequence[mne.io.BaseRaw],
    events: Any,
    forward: mne.Forward,
    *,
    method: str = "hbm",
    search: float = SEARCH,
    cluster_distance: float = CLUSTER_DISTANCE,
    loose: Loose = "auto",
    rng: int | np.random.Generator | None = None,
    n_jobs: int | None = None,
) -> SpikeSources:
    """Localize marked spikes on their rising phase, cluster them, and localize each average.

    The noise covariance is estimated from the segments between the events.

    Parameters
    ----------
    raw : mne.io.Raw | list of mne.io.Raw
        The filtered and cleaned data. They are not modified, and need not be preloaded.
    events : str | array | list of array
        The name of the annotations that mark spikes, or an MNE events array, or its first column.
        For several runs, a name or one array for each.
    %(forward)s
    method : "hbm" | "dipole-scan"
        The HBM adds a probability and a credible region, and takes far longer.
    search : float
        The maximum distance of a spike's peak from its event, in seconds.
    cluster_distance : float
        The average-linkage threshold for merging groups of spikes, in metres.
    %(loose)s
    %(rng)s
    %(n_jobs)s

    Returns
    -------
    result : SpikeSources
        The source of each spike, and of each cluster's average.

    Examples
    --------
    >>> result = sourceimg.localize_spikes(raw, "spike", forward, rng=0)
    >>> result.cluster_table()
    """
    method = str(method).lower()
    check_spike_options(method, search, cluster_distance)
    runs = ensure_list(raw, "raw", mne.io.BaseRaw)
    ensure_list(forward, "forward", mne.Forward)
    info, bads = pick_good_channels([run.info for run in runs])
    _check_runs(runs, info)
    event_samples = _collect_event_samples(
        runs, events, is_run_list=not isinstance(raw, mne.io.BaseRaw)
    )
    names = select_common_channels(info, forward)
    info = mne.pick_info(info, mne.pick_channels(info.ch_names, names), verbose="error")
    space, rng = SolutionSpace.from_forward(forward, loose), np.random.default_rng(rng)
    max_shift = round(search * info["sfreq"])
    with thread_pool(n_jobs):
        noise = collect_noise_samples(runs, event_samples, info, bads)
        check = cross_validate_covariance(noise, "shrunk")
        whitener = make_whitener(
            info, check.noise_cov, 1, None, noise.rank_samples, joint=False
        ).matrix
        signal_whitener = compute_signal_whitener(forward, info.ch_names, whitener, space)
        fitter = SpikeFitter(
            info, forward, check.noise_cov, whitener, signal_whitener, method, loose
        )
        spikes, timed = _find_spike_timing(runs, event_samples, fitter, max_shift)
        fits = fitter.fit_spikes(np.array([spike.topography for spike in timed]), rng)
        for spike, (source, note) in zip(timed, fits, strict=True):
            spikes[spike.index] = replace(spikes[spike.index], source=source, note=note)

        positions = np.array([source.pos if source else np.full(3, np.nan) for source, _ in fits])
        topographies = np.array([signal_whitener @ spike.topography for spike in timed])
        clusters = []
        groups = cluster_spikes(positions, topographies, cluster_distance)
        for number, group in enumerate(groups, 1):
            members = [timed[index] for index in group]
            for spike in members:
                spikes[spike.index] = replace(spikes[spike.index], cluster=number)
            clusters.append(
                _fit_cluster(number, members, positions[group], fitter, max_shift, rng, n_jobs)
            )
    return SpikeSources(tuple(spikes), tuple(clusters), check, space)


def _fit_cluster(
    number: int,
    members: list[_TimedSpike],
    positions: np.ndarray,
    fitter: SpikeFitter,
    max_shift: int,
    rng: np.random.Generator,
    n_jobs: int | None,
) -> SpikeCluster:
    epochs, sfreq = _align_spikes(members, fitter, max_shift), fitter.info["sfreq"]
    evoked = epochs.average()
    evoked.comment = f"cluster {number}"
    rising_phase = find_rising_phase(
        np.sqrt(evoked.nave) * fitter.signal_whitener @ evoked.data, sfreq
    )
    centre = np.nanmedian(positions, axis=0)
    return SpikeCluster(
        np.array([spike.index for spike in members]),
        centre,
        float(np.nanmedian(np.linalg.norm(positions - centre, axis=1))),
        evoked,
        _get_time_range(rising_phase, sfreq),
        *fitter.fit_average(epochs, rising_phase, rng, n_jobs),
    )
