"""One subject's preprocessed responses, and their format in the cache."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any, Self

import mne
import numpy as np

from ...sensors.preprocessing.epochs import make_epochs_array
from ..engine.cache import CacheEntry

_VERSION = 1


@dataclass
class PreprocessingLog:
    """What the sensor step did. The field names are keys of the provenance file.

    Attributes
    ----------
    kind : str
        The input data: "continuous", "trials" or "averages".
    types, bads : dict
        The inferred type, and the reason for exclusion, by channel name.
    unplaced : list of str
        The electrodes without a position.
    intracranial : list of str
        The channels that are excluded as unsupported.
    sfreq, decim
        The sampling rate after decimation, and the decimation factor.
    channels : dict
        The number of good channels of each type.
    responses : dict
        Each response's ``nave`` and ``weights``; for trials also ``events`` and ``dropped``.
    """

    kind: str = ""
    runs: int = 0
    sensors: list[str] = field(default_factory=list)
    types: dict[str, str] = field(default_factory=dict)
    bads: dict[str, str] = field(default_factory=dict)
    unplaced: list[str] = field(default_factory=list)
    intracranial: list[str] = field(default_factory=list)
    channels: dict[str, int] = field(default_factory=dict)
    compensation: int | None = None
    head_movement: float = 0.0
    sfreq: float = 0.0
    decim: int = 1
    montage: str | None = None
    filter: dict[str, float] = field(default_factory=dict)
    projectors: list[str] = field(default_factory=list)
    reference: list[str] | None = None
    times: Sequence[float] = ()
    baseline: Sequence[float] | None = None
    rejection: dict[str, Any] = field(default_factory=dict)
    responses: dict[str, dict[str, Any]] = field(default_factory=dict)


@dataclass(frozen=True)
class SensorMetadata:
    """The result of `run_sensor_step`.

    ``names`` lists the conditions, then the contrasts. ``geometry`` is a hash of the measurement
    info that a forward solution depends on.
    """

    names: list[str]
    contrasts: list[str]
    datatype: str
    geometry: str
    notes: PreprocessingLog


@dataclass(frozen=True, eq=False)
class TrialSet:
    """The trials of all conditions, each once.

    Attributes
    ----------
    source : array, shape (n_trials, n_channels, n_times) | Path
        The samples, or their file. They may hold rejected trials too.
    rows : array of int, shape (n_events,)
        Each event's row of ``data``; -1 if it was dropped.
    events : array of int, shape (n_events, 3)
    drop_log : list
        The drop reasons of each event, as in MNE.
    members : dict
        The event indices of each condition.
    """

    source: np.ndarray | Path
    rows: np.ndarray
    events: np.ndarray
    drop_log: list[tuple[str, ...]]
    members: dict[str, list[int]]

    @property
    def data(self) -> np.ndarray:
        """The samples. A file is memory-mapped on each access, so its pages can be released."""
        return np.load(self.source, mmap_mode="r") if isinstance(self.source, Path) else self.source

    def get_retained_events(self, condition: str) -> list[int]:
        """Return the indices of a condition's events that were not dropped."""
        return [event for event in self.members[condition] if self.rows[event] >= 0]


