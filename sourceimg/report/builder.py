"""Incremental construction of an `mne.Report`."""

from collections.abc import Iterable, Sequence
from html import escape
from importlib.resources import files
from pathlib import Path

import mne

from .._utils.files.atomic import stage_directory
from .data import ReportSection
from .html import HtmlFragment, render_figure, render_paragraph, render_scene_image, render_table


class ReportBuilder:
    """An ordered list of report items, each with a title, a tag and an optional section."""

    def __init__(self, title: str) -> None:
        self._title = title
        self._items: list[tuple[str, str | None, str, tuple[HtmlFragment, ...]]] = []

    def add_item(
        self, title: str, tag: str, *parts: HtmlFragment, section: str | None = None
    ) -> None:
        """Append an item."""
        self._items.append((title, section, tag, parts))

    def add_sections(self, sections: Iterable[ReportSection]) -> None:
        """Append the text, table and figures of each non-empty section."""
        for section in sections:
            figures = [render_scene_image(*item, show_time=False) for item in section.scenes]
            figures += [render_figure(*captioned_figure) for captioned_figure in section.figures]
            if section.text or section.rows or figures:
                text, table = render_paragraph(section.text), render_table(section.rows)
                self.add_item(section.title, "steps", text, table, *figures)

    def add_methods(self, sections: Sequence[ReportSection]) -> None:
        """Append the methods paragraph and its references."""
        sentences = dict.fromkeys(section.methods for section in sections if section.methods)
        references = sorted({reference for section in sections for reference in section.references})
        list_items = "".join(f"<li>{escape(reference)}</li>" for reference in references)
        paragraph = render_paragraph(" ".join(sentences))
        self.add_item("Methods", "methods", paragraph, f"<ul>{list_items}</ul>")

    def build_report(self) -> mne.Report:
        """Return the report."""
        report = mne.Report(title=self._title, image_format="png", verbose="error")
        report.add_custom_css((files(__package__) / "page.css").read_text("utf-8"))
        report.add_custom_js((files(__package__) / "page.js").read_text("utf-8"))
        for title, section, tag, parts in self._items:
            report.add_html("\n".join(parts), title, section=section, tags=tag)
        return report


def save_report(report: mne.Report, path: Path) -> None:
    """Write a report atomically as one HTML file."""
    with stage_directory(path.parent) as temporary_directory:
        report.save(temporary_directory / path.name, open_browser=False, verbose="error")
