"""The steps of a subject's ``[oscillations]`` and ``[seizures]`` tables, and those of the group."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from ...config.labels import make_unique_labels
from ...config.oscillations import OscillationsConfig, SeizuresConfig
from ...config.study import AnalysisConfig
from ...engine.cache import CacheEntry, Step
from ...engine.scheduler import Plan
from .cases import Segmentation, extract_segments, list_segment_cases, list_trial_cases
from .posterior import fit_band_posterior, write_band_sources
from .power import PowerSettings, average_power, compute_power
from .results import BandResults


def _check_passband(
    config: OscillationsConfig | SeizuresConfig, passband: dict[str, float]
) -> None:
    for name, (fmin, fmax) in config.bands.items():
        if fmin < passband["highpass"] or 0 < passband["lowpass"] < fmax:
            raise ValueError(
                f"The band {name!r} ({fmin:g} to {fmax:g} Hz) exceeds the filter; change it, or "
                f"filter.highpass ({passband['highpass']:g}) and "
                f"filter.lowpass ({passband['lowpass']:g})."
            )


def plan_bands(
    config: OscillationsConfig | SeizuresConfig,
    analysis: AnalysisConfig,
    sensors: CacheEntry,
    head: CacheEntry,
    atlas_files: list[Path],
    has_group: bool,
    make_step: Callable[..., Step],
    run_steps: Callable[[dict[Any, Step]], Plan[dict[Any, CacheEntry]]],
) -> Plan[dict[str, BandResults]]:
    """Run the steps of one table; raise `ValueError` if it does not suit the data."""
    _check_passband(config, sensors.metadata.notes.filter)
    unkeyed = (analysis.sensors,)
    if isinstance(config, OscillationsConfig) and sensors.metadata.names:
        cases = list_trial_cases(config, sensors)
    else:
        arguments: tuple = Segmentation.from_config(config), sensors
        entries = yield from run_steps(
            {0: make_step("segments", extract_segments, *arguments, unkeyed=unkeyed)}
        )
        cases = list_segment_cases(config, entries[0]) if entries else []

    keys = "bands", "method", "loose", "labels", "time_courses", "connectivity"
    values = {key: getattr(config, key) for key in keys}
    # Seizures are particular to a patient, so the group does not average them.
    morph = has_group and isinstance(config, OscillationsConfig)
    settings = PowerSettings(**values, atlas=analysis.head.atlas, noise=analysis.noise, morph=morph)
    files, steps = [*atlas_files, *analysis.noise.list_inputs()], dict[Any, Step]()
    for case in cases:
        arguments = case, settings, sensors, head
        steps[case.name, None] = make_step(
            f"band power of {case.name}", compute_power, *arguments, reads=files, unkeyed=unkeyed
        )
        for band, label in make_unique_labels(config.bands if config.posterior else ()).items():
            fmin, fmax = config.bands[band]
            options = dict(fmin=fmin, fmax=fmax, loose=config.loose, rng=config.rng)
            title = f"{band} posterior of {case.name}"
            steps[case.name, band] = make_step(
                title, fit_band_posterior, case, band, label, options, head, reads=atlas_files
            )
    results: dict[str, BandResults] = {}
    for (name, band), entry in (yield from run_steps(steps)).items():
        result = results.setdefault(name, BandResults())
        if band is None:
            result.power = entry
        else:
            result.posteriors[band] = entry
    return results


def make_group_band_steps(
    subjects: dict[str, dict[str, BandResults]], rows: list[dict[str, Any]], warnings: list[str]
) -> dict[Any, Step]:
    """Return the steps that average each case, and that tabulate the sources in ``rows``."""
    by_case: dict[str, dict[str, CacheEntry]] = {}
    for subject, cases in subjects.items():
        for name, results in cases.items():
            if results.power and results.power.metadata.template:
                by_case.setdefault(name, {})[subject] = results.power
    steps: dict[Any, Step] = {}
    for name, entries in by_case.items():
        if len(entries) < len(subjects):
            warnings.append(
                f"The band power of {name} has {len(entries)} of the {len(subjects)} subjects."
            )
        if len(entries) > 1:
            steps[name, "power"] = Step(f"group: band power of {name}", average_power, (entries,))
    if rows:
        arguments = rows, "bands-", "subject", "condition", "band"
        steps["band sources"] = Step("group: band sources", write_band_sources, arguments)
    return steps
