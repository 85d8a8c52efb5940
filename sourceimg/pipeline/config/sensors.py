"""The study file's tables for the recording, its preprocessing, conditions and contrasts."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import mne
from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationInfo,
    field_validator,
    model_validator,
)

from ..._utils.spelling import find_closest_match
from ...sensors.averages import is_difference
from ...sensors.io.recordings import list_recording_files
from ...sensors.montage.positions import resolve_montage_name
from ...sensors.preprocessing.filtering import Band
from ...sensors.preprocessing.rejection import check_amplitudes
from .base import ConfigTable, InputPath, Lowercase, OneOrMany, resolve_path

DEFAULT_LOWPASS = 40.0
_MAX_EPOCH_EXTENT = 40.0
_MAX_NAME_LENGTH = 40
# The arguments of MNE's readers that name files.
_PATH_OPTIONS = ("mrk", "elp", "hsp", "info", "pos_fname", "config_fname", "head_shape_fname")


def _check_events(events: list[Any]) -> list[int | str]:
    if not events or any(type(event) not in (int, str) or event == "" for event in events):
        raise ValueError('Events must be integers or quoted names, such as [1, 2] or ["tone"].')
    return events


def _parse_montage(text: Any, info: ValidationInfo) -> str | Path:
    if isinstance(text, Path) or not isinstance(text, str):
        return resolve_path(text, info)
    builtin = {name.lower() for name in mne.channels.get_builtin_montages()}
    is_file = text.lower() not in builtin and ("." in text or "/" in text)
    return resolve_path(text, info) if is_file else resolve_montage_name(text)


def _parse_reader_options(options: dict[str, Any], info: ValidationInfo) -> dict[str, Any]:
    if reserved := {"preload", "verbose", "bids", "keep_positions", "path"} & set(options):
        raise ValueError(f"{min(reserved)} cannot be set as a reader option; remove it.")
    paths = {
        key: [resolve_path(item, info) for item in value]
        if isinstance(value, list)
        else resolve_path(value, info)
        for key, value in options.items()
        if key in _PATH_OPTIONS or (key == "events" and isinstance(value, str))
    }
    return options | paths


def _parse_decimation(decim: Any) -> Any:
    if decim != "auto" and (type(decim) is not int or decim < 1):
        raise ValueError(f'decim must be "auto" or a positive integer (1 for none), got {decim!r}.')
    return decim


def _check_type(kind: str) -> str:
    if kind.lower() not in (known := mne.io.get_channel_type_constants()):
        raise ValueError(
            f"{kind!r} is not a channel type; did you mean {find_closest_match(kind, known)!r}?"
        )
    return kind.lower()


def _check_seconds(time: float) -> float:
    if abs(time) > _MAX_EPOCH_EXTENT:
        raise ValueError(
            f"The time must be in seconds, within ±{_MAX_EPOCH_EXTENT:g}, got {time:g}."
        )
    return time


def _parse_contrast(contrast: Any) -> Any:
    if isinstance(contrast, list) and len(contrast) == 2 == len(set(map(str, contrast))):
        return {str(contrast[0]): 1.0, str(contrast[1]): -1.0}
    if not isinstance(contrast, dict) or not contrast:
        raise ValueError(
            'Give two conditions, such as ["target", "standard"], or weights, such as '
            "{ target = 1, standard = -1 }."
        )
    return contrast


EventNames = Annotated[list[Any], OneOrMany, AfterValidator(_check_events)]
InputPaths = Annotated[list[InputPath], OneOrMany]
ProjectorCount = Annotated[int, Field(ge=0, le=10)]
SensorType = Annotated[Literal["meg", "mag", "grad", "eeg"], Lowercase]


class RecordingConfig(ConfigTable):
    """One subject's files, and the channel and trial information that they omit."""

    file: Annotated[InputPaths, Field(min_length=1)]
    bids: bool = False
    empty_room: InputPath | None = None
    sensors: Annotated[list[SensorType], OneOrMany] = []
    bads: Annotated[list[str], OneOrMany] = []
    types: dict[str, Annotated[str, AfterValidator(_check_type)]] = {}
    montage: Annotated[Path | str, BeforeValidator(_parse_montage)] | None = None
    match: Literal["name", "order"] = "name"
    time_zero: NonNegativeFloat | None = None
    n_trials: PositiveFloat | None = None
    kit: dict[Literal["mrk", "elp", "hsp"], Annotated[InputPaths, Field(min_length=1)]] = {}
    options: Annotated[dict[str, Any], AfterValidator(_parse_reader_options)] = {}
    keep_positions: bool = False

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if len({file.resolve() for file in self.file}) < len(self.file):
            raise ValueError("A file is listed twice, which would count its trials twice.")
        if self.match == "order" and self.montage is None:
            raise ValueError('match = "order" needs positions to match; add the key montage.')
        if 0 < len(self.kit) < 3:
            raise ValueError("kit needs all of mrk, elp and hsp; add the missing files.")
        if any(len(files) > 1 for key, files in self.kit.items() if key != "mrk"):
            raise ValueError("kit takes one elp and one hsp file; only mrk may be a list.")
        return self

    @property
    def reader_options(self) -> dict[str, Any]:
        """The keywords of `open_recording`. MNE averages a list of KIT marker files."""
        kit = {str(key): files if files[1:] else files[0] for key, files in self.kit.items()}
        return {**self.options, **kit, "bids": self.bids, "keep_positions": self.keep_positions}


