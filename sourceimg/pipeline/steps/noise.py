"""The noise step: estimate or read a subject's noise covariance, and check its whitening."""

import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import mne

from ..._utils.warnings import NoiseWarning
from ...sensors.file_readers import read_covariance
from ...sensors.noise.estimation import check_whitening, estimate_noise
from ...sensors.noise.whitening_check import WhiteningCheck
from ..config.noise import NoiseConfig
from ..config.sensors import SensorConfig
from ..engine.cache import CacheEntry
from .sensor_data import SensorData, read_sensors
from .sensors import clean_empty_room

COVARIANCE_FILE = "noise-cov.fif"
_MODEL_DESCRIPTIONS = {
    "shrunk": "shrunk towards white noise by cross-validation",
    "bounded": "regularised to a condition number of at most 10,000",
    "diagonal": "reduced to its diagonal",
    "iid": "reduced to one variance for each sensor type",
}


@dataclass(frozen=True)
class NoiseMetadata:
    """The result of `run_noise_step`. ``methods`` and ``check`` are text for the report."""

    methods: str
    check: str
    passed: bool
    rank: dict[str, int]
    whitened_variance: dict[str, float]
    samples: int


@dataclass(frozen=True, eq=False)
class NoiseResult:
    """The single-trial noise covariance, and how it was estimated and checked."""

    covariance: mne.Covariance
    metadata: NoiseMetadata


def run_noise_step(
    directory: Path, n_jobs: int, config: NoiseConfig, sensors: CacheEntry, settings: SensorConfig
) -> NoiseMetadata:
    """Step: write the checked noise covariance."""
    result = compute_noise_covariance(config, read_sensors(sensors), settings)
    result.covariance.save(directory / COVARIANCE_FILE, verbose="error")
    return result.metadata


def read_noise_covariance(entry: CacheEntry) -> mne.Covariance:
    """Return the noise covariance of a cache entry."""
    return read_covariance(entry.directory / COVARIANCE_FILE)


def compute_noise_covariance(
    config: NoiseConfig, data: SensorData, settings: SensorConfig
) -> NoiseResult:
    """Estimate or read the covariance, check its whitening, and apply ``config.on_failure``."""
    responses = _select_responses(data)
    options: dict[str, Any] = dict(plus_minus=data.plus_minus, tmin=config.tmin, tmax=config.tmax)
    if config.covariance is not None:
        check = check_whitening(read_covariance(config.covariance), responses, **options)
        methods = "A separately estimated noise covariance was used."
    else:
        empty_room = clean_empty_room(settings, data)
        check = estimate_noise(responses, empty_room=empty_room, model=config.model, **options)
        origin = _describe_noise_source(data, has_empty_room=empty_room is not None)
        model = _MODEL_DESCRIPTIONS[config.model]
        methods = f"The noise covariance was estimated from {origin} and {model}."
    covariance, correction = _apply_failure_policy(check, config.on_failure)
    metadata = NoiseMetadata(
        methods=f"{methods} {correction}".strip(),
        check=f"{check.summary} {correction}".strip(),
        passed=check.passed,
        rank=check.ranks,
        whitened_variance=check.levels,
        samples=int(covariance.nfree) + 1,
    )
    return NoiseResult(covariance, metadata)


def _select_responses(data: SensorData) -> list:
    """Return each condition separately, so that their differences do not count as noise."""
    names = data.conditions or list(data.contrasts)
    if (trials := data.trials) is not None:
        # A condition that only pools others would load their trials a second time.
        covered: set[int] = set()
        for name in sorted(names, key=lambda name: len(trials.get_retained_events(name))):
            if covered.issuperset(trials.get_retained_events(name)):
                names.remove(name)
            covered.update(trials.get_retained_events(name))
    return [data.get_response(name) for name in names]


def _describe_noise_source(data: SensorData, *, has_empty_room: bool) -> str:
    if data.trials is not None:
        origin = "the trials' baselines"
    else:
        origin = "the averages' baselines"
        origin += " and the plus-minus average" if data.plus_minus else ""
        origin += ", scaled by the number of trials,"
    if not has_empty_room:
        return origin
    has_eeg = "eeg" in data.info.get_channel_types()
    return "an empty-room recording" + (f" (MEG) and {origin} (EEG)" if has_eeg else "")


def _apply_failure_policy(check: WhiteningCheck, on_failure: str) -> tuple[mne.Covariance, str]:
    """Return the covariance to use, and a sentence that describes any correction."""
    if check.passed:
        return check.given, ""
    if on_failure == "stop":
        raise ValueError(
            f"{check.summary} Use noise that was preprocessed like the data, or set "
            'noise.on_failure = "correct".'
        )
    if on_failure == "keep":
        message = f'{check.summary} The covariance is used unchanged (on_failure = "keep").'
        warnings.warn(message, NoiseWarning, stacklevel=2)
        return check.given, ""
    if check.suspect:
        warnings.warn(f"{check.summary} The covariance was corrected.", NoiseWarning, stacklevel=2)
    return check.noise_cov, "It was then corrected to whiten the held-out noise."
