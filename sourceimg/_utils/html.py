"""HTML that both notebooks and reports display. All input text is escaped."""

from collections.abc import Sequence
from html import escape

# Marks the links of a report that are relative to its directory.
RELATIVE_LINK_START = '<a class="me-3" href="'


def render_table(rows: Sequence[Sequence[str]]) -> str:
    """Return a table with ``rows[0]`` as its header."""
    if len(rows) < 2:
        return ""
    header = "".join(f"<th>{escape(cell)}</th>" for cell in rows[0])
    body = "".join(
        f"<tr>{''.join(f'<td>{escape(cell)}</td>' for cell in row)}</tr>" for row in rows[1:]
    )
    return (
        '<div class="table-responsive"><table class="table table-sm text-end w-auto mb-2">'
        f"<thead><tr>{header}</tr></thead><tbody>{body}</tbody></table></div>"
    )


def prefix_links(html: bytes, prefix: str) -> bytes:
    """Return a report with the URL ``prefix`` before its relative links."""
    start = RELATIVE_LINK_START.encode()
    return html.replace(start, start + prefix.encode())
