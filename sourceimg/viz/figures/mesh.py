"""Cross-sections of a finite-element mesh, with nearby source locations and electrodes."""

from itertools import cycle

import numpy as np
from matplotlib import colormaps
from matplotlib.collections import PolyCollection
from matplotlib.colors import to_rgba_array
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from ...head.fem.mesh.cut import MeshCut
from .layout import format_legend_label, make_figure_grid, set_plain_title

CAPTION = (
    "Cross-sections along the mesh's axes. Source locations within 1 mm of a plane (red) should "
    "lie in the brain, and the electrodes within 6 mm of it (black) on the skin."
)
_MAX_LOCATION_DISTANCE, _MAX_ELECTRODE_DISTANCE = 0.001, 0.006
_VIEWS = ("Sagittal, right view", "Coronal, posterior view", "Axial, superior view")
_TISSUE_COLORS = {
    "skin": "#f0b99b",
    "skull": "#e3d478",
    "compact_bone": "#e3d478",
    "spongy_bone": "#b08f3c",
    "csf": "#6db3e8",
    "grey": "#a3a3a3",
    "brain": "#bdbdbd",
    "white": "#f7f7f7",
}


def plot_mesh_cut(cut: MeshCut) -> Figure:
    """Plot the three cross-sections at one scale, with elements coloured by tissue."""
    fallbacks = cycle(colormaps["Dark2"](np.arange(7)))
    colors = to_rgba_array([_TISSUE_COLORS.get(name) or next(fallbacks) for name in cut.tissues])
    figure, axes = make_figure_grid(3, 3, (3.5, 3.5), left=0.05, below=0.5, above=0.3, right=0.05)
    parts = [cut.polygons[cut.planes == axis].reshape(-1, 2) for axis in range(3)]
    half_width = 0.53 * max(np.ptp(part, axis=0).max() for part in parts)
    for axis, (ax, part) in enumerate(zip(axes, parts, strict=True)):
        in_plane = cut.planes == axis
        faces = colors[cut.labels[in_plane]]
        edges = faces * [0.75, 0.75, 0.75, 1]
        outlines = list(cut.polygons[in_plane])
        ax.add_collection(PolyCollection(outlines, facecolors=faces, edgecolors=edges, lw=0.2))
        for positions, max_distance, style in (
            (cut.locations, _MAX_LOCATION_DISTANCE, {"s": 4, "c": "#d7191c"}),
            (cut.electrodes, _MAX_ELECTRODE_DISTANCE, {"s": 22, "c": "black"}),
        ):
            near = positions[np.abs(positions[:, axis] - cut.centre[axis]) <= max_distance]
            ax.scatter(*np.delete(near, axis, axis=1).T, linewidths=0, **style)
        x, y = (part.min(axis=0) + part.max(axis=0)) / 2
        ax.set(xlim=(x - half_width, x + half_width), ylim=(y - half_width, y + half_width))
        ax.set_axis_off()
        set_plain_title(ax, _VIEWS[axis])
    handles = [
        Patch(facecolor=color, edgecolor="0.4", label=format_legend_label(name.replace("_", " ")))
        for name, color in zip(cut.tissues, colors, strict=True)
    ]
    figure.legend(handles=handles, loc="lower center", ncols=min(len(handles), 7), frameon=False)
    return figure
