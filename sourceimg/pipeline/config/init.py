"""Draft a first study file from the content of a recording."""

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import mne
import numpy as np

from ...inverse.registry import DEFAULT_LINEAR_METHOD, POSTERIOR_MEAN
from ...sensors.averages import PLUS_MINUS
from ...sensors.data_access import Instance
from ...sensors.file_readers import OPTIONS_HINT
from ...sensors.io.events import Events, read_events
from ...sensors.io.recordings import open_recording
from ...sensors.montage.channel_setup import set_up_channels
from ...sensors.montage.positions import read_positions
from ...sensors.preprocessing.artefact_detection import find_blinks
from ...sensors.preprocessing.artefact_projectors import MIN_ARTEFACTS
from ...sensors.preprocessing.filtering import BOUNDARY_PREFIXES, find_segment_boundaries
from ...sensors.preprocessing.rejection import get_drop_reasons
from .init_source import find_data_source, format_toml
from .montage_detection import detect_montage
from .sensors import DEFAULT_LOWPASS, RecordingConfig, make_condition_names

_N_CONDITIONS = 4
_MAX_LISTED_EVENTS = 30
_DEFAULT_EPOCH = (-0.2, 0.5)
_MIN_EPOCH_EXTENT = 0.05
_NO_CONDITIONS = "# TO FILL IN, such as: tones = [1, 2]"

_TEMPLATE = """\
# Written by sourceimg init. Check it, then: sourceimg run {name}
# Paths start from this file's directory. Units are seconds, hertz, volts, teslas and metres.
{problems}
title = {title}

{source}
# sensors = "eeg"  # or "meg", "mag", "grad"; all by default
# options = {{ encoding = "latin1" }}  # for MNE's reader of this format
# bads = []  # flat and noisy channels are also detected automatically
# types = {{ "EXG*" = "misc" }}  # overrides the channel types in the file
{electrodes}
[filter]
{filter}
# highpass = 0.1
# line = {line:g}  # the line frequency, if it is below lowpass

[cleaning]
{cleaning}
# projectors = ["ecg-proj.fif"]
# ica = "saved-ica.fif"

[epochs]
{epochs}

[conditions]
{conditions}

[contrasts]
# difference = ["first condition", "second condition"]

[head]
# The template head, unless these name a FreeSurfer subject:
# subject = "name"
# subjects_dir = "freesurfer"
# trans = "name-trans.fif"  # without it, the anatomy is fitted to the digitised points
# For finite elements in place of boundary elements:
# model = "fem"

[inverse]
# {window_note}
tmin = {window[0]:g}
tmax = {window[1]:g}
methods = {methods}
"""


@dataclass(frozen=True)
class StudyDraft:
    """A study file without its time window.

    Attributes
    ----------
    settings : dict
        The tables of the sensor step.
    fields : dict
        The values of the template's placeholders.
    missing : list of str
        Descriptions of the settings that could not be inferred.
    """

    settings: dict[str, Any]
    fields: dict[str, Any]
    missing: list[str]

    def format_text(self, window: tuple[float, float] | None) -> str:
        """Return the TOML text, with a placeholder window if ``window`` is None."""
        note = "The first condition's peak. For statistics, choose the window in advance."
        if window is None:
            window, note = (0.08, 0.12), "TO FILL IN: the window of your response."
        problems = "".join(f"# TO FILL IN: {_make_printable(text)}\n" for text in self.missing)
        return _TEMPLATE.format(window=window, window_note=note, problems=problems, **self.fields)


