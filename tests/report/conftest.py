"""The report tests use the simulated source and the image fixtures of the viz tests."""

from ..viz.conftest import (  # noqa: F401
    _no_display,
    browser,
    check_layout,
    left,
    opened,
    orange,
    pixels,
    program,
    report_file,
)
