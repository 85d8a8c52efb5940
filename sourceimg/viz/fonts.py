"""Text in figures: font fallback for scripts such as CJK or Thai, and editable vector output."""

import io
from functools import cache
from typing import Any

from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.font_manager import FontEntry, findfont, fontManager, get_font
from matplotlib.text import Text

DEFAULT_FAMILY = "DejaVu Sans"


def _find_missing_characters(font_file: str, text: str) -> frozenset[str]:
    font = get_font(font_file)
    return frozenset(char for char in text if char != "\n" and not font.get_char_index(ord(char)))


@cache
def resolve_font(text: str, *, single_font: bool = False) -> tuple[str, FontEntry | None]:
    """Return the text to draw, and an installed font for the glyphs that DejaVu Sans lacks.

    With ``single_font``, that font must cover all of ``text``. If there is no such font, those
    characters are replaced by their code points, as in ``<U+8074>``.
    """
    if not (missing := _find_missing_characters(findfont(DEFAULT_FAMILY), text)):
        return text, None
    required = text if single_font else "".join(missing)
    for font in sorted(fontManager.ttflist, key=lambda font: (font.weight != 400, font.name)):
        is_usable = font.style == "normal" and "Last Resort" not in font.name
        if is_usable and not _find_missing_characters(font.fname, required):
            return text, font
    return "".join(f"<U+{ord(char):04X}>" if char in missing else char for char in text), None


def format_legend_label(name: str) -> str:
    """Truncate and escape ``name``; legends hide labels with a leading _ and parse $."""
    short = name if len(name) <= 30 else f"{name[:29]}…"
    return " " + short.replace("$", r"\$")


def apply_font_fallback(figure: Figure) -> None:
    """Apply `resolve_font` to every text of ``figure``."""
    for item in figure.findobj(Text):
        text, fallback = resolve_font(item.get_text())
        item.set_text(text)
        if fallback is not None:
            item.set_fontfamily([DEFAULT_FAMILY, fallback.name])


class VectorTextFigure(Figure):
    """A figure whose PDF, SVG and EPS files contain text, not outlines or Type 3 fonts."""

    def savefig(self, *arguments: Any, **options: Any) -> None:
        """Save the figure as `matplotlib.figure.Figure.savefig` does."""
        apply_font_fallback(self)
        with rc_context({"pdf.fonttype": 42, "ps.fonttype": 42, "svg.fonttype": "none"}):
            super().savefig(*arguments, **options)

    def _repr_png_(self) -> bytes:
        self.savefig(file := io.BytesIO(), format="png", dpi=100)
        return file.getvalue()
