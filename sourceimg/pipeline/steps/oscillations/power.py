"""The linear step of a case: maps of band power, and label time courses, spectra, connectivity."""

import warnings
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import combinations, product
from pathlib import Path
from typing import Any, Self

import h5py
import mne
import numpy as np

from ...._utils.files.hdf5 import create_hdf5
from ...._utils.files.tsv import write_tsv
from ....head.anatomy.morph import get_template_source_space, make_template_estimate
from ....inverse.localization import make_inverse_operator
from ....inverse.operator.connectivity import compute_connectivity_matrices
from ....inverse.operator.inverse_operator import InverseOperator
from ....inverse.operator.labels import make_label_kernel
from ....inverse.registry import get_operator_method
from ....inverse.source_table import make_peak_columns
from ....sensors.file_readers import read_covariance
from ....sensors.noise.covariance import continuous_covariance
from ....sensors.preprocessing.channel_selection import select_common_channels
from ....sensors.spectra import (
    BandSpectrum,
    DataWindow,
    choose_segment_length,
    compute_segment_spectra,
    open_windows,
)
from ...config.labels import make_unique_labels
from ...config.noise import NoiseConfig
from ...config.sensors import SensorConfig
from ...engine.cache import CacheEntry
from ..estimate_files import get_map_filename, save_estimate
from ..head import read_head
from ..inverse import Row
from ..sensor_data import read_sensors
from ..sensors import clean_empty_room
from .cases import BandCase, SegmentMetadata

_ARRAYS_FILE = "_arrays.npz"
TIME_COURSES_FILE, TIME_COURSES_VERSION = "timecourses.h5", 1

type Bands = dict[str, tuple[float, float]]


@dataclass(frozen=True)
class PowerSettings:
    """The keys of the study file that determine `compute_power`; ``morph`` is for a group."""

    bands: Bands
    method: str
    loose: float | str
    labels: str | list[str] | None
    atlas: str
    time_courses: bool
    connectivity: str | None
    noise: NoiseConfig
    morph: bool


@dataclass(frozen=True)
class PowerMetadata:
    """The result of `compute_power` and `average_power`.

    ``peaks`` has a row for each band. ``template`` is the kind of space that maps were morphed to.
    """

    description: str
    bands: dict[str, tuple[float, float]]
    method: str
    has_control: bool
    connectivity: str | None
    peaks: list[Row] = field(default_factory=list)
    template: str | None = None

    @property
    def quantity(self) -> str:
        """The name of the maps' values."""
        return "change" if self.has_control else "power"


@dataclass(frozen=True, eq=False)
class PowerArrays:
    """The values of one case. With a control, all but ``connectivity`` are changes in dB.

    Attributes
    ----------
    maps, morphed : array, shape (n_bands, n_locations)
    labels, frequencies : array
    label_power : array, shape (n_bands, n_labels)
    spectra : array, shape (n_labels, n_frequencies)
    connectivity : array, shape (n_bands, n_labels, n_labels)
    """

    maps: np.ndarray
    morphed: np.ndarray | None = None
    labels: np.ndarray | None = None
    frequencies: np.ndarray | None = None
    label_power: np.ndarray | None = None
    spectra: np.ndarray | None = None
    connectivity: np.ndarray | None = None

    @classmethod
    def read(cls, entry: CacheEntry) -> Self:
        """Read the arrays of a cache entry."""
        with np.load(entry.directory / _ARRAYS_FILE) as file:
            return cls(**file)

    def save(self, directory: Path, metadata: PowerMetadata) -> None:
        """Write the arrays for the report, and the labels' tables for the user."""
        arrays: dict[str, Any] = {
            key: value for key, value in vars(self).items() if value is not None
        }
        np.savez(directory / _ARRAYS_FILE, **arrays)
        if self.labels is None:
            return
        labels, quantity = self.labels.tolist(), "change_dB" if metadata.has_control else "power"

        def write_table(name: str, columns: list[str], keys: Iterable[tuple], values: Any) -> None:
            pairs = zip(keys, np.ravel(values), strict=True)
            rows = (dict(zip(columns, (*key, value), strict=True)) for key, value in pairs)
            write_tsv(directory / f"{name}.tsv", rows, columns)

        keys: Iterable[tuple] = product(metadata.bands, labels)
        write_table("power", ["band", "label", quantity], keys, self.label_power)
        keys = product(labels, arrays["frequencies"].tolist())
        write_table("spectra", ["label", "frequency_Hz", quantity], keys, self.spectra)
        if self.connectivity is not None:
            columns = ["band", "label", "other_label", str(metadata.connectivity)]
            keys = ((band, *pair) for band in metadata.bands for pair in combinations(labels, 2))
            upper = self.connectivity[:, *np.triu_indices(len(labels), 1)]
            write_table("connectivity", columns, keys, upper)


