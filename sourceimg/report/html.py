"""HTML fragments of a report. All input text is escaped."""

import io
import re
from base64 import b64encode
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from html import escape
from urllib.parse import quote

from matplotlib.figure import Figure

from .._utils.html import RELATIVE_LINK_START
from .._utils.html import render_table as _render_table
from ..viz.backends.webgl.page import render_iframe
from ..viz.fonts import apply_font_fallback
from ..viz.scene.base import Scene

HtmlFragment = str
_FIGURE_DPI, SCENE_DPI = 100, 145
_INTERVAL_SPACE = re.compile(r"(?<=\d,) (?=[-+]?[\d.]+\]$)")


def render_paragraph(text: str, css_class: str = "") -> str:
    """Return a paragraph, or an empty string for empty ``text``."""
    attribute = f' class="{css_class}"' if css_class else ""
    return f"<p{attribute}>{escape(text)}</p>" if text else ""


def render_table(rows: Sequence[Sequence[str]]) -> str:
    """Return a table with the header ``rows[0]``, with no line break inside an interval."""
    return _render_table([[_INTERVAL_SPACE.sub("\xa0", cell) for cell in row] for row in rows])


def render_warnings(messages: Iterable[str]) -> str:
    """Return one alert box that lists the distinct messages."""
    items = "".join(f"<li>{escape(text)}</li>" for text in dict.fromkeys(messages))
    return items and f'<ul class="alert alert-warning py-1 ps-4">{items}</ul>'


def render_links(paths: Mapping[str, str]) -> str:
    """Return a line of links to relative ``paths``, by their text."""
    links = [
        f'{RELATIVE_LINK_START}{quote(path)}">{escape(text)}</a>' for text, path in paths.items()
    ]
    return f'<p class="mb-0">{" ".join(links)}</p>' if links else ""


def render_figure(figure: Figure, caption: str, dpi: float = _FIGURE_DPI) -> str:
    """Return a Matplotlib figure as an embedded PNG, whose caption is also its alt text."""
    apply_font_fallback(figure)
    file = io.BytesIO()
    figure.savefig(file, format="png", dpi=dpi, pil_kwargs={"compress_level": 3})
    return (
        '<figure class="figure d-block text-center">'
        f'<img class="figure-img img-fluid" alt="{escape(caption)}" '
        f'src="data:image/png;base64,{b64encode(file.getvalue()).decode()}">'
        f'<figcaption class="figure-caption">{escape(caption)}</figcaption></figure>'
    )


def render_scene_image(scene: Scene, caption: str = "", *, show_time: bool = True) -> str:
    """Return the views of a scene as a figure. The scene's time and note follow ``caption``."""
    figure = replace(scene, dpi=SCENE_DPI).plot()
    suffix = scene.caption if show_time else scene.note
    return render_figure(figure, f"{caption} {suffix}".strip(), SCENE_DPI)


def render_interactive_scene(scene: Scene) -> str:
    """Return the interactive WebGL scene in a collapsed element."""
    summary = '<summary class="text-primary">Rotate this scene in 3D</summary>'
    return f'<details class="mb-3">{summary}{render_iframe(scene)}</details>'
