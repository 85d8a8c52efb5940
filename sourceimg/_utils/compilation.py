"""Compile a numba function in another process, because compilation holds the GIL."""

import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any

from filelock import FileLock
from joblib import cpu_count


def _needs_compilation(dispatcher: Any) -> bool:
    """Return whether numba's cache has no code of the function that is newer than its source."""
    if not hasattr(dispatcher, "stats"):  # NUMBA_DISABLE_JIT is set
        return False
    source, version = Path(dispatcher.py_func.__code__.co_filename), sys.version_info
    pattern = f"{source.stem}.{dispatcher.__name__}-*.py{version.major}{version.minor}*.nbc"
    cached = Path(dispatcher.stats.cache_path).glob(pattern)
    return not any(path.stat().st_mtime >= source.stat().st_mtime for path in cached)


def lock_compilation(dispatcher: Any) -> AbstractContextManager:
    """Return a lock under which one process compiles a function, and the others then load it."""
    if not _needs_compilation(dispatcher):
        return nullcontext()
    return FileLock(Path(dispatcher.stats.cache_path, f"{dispatcher.__name__}.lock"))


@contextmanager
def run_compiler_process(
    compile_function: Callable[[], object], dispatcher: Any, n_jobs: int | None
) -> Iterator[None]:
    """Call ``compile_function`` in another process while the block runs, to fill numba's cache.

    Nothing starts if ``dispatcher`` is cached, or if there is only one core. If the process fails,
    the function is compiled on its first call, as usual.
    """
    if (n_jobs or cpu_count()) < 2 or not _needs_compilation(dispatcher):
        yield
        return
    name = compile_function.__name__
    command = sys.executable, "-Pc", f"from {compile_function.__module__} import {name}; {name}()"
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    with subprocess.Popen(command, env=environment, stderr=subprocess.DEVNULL) as process:
        try:
            yield
        finally:
            process.kill()
