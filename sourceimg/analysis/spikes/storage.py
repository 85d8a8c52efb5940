"""Read a spike file."""

from pathlib import Path
from typing import Any

import h5py
import numpy as np

from ...inverse.hbm.posterior import Posterior
from ...inverse.hbm.schema import POSTERIOR_RECORD
from ...sensors.noise.whitening_check import WhiteningCheck
from .propagation import Propagation
from .results import Spike, SpikeCluster, SpikeSource, SpikeSources
from .schema import ROOT_NAME, SPIKES_FORMAT, SPIKES_RECORD, decode_covariance, get_posterior_name


def read_spikes(path: str | Path) -> SpikeSources:
    """Read the result that `SpikeSources.save` or a study's spike step wrote.

    Parameters
    ----------
    path : path-like
        The HDF5 file.

    Returns
    -------
    result : SpikeSources
        The stored result.

    Examples
    --------
    >>> result = sourceimg.read_spikes("spikes.h5")
    """
    with SPIKES_FORMAT.open_file(path) as file:
        return _read_result(file)


def _read_result(file: h5py.File) -> SpikeSources:
    spikes, clusters, noise, space = SPIKES_FORMAT.read_record(
        file[ROOT_NAME], SPIKES_RECORD, tuple
    )
    noise |= {name: decode_covariance(noise[name]) for name in ("noise_cov", "given")}
    return SpikeSources(
        tuple(map(_decode_spike, spikes)),
        tuple(
            _decode_cluster(cluster, file.get(get_posterior_name(index)))
            for index, cluster in enumerate(clusters)
        ),
        WhiteningCheck(**noise),
        space,
    )


def _decode_source(fields: dict[str, Any] | None) -> SpikeSource | None:
    if fields is None:
        return None
    fields |= {name: np.array(fields[name]) for name in ("pos", "moment")}
    return SpikeSource(**fields)


def _decode_spike(fields: dict[str, Any]) -> Spike:
    fields["rising_phase"] = fields["rising_phase"] and tuple(fields["rising_phase"])
    fields["source"] = _decode_source(fields["source"])
    return Spike(**fields)


def _decode_cluster(fields: dict[str, Any], group: h5py.Group | None) -> SpikeCluster:
    evoked = fields["evoked"]
    evoked.comment, evoked.baseline = fields.pop("comment"), fields.pop("baseline")
    fields["source"] = _decode_source(fields["source"])
    if (sources := fields.pop("propagation_sources", None)) is not None:
        fields["propagation"] = Propagation(sources)
    posterior = (
        None if group is None else SPIKES_FORMAT.read_record(group, POSTERIOR_RECORD, Posterior)
    )
    return SpikeCluster(**fields, posterior=posterior)
