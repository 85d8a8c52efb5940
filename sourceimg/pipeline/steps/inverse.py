"""The inverse steps: the posterior, and one source estimate for each method and response."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import mne

from ..._utils.files.tsv import write_tsv
from ...head.anatomy.subject import Anatomy
from ...inverse.options import MethodOptions
from ...inverse.registry import (
    DIPOLE_SCAN,
    POSTERIOR_FIT,
    POSTERIOR_MAPS,
    POSTERIOR_MEAN,
    get_method,
)
from ...inverse.result import FitResult
from ...inverse.source_table import TABLE_COLUMNS, make_peak_columns
from ..engine.cache import CacheEntry
from .contrast_trials import make_contrast_trials
from .estimate_files import get_map_filename, save_estimate
from .head import FORWARD_FILE, HeadMetadata, read_head
from .noise import NoiseMetadata, read_noise_covariance
from .sensor_data import SensorMetadata, read_sensors

if TYPE_CHECKING:
    from ...inverse.hbm.posterior import Posterior

POSTERIOR_FILE, SOURCES_FILE, DIPOLE_FILE = "posterior.h5", "sources.tsv", "dipoles.dip"

type Row = dict[str, Any]


@dataclass(frozen=True)
class ChainDiagnostics:
    """The convergence diagnostics that the provenance file records."""

    rhat: float
    ess: float
    converged: bool


@dataclass(frozen=True)
class PosteriorMetadata:
    """The result of `fit_posterior`: the rows of `Posterior.table`, and the diagnostics."""

    sources: list[Row]
    diagnostics: ChainDiagnostics


@dataclass(frozen=True)
class MapMetadata:
    """The result of a step that computes a source estimate: the table row of its peak."""

    peak: Row


@dataclass
class Estimates:
    """The cache entries of one response: its posterior, and its maps by method name."""

    response: "Response"
    posterior: CacheEntry[PosteriorMetadata] | None = None
    maps: dict[str, CacheEntry[MapMetadata]] = field(default_factory=dict)

    @property
    def entries(self) -> list[CacheEntry]:
        """All entries, the posterior first."""
        return [*filter(None, [self.posterior]), *self.maps.values()]


@dataclass(frozen=True)
class InverseInputs:
    """The inputs of every method. The response is uncropped, for noise calibration."""

    response: mne.Evoked | mne.BaseEpochs
    forward: mne.Forward
    noise_cov: mne.Covariance
    anatomy: Anatomy

    @property
    def evoked(self) -> mne.Evoked:
        """The average of the response."""
        return self.response if isinstance(self.response, mne.Evoked) else self.response.average()


@dataclass(frozen=True)
class Response:
    """A condition or contrast in a time window, with the cache entries that its steps read."""

    name: str
    sensors: CacheEntry[SensorMetadata]
    noise: CacheEntry[NoiseMetadata]
    head: CacheEntry[HeadMetadata]
    window: str = ""

    @property
    def key(self) -> str:
        """The name of its results: its own name, followed by that of a named window."""
        return ", ".join(filter(None, [self.name, self.window]))

    def read_inputs(self, *, with_trials: bool = False) -> InverseInputs:
        """Read the average or, ``with_trials``, a condition's epochs if there are any."""
        data, model = read_sensors(self.sensors), read_head(self.head)
        inst = data.get_response(self.name) if with_trials else data.get_evoked(self.name)
        return InverseInputs(inst, model.forward, read_noise_covariance(self.noise), model.anatomy)

    def read_trial_inputs(self) -> InverseInputs:
        """Read the epochs if there are any; for a contrast, construct surrogate trials."""
        inputs, data = self.read_inputs(with_trials=True), read_sensors(self.sensors)
        if not (weights := data.contrasts.get(self.name)) or data.trials is None:
            return inputs
        trials = make_contrast_trials([*map(data.get_response, weights)], [*weights.values()])
        # Rescale so that noise_cov / len(trials) is still the covariance of the contrast.
        noise_cov = inputs.noise_cov.copy()
        noise_cov["data"] = noise_cov["data"] * len(trials) / data.naves[self.name]
        return replace(inputs, response=trials, noise_cov=noise_cov)


def select_source_columns(rows: Sequence[Row]) -> list[str]:
    """Return the columns of ``sources.tsv``. The area columns appear only for patches."""
    has_area = any("area_cm2" in row for row in rows)
    return [name for name in TABLE_COLUMNS if has_area or not name.startswith("area_")]


