"""Validate and whiten MNE objects, to obtain the linear problem that all methods solve."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import mne
import numpy as np

from .._utils.checks import check_type
from .._utils.parallel import run_concurrently
from .._utils.warnings import DataWarning, HeadModelWarning, NoiseWarning
from ..head.compatibility import describe_sensor_mismatch
from ..sensors.channel_names import format_names
from ..sensors.data_access import check_has_trials
from ..sensors.noise.covariance import baseline_covariance
from ..sensors.noise.samples import NoiseSamples, compute_trial_residuals, get_baseline_indices
from ..sensors.noise.whitening import Rank, Whitener, make_whitener
from ..sensors.noise.whitening_check import check_whitener
from ..sensors.noise.whitening_faults import SCALE_TOLERANCE, FaultDetector
from ..sensors.preprocessing.channel_selection import select_common_channels
from ..sensors.preprocessing.dead_channels import drop_dead_channels, drop_dead_meg_channels
from ..sensors.spectra import select_samples
from .orientation import Loose
from .solution_space import AnySourceEstimate, SolutionSpace
from .source_models import SourceModel
from .unit_check import check_units
from .whitened_forward import WhitenedForward

type EvokedOrEpochs = mne.Evoked | mne.BaseEpochs

# Measured data include noise, so their whitened peak is never below this value.
MIN_WHITENED_AMPLITUDE = 0.03


@dataclass(frozen=True, eq=False)
class WhitenedProblem:
    """A whitened forward model and a window of data: ``data = gain · unknowns + noise``.

    Attributes
    ----------
    forward : WhitenedForward
    evoked : mne.Evoked
        The channels of ``forward``, uncropped.
    samples : array of int
        The indices of the window.
    noise_level : float
        The variance of the whitened noise: 1, unless the data show a large deviation.
    """

    forward: WhitenedForward
    evoked: mne.Evoked
    samples: np.ndarray
    noise_level: float = 1.0

    @property
    def gain(self) -> np.ndarray:
        return self.forward.gain

    @property
    def whitener(self) -> Whitener:
        return self.forward.whitener

    @property
    def space(self) -> SolutionSpace:
        return self.forward.space

    @property
    def source_model(self) -> SourceModel:
        return self.forward.source_model

    @property
    def times(self) -> np.ndarray:
        """The times of the window, in seconds."""
        return self.evoked.times[self.samples]

    @property
    def sensor_data(self) -> np.ndarray:
        """The data in the window before whitening, shape (n_channels, n_times)."""
        return self.evoked.data[:, self.samples]

    @property
    def data(self) -> np.ndarray:
        """The whitened data in the window, shape (n_rows, n_times)."""
        return self.whiten_samples(self.samples)

    def whiten_samples(self, samples: np.ndarray) -> np.ndarray:
        """Return the whitened data at these sample indices, shape (n_rows, n_samples)."""
        return self.whitener.matrix @ self.evoked.data[:, samples]

    def make_estimate(self, values: np.ndarray) -> AnySourceEstimate:
        """Wrap one value or vector per location and sample in an MNE source estimate."""
        return self.space.make_estimate(values, self.times[0], 1 / self.evoked.info["sfreq"])

    def make_vector_estimate(self, vectors: np.ndarray, pick_ori: str | None) -> AnySourceEstimate:
        """Reduce head-frame vectors according to ``pick_ori``, and wrap them."""
        return self.make_estimate(self.space.pick_orientation(vectors, pick_ori))


def emit_warning(warning: Warning) -> None:
    """Emit a warning, attributed to the first caller outside this package."""
    warnings.warn(warning, skip_file_prefixes=(str(Path(__file__).parents[1]),))


def _get_noise_samples(
    inst: EvokedOrEpochs, evoked: mne.Evoked, window: np.ndarray
) -> NoiseSamples:
    """Return the single-trial residuals of epochs, or the baseline of an average."""
    first, last = evoked.times[window[[0, -1]]]
    if isinstance(inst, mne.BaseEpochs):
        return compute_trial_residuals([inst], evoked.info, min(first, 0), last)
    scaled = np.sqrt(evoked.nave) * evoked.data
    return NoiseSamples(
        evoked.info, [], scaled[:, get_baseline_indices(evoked, first, last)], scaled
    )


def _whiten_problem(
    evoked: mne.Evoked,
    samples: np.ndarray,
    forward: mne.Forward,
    noise_cov: mne.Covariance,
    noise: NoiseSamples,
    loose: Loose,
    rank: Rank,
    joint_noise: bool,
) -> WhitenedProblem:
    space, whitener = run_concurrently(
        lambda: SolutionSpace.from_forward(forward, loose),
        lambda: make_whitener(
            evoked.info, noise_cov, evoked.nave, rank, noise.rank_samples, joint=joint_noise
        ),
    )
    whitened = WhitenedForward.from_forward(forward, evoked.info, whitener, space)
    return WhitenedProblem(whitened, evoked, samples)


def _make_checked_problem(
    inst: EvokedOrEpochs,
    evoked: mne.Evoked,
    samples: np.ndarray,
    forward: mne.Forward,
    noise_cov: mne.Covariance,
    loose: Loose,
    rank: Rank,
    check_channels: bool,
) -> WhitenedProblem:
    """Whiten the problem without its faulty channels, and correct it by the whitening check."""
    whiten = partial(
        _whiten_problem, evoked, samples, forward, loose=loose, rank=rank, joint_noise=False
    )
    baseline = get_baseline_indices(evoked, *evoked.times[samples[[0, -1]]])
    noise = _get_noise_samples(inst, evoked, samples)
    problem = whiten(noise_cov, noise)
    detector = FaultDetector(evoked, problem.whitener, problem.gain, noise_cov)
    if check_channels and (faults := detector.find_faulty_channels(baseline, samples)):
        listing = format_names([f"{name} ({fault})" for name, fault in faults.items()])
        emit_warning(
            DataWarning(
                f"Channels that disagree with noise_cov and the other channels are left out: "
                f"{listing}; mark them as bad."
            )
        )
        evoked.drop_channels(list(faults))
        noise = _get_noise_samples(inst, evoked, samples)
        problem = whiten(noise_cov, noise)
        detector = FaultDetector(evoked, problem.whitener, problem.gain, noise_cov)

    has_trials = isinstance(inst, mne.BaseEpochs)
    check = check_whitener(noise_cov, problem.whitener, noise, evoked.nave, held_out=has_trials)
    level = check.factor
    if check.passed and not has_trials:
        level = detector.estimate_noise_level(baseline)
    remedy = (
        "The estimate is corrected for this; check the units, nave, the baseline correction, and "
        "that noise_cov has the same preprocessing as the data."
    )
    if check.suspect:
        emit_warning(NoiseWarning(f"{check.summary} {remedy}"))
    elif not (has_trials or 1 / SCALE_TOLERANCE <= level <= SCALE_TOLERANCE):
        emit_warning(
            NoiseWarning(
                f"The noise variance is {level:.3g} times that of noise_cov / nave, as if nave "
                f"were {evoked.nave / level:.3g} and not {evoked.nave:g}. {remedy}"
            )
        )
    if check.distorted:
        return whiten(check.noise_cov, noise)
    return replace(problem, noise_level=level)


def _iter_input_warnings(
    problem: WhitenedProblem, forward: mne.Forward, is_hbm: bool
) -> Iterator[Warning]:
    """Yield warnings about inconsistent inputs. They are not errors, as simulations may differ."""
    if mismatch := describe_sensor_mismatch(forward, problem.evoked.info):
        yield HeadModelWarning(mismatch)
    # The maps of the other methods keep their shape at any data amplitude.
    if is_hbm and 0 < (peak := np.abs(problem.data).max()) < MIN_WHITENED_AMPLITUDE:
        yield DataWarning(
            f"The data reach only {peak:.1g} times the noise standard deviation of noise_cov / "
            "nave, so sources will be missed; check that both are in volts and teslas."
        )


def make_problem(
    inst: EvokedOrEpochs,
    forward: mne.Forward,
    noise_cov: mne.Covariance | None,
    *,
    tmin: float | None,
    tmax: float | None,
    loose: Loose,
    rank: Rank,
    joint_noise: bool = False,
    check_channels: bool = True,
) -> WhitenedProblem:
    """Validate and whiten the inputs, without modifying them.

    ``joint_noise`` is for the HBM: it keeps the EEG-MEG cross-covariance, and skips the checks of
    the channels and the whitening, because the HBM calibrates the noise in each window. Without
    ``check_channels`` the channels do not depend on the fit of ``forward``, as a comparison needs.
    """
    check_type("evoked", inst, mne.Evoked | mne.BaseEpochs, "one mne.Evoked or mne.Epochs")
    check_type("forward", forward, mne.Forward, "the result of mne.read_forward_solution")
    if isinstance(inst, mne.BaseEpochs):
        check_has_trials(inst)
        evoked = inst.average(picks="all")
    else:
        evoked = inst.copy()
    if noise_cov is not None or isinstance(inst, mne.Evoked):
        expected = "an mne.Covariance, as from sensors.average_covariance, or epochs as the data"
        check_type("noise_cov", noise_cov, mne.Covariance, expected)
    if evoked.kind == "standard_error":
        raise ValueError("evoked is a standard error; pass the average.")
    if not 0 < evoked.nave < np.inf:
        raise ValueError(f"evoked.nave is {evoked.nave}; set it to the number of trials averaged.")
    samples = select_samples(evoked, tmin, tmax)
    names = select_common_channels(evoked.info, forward, noise_cov)
    if names != evoked.ch_names:
        evoked.pick(names, verbose="error")
    if np.iscomplexobj(evoked.data):
        raise ValueError("The data are complex; localise the real and imaginary parts separately.")
    if len(nonfinite := np.flatnonzero(~np.isfinite(evoked.data).all(axis=1))):
        raise ValueError(
            f"The data contain NaN or infinity in {len(nonfinite)} channel(s), first in "
            f"{names[nonfinite[0]]}; mark those channels as bad, or repair them."
        )
    drop_dead_meg_channels(evoked)
    drop_dead_channels(evoked, forward)
    if noise_cov is None:
        if dead := [name for name in names if name not in evoked.ch_names]:
            inst = inst.copy().load_data().drop_channels(dead)
        # This covariance includes the noise of a faulty channel, which is then down-weighted.
        noise_cov, check_channels = baseline_covariance(inst), False
    if message := check_units(evoked, forward, noise_cov):
        emit_warning(DataWarning(message))
    if joint_noise:
        noise = _get_noise_samples(inst, evoked, samples)
        problem = _whiten_problem(evoked, samples, forward, noise_cov, noise, loose, rank, True)
    else:
        problem = _make_checked_problem(
            inst, evoked, samples, forward, noise_cov, loose, rank, check_channels
        )
    if not any(block.any() for block in problem.gain):
        raise ValueError("The forward model is zero on these channels; recompute it.")
    for warning in _iter_input_warnings(problem, forward, joint_noise):
        emit_warning(warning)
    return problem
