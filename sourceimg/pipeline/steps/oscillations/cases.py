"""The data of each analysis: a condition, a contrast, the resting state or one seizure."""

import warnings
from dataclasses import dataclass
from pathlib import Path

import mne
import numpy as np

from ...._utils.warnings import DataWarning
from ....sensors.data_access import get_data_view
from ....sensors.fif_names import escape_channel_names, unescape_channel_names
from ....sensors.preprocessing.epochs import cut_trials
from ....sensors.preprocessing.rejection import reject_trials
from ....sensors.spectra import Interval
from ...config.oscillations import OscillationsConfig, SeizuresConfig
from ...config.sensors import SensorConfig
from ...engine.cache import CacheEntry
from ..sensor_data import SensorMetadata, read_sensors
from ..sensor_responses import apply_reference
from ..sensor_runs import get_sensor_names, read_run_events, reopen_runs

REST = "rest"
_SEGMENTS_FILE = "segments-epo.fif"


@dataclass(frozen=True)
class SegmentMetadata:
    """The result of `extract_segments`: of each retained segment its number, run and onset in s."""

    numbers: list[int]
    runs: list[int]
    onsets: list[float]
    total: int


@dataclass(frozen=True)
class BandCase:
    """A window of trials or segments, and its control.

    Attributes
    ----------
    name, description : str
    entry : CacheEntry
        That of the sensor step, or of `extract_segments`.
    selection : str | int | None
        A condition, the index of one segment, or all segments.
    window : tuple
    control : str | tuple | None
        A condition, or an interval of the same trials.
    subtract_evoked : bool
    """

    name: str
    description: str
    entry: CacheEntry
    selection: str | int | None = None
    window: Interval = (None, None)
    control: str | Interval | None = None
    subtract_evoked: bool = False

    def read_epochs(self, selection: str | int | None, *, induced: bool) -> mne.BaseEpochs:
        """Read trials or segments; if ``induced``, as they are analysed."""
        if not isinstance(selection, str):
            path = self.entry.directory / _SEGMENTS_FILE
            epochs = mne.read_epochs(path, proj=False, preload=False, verbose="error")
            return (epochs if selection is None else epochs[selection]).load_data()
        epochs = read_sensors(self.entry).get_response(selection)
        if induced and self.subtract_evoked:
            if (count := len(epochs)) < 2:
                raise ValueError(f"{selection!r} has one trial; set subtract_evoked = false.")
            # The factor restores the variance, so that trial counts do not bias a contrast.
            data = get_data_view(epochs)
            data -= data.mean(axis=0)
            data *= np.sqrt(count / (count - 1))
        return epochs

    def read_data(self) -> tuple[mne.BaseEpochs, mne.BaseEpochs | Interval | None]:
        """Return the arguments ``inst`` and ``control`` of `sourceimg.fit_oscillations`."""
        control = self.control
        return (
            self.read_epochs(self.selection, induced=True),
            self.read_epochs(control, induced=True) if isinstance(control, str) else control,
        )


def _format_interval(interval: Interval) -> str:
    return "{:.3g} to {:.3g} s".format(*interval)


def _describe_window(subject: str, window: Interval, baseline: Interval | None = None) -> str:
    text = f"{subject} from {_format_interval(window)}"
    return f"{text}, against the baseline from {_format_interval(baseline)}" if baseline else text


def list_trial_cases(
    config: OscillationsConfig, sensors: CacheEntry[SensorMetadata]
) -> list[BandCase]:
    """Return each condition against its baseline, and each contrast of two conditions."""
    log, cases = sensors.metadata.notes, []
    if log.kind == "averages":
        raise ValueError("[oscillations] needs single trials or continuous data, not averages.")
    (first, last), step = log.times, 1 / log.sfreq
    start = config.tmin if config.tmin is not None else max(first, 0.0) if last > 0 else first
    window, baseline = (start, last if config.tmax is None else config.tmax), None
    if isinstance(config.baseline, tuple):
        baseline = config.baseline
    elif config.baseline and first < (stop := min(start, 0.0)) - step:
        baseline = first, stop
    if not all(first - step <= time <= last + step for time in (*window, *(baseline or ()))):
        raise ValueError(
            f"The window and the baseline of [oscillations] must be within the epochs, "
            f"{_format_interval((first, last))}; change them, or epochs.tmin and epochs.tmax."
        )
    trials = "trials without their average" if config.subtract_evoked else "trials"
    for name, response in log.responses.items():
        if (weights := response["weights"]) is None:
            text = _describe_window(f"{response['nave']:g} {trials}", window, baseline)
            condition, control = name, baseline
        elif len(weights) == 2 and not sum(weights.values()):
            control, condition = sorted(weights, key=weights.get)
            text = _describe_window(f"The {trials} of “{condition}” against “{control}”", window)
        else:
            raise ValueError(
                f"[oscillations] compares two conditions, but the contrast {name!r} has the "
                f"weights {weights}; give it as a list of two conditions."
            )
        cases.append(
            BandCase(name, text, sensors, condition, window, control, config.subtract_evoked)
        )
    return cases