def make_study_draft(recording: Path, target: Path) -> StudyDraft:
    """Infer the settings of the study file ``target`` from a recording or a BIDS root."""
    directory = target.absolute().parent
    source = find_data_source(recording, directory)
    config = RecordingConfig.model_validate(source.recording)
    settings: dict[str, Any] = {"recording": dict(source.recording)}
    missing: list[str] = []
    fields = {
        "name": target.name,
        "title": format_toml(recording.resolve().stem),
        "source": source.text,
        "line": 50,
        "methods": format_toml([POSTERIOR_MEAN, DEFAULT_LINEAR_METHOD]),
        "conditions": _NO_CONDITIONS,
    } | dict.fromkeys(("electrodes", "filter", "cleaning", "epochs"), "")
    try:
        content = open_recording(config.file[0], **config.reader_options)
    except ValueError as error:
        if OPTIONS_HINT not in str(error):  # no setting can make the file readable
            raise
        return StudyDraft(settings, fields, [f"recording.options: {error}"])
    inst = content[0] if isinstance(content, list) else content
    set_up_channels(inst)
    fields["line"] = inst.info["line_freq"] or fields["line"]
    if "meg" in inst or "eeg" in inst:
        path, table = config.file[0], settings["recording"]
        fields["electrodes"] = _configure_montage(inst, path, directory, table, missing)
    else:
        types = ", ".join(inst.get_channel_types(unique=True))
        is_intracranial = any(kind in inst for kind in ("seeg", "ecog", "dbs"))
        note = " (intracranial EEG is not supported)" * is_intracranial
        missing.append(f"MEG or scalp EEG channels in recording.types; it has only {types}{note}")
    lowpass = f"lowpass = {DEFAULT_LOWPASS:g}"
    if isinstance(content, mne.io.BaseRaw):
        fields |= _configure_raw(content, settings, missing)
        fields["filter"] = f"{lowpass}  # 0 for none; raise it for fast responses, such as the N20"
    else:
        fields |= _configure_epoched(content, settings)
        fields["filter"] = f"# {lowpass}  # epochs and averages are not filtered by default"
    return StudyDraft(settings, fields, missing)


def _make_printable(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)


def _configure_montage(
    inst: Instance, path: Path, directory: Path, recording: dict[str, Any], missing: list[str]
) -> str:
    keys = detect_montage(inst, path)
    if keys is None and "meg" in inst:
        recording["sensors"] = "meg"
        return 'sensors = "meg"  # the EEG has no positions; give a montage to use it too\n'
    if keys is None:
        missing.append("electrode positions in recording.montage, as no known montage fits")
        return (
            "# TO FILL IN: the recording has no electrode positions, and no known montage fits.\n"
            "# Give a table of name, x, y and z, a digitiser's file, or a cap such as biosemi64.\n"
            '# montage = "positions.tsv"\n'
            '# match = "order"  # if its names are not those of the channels\n'
        )
    recording |= keys
    montage = read_positions(keys["montage"]) if keys else None
    set_up_channels(inst, montage=montage, match=keys.get("match", "name"))
    comments = {
        "montage": "the recording has no positions; check that these are its cap's",
        "match": "the names differ, but neighbouring electrodes have similar signals",
    }
    return "".join(
        f"{key} = {format_toml(keys[key], directory)}  # {comments[key]}\n" for key in keys
    )


def _configure_raw(
    raw: mne.io.BaseRaw, settings: dict[str, Any], missing: list[str]
) -> dict[str, str]:
    events = read_events(raw)
    event_types = _list_event_types(events)
    tmin, tmax = _choose_epoch_limits(raw, events, event_types)
    first, last = (round(time * raw.info["sfreq"]) for time in (tmin, tmax))
    counts: Counter[int | str] = Counter()
    for kind in event_types:
        starts = events.matching([kind]) - raw.first_samp + first
        counts[kind] = get_drop_reasons(raw, starts, last - first + 1).count(())
    choices = [
        (f"event {kind}" if isinstance(kind, int) else kind, kind, count)
        for kind, count in counts.most_common()
    ]
    if not any(counts.values()):
        missing.append("[conditions] and a table of events, as the recording has no usable event")
    settings["epochs"] = {"tmin": tmin, "tmax": tmax}
    n_blinks = 0
    with suppress(ValueError):  # the sampling rate is too low for their detection
        n_blinks = len(find_blinks(raw)) if "eog" in raw else 0
    blinks = "blinks = 1  # projectors for each sensor type"
    # With few blinks, the projector removes more signal than artefact.
    if n_blinks >= 2 * MIN_ARTEFACTS:
        settings["cleaning"], blinks = {"blinks": 1}, f"{blinks}; {n_blinks} blinks were found"
    return {
        "cleaning": "# " * ("cleaning" not in settings) + blinks + "\n# heartbeat = 1",
        "epochs": f"tmin = {tmin:g}\ntmax = {tmax:g}\n"
        '# table = "events.tsv"  # events from a table with the columns onset and trial_type\n'
        + _REJECTION,
        "conditions": "# A name for each event code or annotation, or for a list of them.\n"
        + (_configure_conditions(choices, settings) or _NO_CONDITIONS),
    }