class FilterConfig(ConfigTable):
    """The pass band and the line frequency in Hz; 0 disables a filter."""

    highpass: NonNegativeFloat = 0.0
    lowpass: NonNegativeFloat | None = None
    line: NonNegativeFloat = 0.0

    @model_validator(mode="after")
    def _check_band(self) -> Self:
        self.get_band(continuous=True)
        return self

    def get_band(self, *, continuous: bool) -> Band:
        """Return the filter. Only ``continuous`` data get a default low-pass."""
        default = DEFAULT_LOWPASS if continuous else 0.0
        return Band(self.highpass, default if self.lowpass is None else self.lowpass, self.line)


class CleaningConfig(ConfigTable):
    """Bad-channel detection, projectors, ICA, reference and compensation."""

    find_bads: bool = True
    projectors: InputPaths = []
    blinks: ProjectorCount = 0
    heartbeat: ProjectorCount = 0
    ica: InputPath | None = None
    ica_exclude: Annotated[list[NonNegativeInt], OneOrMany] | None = None
    reference: Annotated[list[str], OneOrMany, Field(min_length=1)] = ["average"]
    compensation: Literal[0, 1, 2, 3] | None = None

    @model_validator(mode="after")
    def _check_ica(self) -> Self:
        if self.ica_exclude is not None and self.ica is None:
            raise ValueError("ica_exclude needs a saved ICA solution; add the key ica.")
        return self


