"""The report sections and methods text of the sensor, noise and head steps."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from ...head.fem.mesh.cut import MeshCut
from ...report.data import ReportSection
from ...report.methods import join_phrases
from ...sensors.preprocessing.head_position import MIN_HEAD_MOVEMENT
from ...viz.figures.mesh import CAPTION, plot_mesh_cut
from .head import HeadModel
from .noise import NoiseMetadata
from .sensor_data import PreprocessingLog

_SENSOR_NAMES = {"mag": "magnetometers", "grad": "gradiometers", "eeg": "EEG electrodes"}
_UNITS = {"mag": (1e15, "fT"), "grad": (1e13, "fT/cm")}
_SSP_ORIGINS = {"blink": "the average blink", "heartbeat": "the average heartbeat", "ICA": "ICA"}
# The citation and the reference for each term in a head model's description.
_HEAD_REFERENCES = {
    "boundary-element": (
        "Mosher et al. (1999)",
        "Mosher JC, Leahy RM, Lewis PS (1999). EEG and MEG: forward solutions for inverse methods. "
        "IEEE Transactions on Biomedical Engineering 46, 245–259.",
    ),
    "finite-element": (
        "Wolters et al. (2004)",
        "Wolters CH, Grasedyck L, Hackbusch W (2004). Efficient computation of lead field bases "
        "and influence matrix for the FEM-based EEG and MEG inverse problem. Inverse Problems 20, "
        "1099–1116.",
    ),
    "fsaverage": (
        "Fischl et al. (1999)",
        "Fischl B, Sereno MI, Tootell RBH, Dale AM (1999). High-resolution intersubject averaging "
        "and a coordinate system for the cortical surface. Human Brain Mapping 8, 272–284.",
    ),
}


def make_noise_section(metadata: NoiseMetadata) -> ReportSection:
    """Return the section on the noise covariance and its whitening check."""
    variances = metadata.whitened_variance
    rows = [["Sensors", "Rank", "Whitened variance"]] + [
        [name.upper(), str(rank), f"{variances[name]:.2f}" if name in variances else "-"]
        for name, rank in metadata.rank.items()
    ]
    return ReportSection("Noise", metadata.check, metadata.methods, rows=rows)


def make_head_section(model: HeadModel) -> ReportSection:
    """Return the section on the head model, with a cross-section of a finite-element mesh."""
    cut = MeshCut.read(model.cut) if isinstance(model.cut, Path) else model.cut
    text = model.notes.description
    cited = [entry for term, entry in _HEAD_REFERENCES.items() if term in text]
    citations = " and ".join(citation for citation, _ in cited)
    return ReportSection(
        "Head model",
        text,
        methods=f"{text} The head model followed {citations}." if cited else text,
        figures=[(plot_mesh_cut(cut), CAPTION)] if cut else [],
        references=[reference for _, reference in cited],
    )


def make_sensor_sections(log: PreprocessingLog) -> list[ReportSection]:
    """Return the sections on the channels and on the responses."""
    rows = [("Channel", "Reason for exclusion"), *log.bads.items()]
    rows += [(name, "no position") for name in log.unplaced]
    rows += [(name, "intracranial, not supported") for name in log.intracranial]
    text = " ".join(f"{name} is treated as {kind.upper()}." for name, kind in log.types.items())
    methods = " ".join(_describe_cleaning(log))
    sections = [ReportSection("Recording", text, methods, rows=rows if rows[1:] else ())]
    if log.responses:
        table = [("Response", "Trials", "Dropped trials, or contrast weights")] + [
            (name, f"{response['nave']:.4g}", _describe_response(response))
            for name, response in log.responses.items()
        ]
        methods = " ".join(_describe_epoching(log))
        sections.append(ReportSection("Responses", methods=methods, rows=table))
    return sections


def _describe_cleaning(log: PreprocessingLog) -> Iterator[str]:
    names = _SENSOR_NAMES if "grad" in log.channels else _SENSOR_NAMES | {"mag": "MEG sensors"}
    channels = join_phrases([f"{count} {names[kind]}" for kind, count in log.channels.items()])
    runs = f" in {log.runs} runs" if log.runs > 1 else ""
    yield f"Data from {channels}, sampled at {log.sfreq * log.decim:.5g} Hz{runs}, were analysed."
    if log.montage and "eeg" in log.channels:
        yield f"Electrode positions were taken from {log.montage}."
    if log.bads:
        count = sum(reason in ("flat", "noisy", "not a number") for reason in log.bads.values())
        detected = f"; {count} detected by comparison with their neighbours" if count else ""
        yield f"Bad channels were excluded ({len(log.bads)} in total{detected})."
    if log.compensation and set(log.channels) != {"eeg"}:
        yield f"MEG was compensated to synthetic gradiometers of order {log.compensation}."
    band = log.filter
    edges = [
        f"{edge[:-4]}-pass at {band[edge]:g} Hz" for edge in ("highpass", "lowpass") if band[edge]
    ]
    edges += [f"notches at {band['line']:g} Hz and its harmonics"] if band["line"] else []
    if edges:
        yield f"A zero-phase FIR filter was applied ({', '.join(edges)})."
    if vectors := [name for name in log.projectors if name != "Average EEG reference"]:
        origins = dict.fromkeys(_SSP_ORIGINS.get(name.split("-")[0], "files") for name in vectors)
        yield (
            f"Signal-space projection ({len(vectors)} vector{'s' * (len(vectors) > 1)}, from "
            f"{join_phrases(list(origins))}) was applied to the data and the forward model."
        )
    if log.reference:
        is_average = log.reference == ["average"]
        reference = "the common average" if is_average else join_phrases(log.reference)
        yield f"EEG was re-referenced to {reference}."
    if log.head_movement >= MIN_HEAD_MOVEMENT:
        yield (
            f"MEG runs were realigned to one head position, over at most "
            f"{1000 * log.head_movement:.0f} mm, by minimum-norm field mapping."
        )


def _describe_epoching(log: PreprocessingLog) -> Iterator[str]:
    has_trials = log.kind != "averages"
    yield f"{'Epochs' if has_trials else 'Averages'} spanned {_format_interval(log.times)}."
    if log.decim > 1:
        yield f"They were decimated by a factor of {log.decim}, to {log.sfreq:.5g} Hz."
    if log.baseline:
        yield f"The baseline mean from {_format_interval(log.baseline)} was subtracted."
    limits = []
    for kind, limit in log.rejection["reject"].items():
        factor, unit = _UNITS.get(kind, (1e6, "µV"))
        limits.append(f"{factor * limit:g} {unit} ({_SENSOR_NAMES.get(kind, kind.upper())})")
    rules = [f"exceeded {' or '.join(limits)} peak to peak"] if limits else []
    if factor := log.rejection["reject_outliers"]:
        rules.append(f"had a largest standard deviation over {factor:g} times the median trial's")
    if fraction := log.rejection["reject_fraction"]:
        rules.append(f"were among the remaining {fraction:.0%} with the largest variance")
    if rules and has_trials:
        yield f"Trials were rejected if they {', or '.join(rules)}."


def _describe_response(response: dict[str, Any]) -> str:
    if (weights := response["weights"]) is not None:
        terms = [f"{weight:+g} × {name}" for name, weight in weights.items()]
        return " ".join(terms) or "a stored difference"
    return ", ".join(f"{count} {reason}" for reason, count in response.get("dropped", {}).items())


def _format_interval(times: Sequence[float]) -> str:
    return f"{1000 * times[0]:.0f} to {1000 * times[1]:.0f} ms"
