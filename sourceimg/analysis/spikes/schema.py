"""The spike file format, which has the encoding of the posterior file. See docs/spikes.md.

Changing a stored name requires a new version and a migration.
"""

from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import mne
import numpy as np

from ..._utils.files.records import Record
from ...inverse.hbm.schema import POSTERIOR_FORMAT, write_posterior_group

SPIKES_FORMAT = replace(
    POSTERIOR_FORMAT,
    name="sourceimg-spikes",
    version=2,
    description="spike file",
    writer="SpikeSources.save",
)
ROOT_NAME = "spikes"
# Each stored name is also the name of an attribute and of a constructor parameter.
_SOURCE_FIELDS = "probability", "region_volume", "goodness"
_SPIKE_FIELDS = "run", "sample", "event_time", "peak", "rising_phase", "cluster", "note"
_CLUSTER_FIELDS = "members", "centre", "scatter", "evoked", "rising_phase"
_NOISE_FIELDS = "passed", "distorted", "factor", "levels", "distortions", "ranks"


def _select_fields(value: Any, names: tuple[str, ...]) -> dict[str, Any]:
    return {name: getattr(value, name) for name in names}


def _encode_source(source: Any) -> dict[str, Any] | None:
    if source is None:
        return None
    vectors = {"pos": source.pos.tolist(), "moment": source.moment.tolist()}
    return _select_fields(source, _SOURCE_FIELDS) | vectors


def _encode_spikes(result: Any) -> list[dict[str, Any]]:
    """Return a list, which is stored as one JSON value instead of a group for each spike."""
    return [
        _select_fields(spike, _SPIKE_FIELDS) | {"source": _encode_source(spike.source)}
        for spike in result.spikes
    ]


def _encode_clusters(result: Any) -> tuple[dict[str, Any], ...]:
    return tuple(
        _select_fields(cluster, _CLUSTER_FIELDS)
        | {"source": _encode_source(cluster.source)}
        | {"comment": cluster.evoked.comment, "baseline": cluster.evoked.baseline}
        | {"propagation_sources": cluster.propagation and cluster.propagation.sources}
        for cluster in result.clusters
    )


def _encode_noise(result: Any) -> dict[str, Any]:
    covariances = _select_fields(result.noise, ("noise_cov", "given"))
    encoded = {name: _encode_covariance(covariance) for name, covariance in covariances.items()}
    return _select_fields(result.noise, _NOISE_FIELDS) | encoded


def _encode_covariance(covariance: mne.Covariance) -> np.ndarray:
    with TemporaryDirectory() as directory:
        covariance.save(path := Path(directory, "noise-cov.fif"), verbose="error")
        return np.fromfile(path, np.uint8)


def decode_covariance(fif: np.ndarray) -> mne.Covariance:
    """Return the covariance in the bytes of a FIF file."""
    with TemporaryDirectory() as directory:
        fif.tofile(path := Path(directory, "noise-cov.fif"))
        return mne.read_cov(path, verbose="error")


SPIKES_RECORD = Record(
    "SpikeSources",
    {
        "spikes": _encode_spikes,
        "clusters": _encode_clusters,
        "noise": _encode_noise,
        "space": "_space",
    },
    lambda *values: values,
)


def get_posterior_name(cluster_index: int) -> str:
    """Return the name of the group that holds a cluster's posterior, if it has one."""
    return f"posterior_{cluster_index}"


def write_spikes(result: Any, path: Path, overwrite: bool) -> None:
    """Write a `SpikeSources`."""
    with SPIKES_FORMAT.create_file(path, overwrite) as file:
        SPIKES_FORMAT.write_record(file, ROOT_NAME, SPIKES_RECORD, result)
        for index, cluster in enumerate(result.clusters):
            if cluster.posterior is not None:
                write_posterior_group(file, get_posterior_name(index), cluster.posterior)
