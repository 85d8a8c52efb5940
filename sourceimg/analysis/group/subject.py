"""One subject's sources in MNI space, without the gain: all that the population model reads."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from mne.transforms import apply_trans

from ...head.anatomy.subject import Anatomy
from ...inverse.hbm.posterior import Posterior
from ...inverse.waveforms.peaks import measure_peaks
from ..conditions.measures import AmplitudeMeasure
from ..conditions.result import ConditionsResult

N_DRAWS = 300
# The name of the only condition of a `Posterior`.
SINGLE_CONDITION = "response"


@dataclass(frozen=True, eq=False)
class SubjectSources:
    """The posterior summary of one subject's sources.

    Attributes
    ----------
    conditions, trial_counts : array, shape (n_conditions,)
    probabilities : array, shape (n_sources,)
    positions, covariances : array, shapes (n_sources, 3) and (n_sources, 3, 3)
        The moments of each position in MNI space, in metres.
    amplitudes, latencies : array, shape (n_sources, n_conditions, N_DRAWS)
        Draws that are paired between conditions, in A·m and in seconds.
    """

    conditions: np.ndarray
    trial_counts: np.ndarray
    probabilities: np.ndarray
    positions: np.ndarray
    covariances: np.ndarray
    amplitudes: np.ndarray
    latencies: np.ndarray

    @classmethod
    def from_fit(
        cls, fit: Posterior | ConditionsResult, anatomy: Anatomy, name: str = SINGLE_CONDITION
    ) -> SubjectSources:
        """Summarise a fit. ``name`` is that of the condition of a `Posterior`."""
        to_mni = anatomy.mri_to_mni @ np.linalg.inv(anatomy.mri_head_t["trans"])
        counts, (amplitudes, latencies) = measure_fit(fit, name)
        covariances = []
        for source in fit.sources:
            offsets = apply_trans(to_mni, source.locations - source.pos, move=False)
            covariances.append(offsets.T * source.mass @ offsets)
        return cls(
            np.array(list(counts)),
            np.array(list(counts.values()), float),
            np.array([source.probability for source in fit.sources]),
            apply_trans(to_mni, np.reshape([source.pos for source in fit.sources], (-1, 3))),
            np.reshape(covariances, (-1, 3, 3)),
            _thin_draws(amplitudes),
            _thin_draws(latencies),
        )

    def select_conditions(self, conditions: list[str]) -> SubjectSources:
        """Return the summary of ``conditions``, in that order."""
        indices = [self.conditions.tolist().index(name) for name in conditions]
        measures = self.amplitudes[:, indices], self.latencies[:, indices]
        sources = self.probabilities, self.positions, self.covariances
        return SubjectSources(np.array(conditions), self.trial_counts[indices], *sources, *measures)

    def save(self, path: Path) -> None:
        """Write an ``.npz`` file, for the cache."""
        np.savez(path, **vars(self))

    @classmethod
    def read(cls, path: Path) -> SubjectSources:
        """Read the file of `save`."""
        with np.load(path) as arrays:
            return cls(**arrays)


def measure_fit(
    fit: Posterior | ConditionsResult, name: str
) -> tuple[dict[str, float], np.ndarray]:
    """Return the trial counts and `ConditionsResult.measure_draws`; a posterior's is ``name``."""
    if isinstance(fit, ConditionsResult):
        return fit.trial_counts, fit.measure_draws
    values = np.zeros((2, len(fit.sources), 1, N_DRAWS))
    for index, source in enumerate(fit.sources):
        draws = np.resize(source.moment_draws, (N_DRAWS, len(source.times)))
        measure = AmplitudeMeasure.from_moments(source.moment[None], draws.var(axis=0)[None])
        if source.waveform is None:
            latencies = measure_peaks(source.times, draws, slice(None))[1]
        else:
            latencies = source.waveform._draw_peaks(N_DRAWS)[1]
        values[:, index, 0] = measure.compute_amplitudes(draws), latencies
    return {name: fit.evoked.nave}, values


def _thin_draws(draws: np.ndarray) -> np.ndarray:
    """Return `N_DRAWS` of the draws along the last axis, shifted to the mean of all."""
    thinned = draws[..., :N_DRAWS]
    return thinned + (draws.mean(axis=-1) - thinned.mean(axis=-1))[..., None]