@dataclass(frozen=True, eq=False)
class SensorData:
    """The conditions and contrasts of one subject, with common measurement info and times.

    Attributes
    ----------
    info : mne.Info
        Bad channels are marked and projectors applied.
    first : int
        The index of the first sample, relative to time zero.
    baseline : tuple | None
        The times whose mean was subtracted.
    averages, naves : dict
        The data and the number of trials of each condition and contrast.
    contrasts : dict
        The weight of each condition in each contrast; empty for a stored difference.
    trials : TrialSet | None
    noise_only : list
        Plus-minus averages, each with its number of trials.
    notes : PreprocessingLog
    trial_metadata : list of dict
        The metadata of stored epochs, by event index.
    """

    info: mne.Info
    first: int = 0
    baseline: tuple[float, float] | None = None
    averages: dict[str, np.ndarray] = field(default_factory=dict)
    naves: dict[str, float] = field(default_factory=dict)
    contrasts: dict[str, dict[str, float]] = field(default_factory=dict)
    trials: TrialSet | None = None
    noise_only: list[tuple[np.ndarray, float]] = field(default_factory=list)
    notes: PreprocessingLog = field(default_factory=PreprocessingLog)
    trial_metadata: list[dict[str, Any]] = field(default_factory=list)

    def __repr__(self) -> str:
        counts = ", ".join(f"{name!r}: {nave:g} trials" for name, nave in self.naves.items())
        return f"<SensorData | {len(self.info.ch_names)} channels | {counts or 'no responses'}>"

    @property
    def conditions(self) -> list[str]:
        """The names that are not contrasts."""
        return [name for name in self.averages if name not in self.contrasts]

    @property
    def epochs(self) -> mne.BaseEpochs | None:
        """The kept trials of all conditions, each once, if there are trials."""
        return self.trials and self._make_epochs(self.trials, None)

    @property
    def plus_minus(self) -> list[mne.Evoked]:
        """Averages that hold only noise."""
        return [self._make_evoked(data, nave, "plus-minus") for data, nave in self.noise_only]

    def get_evoked(self, name: str) -> mne.Evoked:
        """Return the average of a condition or contrast."""
        return self._make_evoked(self.averages[name], self.naves[name], name)

    def get_response(self, name: str) -> mne.BaseEpochs | mne.Evoked:
        """Return a condition's epochs if there are any, and otherwise the average."""
        if self.trials is None or name not in self.trials.members:
            return self.get_evoked(name)
        return self._make_epochs(self.trials, name)

    def _make_evoked(self, data: np.ndarray, nave: float, name: str) -> mne.Evoked:
        tmin = self.first / self.info["sfreq"]
        evoked = mne.EvokedArray(np.array(data, float), self.info, tmin, name, verbose="error")
        evoked.nave, evoked.baseline = int(nave) if nave % 1 == 0 else nave, self.baseline
        return evoked

    def _make_epochs(self, trials: TrialSet, name: str | None) -> mne.BaseEpochs:
        log, events = trials.drop_log, trials.events
        if name is not None:
            members = set(trials.members[name])
            log = [
                reasons if event in members else ("IGNORED",) for event, reasons in enumerate(log)
            ]
            events = events * [1, 0, 0] + [0, 0, 1]
        rows = trials.rows[[not reasons for reasons in log]]
        stored = trials.data
        data = np.empty((len(rows), *stored.shape[1:]))
        for trial, row in zip(data, rows, strict=True):
            trial[:] = stored[row]
        epochs = make_epochs_array(
            data, self.info, self.first, events, {name: 1} if name else None, log
        )
        epochs.baseline = self.baseline
        return epochs

    def save(self, directory: Path) -> None:
        """Write the measurement info as FIF, the arrays as NPY, and the rest as JSON."""
        mne.io.write_info(directory / "sensors-info.fif", self.info)
        averages = [*self.averages.values(), *(data for data, _ in self.noise_only)]
        np.save(directory / "averages.npy", np.array(averages))
        record = {
            "version": _VERSION,
            "noise_only": [nave for _, nave in self.noise_only],
            "notes": asdict(self.notes),
            "trial_metadata": self.trial_metadata,
            **{key: getattr(self, key) for key in ("first", "baseline", "naves", "contrasts")},
        }
        if trials := self.trials:
            is_retained, samples = trials.rows >= 0, trials.data
            shape = (int(is_retained.sum()), *samples.shape[1:])
            with (directory / "trials.npy").open("wb") as file:
                header = {"descr": "<f4", "fortran_order": False, "shape": shape}
                np.lib.format.write_array_header_1_0(file, header)
                for row in trials.rows[is_retained]:
                    file.write(samples[row].astype("<f4").data)
            events = trials.events.tolist()
            record["trials"] = dict(events=events, drop_log=trials.drop_log, members=trials.members)
        (directory / "sensors.json").write_text(json.dumps(record), encoding="utf-8")

    @classmethod
    def read(cls, directory: Path) -> Self:
        """Read saved data. The trials stay on disk until they are accessed."""
        record = json.loads((directory / "sensors.json").read_text(encoding="utf-8"))
        if record["version"] != _VERSION:
            raise ValueError(f"{directory} was written by another version of sourceimg; delete it.")
        trials = None
        if stored := record.get("trials"):
            is_retained = np.array([not reasons for reasons in stored["drop_log"]])
            trials = TrialSet(
                directory / "trials.npy",
                np.where(is_retained, is_retained.cumsum() - 1, -1),
                np.array(stored["events"]),
                [tuple(reasons) for reasons in stored["drop_log"]],
                stored["members"],
            )
        averages, naves = np.load(directory / "averages.npy"), record["naves"]
        return cls(
            mne.io.read_info(directory / "sensors-info.fif", verbose="error"),
            record["first"],
            record["baseline"] and tuple(record["baseline"]),
            dict(zip(naves, averages, strict=False)),
            naves,
            record["contrasts"],
            trials,
            list(zip(averages[len(naves) :], record["noise_only"], strict=True)),
            PreprocessingLog(**record["notes"]),
            record["trial_metadata"],
        )


# A subject's steps run consecutively, so one cached entry is enough.
@lru_cache(1)
def read_sensors(entry: CacheEntry) -> SensorData:
    """Return the sensor data of a cache entry."""
    return SensorData.read(entry.directory)


def get_evoked_filename(index: int) -> str:
    """Return the name of the FIF file that holds the response at ``index``."""
    return f"response{index}-ave.fif"
