"""Reading and selection of events from a stimulus channel, annotations or a table."""

import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import mne
import numpy as np

from ..._utils.checks import check_type
from ..._utils.spelling import find_closest_match
from ..._utils.warnings import DataWarning
from ..channel_names import format_names, match_pattern, normalize_name, remove_whitespace
from ..file_readers import call_reader
from ..text_table import TextTable, is_missing, is_number, parse_number, read_table
from .gaps import convert_clock_times, get_gaps
from .triggers import read_triggers

NO_CODE = -1
# Fewer events, or a shorter final interval without any, do not indicate a truncated list.
_MIN_EVENT_COUNT, _MIN_TAIL_FRACTION, _MIN_TAIL_RATIO = 5, 0.2, 3.0
_MARKER_CODE = re.compile(r"(?:stimulus/)?s(\d{1,9})")


@dataclass(frozen=True, eq=False)
class Events:
    """Events in chronological order.

    Attributes
    ----------
    samples : array of int
        Counted as in MNE's event arrays, so that the recording starts at ``raw.first_samp``.
    names : array of str
        Empty for the events of a single stimulus channel. With several, such as
        ``"DIN1/code 1"``, so that the channel's name selects its events.
    codes : array of int
        -1 for events that have only a name.
    lines : dict
        The rows (sample, code) of each stimulus channel.
    """

    samples: np.ndarray
    names: np.ndarray
    codes: np.ndarray
    lines: dict[str, np.ndarray] = field(default_factory=dict)

    @property
    def event_types(self) -> list[int | str]:
        """The distinct codes and names."""
        codes = np.unique(self.codes[self.names == ""]).tolist()
        return codes + np.unique(self.names[self.names != ""]).tolist()

    def match_event(self, requested: int | str) -> np.ndarray:
        """Select the events with one code or name.

        Parameters
        ----------
        requested : int | str
            The code or the name.

        Returns
        -------
        mask : array of bool
            Whether each event matches.
        """
        if not isinstance(requested, str):
            self._check_single_line(requested)
            return (self.codes == requested) & (self.codes != NO_CODE)
        return np.isin(self.names, match_event_names(requested, np.unique(self.names).tolist()))

    def matching(self, requested: Sequence[int | str]) -> np.ndarray:
        """Return the samples of the events with any of several codes or names.

        Parameters
        ----------
        requested : sequence of (int | str)
            The codes or names.

        Returns
        -------
        samples : array of int
            Sorted and unique.
        """
        mask = np.any([self.match_event(event) for event in requested], axis=0)
        return np.unique(self.samples[mask])

    def _check_single_line(self, code: int) -> None:
        samples = {name: tuple(rows[rows[:, 1] == code, 0]) for name, rows in self.lines.items()}
        if len(set(samples.values()) - {()}) > 1:
            names = [name for name in samples if samples[name]]
            raise ValueError(
                f"The code {code} occurs on the separate trigger lines {format_names(names)}; "
                f"select a line by its name, such as {names[0]!r}, or set stim_channel."
            )


def match_event_names(requested: str, names: Sequence[str]) -> list[str]:
    """Return the `names` that match `requested` exactly, or else ignoring case or as a pattern.

    As in MNE, ``/`` separates tags: ``"left"`` matches ``"tone/left"`` and ``"left/loud"``.
    """
    tags = set(normalize_name(requested).split("/"))
    exact_tags = set(remove_whitespace(requested).split("/"))
    exact = [name for name in names if exact_tags <= set(remove_whitespace(name).split("/"))]
    loose = [
        name
        for name in names
        if match_pattern(name, requested) or tags <= set(normalize_name(name).split("/"))
    ]
    return [name for name in exact or loose if name]


