"""Progress messages on standard error."""

import sys
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from ..._utils.progress import redirect_status


@contextmanager
def log_step(name: str) -> Iterator[None]:
    """Log the start of a step, and its duration if that is at least 1 s."""
    log_message(f"{name} ...")
    start = time.perf_counter()
    with nullcontext() if sys.stderr.isatty() else log_status("  "):
        yield
    if (seconds := time.perf_counter() - start) >= 1:
        log_message(f"  {seconds:.0f} s")


def log_status(prefix: str) -> AbstractContextManager[None]:
    """Return a context in which a long computation logs its status as lines with ``prefix``."""
    return redirect_status(lambda message: log_message(prefix + message))


def log_message(text: str) -> None:
    """Log a line in a single write, because other processes share standard error."""
    sys.stderr.write(f"{text}\n")
    sys.stderr.flush()