def get_map_names(metadata: PowerMetadata) -> dict[str, str]:
    """Return the name of each band's map, as `read_map` takes it."""
    labels = make_unique_labels(metadata.bands)
    return {band: f"{label}-{metadata.quantity}" for band, label in labels.items()}


def _compare_powers(powers: list[np.ndarray]) -> np.ndarray:
    """Return the power or, if there is also the control's, its change in dB."""
    if len(powers) == 1:
        return powers[0]
    data, control = np.maximum(powers, np.finfo(float).tiny)
    return 10 * (np.log10(data) - np.log10(control))


def _read_noise_covariance(
    config: NoiseConfig, sensors: CacheEntry, settings: SensorConfig
) -> mne.Covariance:
    """Return the given covariance, or white noise with that of an empty room in the MEG."""
    if config.covariance is not None:
        return read_covariance(config.covariance)
    data = read_sensors(sensors)
    white = mne.make_ad_hoc_cov(data.info, verbose="error")
    if (raw := clean_empty_room(settings, data)) is None:
        return white
    room, matrix = continuous_covariance(raw, model=config.model), np.diag(white.data)
    rows = mne.pick_channels(white.ch_names, room.ch_names, ordered=True)
    matrix[np.ix_(rows, rows)] = np.diag(room.data) if room["diag"] else room.data
    return mne.Covariance(matrix, white.ch_names, room["bads"], room["projs"], room.nfree)


def _write_time_courses(
    directory: Path, case: BandCase, kernel: np.ndarray, names: list[str], labels: list[str]
) -> None:
    epochs = case.read_epochs(case.selection, induced=False)
    window = DataWindow.from_instance(epochs, names, None, None)
    with create_hdf5(directory / TIME_COURSES_FILE) as file:
        file.attrs.update(
            format="sourceimg-label-time-courses", format_version=TIME_COURSES_VERSION
        )
        file.create_dataset("labels", data=labels, dtype=h5py.string_dtype())
        file["times"] = epochs.times
        trials = [kernel @ data for *_, data in window.iter_chunks(window.n_times)]
        file["values"] = np.array(trials, np.float32)
        if isinstance(segments := case.entry.metadata, SegmentMetadata):
            selected: Any = slice(None) if case.selection is None else [case.selection]
            file["runs"], file["onsets"] = (
                np.array(values)[selected] for values in (segments.runs, segments.onsets)
            )


def compute_power(
    directory: Path,
    n_jobs: int,
    case: BandCase,
    config: PowerSettings,
    sensors: CacheEntry,
    head: CacheEntry,
    settings: SensorConfig,
) -> PowerMetadata:
    """Step: write each band's map, and the outputs of the labels."""
    model, (inst, control), bands = read_head(head), case.read_data(), list(config.bands.values())
    for warning in case.entry.warnings if case.entry != sensors else ():  # those of the segments
        warnings.warn(warning, stacklevel=2)
    noise_cov = _read_noise_covariance(config.noise, sensors, settings)
    names = select_common_channels(inst.info, model.forward, noise_cov)
    windows = open_windows(inst, control, names, *case.window)
    is_adaptive = get_operator_method(config.method).uses_trials

    @cache
    def compute_covariances(fmin: float, fmax: float) -> list[np.ndarray]:
        n_times = choose_segment_length(fmin, fmax, *windows)
        return [BandSpectrum.from_window(item, fmin, fmax, n_times).matrix.real for item in windows]

    @cache
    def make_operator(band: tuple[float, float] | None) -> InverseOperator:
        """A beamformer is common to the data and the control, so that it biases neither."""
        data_cov = band and mne.Covariance(np.mean(compute_covariances(*band), 0), names, [], [], 1)
        options: dict[str, Any] = dict(
            data_cov=data_cov, loose=config.loose, subjects_dir=model.subjects_dir
        )
        return make_inverse_operator(inst.info, model.forward, noise_cov, config.method, **options)

    maps, arrays = [], {}
    for band in bands:
        operator = make_operator(band if is_adaptive else None)
        maps.append(_compare_powers([*map(operator.compute_power, compute_covariances(*band))]))
    if config.labels is not None:
        operator = make_operator((np.min(bands), np.max(bands)) if is_adaptive else None)
        labels = operator.get_label_names(config.labels, atlas=config.atlas)
        kernel = make_label_kernel(operator, config.labels, config.atlas, *windows)
        n_times = max(choose_segment_length(*band, *windows) for band in bands)
        sfreq = windows[0].sfreq
        segments = [
            np.array([kernel @ data for data in item.iter_segments(n_times)]) for item in windows
        ]
        limits = max(inst.info["highpass"], sfreq / n_times), inst.info["lowpass"]
        spectra, frequencies = zip(
            *(compute_segment_spectra(item, sfreq, *limits) for item in segments), strict=True
        )
        powers = [
            [np.vecdot(kernel @ item, kernel) for item in compute_covariances(*band)]
            for band in bands
        ]
        arrays = {
            "labels": np.array(labels),
            "frequencies": frequencies[0],
            "spectra": _compare_powers(list(spectra)),
            "label_power": np.array([*map(_compare_powers, powers)]),
        }
        if config.connectivity:
            arrays["connectivity"] = compute_connectivity_matrices(
                segments[0], sfreq, bands, config.connectivity
            )
        if config.time_courses:
            _write_time_courses(directory, case, kernel, names, labels)
    metadata = PowerMetadata(
        case.description, config.bands, config.method, len(windows) > 1, config.connectivity
    )
    if config.morph and model.anatomy.has_mni:
        arrays["morphed"] = (model.morph.matrix @ np.transpose(maps)).T
        metadata = replace(metadata, template=model.morph.src.kind)
    for (band_name, name), values in zip(get_map_names(metadata).items(), maps, strict=True):
        stc = operator.space.make_estimate(values[:, None], 0.0, 1.0)
        save_estimate(stc, directory / get_map_filename(name))
        peak = make_peak_columns(stc, operator.space.positions, model.anatomy)
        peak.pop("peak_ms", None)
        metadata.peaks.append({"band": band_name, "method": config.method} | peak)
    PowerArrays(np.array(maps), **arrays).save(directory, metadata)
    return metadata


