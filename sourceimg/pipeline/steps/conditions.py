"""The steps that measure a subject's sources: the joint fit of its conditions, or one posterior."""

import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..._utils.files.tsv import write_tsv
from ...head.anatomy.subject import Anatomy
from ...inverse.options import HBMOptions
from ..engine.cache import CacheEntry
from .head import read_head
from .inverse import POSTERIOR_FILE, Response, Row
from .noise import read_noise_covariance
from .sensor_data import read_sensors

CONDITIONS_FILE, TRIALS_FILE, AMPLITUDES_FILE = "conditions.h5", "trials.tsv", "amplitudes.tsv"
SUMMARY_FILE = "_summary.npz"


@dataclass(frozen=True)
class AmplitudeMetadata:
    """One row for each source and condition or contrast, and the weights of those contrasts."""

    rows: list[Row]
    contrasts: dict[str, dict[str, float]]
    converged: bool


def write_table(path: Path, rows: list[Row]) -> None:
    """Write ``rows`` with the union of their columns."""
    write_tsv(path, rows, list(dict.fromkeys(key for row in rows for key in row)) or ["source"])


def write_amplitude_table(directory: Path, n_jobs: int, rows: list[Row]) -> None:
    """Step: write the amplitudes of all of a subject's sources, conditions and windows."""
    write_table(directory / AMPLITUDES_FILE, rows)


def list_amplitudes(fit: Any, name: str, anatomy: Anatomy, contrasts: Any) -> list[Row]:
    """Join the amplitudes of a joint fit, or of the posterior ``name``, with the positions."""
    from ...analysis.conditions.result import make_amplitude_rows
    from ...analysis.group.subject import measure_fit

    counts, draws = measure_fit(fit, name)
    sources = [
        {key: value for key, value in row.items() if not key.startswith("peak_")}
        for row in fit.table(anatomy.subject, anatomy.subjects_dir)
    ]
    return [
        row | sources[row["source"] - 1] for row in make_amplitude_rows(counts, draws, contrasts)
    ]


def _measure_sources(
    directory: Path, fit: Any, response: Response, contrasts: dict[str, dict[str, float]]
) -> AmplitudeMetadata:
    from ...analysis.group.subject import SubjectSources

    anatomy = read_head(response.head).anatomy
    if anatomy.has_mni:
        SubjectSources.from_fit(fit, anatomy, response.name).save(directory / SUMMARY_FILE)
    rows = list_amplitudes(fit, response.name, anatomy, contrasts)
    return AmplitudeMetadata(rows, contrasts, bool(fit.diagnostics.converged))


def write_conditions(directory: Path, result: Any) -> None:
    """Write a `ConditionsResult` and its trials, and emit its failed quality checks."""
    for warning in result.warnings:
        warnings.warn(warning, stacklevel=2)
    result.save(directory / CONDITIONS_FILE)
    if rows := result.trial_table():
        write_table(directory / TRIALS_FILE, rows)


def fit_joint_conditions(
    directory: Path, n_jobs: int, response: Response, options: HBMOptions
) -> AmplitudeMetadata:
    """Step: fit one set of sources to all conditions. The name of ``response`` is not used."""
    from ...analysis.conditions.fit import sample_conditions

    data, forward = read_sensors(response.sensors), read_head(response.head).forward
    conditions = {name: data.get_response(name) for name in data.conditions}
    noise_cov = read_noise_covariance(response.noise)
    result = sample_conditions(conditions, forward, noise_cov, options, n_jobs, data.trial_metadata)
    write_conditions(directory, result)
    contrasts = {
        name: w for name, w in data.contrasts.items() if w and w.keys() <= conditions.keys()
    }
    return _measure_sources(directory, result, response, contrasts)


def measure_posterior(
    directory: Path, n_jobs: int, response: Response, posterior: CacheEntry
) -> AmplitudeMetadata:
    """Step: measure the sources of a condition that was fitted alone."""
    from ...inverse.hbm.storage import read_posterior

    return _measure_sources(
        directory, read_posterior(posterior.directory / POSTERIOR_FILE), response, {}
    )
