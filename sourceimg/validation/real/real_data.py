"""The ``real-data`` scenario: default fits of recordings with a known answer, beside MNE's."""

from dataclasses import dataclass

import mne
import numpy as np
from scipy.spatial import KDTree

from ...bayes.hbm.modes import HIGH_PROBABILITY
from ...datasets.manifest import fetch_dataset
from ...head.anatomy.subject import Anatomy
from ...head.bem.forward import bem_forward, template_forward
from ...inverse.hbm.fit import fit_hbm
from ...inverse.hbm.oscillations.fit import fit_oscillations
from ...inverse.hbm.posterior import Posterior
from ...pipeline.engine.progress import log_step
from ..outcome import Outcome
from ..source_errors import Amplitudes
from . import recordings
from .mne_solvers import BEM_ICO, run_mne_solvers

# The largest accepted distances from the known answers, in mm.
SEP_TOLERANCE, N100_TOLERANCE, RESECTION_TOLERANCE = 20, 15, 10
P30_WINDOW, N20_WINDOW, N100_WINDOW = (0.027, 0.032), (0.018, 0.020), (0.08, 0.11)
SPIKE_WINDOW = (-0.016, 0.0)  # the rising phase, from half of the peak's amplitude
SEIZURE_BAND = (2, 15)
# The seizure has no baseline, so MNE's solvers get white noise at apply_inverse's default SNR.
SEIZURE_SNR = 3
DISTANCE_TABLE = "Distance of the strongest source from the known answer, in mm"


@dataclass(frozen=True)
class KnownAnswer:
    """The ``positions`` (MNI mm) of the source of ``name``, and the anatomy of its fit."""

    name: str
    positions: np.ndarray
    anatomy: Anatomy

    def compute_distances(self, points: np.ndarray) -> np.ndarray:
        """Return the distance in mm from each head-frame point to the nearest position."""
        return KDTree(self.positions).query(self.anatomy.to_mni(points))[0]

    def is_ipsilateral(self, points: np.ndarray) -> np.ndarray:
        """Return whether each head-frame point lies in the hemisphere of the answer."""
        return np.asarray(self.anatomy.to_mni(points))[:, 0] * self.positions[:, 0].mean() > 0

    def compute_peak_distance(self, estimate: Amplitudes, is_bilateral: bool) -> float | None:
        """Return the distance of the peak, within the answer's hemisphere if ``is_bilateral``."""
        values = estimate.values * (self.is_ipsilateral(estimate.positions) | (not is_bilateral))
        if not values.any():
            return None
        return float(self.compute_distances(estimate.positions[values.argmax()])[0])


def _get_sources(posterior: Posterior, min_probability: float = 0) -> Amplitudes:
    """Return the sources above ``min_probability``, with the energy by which they are ranked."""
    sources = [source for source in posterior.sources if source.probability > min_probability]
    positions = np.reshape([source.pos for source in sources], (-1, 3))
    return Amplitudes(positions, np.array([source.energy for source in sources]))


def _add_results(
    outcome: Outcome,
    answer: KnownAnswer,
    posterior: Posterior,
    estimates: dict[str, Amplitudes],
    is_bilateral: bool = False,
) -> float | None:
    """Tabulate the distances and the sources, and return the distance of the strongest source."""
    distances = {
        solver: answer.compute_peak_distance(estimate, is_bilateral)
        for solver, estimate in ({"sourceimg": _get_sources(posterior)} | estimates).items()
    }
    outcome.add_row(DISTANCE_TABLE, {"recording": answer.name} | distances)
    for source in posterior.sources:
        if not is_bilateral or answer.is_ipsilateral(source.pos)[0]:
            x, y, z = np.ravel(np.asarray(answer.anatomy.to_mni(source.pos)))
            outcome.add_row(
                "The posterior's sources, strongest first",
                {"recording": answer.name, "probability": source.probability}
                | {"MNI mm": f"{x:.0f}, {y:.0f}, {z:.0f}"}
                | {"distance mm": answer.compute_distances(source.pos)[0]},
            )
    outcome.add_check(f"{answer.name}: converged", posterior.diagnostics.converged, at_least=1)
    return distances["sourceimg"]


def _check_nearest_source(
    outcome: Outcome,
    answer: KnownAnswer,
    posterior: Posterior,
    probability: float,
    tolerance: float,
) -> None:
    distances = answer.compute_distances(_get_sources(posterior, probability).positions)
    name = f"{answer.name}: mm to the nearest source above {probability}"
    outcome.add_check(name, distances.min(initial=np.inf), at_most=tolerance)


def _check_hemisphere(outcome: Outcome, answer: KnownAnswer, posterior: Posterior) -> None:
    count = np.sum(~answer.is_ipsilateral(_get_sources(posterior, HIGH_PROBABILITY).positions))
    name = f"{answer.name}: contralateral sources above {HIGH_PROBABILITY}"
    outcome.add_check(name, float(count), at_most=0)


