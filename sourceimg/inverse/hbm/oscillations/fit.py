"""Fit the hierarchical Bayesian model to the cross-spectrum of a frequency band."""

from dataclasses import fields, replace

import mne
import numpy as np

from ...._utils.checks import check_type
from ...._utils.docs import fill_doc
from ...._utils.parallel import thread_pool
from ....sensors.noise.whitening import Rank, Whitener, compute_type_variances, make_whitener
from ....sensors.preprocessing.channel_selection import check_compensation, select_common_channels
from ....sensors.preprocessing.dead_channels import drop_dead_channels, drop_dead_meg_channels
from ....sensors.preprocessing.projectors import merge_projectors
from ....sensors.spectra import (
    BandSpectrum,
    DataWindow,
    Interval,
    choose_segment_length,
    open_windows,
)
from ...options import DEFAULT_MAX_STEPS, HBMOptions
from ...orientation import Loose
from ...source import Source
from ..fit import make_hbm_problem, sample_columns
from ..window_sources import N_FILTER_DRAWS
from .components import MIN_FOLDS, find_components
from .posterior import BAND_KEY, BandPosterior

type RawOrEpochs = mne.io.BaseRaw | mne.BaseEpochs

N_GAIN_COLUMNS = 3000
N_DRAWS = 1000
# The rank is estimated from this many samples per channel.
RANK_SAMPLES_PER_CHANNEL = 6


def _merge_info(
    inst: RawOrEpochs, control: RawOrEpochs | Interval | None, forward: mne.Forward
) -> mne.Info:
    """Return the info of the channels that are good in data and control, with all projectors."""
    names, projectors = select_common_channels(inst.info, forward), inst.info["projs"]
    if isinstance(control, RawOrEpochs.__value__):
        if not np.isclose(control.info["sfreq"], inst.info["sfreq"]):
            raise ValueError(
                f"control is sampled at {control.info['sfreq']:g} Hz and inst at "
                f"{inst.info['sfreq']:g} Hz; resample one of them."
            )
        if missing := sorted(set(names) - set(control.ch_names)):
            raise ValueError(
                f"control has no channel {missing[0]}; pick the same channels in both."
            )
        names = [name for name in names if name not in control.info["bads"]]
        check_compensation(inst.info, control.info, names, "control")
        projectors = merge_projectors(projectors, control.info["projs"])
    elif control is not None and not (isinstance(control, tuple | list) and len(control) == 2):
        raise TypeError(
            f"control must be (tmin, tmax), mne.Epochs, mne.io.Raw or None, "
            f"got {type(control).__name__}."
        )
    picks = mne.pick_channels(inst.ch_names, names, ordered=True, verbose="error")
    return mne.Info({**mne.pick_info(inst.info, picks, verbose="error"), "projs": projectors})


def _read_rank_samples(
    window: DataWindow, n_times: int, info: mne.Info, forward: mne.Forward
) -> mne.Evoked:
    """Return the first samples of the window, without channels that are zero throughout."""
    segments, required = [], RANK_SAMPLES_PER_CHANNEL * len(info.ch_names)
    for segment in window.iter_segments(n_times):
        segments.append(segment - segment.mean(axis=1, keepdims=True))
        if len(segments) * n_times >= required:
            break
    samples = mne.EvokedArray(np.hstack(segments), info, verbose="error")
    if not samples.data.any():
        raise ValueError("The data are constant; check the channels and the time window.")
    drop_dead_meg_channels(samples)
    drop_dead_channels(samples, forward)
    return samples