class EpochsConfig(ConfigTable):
    """The event source, the epoch limits, the baseline and trial rejection."""

    stim_channel: str | None = None
    mask: PositiveInt | None = None
    table: InputPaths = []
    column: str | None = None
    delay: Annotated[float, Field(ge=-1, le=1)] = 0.0
    tmin: Annotated[float, Field(lt=0), AfterValidator(_check_seconds)] | None = None
    tmax: Annotated[PositiveFloat, AfterValidator(_check_seconds)] | None = None
    decim: Annotated[int | Literal["auto"], BeforeValidator(_parse_decimation), Lowercase] = "auto"
    baseline: tuple[float, float] | bool | None = None
    reject: dict[Literal["mag", "grad", "eeg", "eog", "ecg"], PositiveFloat] = {}
    reject_outliers: NonNegativeFloat = 5.0
    reject_fraction: Annotated[float, Field(ge=0, lt=1)] = 0.0

    @field_validator("reject")
    @classmethod
    def _check_reject(cls, limits: dict[str, float]) -> dict[str, float]:
        check_amplitudes(limits)
        return limits

    @field_validator("reject_outliers")
    @classmethod
    def _check_reject_outliers(cls, factor: float) -> float:
        if 0 < factor <= 1:
            raise ValueError("reject_outliers must be greater than 1, or 0 (disabled).")
        return factor

    @field_validator("baseline")
    @classmethod
    def _check_baseline(cls, baseline: tuple[float, float] | bool) -> tuple[float, float] | bool:
        if isinstance(baseline, tuple) and baseline[0] >= baseline[1]:
            raise ValueError("The baseline is empty; give the earlier time first.")
        return baseline

    def get_rejection_options(self, epochs: mne.BaseEpochs) -> dict[str, Any]:
        """Return the keywords of `reject_trials`, for the channel types of ``epochs``."""
        limits = {kind: limit for kind, limit in self.reject.items() if kind in epochs}
        return dict(amplitude=limits, fraction=self.reject_fraction, outlier=self.reject_outliers)

    @property
    def time_limits(self) -> tuple[float, float]:
        """The tmin and tmax of epochs extracted from continuous data."""
        return self.tmin or -0.2, self.tmax or 0.5

    @property
    def baseline_interval(self) -> tuple[float | None, float | None] | None:
        """The baseline in MNE's format, for data without a stored baseline."""
        if isinstance(self.baseline, tuple):
            return self.baseline
        return None if self.baseline is False else (None, 0.0)


class SensorConfig(ConfigTable):
    """All tables of the sensor step."""

    recording: RecordingConfig
    filter: FilterConfig = FilterConfig()
    cleaning: CleaningConfig = CleaningConfig()
    epochs: EpochsConfig = EpochsConfig()
    conditions: dict[str, EventNames] = {}
    contrasts: dict[str, Annotated[dict[str, float], BeforeValidator(_parse_contrast)]] = {}

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if (n_tables := len(self.epochs.table)) not in (0, n_runs := len(self.recording.file)):
            raise ValueError(f"epochs.table has {n_tables} files for {n_runs} runs; give one each.")
        if self.epochs.column and not (self.epochs.table or self.recording.bids):
            raise ValueError("epochs.column needs a table of events; add the key table.")
        if not all(name.strip() for name in self.names):
            raise ValueError("A condition or contrast has an empty name; give it one.")
        for name, weights in self.contrasts.items():
            if name in self.conditions:
                raise ValueError(f"{name!r} is both a condition and a contrast; rename one.")
            if not math.hypot(*weights.values()):
                raise ValueError(f"Every weight of the contrast {name!r} is 0.")
            for condition in set(weights) - set(self.conditions):
                hint = "add it there."
                if self.conditions:
                    hint = f"did you mean {find_closest_match(condition, self.conditions)!r}?"
                raise ValueError(
                    f"The contrast {name!r} uses {condition!r}, which is not in [conditions]; "
                    + hint
                )
        return self

    @property
    def names(self) -> list[str]:
        """The conditions, then the contrasts. If empty, the names come from the files."""
        return [*self.conditions, *self.contrasts]

    def list_inputs(self) -> list[Path]:
        """Return the named files and the recordings' companion files."""
        recordings = [*self.recording.file, *filter(None, [self.recording.empty_room])]
        companions = [file for path in recordings for file in list_recording_files(path)]
        return list(dict.fromkeys([*super().list_inputs(), *companions]))


def make_condition_names(averages: Sequence[mne.Evoked]) -> list[str]:
    """Name each average by its comment, or by its index if that is long, empty or repeated."""
    comments = [(average.comment or "").strip() for average in averages]
    return [
        comment
        if 0 < len(comment) <= _MAX_NAME_LENGTH and comments.count(comment) == 1
        else f"{'contrast' if is_difference(average, averages) else 'average'}{index}"
        for index, (comment, average) in enumerate(zip(comments, averages, strict=True))
    ]
