"""Simulate one single-sample case, and score each inverse method on it (thesis 5.4.4)."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace

import mne
import numpy as np
from scipy.spatial.distance import cdist

from ..._utils.warnings import ConvergenceWarning
from ...inverse.hbm.fit import fit_hbm
from ...inverse.problem import WhitenedProblem, make_problem
from ...inverse.registry import get_method
from ..simulation.noise import GaussianNoise
from ..simulation.sources import TrueSource
from ..source_errors import Amplitudes, depth_bias, dipole_localization_error, earth_movers_distance
from .setup import StudySetup

SNR = 20.0
WEIGHTINGS = {"WMNE-l2": "l2", "WMNE-l2-reg": "l2-reg", "WMNE-linf-reg": "linf-reg"}
# For each table row: the method's name in the registry, and its options.
CLASSICAL_METHODS: dict[str, tuple[str, dict[str, str]]] = {
    "MNE": ("mne", {}),
    **{label: ("wmne", {"weighting": weighting}) for label, weighting in WEIGHTINGS.items()},
    "sLORETA": ("sloreta", {}),
    "block-l1": ("block-l1", {"weighting": "l2"}),
    "dipole scan": ("dipole-scan", {}),
}
HBM_METHODS = ("HBM-CM", "HBM-NM", "HBM-MAP", "HBM sources")
# An oracle that uses the true positions: the lower bound for any estimate on the grid.
NEAREST_LOCATION = "nearest location"
METHODS = (*CLASSICAL_METHODS, *HBM_METHODS, NEAREST_LOCATION)
SENSITIVITY_METHODS = ("WMNE-l2-reg", "sLORETA", *HBM_METHODS[:2], "HBM sources", NEAREST_LOCATION)

# For each method: "dle" and "emd" in mm; "too_deep", "empty" and "unconverged" from 0 to 1.
Scores = dict[str, dict[str, float]]


@dataclass(frozen=True, eq=False)
class Case:
    """True sources, their noisy data, and the noise covariance passed to the methods."""

    sources: Sequence[TrueSource]
    evoked: mne.Evoked
    noise_cov: mne.Covariance

    @classmethod
    def from_arrays(
        cls, sources: Sequence[TrueSource], info: mne.Info, data: np.ndarray, noise: np.ndarray
    ) -> Case:
        """Create a case from one sample per channel and a noise covariance matrix."""
        noise_cov = mne.Covariance(noise, info.ch_names, [], [], nfree=10**6, verbose="error")
        return cls(sources, mne.EvokedArray(data[:, None], info, verbose="error"), noise_cov)

    def pick(self, names: list[str]) -> Case:
        """Return the case restricted to the channels ``names``."""
        return replace(self, evoked=self.evoked.copy().pick(names))


def apply_average_reference(field: np.ndarray, info: mne.Info) -> np.ndarray:
    """Return ``field`` with its EEG channels re-referenced to the common average."""
    is_eeg = np.equal(info.get_channel_types(), "eeg")
    return field - is_eeg * field[is_eeg].sum() / max(is_eeg.sum(), 1)


def sum_fields(sources: Sequence[TrueSource], info: mne.Info) -> np.ndarray:
    """Return the sum of the sources' topographies, with EEG in the average reference."""
    field = np.sum([source.pick_field(info.ch_names) for source in sources], axis=0)
    return apply_average_reference(field, info)


def compute_type_rms(values: np.ndarray, info: mne.Info) -> np.ndarray:
    """Return, for each channel, the root mean square over the channels of its type."""
    _, kinds = np.unique(info.get_channel_types(), return_inverse=True)
    return np.sqrt(np.bincount(kinds, values**2) / np.bincount(kinds))[kinds]


def compute_noise_std(field: np.ndarray, info: mne.Info) -> np.ndarray:
    """Return each channel's noise standard deviation at the thesis's SNR."""
    return compute_type_rms(field, info) / SNR


