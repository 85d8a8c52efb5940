"""Names in any script are drawn without missing glyphs, which Matplotlib reports as warnings."""

import pytest
from matplotlib.figure import Figure
from matplotlib.font_manager import get_font

from sourceimg.report.html import render_figure
from sourceimg.viz.figures.sensors import plot_rejections
from sourceimg.viz.fonts import resolve_font

# Matplotlib's STIX fonts have U+24B6, and DejaVu Sans does not. U+0378 is unassigned.
NAMES = ["聴覚 $a$", "ไทย", "\u24b6", "\u0378", "a\tb"]


def test_resolve_font_falls_back_and_then_escapes():
    assert resolve_font("Слух µV\nα") == ("Слух µV\nα", None)
    text, font = resolve_font("x\u24b6", single_font=True)
    assert text == "x\u24b6"
    assert all(get_font(font.fname).get_char_index(ord(character)) for character in text)
    assert resolve_font("ü\u0378") == ("ü<U+0378>", None)


@pytest.mark.filterwarnings("error")
def test_render_figure_has_no_missing_glyphs():
    figure = Figure()
    axes = figure.add_subplot()
    axes.legend([axes.plot([0, 1])[0] for _ in NAMES], NAMES)
    assert "data:image/png" in render_figure(figure, "")
    assert "data:image/png" in render_figure(plot_rejections([(name,) for name in NAMES]), "")
