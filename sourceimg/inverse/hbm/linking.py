"""Link the sources of different windows that have the same position."""

from dataclasses import replace
from functools import partial

import numpy as np

from ..problem import WhitenedProblem
from ..source import Source, SourceList, make_moment_fields
from ..waveforms.noise import Average
from ..waveforms.waveform import Waveform
from .source_waveforms import MAX_MARGIN, WaveformEstimator
from .window_sources import WindowResult, WindowSource
from .windows import blend_windows

# Sources are linked within this distance, in metres, plus their position SD up to a limit.
LINK_DISTANCE, MAX_LINK_STD = 0.010, 0.015
# Less probable sources are mostly noise. They still count towards the number of sources.
MIN_REPORTED_PROBABILITY = 0.3

# One source's summaries by window index, the strongest first.
Track = dict[int, WindowSource]


def _get_most_probable(track: Track) -> WindowSource:
    return max(track.values(), key=lambda item: item.probability)


def _link_windows(window_sources: list[list[WindowSource]], positions: np.ndarray) -> list[Track]:
    """Link each source to the nearest stronger one of another window, within the link distance."""
    ranked = [(window, item) for window, sources in enumerate(window_sources) for item in sources]
    ranked.sort(key=lambda pair: -pair[1].energy)
    tracks: list[Track] = []
    anchors: list[tuple[np.ndarray, float]] = []
    for window, source in ranked:
        centre = source.centre
        std = np.sqrt(source.mass @ np.sum((positions - centre) ** 2, axis=1))
        near = [
            (distance, index)
            for index, (anchor, anchor_std) in enumerate(anchors)
            if window not in tracks[index]
            and (distance := np.linalg.norm(centre - anchor))
            < LINK_DISTANCE + min(np.hypot(std, anchor_std), MAX_LINK_STD)
        ]
        if near:
            tracks[min(near)[1]][window] = source
        else:
            tracks.append({window: source})
            anchors.append((centre, std))
    return tracks


def _count_sources(tracks: list[Track], ungrouped: list[np.ndarray]) -> np.ndarray:
    """Return the probability of 0, 1, 2, ... sources.

    Each track is counted in the window where it is most probable. Ungrouped activity cannot be
    linked, so it is counted for one window at a time.
    """
    n_draws = max(map(len, ungrouped))

    def resample_draws(values: np.ndarray) -> np.ndarray:
        return values[np.arange(n_draws) * len(values) // n_draws]

    counts = np.array([resample_draws(item) for item in ungrouped])
    for track in tracks:
        counts += resample_draws(_get_most_probable(track).present)
    return np.bincount(counts.ravel()) / counts.size


def _blend_track(track: Track, windows: list[np.ndarray], name: str) -> np.ndarray:
    """Blend the attribute ``name``, weighted by each window's probability of the source."""
    presence = {window: source.present.mean() for window, source in track.items()}
    maximum, values = max(presence.values()), dict.fromkeys(range(len(windows)))
    for window, source in track.items():
        values[window] = presence[window] / maximum * getattr(source, name)
    return blend_windows(windows, values.values())


def _orient_filters(
    track: Track, problem: WhitenedProblem, windows: list[np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the source's main direction, and its unit-gain filters in its strongest window."""
    strongest, mean = next(iter(track.values())), _blend_track(track, windows, "mean_moment")
    orientation = np.linalg.svd(mean, full_matrices=False).U[:, 0]
    moment = orientation @ mean
    orientation *= 1 if moment.max() >= -moment.min() else -1
    responses = orientation @ strongest.resolution @ orientation
    filters = orientation @ strongest.filters @ problem.whitener.matrix / responses[:, None]
    return orientation, filters.astype(np.float32)


def _compute_interference(
    tracks: list[Track], signals: list[np.ndarray], estimator: WaveformEstimator
) -> np.ndarray:
    """Return what each filter passes of the sources that the window it is from does not have."""
    interference = np.zeros((len(tracks), signals[0].shape[1]))
    for other, signal in zip(tracks, signals, strict=True):
        is_absent = [next(iter(track)) not in other for track in tracks]
        presence = _get_most_probable(other).present.mean()
        interference[is_absent] += presence * estimator.whitened_filters[is_absent] @ signal
    return interference


def _merge_track(
    track: Track,
    orientation: np.ndarray,
    filters: np.ndarray,
    signal: np.ndarray,
    waveform: Waveform,
    *,
    problem: WhitenedProblem,
    windows: list[np.ndarray],
) -> Source:
    """Merge a track into one source, whose whitened sensor data are ``signal``."""
    energies = [item.energy for item in track.values()]
    mass = np.average([item.mass for item in track.values()], axis=0, weights=energies)
    if (weights := problem.source_model.prior_weights) is not None:
        mass *= np.bincount(problem.source_model.centres, weights, len(mass)) > 0
    order = np.argsort(-mass, kind="stable")[: np.count_nonzero(mass)]
    strongest, data = next(iter(track.values())), problem.data
    unexplained = np.sum((data - signal) ** 2, axis=0) / np.maximum(np.sum(data**2, axis=0), 1e-300)
    return Source(
        pos=np.average([item.centre for item in track.values()], axis=0, weights=energies),
        probability=_get_most_probable(track).probability,
        energy=sum(energies) * len(problem.samples) / sum(map(len, windows)),
        orientation=orientation,
        goodness=100 * np.maximum(1 - unexplained, 0),
        locations=problem.space.positions[order],
        mass=mass[order] / mass.sum(),
        volumes=problem.space.volumes[order],
        area_draws=strongest.area_draws,
        membership=strongest.membership,
        filters=filters,
        **make_moment_fields(waveform),
    )


def list_sources(
    problem: WhitenedProblem,
    results: list[WindowResult],
    average: Average,
    seed: int,
    max_margin: int = MAX_MARGIN,
) -> SourceList:
    """Return the sources of some consecutive windows of ``average``, the data of ``problem``.

    Their waveforms extend at most ``max_margin`` samples beyond those windows.
    """
    windows = [result.fit.samples for result in results]
    problem = replace(problem, samples=np.arange(windows[0][0], windows[-1][-1] + 1))
    tracks = _link_windows([result.sources for result in results], problem.space.positions)
    counts = _count_sources(tracks, [result.n_ungrouped for result in results])
    tracks = [t for t in tracks if _get_most_probable(t).probability >= MIN_REPORTED_PROBABILITY]
    if not tracks:
        return SourceList((), counts)
    orientations, filters = zip(
        *(_orient_filters(t, problem, windows) for t in tracks), strict=True
    )
    centres = [next(iter(track.values())).centre for track in tracks]
    signals = [_blend_track(track, windows, "mean_signal") for track in tracks]
    estimator = WaveformEstimator.from_fits(
        problem, [item.fit for item in results], centres, filters, seed
    )
    interference = _compute_interference(tracks, signals, estimator)
    waveforms = estimator.estimate_waveforms(
        [average], problem.evoked, problem.samples, interference, max_margin=max_margin
    )
    merge = partial(_merge_track, problem=problem, windows=windows)
    sources = map(merge, tracks, orientations, filters, signals, waveforms, strict=True)
    return SourceList(tuple(sorted(sources, key=lambda source: -source.energy)), counts)