def _list_event_types(events: Events) -> list[int | str]:
    """Return the codes and names, without the annotations of bad segments and boundaries."""
    ignored = ("bad", *BOUNDARY_PREFIXES)
    kinds = [kind for kind in events.event_types if not str(kind).lower().startswith(ignored)]
    for line, triggers in events.lines.items():
        names = [kind for kind in kinds if str(kind).startswith(f"{line}/")]
        if len(set(triggers[:, 1])) == len(names) == 1:  # its name is enough
            kinds[kinds.index(names[0])] = line
    return [kind for kind in kinds if str(kind).strip()]


def _choose_epoch_limits(
    raw: mne.io.BaseRaw, events: Events, event_types: list[int | str]
) -> tuple[float, float]:
    """Return the default epoch limits, shortened if no event has enough data around it."""
    if not event_types:
        return _DEFAULT_EPOCH
    samples = events.matching(event_types) - raw.first_samp
    edges = find_segment_boundaries(raw)
    segments = np.searchsorted(edges, samples, "right").clip(1, len(edges) - 1)
    margins = np.c_[samples - edges[segments - 1], edges[segments] - 1 - samples]
    extents = np.minimum(margins / raw.info["sfreq"], np.abs(_DEFAULT_EPOCH))
    extents = np.floor(100 * extents[(extents >= _MIN_EPOCH_EXTENT).all(axis=1)] + 1e-9) / 100
    if not len(extents):
        return _DEFAULT_EPOCH
    before, after = extents[np.prod(extents, axis=1).argmax()].tolist()
    return -before, after


_REJECTION = (
    "# reject = { eeg = 150e-6 }  # peak to peak; also mag, grad, eog and ecg\n"
    "# reject_fraction = 0.2  # then the trials with the largest variance"
)


def _configure_epoched(
    content: mne.BaseEpochs | list[mne.Evoked], settings: dict[str, Any]
) -> dict[str, str]:
    choices: list[tuple[str, int | str, float]]
    if isinstance(content, list):
        averages = [average for average in content if average.comment != PLUS_MINUS]
        named = enumerate(zip(make_condition_names(averages), averages, strict=True))
        choices = [(name, index, average.nave) for index, (name, average) in named]
        comments = [f"# {i}: {format_toml((a.comment or '')[:80])}" for i, a in enumerate(averages)]
        heading = "\n".join(
            ["# A name for each average's index, or for a pattern with *.", *comments]
        )
        epochs = "# baseline = [-0.1, 0]  # by default the file's, or else all before time zero"
    else:
        counts = Counter(content.events[:, 2].tolist())
        choices = [(name, name, counts[code]) for name, code in content.event_id.items()]
        choices.sort(key=lambda choice: -choice[2])
        heading, epochs = "# A name for each event, or for a list of them.", _REJECTION
    conditions = _configure_conditions(choices, settings, isinstance(content, list))
    return {
        "cleaning": '# reference = "average"',
        "epochs": epochs,
        "conditions": f"{heading}\n{conditions}",
    }


def _configure_conditions(
    choices: list[Any], settings: dict[str, Any], include_rare: bool = False
) -> str:
    """Return a line for each (name, event, count); rare events are commented out."""
    lines, settings["conditions"] = [], {}
    for index, (name, event, count) in enumerate(choices[:_MAX_LISTED_EVENTS]):
        is_selected = index < _N_CONDITIONS and (include_rare or 0 < count >= choices[0][2] / 5)
        is_selected = is_selected and (include_rare or index == 0 or count >= 5)
        if is_selected:
            settings["conditions"][name] = event
        line = f"{format_toml(name)} = {format_toml(event)}  # {count:g} trial{'s' * (count != 1)}"
        lines.append(line if is_selected else f"# {line}")
    return "\n".join(lines)
