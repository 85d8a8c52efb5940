"""The public scene class, which dispatches to the backends."""

import sys
import warnings
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from ..._utils.files.atomic import stage_directory
from ..._utils.warnings import RenderingWarning
from ..backends.pyvista import renderer
from ..backends.pyvista.movie import write_movie
from ..backends.pyvista.vtp import write_vtk
from ..backends.webgl.page import render_iframe, render_page
from ..scene_data import SceneData

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

FIGURE_FORMATS = (".png", ".pdf", ".svg", ".tif", ".tiff")
FORMATS = (*FIGURE_FORMATS, ".gif", ".mp4", ".html", ".vtp")


class Scene(SceneData):
    """An immutable 3D scene of panels with linked cameras. Notebooks display it as HTML.

    Attributes
    ----------
    panels : tuple of Panel
    times : ndarray, shape (n_times,)
        In seconds; empty for a static scene.
    frame : int
        The index of the displayed time. The default, -1, shows each location's peak value.
    views : tuple of str
        The camera views of each panel in images and movies.
    note : str
        An explanation, displayed in windows, pages and movies. `caption` adds the time.
    legend : tuple of (str, str)
        Labels and their colours.
    axes : ndarray, shape (3, 3)
        The right, anterior and superior directions of the anatomy, which the views follow.
    title : str
        The title of the HTML page.
    size : tuple of float | None
        The width and height of a figure, in inches.
    dpi : float
        The resolution of a figure's 3D views.
    """

    def plot(self, axes: "Axes | None" = None) -> "Figure":
        """Draw the scene's views with Matplotlib, without the `caption`.

        Parameters
        ----------
        axes : matplotlib.axes.Axes | None
            The axes in which the views are arranged. ``None`` creates a figure of `size`.

        Returns
        -------
        figure : matplotlib.figure.Figure
            The new figure, or that of ``axes``.
        """
        from ..backends.matplotlib import plot_scene  # loads Matplotlib and numba

        return plot_scene(self, axes)

    def show(self) -> None:
        """Display the scene in the notebook, or open a window and block until it is closed."""
        if is_notebook():
            sys.modules["IPython.display"].display(self)
        else:
            renderer.open_window(self)

    def save(self, path: str | Path, *, overwrite: bool = False) -> None:
        """Save the scene. No format requires a display; only movies require OpenGL.

        Parameters
        ----------
        path : path-like
            A figure (.png, .tif, or .pdf and .svg with editable text), a movie (.gif, .mp4), an
            interactive page (.html) or VTK PolyData (.vtp).
        overwrite : bool
            Whether to replace an existing file.
        """
        path = Path(path).expanduser()
        if (suffix := path.suffix.lower()) not in FORMATS:
            raise ValueError(f"path must end in one of {', '.join(FORMATS)}, got {path}.")
        if path.exists() and not overwrite:
            raise FileExistsError(f"{path} exists; choose another name, or pass overwrite=True.")
        with stage_directory(path.parent) as temporary_directory:
            target = temporary_directory / path.name
            if suffix == ".html":
                target.write_text(
                    render_page(replace(self, title=self.title or path.stem)), encoding="utf-8"
                )
            elif suffix in FIGURE_FORMATS:
                self.plot().savefig(target, dpi=self.dpi)
            else:
                (write_vtk if suffix == ".vtp" else write_movie)(self, target)

    def _repr_html_(self) -> str:
        return render_iframe(self)

    def __repr__(self) -> str:
        titles = ", ".join(panel.title for panel in self.panels)
        parts = ["Scene", titles, self.format_captions()[self.frame]]
        return f"<{' | '.join(filter(None, parts))}>"


def is_notebook() -> bool:
    """Return whether this process is a notebook kernel."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return hasattr(shell, "kernel")


def show_if_possible(scene: Scene, show: bool) -> Scene:
    """Return ``scene``, after opening a window if ``show``, with a display, outside notebooks."""
    if show and renderer.has_display() and not is_notebook():
        try:
            scene.show()
        except renderer.RenderingError as error:
            warnings.warn(str(error), RenderingWarning, stacklevel=3)
    return scene
