"""Markers of a lead field's origin. They are stored in saved forward solutions."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

# The subject names of an imported surface. Its vertex numbering is not FreeSurfer's, so a distinct
# name prevents a FreeSurfer subject's labels and morphs from being applied to it.
IMPORTED, IMPORTED_MNI = "imported", "imported-mni"
# Appended to ``forward["info"]["command_line"]`` if the solver's electrode positions are used.
SOLVER_ELECTRODES_NOTE = "It keeps the electrode positions that it was computed for."


def find_recorded_subjects_dir(forward: Mapping[str, Any]) -> str | None:
    """Return the subjects directory in ``forward["info"]["mri_file"]``, if it still exists."""
    path = Path(forward["info"].get("mri_file") or "")
    is_recorded = path.parts[-3:] == (forward["src"][0].get("subject_his_id"), "mri", "T1.mgz")
    return str(path.parents[2]) if is_recorded and path.parents[1].is_dir() else None
