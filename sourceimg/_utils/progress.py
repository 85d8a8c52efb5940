"""Progress bars and status messages for long computations."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from time import monotonic

from tqdm import tqdm
from tqdm.auto import tqdm as auto_tqdm

# The delay before the first logged status message, and between two of them, in seconds.
LOG_INTERVAL = 5.0

type StatusCallback = Callable[[str], object]

_status_logger: ContextVar[StatusCallback | None] = ContextVar("status_logger", default=None)


def make_progress_bar(total: int, name: str) -> tqdm:
    """Return a progress bar that is shown only on a terminal, after a delay of 3 s."""
    return tqdm(total=total, desc=name, delay=3, leave=False, disable=None)


@contextmanager
def redirect_status(log: StatusCallback) -> Iterator[None]:
    """Pass the messages of `open_status_line` to ``log``, at most one per `LOG_INTERVAL`."""
    last_time = monotonic()

    def log_throttled(message: str) -> None:
        nonlocal last_time
        if monotonic() - last_time >= LOG_INTERVAL:
            last_time = monotonic()
            log(message)

    token = _status_logger.set(log_throttled)
    try:
        yield
    finally:
        _status_logger.reset(token)


@contextmanager
def open_status_line() -> Iterator[StatusCallback]:
    """Yield a function that replaces a line's text, on a terminal or in a notebook, after 2 s."""
    if log := _status_logger.get():
        yield log
        return
    line = auto_tqdm(bar_format="{desc} [{elapsed}]", delay=2, leave=False, disable=None)

    def set_message(message: str) -> None:
        line.set_description_str(message, refresh=False)
        line.update()

    with line:
        yield set_message