def _make_lead_field_space(
    samples: mne.Evoked, forward: mne.Forward, rank: Rank
) -> tuple[Whitener, np.ndarray]:
    """Return the lead fields' eigenbasis in the data's span, and the background's shapes."""
    names, types = samples.ch_names, np.array(samples.get_channel_types())
    variances = compute_type_variances(samples.data.var(axis=1), types)
    covariance = mne.Covariance(variances, names, [], [], 1)
    whitener = make_whitener(samples.info, covariance, 1, rank, samples.data, joint=False)
    gain = forward["sol"]["data"]
    rows = mne.pick_channels(forward["sol"]["row_names"], names, ordered=True, verbose="error")
    # A stride that is not a multiple of 3 samples all three orientations.
    probes = whitener.matrix @ gain[rows, :: 3 * (gain.shape[1] // (3 * N_GAIN_COLUMNS)) + 1]
    if not (np.isfinite(probes).all() and probes.any()):
        raise ValueError("The forward model is zero or not finite on these channels; recompute it.")
    squares = np.sum(probes**2, axis=0)
    powers, vectors = np.linalg.eigh(
        probes / (squares + np.median(squares[squares > 0])) @ probes.T
    )
    matrix = vectors.T[::-1] @ whitener.matrix
    shapes = [matrix * (variances * (types == kind)) @ matrix.T for kind in np.unique(types)]
    shapes.append(np.diag(powers[::-1].clip(0) / powers.mean()))
    return Whitener(matrix, whitener.projector, whitener.ranks), np.array(shapes)


def _draw_cross_spectra(
    spectrum: BandSpectrum, filters: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return draws of the cross-spectrum of ``filters``, shape (n_draws, n_sources, n_channels).

    Its sampling error is a Bayesian bootstrap of the folds or, with few of them, a Wishart draw.
    """
    folds = np.array([np.tensordot(filters, fold, 1) @ filters.mT for fold in spectrum.folds])
    folds = folds[:, np.arange(N_DRAWS) % len(filters)]
    if len(folds) >= MIN_FOLDS:
        # This concentration gives the variance of Student's t.
        weights = rng.dirichlet((len(folds) - 4) * spectrum.weights, N_DRAWS)
        return np.einsum("dk,kdij->dij", weights, folds)
    values, vectors = np.linalg.eigh(np.tensordot(spectrum.weights, folds, 1))
    count = max(round(spectrum.n_samples / 2), 1)
    noise = rng.standard_normal((*values.shape, 2 * count)).view(complex)
    samples = vectors * np.sqrt(values.clip(0))[:, None] @ noise
    return samples @ samples.conj().mT / (2 * count)


def _compute_field_power(
    source: Source, forward: mne.Forward, names: list[str], matrix: np.ndarray
) -> float:
    """Return the squared norm of ``matrix`` times the field of a unit moment of ``source``."""
    width = len(forward["source_nn"]) // forward["nsource"]
    index = np.linalg.norm(forward["source_rr"] - source.pos, axis=1).argmin()
    columns = slice(width * index, width * (index + 1))
    rows = mne.pick_channels(forward["sol"]["row_names"], names, ordered=True, verbose="error")
    field = (
        forward["sol"]["data"][rows, columns] @ forward["source_nn"][columns] @ source.orientation
    )
    return float(np.sum((matrix @ field) ** 2))


def _measure_peak(amplitudes: np.ndarray) -> float:
    """Return the peak of a sinusoid whose components have these RMS ``amplitudes``."""
    return float(np.sqrt(2 * amplitudes @ amplitudes))


@fill_doc
def fit_oscillations(
    inst: RawOrEpochs,
    forward: mne.Forward,
    fmin: float,
    fmax: float,
    tmin: float | None = None,
    tmax: float | None = None,
    control: RawOrEpochs | Interval | None = None,
    *,
    loose: Loose = "auto",
    rank: Rank = None,
    weights: np.ndarray | None = None,
    extent: bool = False,
    max_steps: int = DEFAULT_MAX_STEPS,
    rng: int | np.random.Generator | None = None,
    n_jobs: int | None = None,
) -> BandPosterior:
    """Sample the posterior of the sources of a frequency band, or of its change from a control.

    Parameters
    ----------
    inst : mne.Epochs | mne.io.Raw
        The data, which need not be filtered to the band or be in memory. Segments of raw data
        that are annotated as bad are left out. ``epochs.subtract_evoked()`` leaves only the
        induced activity.
    %(forward)s
    %(fmin_fmax)s
    %(tmin_tmax)s
        If both are ``None``, the window starts at the end of a ``control`` interval.
    control : (float, float) | mne.Epochs | mne.io.Raw | None
        An interval of ``inst`` in seconds, the same window of other epochs, or another recording.
        The sources are then those whose power increases or decreases. Without a control, they are
        those that exceed a model of sensor noise and distributed background activity.
    %(loose)s
    %(rank)s
    %(weights)s
    %(extent)s
    %(max_steps)s
    %(rng)s
    %(n_jobs)s

    Returns
    -------
    posterior : BandPosterior
        A `Posterior` whose sources have a power, its change, and their coherence.

    Examples
    --------
    >>> posterior = sourceimg.fit_oscillations(epochs, forward, 15, 25, 0.5, 1.5, control=(-1, 0))
    >>> posterior.sources[0].power_change
    """
    settings = dict(loose=loose, rank=rank, weights=weights, extent=extent, max_steps=max_steps)
    options = HBMOptions.from_mapping(
        settings | {"rng": np.random.default_rng() if rng is None else rng}
    )
    check_type("inst", inst, RawOrEpochs.__value__, "mne.Epochs or mne.io.Raw, not an average")
    check_type("forward", forward, mne.Forward, "the result of mne.read_forward_solution")
    generator, info = np.random.default_rng(options.rng), _merge_info(inst, control, forward)
    with thread_pool(n_jobs):
        windows = open_windows(inst, control, info.ch_names, tmin, tmax)
        n_times = choose_segment_length(fmin, fmax, *windows)
        samples = _read_rank_samples(windows[0], n_times, info, forward)
        spectra = [
            BandSpectrum.from_window(window, fmin, fmax, n_times)
            for window in open_windows(inst, control, samples.ch_names, tmin, tmax)
        ]
        whitener, shapes = _make_lead_field_space(samples, forward, rank)
        components = find_components(spectra, whitener.matrix, shapes, generator)
        inverse = whitener.unwhiten_data(np.eye(len(whitener.matrix)))
        columns = mne.EvokedArray(inverse @ components.columns, samples.info, verbose="error")
        columns.comment = f"{fmin:g} to {fmax:g} Hz"
        noise = inverse @ components.noise @ inverse.T
        noise_cov = mne.Covariance(
            noise, samples.ch_names, [], info["projs"], round(spectra[0].n_samples)
        )
        options = options.model_copy(update={"rank": whitener.ranks})
        problem = make_hbm_problem(columns, forward, noise_cov, options)
        posterior = sample_columns(problem, forward, options, n_jobs, _measure_peak)

        picks = mne.pick_channels(samples.ch_names, posterior.info.ch_names, ordered=True)
        filters = np.zeros((N_FILTER_DRAWS, len(posterior.sources), len(samples.ch_names)))
        for index, source in enumerate(posterior.sources):
            filters[:, index, picks] = source.filters
        draws = [_draw_cross_spectra(spectrum, filters, generator) for spectrum in spectra]
    # Whitening by the background would rank a focal source above a stronger, broader one.
    powers = (
        np.einsum("dii->i", draws[0] if control is None else draws[0] - draws[1]).real / N_DRAWS
    )
    sources = [
        replace(
            source,
            energy=abs(power)
            * _compute_field_power(source, forward, samples.ch_names, whitener.matrix),
        )
        for source, power in zip(posterior.sources, powers.tolist(), strict=True)
    ]
    order = np.argsort([-source.energy for source in sources])
    draws = [item[:, order][:, :, order] for item in draws]
    ranked = replace(posterior._source_list, sources=tuple(sources[index] for index in order))
    band = dict(
        fmin=float(fmin),
        fmax=float(fmax),
        time=float(inst.times[[windows[0].start, windows[0].stop - 1]].mean()),
        n_samples=spectra[0].n_samples,
        data_draws=draws[0],
        control_draws=None if control is None else draws[1],
    )
    values = {item.name: getattr(posterior, item.name) for item in fields(posterior)}
    values["settings"] = posterior.settings | {BAND_KEY: band}
    values["_source_list"], values["_window_source_lists"] = ranked, (ranked,)
    return BandPosterior(**values)