def check_events_present(requested: Sequence[int | str], runs: Sequence[Events]) -> None:
    """Raise ValueError for a `requested` code or name that occurs in no run."""
    event_types = list(dict.fromkeys(event_type for run in runs for event_type in run.event_types))
    names = [event_type for event_type in event_types if isinstance(event_type, str)]
    texts = [event for event in requested if isinstance(event, str)]
    selected = {name for text in texts for name in match_event_names(text, names)}
    normalized = {normalize_name(name).rstrip(".") for name in selected}
    unused = [name for name in names if name not in selected]
    if similar := [name for name in unused if normalize_name(name).rstrip(".") in normalized]:
        warnings.warn(
            f"The events {format_names(list(map(repr, similar)))} are not used, though their "
            "names resemble selected ones; select them too if they are the same condition.",
            DataWarning,
            stacklevel=2,
        )
    for event in requested:
        if not any(run.match_event(event).any() for run in runs):
            if isinstance(event, str) and len(names) > 30:
                event_types.insert(0, find_closest_match(event, names))
            raise ValueError(
                f"The recording has no event {event!r}; choose among those it has: "
                f"{format_names(list(map(repr, event_types)), 30) or 'none'}."
            )


def read_events(
    raw: mne.io.BaseRaw,
    *,
    table: Path | None = None,
    column: str | None = None,
    stim_channel: str | None = None,
    mask: int | None = None,
) -> Events:
    """Read the events of a table, or else those of the stimulus channel and the annotations.

    Parameters
    ----------
    raw : mne.io.Raw
        The recording. It need not be in memory.
    table : Path | None
        An MNE event file, or a text table with the column ``onset``, in seconds from the start
        of the recording, or ``sample``, counted from 0.
    column : str | None
        The table's column that names the events, if not ``trial_type`` or one like it.
    stim_channel : str | None
        The channel with the codes. By default it is ``STI101`` or ``STI 014``, or without those
        each stimulus channel separately. An analogue channel gives one event per pulse.
    mask : int | None
        The bits of the stimulus channel that make up the code.

    Returns
    -------
    events : Events
        Without a stimulus channel, annotations such as ``12`` and ``Stimulus/S 12`` have code 12.
    """
    check_type("raw", raw, mne.io.BaseRaw, "a continuous recording")
    lines = {}
    if table is not None:
        samples, names, codes = _read_event_file(Path(table), column, raw)
    else:
        lines = read_triggers(raw, stim_channel, mask)
        samples, names, codes = _merge_triggers_and_annotations(lines, raw)
    order = np.argsort(samples, kind="stable")
    columns = samples.astype(int), np.array(names, str), np.array(codes, int)
    return Events(columns[0][order], columns[1][order], columns[2][order], lines)


def _merge_triggers_and_annotations(
    lines: dict[str, np.ndarray], raw: mne.io.BaseRaw
) -> tuple[np.ndarray, list[str], list[int]]:
    annotations = raw.annotations
    onsets = np.rint((annotations.onset - raw.first_time) * raw.info["sfreq"]) + raw.first_samp
    descriptions = annotations.description.tolist()
    rows: list[tuple[float, str, int]] = []
    # EGI's readers repeat a line as annotations of its name, one for each sample of a pulse.
    repeated = {name for name in lines if len(lines[name]) and name in descriptions}
    for line, triggers in lines.items():
        for sample, code in triggers.tolist():
            name = line if line in repeated else f"{line}/code {code}" if len(lines) > 1 else ""
            rows.append((sample, name, code))
    has_triggers = bool(rows)
    for onset, name in zip(onsets, descriptions, strict=True):
        if name not in repeated or onset == raw.first_samp:
            rows.append((onset, name, NO_CODE if has_triggers else parse_event_code(name)))
    return np.array([row[0] for row in rows]), [row[1] for row in rows], [row[2] for row in rows]


def warn_if_events_end_early(onsets: np.ndarray, duration: float, source: str) -> None:
    """Warn if the time after the last of `onsets` is far longer than any before an event."""
    if len(onsets := np.unique(onsets)) >= _MIN_EVENT_COUNT:
        longest_interval = np.diff(onsets).max()
        limit = max(_MIN_TAIL_FRACTION * duration, _MIN_TAIL_RATIO * longest_interval)
        if duration - onsets[-1] > limit:
            warnings.warn(
                f"{source} may be incomplete: its events end at {onsets[-1]:.1f} s, and the "
                f"recording at {duration:.1f} s.",
                DataWarning,
                stacklevel=3,
            )