def _fit_window(
    outcome: Outcome,
    inputs: tuple[mne.Evoked, mne.Forward, mne.Covariance],
    anatomy: Anatomy,
    window: tuple[float, float],
) -> tuple[Posterior, dict[str, Amplitudes]]:
    (evoked, forward, noise_cov), (tmin, tmax) = inputs, window
    posterior = fit_hbm(*inputs, tmin=tmin, tmax=tmax, **outcome.settings.sampling_options)
    return posterior, run_mne_solvers(evoked.copy().crop(tmin, tmax), forward, noise_cov, anatomy)


def _evaluate_sep(outcome: Outcome) -> None:
    evoked, noise_cov = recordings.load_sep()
    forward = template_forward(evoked.info)
    anatomy = Anatomy.of(forward)
    for window in (P30_WINDOW, N20_WINDOW) if outcome.settings.full else (P30_WINDOW,):
        name = f"SEP, {1e3 * window[0]:g}-{1e3 * window[1]:g} ms"
        answer = KnownAnswer(name, recordings.HAND_AREA, anatomy)
        posterior, estimates = _fit_window(outcome, (evoked, forward, noise_cov), anatomy, window)
        distance = _add_results(outcome, answer, posterior, estimates)
        if window == P30_WINDOW:
            probability = posterior.sources[0].probability if posterior.sources else None
            outcome.add_check(f"{name}: mm to the first source", distance, at_most=SEP_TOLERANCE)
            outcome.add_check(f"{name}: its probability", probability, at_least=HIGH_PROBABILITY)
        else:  # subcortical activity overlaps the N20, and may rank first
            _check_nearest_source(outcome, answer, posterior, 0.5, SEP_TOLERANCE)
        _check_hemisphere(outcome, answer, posterior)


def _evaluate_n100(outcome: Outcome) -> None:
    directory = fetch_dataset("mne_sample")
    meg_directory, subject = directory / "MEG" / "sample", ("sample", directory / "subjects")
    evoked = recordings.read_sample_epochs(meg_directory, [1, 2]).average()
    noise_cov = mne.read_cov(meg_directory / "sample_audvis-cov.fif")
    trans = meg_directory / "sample_audvis_trunc-trans.fif"
    forward = bem_forward(evoked.info, *subject, trans=trans, ico=BEM_ICO, spacing=0.007)
    anatomy = Anatomy.of(forward, *subject)
    posterior, estimates = _fit_window(outcome, (evoked, forward, noise_cov), anatomy, N100_WINDOW)
    for side, position in zip(("left", "right"), recordings.N100_DIPOLES, strict=True):
        answer = KnownAnswer(f"N100, {side}", position[None], anatomy)
        _add_results(outcome, answer, posterior, estimates, is_bilateral=True)
        _check_nearest_source(outcome, answer, posterior, HIGH_PROBABILITY, N100_TOLERANCE)
    outcome.notes.append(
        "The N100's answers are MNE's dipole fits to each half of the helmet. Its rows give the "
        "peak within each hemisphere; the single dipole that is fitted here lies in only one."
    )


def _evaluate_spike(outcome: Outcome) -> None:
    evoked, noise_cov = recordings.load_spike()
    forward = template_forward(evoked.info)
    inputs = evoked, forward, noise_cov
    answer = KnownAnswer("spike", recordings.load_resection("spike"), Anatomy.of(forward))
    posterior, estimates = _fit_window(outcome, inputs, answer.anatomy, SPIKE_WINDOW)
    distance = _add_results(outcome, answer, posterior, estimates)
    outcome.add_check("spike: mm to the first source", distance, at_most=RESECTION_TOLERANCE)
    is_near = answer.compute_distances(posterior.space.positions) <= RESECTION_TOLERANCE
    outcome.add_check(
        f"spike: fraction of the first source's extent within {RESECTION_TOLERANCE} mm",
        np.average(is_near, weights=posterior.extent().data[:, 0]) if posterior.sources else None,
        at_least=0.5,
    )


def _evaluate_seizure(outcome: Outcome) -> None:
    raw = recordings.load_seizure()
    forward = template_forward(raw.info)
    answer = KnownAnswer("seizure", recordings.load_resection("seizure"), Anatomy.of(forward))
    posterior = fit_oscillations(raw, forward, *SEIZURE_BAND, **outcome.settings.sampling_options)
    band = mne.EvokedArray(raw.filter(*SEIZURE_BAND).get_data(), raw.info)
    noise_cov = mne.make_ad_hoc_cov(raw.info, {"eeg": band.data.std() / SEIZURE_SNR})
    estimates = run_mne_solvers(band, forward, noise_cov, answer.anatomy)
    distance = _add_results(outcome, answer, posterior, estimates)
    outcome.add_check("seizure: mm to the first source", distance, at_most=RESECTION_TOLERANCE)
    _check_hemisphere(outcome, answer, posterior)


def run(outcome: Outcome) -> None:
    """Localize the SEP's P30 and, in the full form, its N20, the N100, a spike and a seizure."""
    evaluations = {"SEP": _evaluate_sep}
    if outcome.settings.full:
        evaluations |= {
            "N100": _evaluate_n100,
            "Spike": _evaluate_spike,
            "Seizure": _evaluate_seizure,
        }
    for name, evaluate_recording in evaluations.items():
        with log_step(name), mne.use_log_level("error"):
            evaluate_recording(outcome)
