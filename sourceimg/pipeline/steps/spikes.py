"""The spike step: localise and cluster the marked spikes of a continuous recording."""

import json
import warnings
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import mne

from ..._utils.files.tsv import write_tsv
from ..._utils.warnings import DataWarning
from ..config.sensors import SensorConfig
from ..config.spikes import SpikesConfig
from ..engine.cache import CacheEntry
from .estimate_files import save_estimate
from .head import read_head
from .sensor_data import read_sensors
from .sensors import load_continuous_runs

RESULT_FILE = "spikes.h5"
_FORMAT_VERSION = 1


@dataclass(frozen=True)
class SpikeMetadata:
    """The result of `run_spike_step`. ``text``, ``methods`` and ``check`` are for the report."""

    text: str
    methods: str
    check: str
    rank: dict[str, int]
    clusters: list[dict[str, Any]]


def run_spike_step(
    directory: Path,
    n_jobs: int,
    config: SpikesConfig,
    sensors: CacheEntry,
    head: CacheEntry,
    options: dict[str, Any],
    settings: SensorConfig,
) -> SpikeMetadata:
    """Step: write the result, its tables, the averages, the covariance and the map."""
    from ...analysis.spikes.description import describe_clusters, describe_spike_methods
    from ...analysis.spikes.localization import localize_spikes

    model = read_head(head)
    runs = load_continuous_runs(settings, read_sensors(sensors), config.events)
    raws, event_samples = map(list, zip(*runs, strict=True))
    options = options | config.model_dump(exclude={"events"})
    result = localize_spikes(raws, event_samples, model.forward, n_jobs=n_jobs, **options)

    n_localized = sum(spike.source is not None for spike in result.spikes)
    n_clustered = sum(len(cluster.members) for cluster in result.clusters)
    text = (
        f"{n_localized} of {len(result.spikes)} marked spikes were localised, and {n_clustered} "
        f"were assigned to {len(result.clusters)} cluster(s)."
    )
    if 2 * n_localized < len(result.spikes):
        warnings.warn(f"Only {text} spikes.tsv gives the reasons.", DataWarning, stacklevel=2)
    anatomy = (model.subject, model.subjects_dir) if model.anatomy.has_mni else (None, None)
    clusters, propagation = result.cluster_table(*anatomy), result.propagation_table(*anatomy)
    metadata = SpikeMetadata(
        text=" ".join([text, *describe_clusters(clusters, propagation, len(result.spikes))]),
        methods=describe_spike_methods(len(result.spikes), config.method, config.cluster_distance),
        check=result.noise.summary,
        rank=result.noise.ranks,
        clusters=clusters,
    )

    # The default six significant digits would lose the milliseconds of a one-hour recording.
    rows = [
        row | {key: f"{row[key]:.4f}" for key in ("mark_s", "peak_s") if row[key] is not None}
        for row in result.table(*anatomy)
    ]
    write_tsv(directory / "spikes.tsv", rows, list(rows[0]))
    for name, table in (("clusters", clusters), ("propagation", propagation)):
        columns = dict.fromkeys(["cluster", *(key for row in table for key in row)])
        write_tsv(directory / f"{name}.tsv", table, list(columns))
    if result.clusters:
        evokeds = [cluster.evoked for cluster in result.clusters]
        mne.write_evokeds(directory / "spikes-ave.fif", evokeds, verbose="error")
    result.noise.noise_cov.save(directory / "spikes-cov.fif", verbose="error")
    save_estimate(result.count_by_location(), directory / "spikes-stc.h5")
    result.save(directory / RESULT_FILE)
    record = {"format": _FORMAT_VERSION} | asdict(metadata)
    (directory / "spikes.json").write_text(json.dumps(record, indent=2), encoding="utf-8")
    return metadata