def parse_event_code(name: str) -> int:
    """Return the code in a name such as ``12`` or ``Stimulus/S 12``, or `NO_CODE`."""
    if is_number(name) and parse_number(name).is_integer() and abs(parse_number(name)) < 2**31:
        return int(parse_number(name))
    marker = _MARKER_CODE.fullmatch(normalize_name(name))
    return int(marker[1]) if marker else NO_CODE


def _read_event_file(
    path: Path, column: str | None, raw: mne.io.BaseRaw
) -> tuple[np.ndarray, list[str], list[int]]:
    if path.name.lower().endswith((".fif", ".fif.gz", ".eve", ".lst", "-eve.txt", "_eve.txt")):
        events = call_reader(mne.read_events, path, "MNE's events")
        samples, names, codes = events[:, 0], [""] * len(events), events[:, 2].tolist()
    else:
        table = read_table(path)
        samples = _parse_event_samples(table, raw) + raw.first_samp
        names, codes = _parse_event_labels(table, column)
        valid = np.flatnonzero(np.isfinite(samples))
        if len(valid) < len(samples):
            message = (
                f"{len(samples) - len(valid)} rows of {path} have no time in the recorded data "
                "and are skipped."
            )
            warnings.warn(message, DataWarning, stacklevel=3)
        samples, names, codes = samples[valid], [names[i] for i in valid], [codes[i] for i in valid]
        if raw.last_samp < samples.max(initial=0) <= raw.last_samp + raw.first_samp and (
            samples.min() >= 2 * raw.first_samp
        ):
            raise ValueError(
                f"The events in {path} run past the recording's end, but would fit if counted from "
                f"the start of the acquisition, as MNE does; subtract {raw.first_samp} samples "
                f"({raw.first_time:.4f} s) from them, or save them with mne.write_events."
            )
    outside = (samples < raw.first_samp) | (samples > raw.last_samp)
    if 2 * outside.sum() > len(samples):
        raise ValueError(
            f"{outside.sum()} of the {len(samples)} events in {path} lie outside the recording's "
            f"{raw.times[-1]:.1f} s; check that it is this run's table, and that onsets are in "
            "seconds or under the heading 'onset (ms)'."
        )
    warn_if_events_end_early(
        (samples - raw.first_samp) / raw.info["sfreq"], raw.duration, str(path)
    )
    return samples, names, codes


def _parse_event_samples(table: TextTable, raw: mne.io.BaseRaw) -> np.ndarray:
    if (onset := table.find_column("onset", "time")) is not None:
        in_ms = table.get_unit(onset) in ("ms", "msec")
        onsets = table.parse_numbers(onset, large_values=in_ms) / (1000 if in_ms else 1)
        onsets, is_in_gap = convert_clock_times(onsets, get_gaps(raw), raw.info["sfreq"])
        return np.where(is_in_gap, np.nan, np.rint(onsets * raw.info["sfreq"]))
    if (sample := table.find_column("sample")) is None:
        raise ValueError(
            f"{table.path} needs a column headed 'onset' (seconds) or 'sample'; its headings are: "
            f"{format_names(table.header) or 'none'}."
        )
    samples = table.parse_numbers(sample, large_values=True)
    if len(fractional := np.flatnonzero(samples % 1 > 0)):
        raise ValueError(
            f"{table.path}, line {table.line_numbers[fractional[0]]}: a sample must be a whole "
            "number with no thousands separator; use the column 'onset' for times in seconds."
        )
    return samples


def _parse_event_labels(table: TextTable, column: str | None) -> tuple[list[str], list[int]]:
    code_headings = ("value", "code", "trigger", "event_id")
    name_headings = ("trial_type", "condition", "description", "event", "type", "label", "name")
    headings = [column] if column else name_headings + code_headings
    if (label := table.find_column(*headings)) is None:
        raise ValueError(
            f"{table.path} has no column {column or 'trial_type'!r} to name the events; choose a "
            f"column among {format_names(table.header, 20)}."
        )
    for cell, line in zip(table.get_cells(label), table.line_numbers, strict=True):
        if not cell and not column:
            raise ValueError(f"{table.path}, line {line}: the event has no name; write n/a or one.")
    value = None if column else table.find_column(*code_headings)
    return (
        ["" if is_missing(cell) else cell for cell in table.get_cells(label)],
        [parse_event_code(cell) for cell in table.get_cells(label if value is None else value)],
    )
