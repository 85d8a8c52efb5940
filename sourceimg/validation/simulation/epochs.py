"""Combine simulated sources and noise into `mne.Epochs`."""

from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import Any

import mne
import numpy as np

from ..._utils.docs import fill_doc
from ...bayes.checks import check_count, to_real_array
from .noise import Noise
from .sources import Seed, TrueSource


def make_sensor_info(info: Mapping[str, Any], sfreq: float) -> mne.Info:
    """Return an info with the channels of ``info``, without filter settings or SSP projectors."""
    channel_types = [mne.channel_type(info, index) for index in range(len(info["chs"]))]
    sensor_info = mne.create_info(list(info["ch_names"]), sfreq, channel_types)
    for channel, original in zip(sensor_info["chs"], info["chs"], strict=True):
        channel.update(loc=original["loc"].copy(), coil_type=original["coil_type"])
    sensor_info["dev_head_t"] = info["dev_head_t"]
    return sensor_info


def _get_field(source: TrueSource | np.ndarray, info: mne.Info) -> np.ndarray:
    if isinstance(source, TrueSource):
        return source.pick_field(info.ch_names)
    if np.shape(source) != (info["nchan"],):
        raise ValueError(
            f"A field in sources must have shape ({info['nchan']},), got {np.shape(source)}."
        )
    return source


@fill_doc
def simulate_epochs(
    info: mne.Info,
    sources: Sequence[TrueSource] | np.ndarray,
    courses: np.ndarray,
    noise: Noise,
    *,
    n_trials: int = 40,
    tmin: float = 0.0,
    baseline: tuple[float | None, float | None] | None = None,
    rng: Seed = None,
) -> mne.EpochsArray:
    """Simulate trials with a common evoked response and independent noise.

    Parameters
    ----------
    info : mne.Info
        The channels and the sampling rate. Its ``lowpass`` should match that of ``noise``.
    sources : sequence of TrueSource | array, shape (n_sources, n_channels)
        The sources, or their topographies.
    courses : array, shape (n_sources, n_times) or (n_times,)
        The time course that scales each source's moment, or one time course for all.
    noise : Noise
        Single-trial noise, in the channel order of ``info``.
    n_trials : int
        The number of trials.
    tmin, baseline
        As in `mne.EpochsArray`.
    %(rng)s

    Returns
    -------
    epochs : mne.EpochsArray
        The simulated trials.
    """
    check_count(n_trials=n_trials)
    courses = np.atleast_2d(to_real_array("courses", courses))
    if courses.ndim != 2 or len(courses) not in (1, len(sources)):
        raise ValueError(
            f"courses must have 1 row or {len(sources)} (one per source), got {courses.shape}."
        )
    data = noise.draw(n_trials, courses.shape[1], info["sfreq"], rng)
    if data.shape[1] != info["nchan"]:
        raise ValueError(f"noise has {data.shape[1]} channels, but info has {info['nchan']}.")
    for source, time_course in zip(sources, cycle(courses)):
        data += np.outer(_get_field(source, info), time_course)
    return mne.EpochsArray(data, info, tmin=tmin, baseline=baseline)
