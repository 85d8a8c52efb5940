"""Validation and correction of a noise covariance on held-out noise.

Two errors are common. The scale is wrong: the covariance is from an empty room, or ``nave`` is
wrong. Or its smallest eigenvalues are too small, from too few samples or different cleaning;
whitening then amplifies the noise along them and the estimate saturates. The noise is therefore
fitted as a multiple of the covariance plus white noise, separately for MEG and EEG.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import mne
import numpy as np

from .samples import NoiseSamples
from .whitening import Whitener, compute_type_variances, get_covariance_matrix

# The tolerated variance ratio, both for the scale and for the fit gained by adding white noise.
TOLERANCE = 2.0
# A larger scale error indicates a wrong unit, nave or file, not drift or overfitting.
MAX_PLAUSIBLE_FACTOR = 100.0
# The check is skipped with fewer independent samples.
MIN_EFFECTIVE_SAMPLES = 8
# A smaller whitened variance indicates zero padding or a noise-free simulation.
MIN_VARIANCE = 1e-3
# A covariance from fewer independent samples per channel may be overfitted.
MIN_SAMPLES_PER_CHANNEL = 3
# Candidate white-noise variances, relative to each sensor type's mean variance.
NOISE_FLOORS = np.append(0, np.logspace(-8, 2, 61))

# For each modality, shape (2, n_directions): the whitened variance of real and of white noise.
Spectra = dict[str, np.ndarray]


@dataclass(frozen=True, eq=False)
class WhiteningCheck:
    """The outcome of a whitening check.

    Attributes
    ----------
    noise_cov : mne.Covariance
        The covariance to use: the given one if it passed, or else the corrected one.
    given : mne.Covariance
        The covariance that was checked.
    passed : bool
        Also true if there was too little noise to check on; ``levels`` is then empty.
    distorted : bool
        Whether it failed by more than one overall factor, which would move sources.
    factor : float
        That overall factor in variance, or 1 if it passed.
    levels : dict
        The variance of the whitened noise of ``"meg"`` and ``"eeg"``, ideally 1.
    distortions : dict
        How many times less variance, at equal determinant, is left once white noise is added to
        the covariance; ideally 1.
    ranks : dict
        The number of whitened directions.
    """

    noise_cov: mne.Covariance
    given: mne.Covariance
    passed: bool
    distorted: bool
    factor: float
    levels: dict[str, float]
    distortions: dict[str, float]
    ranks: dict[str, int]

    @property
    def suspect(self) -> bool:
        """Whether the failure is severe enough to indicate wrong inputs."""
        return self.distorted or not 1 / MAX_PLAUSIBLE_FACTOR < self.factor < MAX_PLAUSIBLE_FACTOR

    @property
    def summary(self) -> str:
        """A text description of the result."""
        if not self.levels:
            return "The data hold too little noise to check the whitening on."
        levels = " and ".join(f"{v:.3g} ({name.upper()})" for name, v in self.levels.items())
        text = f"The whitening check {'passed' if self.passed else 'failed'}: the whitened noise "
        text += f"has a variance of {levels}, where 1 is ideal."
        if weak := [name.upper() for name, v in self.distortions.items() if v > TOLERANCE]:
            text += f" The covariance's weakest {' and '.join(weak)} directions are far too weak."
        return text

    def __repr__(self) -> str:
        ranks = ", ".join(f"{name.upper()} {rank}" for name, rank in self.ranks.items())
        return f"<WhiteningCheck | rank {ranks}. {self.summary}>"


def _split_by_modality(whitener: Whitener) -> dict[str, np.ndarray]:
    ends = np.cumsum(list(whitener.ranks.values()))
    return dict(zip(whitener.ranks, np.split(whitener.matrix, ends[:-1]), strict=True))


def _compute_white_variances(noise_cov: mne.Covariance, info: mne.Info) -> np.ndarray:
    covariance = get_covariance_matrix(noise_cov, info.ch_names)
    return compute_type_variances(np.diag(covariance), np.array(info.get_channel_types()))


def compute_whitened_spectra(
    noise_cov: mne.Covariance, whitener: Whitener, noise: NoiseSamples, nave: float
) -> Spectra:
    """Return the noise variance along each row of `whitener`, which must not be joint."""
    white = _compute_white_variances(noise_cov, noise.info)
    spectra = {}
    for modality, rows in _split_by_modality(whitener).items():
        observed = np.mean((rows @ noise.values) ** 2, axis=1)
        spectra[modality] = np.array([observed, rows**2 @ white]) / nave
    return spectra


def _fit_noise_floor(observed: np.ndarray, white: np.ndarray) -> tuple[float, float, float]:
    """Fit ``observed ≈ scale · (1 + floor · white)``; return scale, floor and the distortion."""
    shapes = 1 + np.outer(NOISE_FLOORS, white)
    scales = np.mean(observed / shapes, axis=1)
    loss = np.log(scales) + np.mean(np.log(shapes), axis=1)
    best = loss.argmin()
    return scales[best], NOISE_FLOORS[best], float(np.exp(loss[0] - loss[best]))


def _correct_covariance(
    noise_cov: mne.Covariance,
    whitener: Whitener,
    info: mne.Info,
    corrections: dict[str, tuple[float, float]],
) -> mne.Covariance:
    """Scale each modality and add its floor of white noise, within the span that is whitened."""
    covariance = get_covariance_matrix(noise_cov, info.ch_names)
    white = _compute_white_variances(noise_cov, info)
    is_eeg = np.equal(info.get_channel_types(), "eeg")
    deviations, floors = np.ones(len(white)), np.zeros_like(covariance)
    for modality, (scale, floor) in corrections.items():
        mask = is_eeg == (modality == "eeg")
        deviations[mask] = np.sqrt(scale)
        root = np.sqrt(white[mask])
        span = np.linalg.qr((_split_by_modality(whitener)[modality][:, mask] * root).T).Q
        floors[np.ix_(mask, mask)] = floor * np.outer(root, root) * (span @ span.T)
    matrix = (covariance + floors) * np.outer(deviations, deviations)
    return mne.Covariance(
        np.diag(matrix) if noise_cov["diag"] else matrix,
        info.ch_names,
        noise_cov["bads"],
        noise_cov["projs"],
        noise_cov.nfree,
    )


def count_effective_samples(n_samples: float, info: mne.Info) -> float:
    """Return the number of independent samples, given the low-pass in `info`."""
    return n_samples * min(2 * info["lowpass"] / info["sfreq"], 1)


def has_few_samples(noise_cov: mne.Covariance, whitener: Whitener, info: mne.Info) -> bool:
    """Return whether `noise_cov` is a full matrix from so few samples that it may be overfitted."""
    min_count = MIN_SAMPLES_PER_CHANNEL * max(whitener.ranks.values())
    return not noise_cov["diag"] and count_effective_samples(noise_cov.nfree, info) < min_count


def _remove_signal_subspace(noise_cov: mne.Covariance, noise: NoiseSamples) -> NoiseSamples:
    """Return all samples of an average without its leading components, which may be signal."""
    root = np.sqrt(_compute_white_variances(noise_cov, noise.info))
    data = noise.rank_samples / root[:, None]
    n_removed = int(min(count_effective_samples(data.shape[1], noise.info), len(data)) / 4) + 1
    strongest = np.linalg.eigh(data @ data.T)[1][:, -n_removed:]
    return replace(noise, values=root[:, None] * (data - strongest @ (strongest.T @ data)))


def check_whitener(
    noise_cov: mne.Covariance,
    whitener: Whitener,
    noise: NoiseSamples,
    nave: float,
    *,
    held_out: bool,
    folds: Sequence[Spectra] = (),
) -> WhiteningCheck:
    """Check a covariance on samples of noise.

    Parameters
    ----------
    noise_cov : mne.Covariance
    whitener : Whitener
        Of ``noise_cov / nave``, with MEG and EEG kept apart.
    noise : NoiseSamples
    nave : float
    held_out : bool
        Whether `noise` was held out from the fit of `noise_cov`. If not, its whitened variance is
        biased low, and only an excess counts.
    folds : list of dict
        Spectra from a cross-validation, evaluated instead of `noise`.
    """
    check = _evaluate_whitener(noise_cov, whitener, noise, nave, held_out, folds)
    may_overfit = has_few_samples(noise_cov, whitener, noise.info)
    if may_overfit and check.levels and not (held_out or check.distorted):
        # An overfitted covariance whitens its training baseline but no other samples.
        residual = _remove_signal_subspace(noise_cov, noise)
        residual_check = _evaluate_whitener(noise_cov, whitener, residual, nave, False, ())
        if residual_check.distorted and max(residual_check.distortions.values()) > TOLERANCE:
            return residual_check
    return check


def _evaluate_whitener(
    noise_cov: mne.Covariance,
    whitener: Whitener,
    noise: NoiseSamples,
    nave: float,
    held_out: bool,
    folds: Sequence[Spectra],
) -> WhiteningCheck:
    info = noise.info
    if not folds and count_effective_samples(noise.values.shape[1], info) >= MIN_EFFECTIVE_SAMPLES:
        folds = [compute_whitened_spectra(noise_cov, whitener, noise, nave)]
    levels, distortions, corrections = {}, {}, {}
    for modality in whitener.ranks if folds else ():
        observed, white = np.hstack([fold[modality] for fold in folds])
        if observed.mean() > MIN_VARIANCE:
            levels[modality] = variance = float(observed.mean())
            scale, floor, distortions[modality] = _fit_noise_floor(observed, white)
            if distortions[modality] <= TOLERANCE or not (held_out or variance > TOLERANCE):
                scale, floor = variance, 0.0
            applied_scale = scale if held_out else max(scale, 1.0)
            corrections[modality] = applied_scale, floor * scale / applied_scale
    scales, floors = np.transpose([*corrections.values()] or [(1.0, 0.0)])
    passed = not floors.any() and np.abs(np.log(scales)).max() <= np.log(TOLERANCE)
    distorted = floors.any() or scales.max() > TOLERANCE**2 * scales.min()
    weights = [whitener.ranks[modality] for modality in corrections]
    return WhiteningCheck(
        noise_cov if passed else _correct_covariance(noise_cov, whitener, info, corrections),
        noise_cov,
        bool(passed),
        bool(distorted),
        1.0 if passed else float(np.average(scales, weights=weights)),
        levels,
        distortions,
        whitener.ranks,
    )
