"""The worker process that uses OpenGL. It serves requests until its parent closes stdin."""

import os
import pickle
import signal
from collections.abc import Callable
from typing import Any


def serve_requests() -> None:
    """Reply to each pickled request with ``(result, None)`` or ``(None, error_message)``."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles interrupts
    responses = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # keep driver output out of the response stream
    from .plotter import render_movie_frames
    from .window import show_window

    tasks: dict[str, Callable[..., Any]] = {
        "render_movie_frames": render_movie_frames,
        "show_window": show_window,
    }
    requests = os.fdopen(0, "rb")
    while requests.peek(1):
        name, *arguments = pickle.load(requests)
        response: tuple[Any, str | None]
        try:
            response = tasks[name](*arguments), None
        except Exception as error:
            response = None, f"{type(error).__name__}: {error}"
        pickle.dump(response, responses)
        responses.flush()


if __name__ == "__main__":
    serve_requests()
