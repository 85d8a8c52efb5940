"""Estimate the waveforms of a fit's sources in any averages, through their unit-gain filters."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import mne
import numpy as np

from ...sensors.noise.samples import get_baseline_indices
from ..problem import EvokedOrEpochs, WhitenedProblem
from ..waveforms.noise import (
    MIN_NOISE_VALUES,
    Average,
    make_passband_factor,
    make_residual_filters,
    measure_residual_factors,
    measure_trial_factor,
)
from ..waveforms.waveform import MODELED_NOISE_DOF, Waveform, WaveformModel
from .noise.head_error import compute_log_gain_std
from .noise.lead_field_basis import select_probes
from .noise.window_noise import WindowNoise
from .window_fit import WindowFit, get_strongest_fit

N_PROBES, N_LOCAL_LOCATIONS, N_MULTIPOLES = 100, 20, 8
# A waveform extends at most this many samples beyond each end of the fitted interval.
MAX_MARGIN = 5000
# The cosine between a source's filter and the model error of another source's field.
CROSSTALK_FRACTION = 0.15
# The sources' time courses count as collinear below this relative singular value.
COLLINEARITY_TOLERANCE = 0.02


def read_average(inst: EvokedOrEpochs, names: list[str]) -> Average:
    """Return the mean of ``inst`` on the channels ``names``, and its trials if it has any."""
    if isinstance(inst, mne.Evoked):
        if not 0 < inst.nave < np.inf:
            raise ValueError(
                f"evoked.nave is {inst.nave}; set it to the number of trials averaged."
            )
        average = Average(inst.get_data(names), inst.nave, None)
    else:  # Reading epochs from disk would drop the caller's bad ones in place.
        trials = (inst if inst.preload else inst.copy()).get_data(names, verbose="error")
        average = Average(trials.mean(axis=0), len(trials), trials)
    if not np.isfinite(average.mean).all():
        raise ValueError("The data contain NaN or infinity; repair or drop those trials.")
    return average


@dataclass(frozen=True, eq=False)
class WaveformEstimator:
    """The sources' positions and filters, (n_sources, n_filters, n_channels), in a fit."""

    problem: WhitenedProblem
    noise: WindowNoise
    positions: np.ndarray
    filters: np.ndarray
    seed: int

    @cached_property
    def mean_filters(self) -> np.ndarray:
        """The mean of each source's draws, shape (n_sources, n_channels)."""
        return self.filters.mean(axis=1, dtype=float)

    @cached_property
    def whitened_filters(self) -> np.ndarray:
        """The same for the problem's whitened rows."""
        whitener = self.problem.whitener
        return self.mean_filters @ whitener.unwhiten_data(np.eye(len(whitener.matrix)))

    def _get_local_gain(self, position: np.ndarray) -> np.ndarray:
        distances = np.linalg.norm(self.problem.space.positions - position, axis=1)
        return np.vstack(list(self.problem.gain[np.argsort(distances)[:N_LOCAL_LOCATIONS]]))

    def _make_residual_filters(self, patterns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return filters that pass none of the sources, and the factor that matches them to each.

        A source's fields are the dipoles near it, and the part of its measured pattern, a column
        of ``patterns``, that their quadrupoles explain as well.
        """
        gain, transform = self.problem.gain, self.noise.transform
        whitener, fields = transform @ self.problem.whitener.matrix, []
        for position, pattern in zip(self.positions, (whitener @ patterns).T, strict=True):
            local = self._get_local_gain(position) @ transform.T
            basis = np.linalg.svd(local, full_matrices=False).Vh[:N_MULTIPOLES]
            fields += [*basis[:3], basis @ pattern @ basis]
        probes = np.vstack(list(gain[select_probes(len(gain), N_PROBES)])) @ transform.T
        norms = np.linalg.norm(self.whitened_filters @ np.linalg.pinv(transform), axis=1)
        return make_residual_filters(probes, np.array(fields)) @ whitener, norms

    @classmethod
    def from_fits(
        cls,
        problem: WhitenedProblem,
        fits: Sequence[WindowFit],
        positions: Sequence,
        filters: Sequence,
        seed: int,
    ) -> WaveformEstimator:
        """Use the noise of the window of highest log likelihood."""
        if any(item is None for item in filters):
            raise ValueError("This posterior's file has no spatial filters; fit the data again.")
        return cls(
            problem, get_strongest_fit(fits).noise, np.array(positions), np.array(filters), seed
        )

    def _compute_log_gain_std(self, index: int, pattern: np.ndarray) -> float:
        contributions = self.mean_filters[index] * pattern
        is_eeg = np.equal(self.problem.evoked.get_channel_types(), "eeg")
        eeg, meg = np.abs([contributions[is_eeg].sum(), contributions[~is_eeg].sum()])
        if np.isnan(error := self.noise.model_error):  # calibrate=False has an exact forward model
            return 0.0
        # MEG reveals a wrong scale of EEG, as model error.
        limit = np.inf if is_eeg.all() else error
        return compute_log_gain_std(self.problem.space, eeg / max(eeg + meg, 1e-300), limit)

    def estimate_waveforms(
        self,
        averages: Sequence[Average],
        inst: EvokedOrEpochs,
        samples: np.ndarray,
        interference: np.ndarray | float = 0.0,
        *,
        max_margin: int = MAX_MARGIN,
        has_gain_error: bool = True,
    ) -> list[Waveform]:
        """Return each source's waveform in the mean of ``averages``, with its peak in ``samples``.

        ``inst`` gives their times, passband and baseline. ``interference`` is subtracted from the
        filters' outputs at ``samples``. All averages pass through the same filter, so that neither
        shrinkage nor the head model's error depends on the average.
        """
        span = slice(max(samples[0] - max_margin, 0), samples[-1] + max_margin + 1)
        times, indices = inst.times[span], np.arange(len(inst.times))[span]
        baseline = np.isin(indices, get_baseline_indices(inst, *inst.times[samples[[0, -1]]]))
        interval = slice(int(samples[0] - indices[0]), int(samples[-1] - indices[0]) + 1)
        averages = [item.crop_samples(span) for item in averages]
        counts = np.array([item.count for item in averages], float)
        means = np.array([item.mean for item in averages])
        estimates = self.mean_filters @ means
        estimates[..., interval] -= interference
        # The filter draws are applied to the sources' signal alone, so that they add no noise.
        data, courses = (
            np.hstack(np.sqrt(counts)[:, None, None] * item[..., interval])
            for item in (means, estimates)
        )
        patterns = data @ np.linalg.pinv(courses, COLLINEARITY_TOLERANCE)
        mixing = (self.filters - self.mean_filters[:, None]) @ patterns
        crosstalk = np.linalg.norm(self.problem.whitener.matrix @ patterns, axis=0)
        crosstalk *= CROSSTALK_FRACTION * np.nan_to_num(self.noise.model_error)
        residual_filters, norms = self._make_residual_filters(patterns)
        residuals = measure_residual_factors(averages, residual_filters)
        rng = np.random.default_rng(self.seed)
        passband = make_passband_factor(inst.info, len(times), rng)
        level = min(self.noise.level, 1) * self.problem.evoked.nave

        waveforms = []
        for index, course in enumerate(courses):
            factors, dofs, shared = [], [], norms[index] * residuals
            for item, estimate, rows in zip(averages, estimates[:, index], shared, strict=True):
                if item.trials is not None and item.has_trial_noise:
                    factors.append(measure_trial_factor(self.mean_filters[index] @ item.trials))
                    dofs.append(len(factors[-1]) - 1)
                    continue
                # The noise is at least the nominal one, and that in the waveform's own baseline.
                variances = np.sum(rows**2, axis=0)
                nominal = level * np.sum(self.whitened_filters[index] ** 2) / item.count
                deficit = nominal - variances.mean()
                if baseline.sum() >= MIN_NOISE_VALUES:
                    deficit = max(deficit, np.mean((estimate**2 - variances)[baseline]))
                factors.append(np.sqrt(deficit) * passband if deficit > 0 else passband[:0])
                dofs.append(MODELED_NOISE_DOF)
            slopes = courses @ course / max(course @ course, 1e-300)
            scales, leakage = 1 + mixing[index] @ slopes, mixing[index].copy()
            leakage[:, index] -= scales - 1
            stds = crosstalk * np.linalg.norm(self.whitened_filters[index])
            leakage += rng.normal(
                0, np.where(np.arange(len(stds)) == index, 0, stds), leakage.shape
            )
            model = WaveformModel(
                np.roll(estimates, -index, axis=1),
                tuple(factor.astype(np.float32) for factor in factors),
                np.array(dofs, float),
                shared.astype(np.float32),
                np.abs(scales),
                np.roll(leakage, -index, axis=1),
                has_gain_error * self._compute_log_gain_std(index, patterns[:, index]),
                int(rng.integers(2**63)),
            )
            weights = counts / counts.sum()
            waveforms.append(Waveform(times, interval.start, interval.stop, model, weights))
        return waveforms