def fit_posterior(
    directory: Path, n_jobs: int, response: Response, options: MethodOptions
) -> PosteriorMetadata:
    """Step: sample the posterior of a response."""
    inputs = response.read_trial_inputs()
    return write_posterior(directory, n_jobs, inputs, options, response.head)[1]


def compute_posterior_map(
    directory: Path, n_jobs: int, response: Response, method: str, posterior: CacheEntry
) -> MapMetadata:
    """Step: compute one point estimate of a posterior."""
    from ...inverse.hbm.storage import read_posterior

    inputs = response.read_inputs()
    restored = read_posterior(posterior.directory / POSTERIOR_FILE, inputs.forward)
    restored = replace(restored, settings=restored.settings | {"n_jobs": n_jobs})
    return write_posterior_map(directory, inputs, method, restored)


def compute_map(
    directory: Path, n_jobs: int, response: Response, method: str, options: MethodOptions
) -> MapMetadata:
    """Step: run a method that does not use the posterior."""
    uses_trials = get_method(method).uses_trials
    inputs = response.read_trial_inputs() if uses_trials else response.read_inputs()
    return write_map(directory, n_jobs, inputs, method, options)


def save_posterior(path: Path, posterior: Posterior, head: CacheEntry | None) -> None:
    """Write a posterior, with a link to the forward file of ``head``, if any, for its gain."""
    from ...inverse.hbm import schema

    forward_path = head.directory / FORWARD_FILE if head else None
    schema.write_posterior(posterior, path, forward_path=forward_path)


def write_posterior(
    directory: Path,
    n_jobs: int | None,
    inputs: InverseInputs,
    options: MethodOptions,
    head: CacheEntry | None = None,
) -> tuple[Posterior, PosteriorMetadata]:
    """Fit the HBM and write the posterior, its uncertainty maps and its source table."""
    posterior = _fit_method(POSTERIOR_MEAN, inputs, options, n_jobs).posterior
    assert posterior is not None
    if not inputs.anatomy.is_template:
        posterior = posterior.with_anatomy(inputs.anatomy.subject, inputs.anatomy.subjects_dir)
    save_posterior(directory / POSTERIOR_FILE, posterior, head)
    for name in POSTERIOR_MAPS:
        path = directory / get_map_filename(f"{POSTERIOR_FIT}-{name}")
        save_estimate(getattr(posterior, name)(), path)
    anatomy, diagnostics = inputs.anatomy, posterior.diagnostics
    sources = posterior.table(anatomy.subject, anatomy.subjects_dir)
    write_tsv(directory / SOURCES_FILE, sources, select_source_columns(sources))
    return posterior, PosteriorMetadata(
        sources, ChainDiagnostics(diagnostics.rhat, diagnostics.ess, diagnostics.converged)
    )


def write_posterior_map(
    directory: Path, inputs: InverseInputs, method: str, posterior: Posterior
) -> MapMetadata:
    """Write one point estimate of a posterior."""
    return _save_map(
        directory, method, get_method(method).get_posterior_estimate(posterior), inputs
    )


def write_map(
    directory: Path, n_jobs: int | None, inputs: InverseInputs, method: str, options: MethodOptions
) -> MapMetadata:
    """Run a method and write its source estimate, and its dipoles if it returns any."""
    result = _fit_method(method, inputs, options, n_jobs)
    if result.dipoles is not None:
        prefix = "" if method == DIPOLE_SCAN else f"{method}-"
        result.dipoles.save(directory / f"{prefix}{DIPOLE_FILE}")
    return _save_map(directory, method, get_method(method).get_estimate(result), inputs)


def _fit_method(
    name: str, inputs: InverseInputs, options: MethodOptions, n_jobs: int | None
) -> FitResult:
    method = get_method(name)
    inst = inputs.response if method.uses_trials else inputs.evoked
    result = method.fit(inst, inputs.forward, inputs.noise_cov, options, n_jobs)
    for warning in result.warnings:  # so that the cache entry records all failed quality checks
        warnings.warn(warning, stacklevel=2)
    return result


def _save_map(directory: Path, method: str, stc: Any, inputs: InverseInputs) -> MapMetadata:
    save_estimate(stc, directory / get_map_filename(method))
    peak = make_peak_columns(stc, inputs.forward["source_rr"], inputs.anatomy)
    return MapMetadata({"method": method} | peak)
