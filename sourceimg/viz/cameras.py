"""Named camera views and picking tolerances."""

from typing import NamedTuple


class CameraView(NamedTuple):
    """A caption, the eye and up directions, and whether the far half is clipped."""

    caption: str
    eye: tuple[float, float, float]
    up: tuple[float, float, float] = (0, 0, 1)
    clipped: bool = False


VIEWS = {
    "left": CameraView("Sagittal (left)", (-1, 0, 0)),
    "right": CameraView("Sagittal (right)", (1, 0, 0)),
    "left half": CameraView("Sagittal (left half)", (-1, 0, 0), clipped=True),
    "right half": CameraView("Sagittal (right half)", (1, 0, 0), clipped=True),
    "above": CameraView("Axial", (0, 0, 1), (0, 1, 0)),
    "below": CameraView("Axial (inferior)", (0, 0, -1), (0, 1, 0)),
    "behind": CameraView("Coronal", (0, -1, 0)),
    "front": CameraView("Coronal (anterior)", (0, 1, 0)),
    "oblique": CameraView("Oblique", (-0.48, -0.64, 0.6)),
}
# The names of `mne.viz.Brain` and of the anatomical planes.
VIEW_ALIASES = {
    **dict.fromkeys(["dorsal", "superior", "axial"], "above"),
    **dict.fromkeys(["ventral", "inferior"], "below"),
    **dict.fromkeys(["caudal", "posterior", "coronal"], "behind"),
    **dict.fromkeys(["rostral", "anterior"], "front"),
    "sagittal": "left",
}
VIEW_NAMES = ("lateral", "medial", *VIEW_ALIASES, *VIEWS)
# The clipping plane is this many mm past the midline, so every source is in at least one half.
CLIP_MARGIN = 4.0
# Above this cosine between the left-right axis and the view direction, L and R would overlap.
MAX_SIDE_LABEL_COSINE = 0.85
# In pixels. If no point is within PICK_RADIUS of a click, the nearest within SNAP_RADIUS is picked.
PICK_RADIUS, SNAP_RADIUS = 10, 40
