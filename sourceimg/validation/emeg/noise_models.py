"""The ``noise-models`` scenario: inversion with a misspecified noise covariance (5.4.5)."""

from functools import lru_cache
from pathlib import Path

import mne
import numpy as np

from ...datasets.manifest import read_packaged_manifest
from ...pipeline.engine.cache import CacheEntry, Step
from ...pipeline.engine.hashing import FileHashes
from ...sensors.file_readers import read_covariance
from ..outcome import Outcome, ScenarioSettings
from ..simulation.noise import GaussianNoise
from .batches import CaseSeries, open_scheduler, prepare_head, read_setup, run_series, run_steps
from .cases import (
    SENSITIVITY_METHODS,
    Case,
    Scores,
    compute_noise_std,
    compute_type_rms,
    score_methods,
    sum_fields,
)
from .results import StudyResults
from .setup import StudySetup
from .thesis_tables import NOISE_PAIRS, format_noise_condition

QUICK_CASE_COUNT, FULL_CASE_COUNT = 6, 1000
ORIGINS = ("empty room", "pre-stimulus")
BASELINE_PAIR = NOISE_PAIRS[0]
# Whitening by this model amplifies the true noise. All methods fail in the thesis too.
UNCHECKED_PAIR = ("full", "permuted")


def make_noise_models(
    measured: np.ndarray, info: mne.Info, rng: np.random.Generator
) -> dict[str, GaussianNoise]:
    """Return the four models of (5.9) and (5.10), each with a mean variance of one."""
    scale = compute_type_rms(np.sqrt(np.diag(measured)), info)
    variances, vectors = np.linalg.eigh(measured / np.outer(scale, scale))
    roots = np.sqrt(np.maximum(variances, 0))
    permuted = rng.permutation(vectors, axis=1)
    # Symmetric roots make the models' draws from one seed maximally correlated.
    return {
        "i.i.d.": GaussianNoise.white(np.ones(len(roots))),
        "diagonal": GaussianNoise.white(np.sqrt(np.diag(measured)) / scale),
        "full": GaussianNoise(vectors * roots @ vectors.T),
        "permuted": GaussianNoise(permuted * roots @ permuted.T),
    }


def _write_covariances(
    directory: Path, n_jobs: int, head: CacheEntry, paths: dict[str, Path]
) -> dict:
    """Store the measured covariances on the channels that are good in all of them."""
    covariances = {origin: read_covariance(path) for origin, path in paths.items()}
    bads = {name for noise_cov in covariances.values() for name in noise_cov["bads"]}
    names = [name for name in read_setup(head).meg_only.info.ch_names if name not in bads]
    for origin, noise_cov in covariances.items():
        matrix = GaussianNoise.of_covariance(noise_cov, names).covariance
        if not np.diag(matrix).all():
            raise ValueError(f"{paths[origin].name} has a channel with no noise; mark it as bad.")
        np.save(directory / origin, matrix)
    return {"names": names, "origins": list(paths)}


@lru_cache(maxsize=1)
def _read_covariances(
    setup: StudySetup, entry: CacheEntry
) -> tuple[StudySetup, dict[str, np.ndarray]]:
    origins = entry.metadata["origins"]
    matrices = {origin: np.load(entry.directory / f"{origin}.npy") for origin in origins}
    return setup.pick(entry.metadata["names"]), matrices


def _score_noise_pairs(
    setup: StudySetup, rng: np.random.Generator, entry: CacheEntry
) -> dict[str, Scores]:
    setup, covariances = _read_covariances(setup, entry)
    sources, info, seed = setup.pool.dipoles(1, rng), setup.info, int(rng.integers(2**63))
    field = sum_fields(sources, info)
    std = compute_noise_std(field, info)
    scores: dict[str, Scores] = {}
    baseline = None
    for origin, measured in covariances.items():
        models = make_noise_models(measured, info, rng)
        for assumed, true in NOISE_PAIRS:
            condition = format_noise_condition(origin, assumed, true)
            if (assumed, true) == BASELINE_PAIR and baseline is not None:
                scores[condition] = baseline
                continue
            data = field + std * models[true].draw(1, 1, info["sfreq"], seed).ravel()
            covariance = np.outer(std, std) * models[assumed].covariance
            case = Case.from_arrays(sources, info, data, covariance)
            scores[condition] = score_methods(setup, case, SENSITIVITY_METHODS, rng)
            baseline = baseline or scores[condition]
    return scores


def _get_covariance_paths(settings: ScenarioSettings) -> dict[str, Path]:
    if settings.noise_cov and settings.forward:
        return {"own covariance": settings.noise_cov}
    if settings.noise_cov or settings.forward:
        raise ValueError(
            "noise-models needs forward and noise_cov for the same sensors, or neither."
        )
    (manifest := read_packaged_manifest("mne_sample_noise")).fetch_files()
    paths = [manifest.directory / file.path for file in manifest.files]
    return dict(zip(ORIGINS, paths, strict=True))


def run(outcome: Outcome) -> None:
    """Reproduce Table 5.9."""
    settings = outcome.settings
    count = settings.cases or (FULL_CASE_COUNT if settings.full else QUICK_CASE_COUNT)
    paths = _get_covariance_paths(settings)
    with open_scheduler(settings) as scheduler:
        head = prepare_head(scheduler, settings, "helmet")
        inputs = FileHashes().hash_files(paths.values())
        step = Step("Covariances", _write_covariances, (head, paths), inputs)
        (entry,) = run_steps(scheduler, [step])
        series = CaseSeries("Noise models", _score_noise_pairs, (entry,), count, batch_size=3)
        rows = run_series(scheduler, head, settings.rng, [series])
    results = StudyResults(outcome, _read_covariances(read_setup(head), entry)[0], rows)
    results.check_convergence()
    for origin in paths:
        title = f"Table 5.9, {origin}: DLE in mm for {count:,} single dipoles"
        baseline = format_noise_condition(origin, *BASELINE_PAIR)
        for pair in NOISE_PAIRS:
            condition = format_noise_condition(origin, *pair)
            cells = {key: results.format_cell(condition, key, "dle") for key in SENSITIVITY_METHODS}
            outcome.add_row(title, {"inversion": pair[0], "data": pair[1]} | cells)
            if pair not in (BASELINE_PAIR, UNCHECKED_PAIR):
                for method in ("HBM-CM", "HBM-NM"):
                    results.check_robustness(method, condition, baseline)