def make_noisy_case(
    setup: StudySetup, sources: Sequence[TrueSource], rng: np.random.Generator
) -> Case:
    """Add i.i.d. noise to the field of given sources."""
    field = sum_fields(sources, setup.info)
    noise = GaussianNoise.white(compute_noise_std(field, setup.info))
    data = field + noise.draw(1, 1, setup.info["sfreq"], rng).ravel()
    return Case.from_arrays(sources, setup.info, data, noise.covariance)


def simulate_case(setup: StudySetup, n_sources: int, rng: np.random.Generator) -> Case:
    """Draw dipoles of 100 nAm from the pool, with no minimum distance, and add noise."""
    return make_noisy_case(setup, setup.pool.dipoles(n_sources, rng), rng)


def _apply_classical_method(problem: WhitenedProblem, label: str) -> np.ndarray:
    """Return the amplitudes that `sourceimg.localize` computes, reusing one whitened problem."""
    name, options = CLASSICAL_METHODS[label]
    method = get_method(name)
    result = method.solve(problem, method.validate_options(options))
    if name == "dipole-scan":
        assert result.values is not None
        return 1.0 * (result.values[:, 0] == result.values.max())
    assert result.vectors is not None
    if name == "sloreta":
        # The thesis measures the statistic (5.8), which is the square of what MNE shows.
        return np.sum(result.vectors**2, axis=(1, 2))
    return np.linalg.norm(result.vectors, axis=(1, 2))


def estimate_sources(
    setup: StudySetup, case: Case, methods: Sequence[str], rng: np.random.Generator
) -> tuple[dict[str, Amplitudes], bool]:
    """Return each method's estimate under its defaults, and whether the HBM's chains converged."""
    arguments, estimates, converged = (case.evoked, setup.forward, case.noise_cov), {}, True
    if classical := [method for method in methods if method in CLASSICAL_METHODS]:
        problem = make_problem(*arguments, tmin=None, tmax=None, loose=setup.loose, rank=None)
        for method in classical:
            values = _apply_classical_method(problem, method)
            estimates[method] = Amplitudes(problem.space.positions, values)
    if bayesian := [method for method in methods if method in HBM_METHODS]:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)  # returned as `converged`
            posterior = fit_hbm(*arguments, loose=setup.loose, rng=rng, n_jobs=1)
        converged = posterior.diagnostics.converged
        results = posterior.cm, posterior.nm, posterior.map, lambda: posterior.sources
        for method in bayesian:
            estimates[method] = Amplitudes.of(results[HBM_METHODS.index(method)](), setup.forward)
    positions = setup.forward["source_rr"]
    nearest = cdist([source.pos for source in case.sources], positions).argmin(axis=1)
    estimates[NEAREST_LOCATION] = Amplitudes.of(positions[nearest])
    return {method: estimates[method] for method in methods}, converged


def compute_errors(
    setup: StudySetup, estimate: Amplitudes, sources: Sequence[TrueSource]
) -> dict[str, float]:
    """Return the error metrics. An all-zero estimate is scored as uniform over the locations."""
    peaks, is_empty = estimate.peak[None], not estimate.values.any()
    if is_empty:
        estimate = Amplitudes.of(peaks := setup.forward["source_rr"])
    distance = earth_movers_distance(estimate, sources)
    errors = {"emd": 1e3 * distance, "empty": float(is_empty)}
    if len(sources) > 1:
        return errors
    true = np.broadcast_to(sources[0].pos, peaks.shape)
    return errors | {
        "dle": 1e3 * (distance if is_empty else dipole_localization_error(estimate, sources)),
        "too_deep": depth_bias(peaks, true, setup.depth_reference),
    }


def score_methods(
    setup: StudySetup, case: Case, methods: Sequence[str], rng: np.random.Generator
) -> Scores:
    """Run ``methods`` on ``case``, and return the error metrics of each."""
    estimates, converged = estimate_sources(setup, case, methods, rng)
    return {
        method: compute_errors(setup, amplitudes, case.sources)
        | {"unconverged": float(method in HBM_METHODS and not converged)}
        for method, amplitudes in estimates.items()
    }
