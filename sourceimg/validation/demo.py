"""Run a standard study on a simulated recording with known sources."""

from pathlib import Path
from typing import Any

import numpy as np

from ..pipeline.engine.progress import log_step
from ..pipeline.output.directory import OutputDirectory
from ..pipeline.output.last_run import RunSummary
from ..pipeline.run import run_study
from ..report.tables import TextTable
from .demo_recording import TRUE_POSITIONS, simulate_recording

_STUDY_FILE = """\
# Written by `sourceimg demo`. Copy it, point it at your own recording, and use `sourceimg run`.
title = "Demo: simulated auditory response"

[recording]
file = "simulated_raw.fif"

[filter]
lowpass = 40  # Hz

[conditions]
tones = "tone"  # an annotation; a number would be a code on the stimulus channel

[epochs]
tmin = -0.2
tmax = 0.4
reject = { eog = 150e-6 }  # volts, peak to peak

# There is no [head] table, so the template head is fitted to the electrodes.

[inverse]
tmin = 0.08
tmax = 0.12
"""


def run_demo(out: Path, *, rng: int = 0, n_jobs: int | None = None) -> RunSummary:
    """Write a recording, simulated with the seed ``rng``, and its study file to ``out``; run it."""
    study_path, recording_name = out / "demo.toml", "simulated_raw.fif"
    is_recognized = study_path.is_file() and study_path.read_text("utf-8", "replace") == _STUDY_FILE
    output = OutputDirectory(out, is_recognized=is_recognized)
    output.check_writable("demo", [study_path.name, recording_name])
    with (
        log_step("Simulating EEG and MEG on the template head"),
        output.stage_files("demo") as staging_directory,
    ):
        simulate_recording(rng).save(staging_directory / recording_name)
        (staging_directory / study_path.name).write_text(_STUDY_FILE, encoding="utf-8")
    return run_study(study_path, out, n_jobs=n_jobs, truth=TRUE_POSITIONS.tolist())


def tabulate_localization_errors(sources: list[dict[str, Any]]) -> TextTable:
    """Return a table of each true position and the nearest source with probability above 0.5."""
    detected = [row for row in sources if row.get("probability", 0) > 0.5]
    estimated = np.array([[row[f"mni_{axis}_mm"] for axis in "xyz"] for row in detected])
    rows = [["Simulated source", "True MNI mm", "Found MNI mm", "Error mm"]]
    for side, true_position in zip(("left", "right"), 1e3 * TRUE_POSITIONS, strict=True):
        match = ["not found", "-"]
        if detected:
            errors = np.linalg.norm(estimated - true_position, axis=1)
            match = [_format_position(estimated[errors.argmin()]), f"{errors.min():.1f}"]
        rows.append([f"{side} auditory", _format_position(true_position), *match])
    return rows


def _format_position(position: np.ndarray) -> str:
    return "({:z.0f}, {:z.0f}, {:z.0f})".format(*position)