def list_segment_cases(
    config: OscillationsConfig | SeizuresConfig, entry: CacheEntry[SegmentMetadata]
) -> list[BandCase]:
    """Return the resting state as one case, or a case for each seizure."""
    segments = entry.metadata
    if isinstance(config, OscillationsConfig):
        text = f"{len(segments.numbers)} of {segments.total} segments of {config.segment:g} s"
        return [BandCase(REST, text, entry)]
    window, cases = (config.tmin, config.tmax), []
    for index, number in enumerate(segments.numbers):
        subject = f"The seizure at {segments.onsets[index]:.1f} s of run {segments.runs[index]},"
        text = _describe_window(subject, window, config.baseline)
        cases.append(BandCase(f"seizure {number}", text, entry, index, window, config.baseline))
    return cases


@dataclass(frozen=True)
class Segmentation:
    """Segments from ``tmin`` to ``tmax`` around ``events``, or consecutive ones in ``span``."""

    tmin: float
    tmax: float
    events: list[int | str] | None = None
    span: Interval = (None, None)

    @classmethod
    def from_config(cls, config: OscillationsConfig | SeizuresConfig) -> Segmentation:
        """Select the keys that determine the segments."""
        if isinstance(config, SeizuresConfig):
            limits = config.tmin, config.tmax, *(config.baseline or ())
            return cls(min(limits), max(limits), config.events)
        if isinstance(config.baseline, tuple):
            raise ValueError(
                "oscillations.baseline needs [conditions]; remove it for resting state."
            )
        return cls(0.0, config.segment, span=(config.tmin, config.tmax))

    def find_samples(self, raws: list[mne.io.BaseRaw], settings: SensorConfig) -> list[np.ndarray]:
        """Return the sample of each segment's time zero, for each run."""
        if self.events:
            events_by_run = read_run_events(settings, raws, self.events)
            return [events.matching(self.events) for events in events_by_run]
        sfreq, (start, stop) = raws[0].info["sfreq"], self.span
        first, length = round(max(start or 0, 0) * sfreq), max(round(self.tmax * sfreq), 1)
        ends = [
            raw.n_times if stop is None else min(round(stop * sfreq), raw.n_times) for raw in raws
        ]
        return [
            raw.first_samp + np.arange(first, end - length + 1, length)
            for raw, end in zip(raws, ends, strict=True)
        ]


def extract_segments(
    directory: Path,
    n_jobs: int,
    segmentation: Segmentation,
    sensors: CacheEntry,
    settings: SensorConfig,
) -> SegmentMetadata:
    """Step: write segments of the continuous runs, filtered and cleaned like trials."""
    if sensors.metadata.notes.kind != "continuous":
        raise ValueError(
            f"[seizures] needs a continuous recording, got {settings.recording.file[0]}."
        )
    raws = reopen_runs(settings)
    samples, config = segmentation.find_samples(raws, settings), settings.epochs
    info, sfreq = unescape_channel_names(read_sensors(sensors).info), raws[0].info["sfreq"]
    for raw in raws:
        auxiliary = get_sensor_names(raw.info, [*{"eog", "ecg"} & set(config.reject)])
        raw.pick([*info.ch_names, *auxiliary])
        raw.info = mne.Info({**raw.info, "projs": info["projs"], "bads": info["bads"]})
    epochs = cut_trials(
        raws,
        [np.c_[run, 0 * run, 1 + 0 * run] for run in samples],
        segmentation.tmin,
        segmentation.tmax - 1 / sfreq,
        band=settings.filter.get_band(continuous=True),
        baseline=None,
        decim=config.decim,
    )
    epochs = apply_reference(epochs, settings)
    if not segmentation.events:  # a seizure would count as an artefact
        epochs = reject_trials(epochs, **config.get_rejection_options(epochs))
    epochs.pick(info.ch_names).info = escape_channel_names(epochs.info)
    epochs.save(directory / _SEGMENTS_FILE, verbose="error")
    runs = np.repeat(np.arange(len(raws)) + 1, [len(run) for run in samples])
    onsets = np.concatenate(
        [(run - raw.first_samp) / sfreq for run, raw in zip(samples, raws, strict=True)]
    )
    if len(epochs) < len(runs) * (1 if segmentation.events else 0.5):
        kind = "marked seizures" if segmentation.events else "segments"
        reasons = ", ".join(dict.fromkeys(log[0] for log in epochs.drop_log if log))
        message = (
            f"Only {len(epochs)} of the {len(runs)} {kind} are usable (drop reasons: {reasons})."
        )
        warnings.warn(message, DataWarning, stacklevel=2)
    retained = epochs.selection
    return SegmentMetadata(
        (retained + 1).tolist(), runs[retained].tolist(), onsets[retained].tolist(), len(runs)
    )
