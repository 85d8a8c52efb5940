"""Render scenes in a subprocess, because VTK terminates its process if OpenGL fails."""

import atexit
import os
import pickle
import subprocess
import sys
from concurrent.futures import Future
from contextlib import closing, suppress
from functools import cache
from importlib.util import find_spec
from threading import Lock, Thread, Timer
from typing import Any

from ...scene_data import SceneData

INSTALL_HINT = 'run: pip install "pyvista>=0.49" imageio-ffmpeg (or the extra ".[3d]")'
_NO_OPENGL = (
    "3D rendering requires OpenGL, which failed here. Mesa provides it without a graphics card "
    "(on Debian: apt install libegl1 libgl1 libgl1-mesa-dri). Figures and .html pages need none."
)
_TIMEOUT = 300.0  # seconds, in case the graphics driver hangs


class RenderingError(RuntimeError):
    """PyVista, OpenGL or a display is missing."""


class Renderer:
    """Client of a worker process that serves requests serially and is kept alive for reuse."""

    def __init__(self) -> None:
        self._lock = Lock()
        self._has_rendered = self._has_failed = False
        self._process: subprocess.Popen[bytes] | None = None

    def submit_request(self, *request: Any, timeout: float | None = _TIMEOUT) -> Future[Any]:
        """Call a task of the worker by name, asynchronously."""
        future: Future[Any] = Future()
        message = pickle.dumps(request)

        def resolve_future() -> None:
            try:
                with self._lock:
                    future.set_result(self._send_request(message, timeout))
            except Exception as error:
                future.set_exception(error)

        # An executor's non-daemon thread would block exit until all requests are rendered.
        Thread(target=resolve_future, daemon=True).start()
        return future

    def _ensure_process(self) -> subprocess.Popen[bytes]:
        if find_spec("pyvista") is None:
            raise RenderingError(f"3D rendering requires PyVista; {INSTALL_HINT}.")
        if self._has_failed:
            raise RenderingError(_NO_OPENGL)
        if self._process is None or self._process.poll() is not None:
            self.close()
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", f"{__package__}.worker"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=None if os.environ.get("SOURCEIMG_TRACEBACK") else subprocess.DEVNULL,
                env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
            )
        return self._process

    def _send_request(self, message: bytes, timeout: float | None) -> Any:
        process: Any = self._ensure_process()
        watchdog = Timer(timeout or 0, process.kill)
        watchdog.daemon = True
        if timeout:
            watchdog.start()
        try:
            process.stdin.write(message)
            process.stdin.flush()
            result, error_message = pickle.load(process.stdout)
        except OSError, EOFError, pickle.UnpicklingError:
            self.close()
            self._has_failed = not self._has_rendered  # each retry would take seconds
            raise RenderingError(_NO_OPENGL) from None
        finally:
            watchdog.cancel()
        if error_message:
            raise RenderingError(f"3D rendering failed ({error_message}).")
        self._has_rendered |= result is not None
        return result

    def close(self) -> None:
        """Terminate the worker process."""
        if (process := self._process) is not None:
            self._process = None
            process.kill()
            with suppress(OSError), process:
                pass


@cache
def _get_process_renderer(pid: int) -> Renderer:
    renderer = Renderer()
    atexit.register(renderer.close)
    return renderer


def get_shared_renderer() -> Renderer:
    """Return the renderer of the current process; a forked child gets a new one."""
    return _get_process_renderer(os.getpid())


def has_display() -> bool:
    """Return whether a display is available for windows."""
    return sys.platform in ("win32", "darwin") or bool(os.environ.get("DISPLAY"))


def open_window(scene: SceneData) -> None:
    """Show a scene in a window, and block until it is closed."""
    if not has_display():
        raise RenderingError(
            "There is no display for a window; save the scene as .html or .png, and open that."
        )
    with closing(Renderer()) as renderer:
        renderer.submit_request("show_window", scene, timeout=None).result()