def _average_labels(subjects: list[PowerArrays], has_control: bool) -> dict[str, np.ndarray]:
    """Average the labels that all subjects have, at the frequencies of the first."""
    values = [vars(subject) for subject in subjects]
    common = [
        name for name in values[0]["labels"] if all(name in item["labels"] for item in values)
    ]
    frequencies = values[0]["frequencies"]
    frequencies = frequencies[frequencies <= min(item["frequencies"][-1] for item in values)]
    selected: dict[str, list[np.ndarray]] = {"label_power": [], "spectra": [], "connectivity": []}
    for item in values:
        rows = [item["labels"].tolist().index(name) for name in common]
        scale = 1.0 if has_control else item["label_power"][:, rows].mean()
        spectra = [
            np.interp(frequencies, item["frequencies"], row) for row in item["spectra"][rows]
        ]
        selected["label_power"].append(item["label_power"][:, rows] / scale)
        selected["spectra"].append(np.array(spectra) / scale)
        if item["connectivity"] is not None:
            selected["connectivity"].append(item["connectivity"][:, rows][:, :, rows])
    means = {key: np.mean(arrays, axis=0) for key, arrays in selected.items() if arrays}
    return means | {"labels": np.array(common), "frequencies": frequencies} if common else {}


def average_power(
    directory: Path, n_jobs: int, entries: dict[str, CacheEntry[PowerMetadata]]
) -> PowerMetadata:
    """Step: average one case over subjects. Power is first divided by each subject's mean."""
    first = next(iter(entries.values())).metadata
    for subject, entry in entries.items():
        for key in ("bands", "method", "has_control", "connectivity", "template"):
            if getattr(entry.metadata, key) != getattr(first, key):
                raise ValueError(
                    f"The band power of {subject} differs from the first subject's in {key}, "
                    "so it cannot be averaged."
                )
    subjects = [PowerArrays.read(entry) for entry in entries.values()]
    maps = np.array([subject.morphed for subject in subjects])
    maps = np.mean(maps if first.has_control else maps / maps.mean(axis=2, keepdims=True), axis=0)
    has_labels = all(subject.labels is not None for subject in subjects)
    arrays = _average_labels(subjects, first.has_control) if has_labels else {}
    text = f"The mean of {len(entries)} subjects"
    text += "" if first.has_control else ", each relative to its mean power"
    metadata = replace(first, description=text, peaks=[])
    src = get_template_source_space(first.template)
    for name, values in zip(get_map_names(metadata).values(), maps, strict=True):
        stc = make_template_estimate(values[:, None], src)
        save_estimate(stc, directory / get_map_filename(name))
    PowerArrays(maps, **arrays).save(directory, metadata)
    return metadata
