"""Step executors: this process, local processes, or a dask cluster."""

import os
import signal
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from joblib.externals.loky import ProcessPoolExecutor

from .hashing import get_versions
from .progress import log_message

_CONNECT_TIMEOUT = 30


@dataclass(frozen=True)
class Workers:
    """An executor, and a step's ``n_jobs`` as a function of the number of concurrent steps."""

    executor: Executor
    get_n_jobs: Callable[[int], int]


class _InlineExecutor(Executor):
    def submit(self, function: Callable, /, *arguments: Any, **options: Any) -> Future:
        future: Future = Future()
        try:
            future.set_result(function(*arguments, **options))
        except Exception as error:
            future.set_exception(error)
        return future


class _IsolatedProcessExecutor(Executor):
    """One pool for each process, so that a crash fails only the step that caused it."""

    def __init__(self, count: int) -> None:
        self._threads = ThreadPoolExecutor(count)
        self._pools: dict[int, ProcessPoolExecutor] = {}
        self._busy: set[int] = set()
        self._closed = False

    def submit(self, function: Callable, /, *arguments: Any, **options: Any) -> Future:
        return self._threads.submit(self._run_in_process, function, arguments, options)

    def _run_in_process(self, function: Callable, arguments: tuple, options: dict) -> Any:
        thread = threading.get_ident()
        for _ in range(2):
            if self._closed:
                break
            if thread not in self._pools:
                self._pools[thread] = ProcessPoolExecutor(
                    1, initializer=_start_parent_watchdog, initargs=(os.getpid(),)
                )
            self._busy.add(thread)
            try:
                return self._pools[thread].submit(function, *arguments, **options).result()
            except BrokenExecutor:
                del self._pools[thread]
            finally:
                self._busy.remove(thread)
        raise RuntimeError(
            "The process was killed twice, most likely for lack of memory; try a smaller --n-jobs."
        )

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self._closed = True
        self._threads.shutdown(wait=False, cancel_futures=True)
        for thread, pool in list(self._pools.items()):
            pool.shutdown(kill_workers=thread in self._busy)


def _start_parent_watchdog(parent: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # on Ctrl-C the parent ends its workers

    def wait_for_parent_exit() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=wait_for_parent_exit, daemon=True).start()


@contextmanager
def start_local_workers(n_cores: int, n_processes: int) -> Iterator[Workers]:
    """Divide ``n_cores`` among processes, which start on demand."""
    executor = _IsolatedProcessExecutor(n_processes) if n_processes > 1 else _InlineExecutor()
    with warnings.catch_warnings(), executor:
        # loky replaces a process that has grown by 300 MB. That loses nothing, but it warns.
        warnings.filterwarnings("ignore", "A worker stopped while some jobs")
        yield Workers(executor, lambda n_steps: n_cores // min(n_processes, n_steps))


@contextmanager
def connect_cluster_workers(
    address: str, shared_path: Path, n_cores: int | None
) -> Iterator[Workers]:
    """Connect to a dask cluster whose workers can all access ``shared_path``.

    A step gets ``n_cores``, by default as many as the workers have threads.
    """
    try:
        from distributed import Client
    except ImportError as error:
        raise RuntimeError(
            "A cluster needs dask.distributed; run: pip install distributed"
        ) from error

    with Client(address, timeout=_CONNECT_TIMEOUT, set_as_default=False) as client:
        if not client.nthreads():
            log_message(f"Waiting for a worker to join {address} ...")
            client.wait_for_workers(1)
        for worker, (installed, has_access) in client.run(_inspect_worker, shared_path).items():
            if not has_access:
                raise OSError(
                    f"The worker {worker} cannot access {shared_path.parent}; put the data and the "
                    "output on a file system that has the same path on every machine."
                )
            if installed != get_versions():
                raise RuntimeError(
                    f"The worker {worker} has {installed}, but this machine has {get_versions()}; "
                    "install the same versions."
                )
        n_threads = n_cores or min(client.nthreads().values(), default=1)
        yield Workers(client.get_executor(pure=False), lambda n_steps: n_threads)


def _inspect_worker(shared_path: Path) -> tuple[dict[str, str], bool]:
    return get_versions(), shared_path.exists()
