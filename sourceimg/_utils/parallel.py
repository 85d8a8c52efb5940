"""A shared thread pool, and chunked array operations on it, with BLAS limited to one thread.

Most matrices here are small: multithreaded BLAS does not speed them up, and is ten times slower
under CPU contention. Single-threaded BLAS also makes results independent of ``n_jobs``.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from dataclasses import dataclass, replace
from itertools import islice, pairwise
from threading import Event
from typing import Any

import numpy as np
import scipy.linalg  # noqa: F401  (its BLAS must be loaded to be limited)
from joblib import cpu_count
from threadpoolctl import ThreadpoolController

ITEMS_PER_TASK = 512
_PANEL_WIDTH = 80


@dataclass(frozen=True)
class _PoolContext:
    """The thread pool shared by a `parallel_map` call and the calls nested in it."""

    pool: ThreadPoolExecutor
    size: int
    is_worker: bool = False
    cancel_events: tuple[Event, ...] = ()


_blas = ThreadpoolController()
_pool_context: ContextVar[_PoolContext | None] = ContextVar("pool_context", default=None)


@contextmanager
def thread_pool(n_jobs: int | None = None) -> Iterator[None]:
    """Run `parallel_map` on ``n_jobs`` threads; -1 is all CPUs, -2 all but one, and so on.

    ``None`` reuses an enclosing pool, or else uses all CPUs.
    """
    if n_jobs == 0:
        raise ValueError("n_jobs must be a non-zero number of threads or None (all CPUs), got 0.")
    if n_jobs is None and _pool_context.get():
        yield
        return
    n_jobs = -1 if n_jobs is None else n_jobs
    size = n_jobs if n_jobs > 0 else max(cpu_count() + 1 + n_jobs, 1)
    pool = ThreadPoolExecutor(size)
    token = _pool_context.set(_PoolContext(pool, size))
    try:
        with _blas.limit(limits=1):
            yield
    finally:
        _pool_context.reset(token)
        pool.shutdown(wait=False, cancel_futures=True)


def raise_if_cancelled() -> None:
    """Raise `CancelledError` if an enclosing `parallel_map` failed or was interrupted."""
    if (context := _pool_context.get()) and any(event.is_set() for event in context.cancel_events):
        raise CancelledError


def parallel_map[Result](function: Callable[[Any], Result], items: Iterable) -> list[Result]:
    """Return ``function(item)`` for each item. Idle threads pick up work from nested calls."""
    items, context = list(items), _pool_context.get()
    if context is None or (n_workers := min(context.size, len(items))) <= 1:
        return [function(item) for item in items]
    results: list[Any] = [None] * len(items)
    errors: dict[int, BaseException] = {}
    indices, cancel_event = iter(range(len(items))), Event()
    cancel_events = (*context.cancel_events, cancel_event)
    worker_context = replace(context, is_worker=True, cancel_events=cancel_events)

    def run_worker() -> None:
        _pool_context.set(worker_context)
        for index in indices:
            try:
                raise_if_cancelled()
                results[index] = function(items[index])
            except BaseException as error:
                errors[index] = error
                cancel_event.set()
                return

    n_submitted = n_workers - context.is_worker
    futures = [context.pool.submit(copy_context().run, run_worker) for _ in range(n_submitted)]
    try:
        # A pool thread runs items itself, since blocking could deadlock the pool. An external
        # caller only blocks, so that it receives KeyboardInterrupt promptly.
        if context.is_worker:
            copy_context().run(run_worker)
            futures = [future for future in futures if not future.cancel()]
        for future in futures:
            future.result()
    finally:
        cancel_event.set()
    if errors:
        raise errors[min(errors, key=lambda key: (isinstance(errors[key], CancelledError), key))]
    return results


def run_concurrently(*tasks: Callable[[], Any]) -> list[Any]:
    """Run independent tasks on the thread pool and return their results in order."""
    return parallel_map(lambda task: task(), tasks)


def run_round_robin[Result](tasks: list[Iterator[Result]]) -> list[list[Result]]:
    """Exhaust the iterators ``tasks`` in round-robin order and return the items of each."""
    results: list[list[Result]] = [[] for _ in tasks]
    queue = deque(zip(tasks, results, strict=True))

    def run_worker(_: int) -> None:
        while True:
            raise_if_cancelled()
            try:
                task, yielded = queue.popleft()
            except IndexError:
                return
            for result in islice(task, 1):
                yielded.append(result)
                queue.append((task, yielded))

    parallel_map(run_worker, range(len(tasks)))
    return results


def fill_in_chunks(result: np.ndarray, compute_chunk: Callable[[slice], np.ndarray]) -> np.ndarray:
    """Set ``result[chunk] = compute_chunk(chunk)`` in parallel, for cache-sized chunks."""

    def fill_chunk(start: int) -> None:
        chunk = slice(start, start + ITEMS_PER_TASK)
        result[chunk] = compute_chunk(chunk)

    parallel_map(fill_chunk, range(0, len(result), ITEMS_PER_TASK))
    return result


def multiply_blocks(blocks: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """Return ``blocks @ matrix``, in parallel over the first axis of ``blocks``."""
    result = np.empty((*blocks.shape[:-1], matrix.shape[1]))
    return fill_in_chunks(result, lambda chunk: np.tensordot(blocks[chunk], matrix, 1))


def multiply_banded(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Return ``left @ right``, skipping the zeros of a triangular or block-diagonal ``right``."""
    result = np.empty((len(left), right.shape[1]))
    for start in range(0, right.shape[1], _PANEL_WIDTH):
        panel = slice(start, start + _PANEL_WIDTH)
        is_nonzero = np.count_nonzero(right[:, panel], axis=1) > 0
        inner = slice(is_nonzero.argmax(), len(is_nonzero) - is_nonzero[::-1].argmax())
        np.matmul(left[:, inner], right[inner, panel], out=result[:, panel])
    return result


def compute_scatter_matrix(blocks: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """Return the weighted sum of ``block.T @ block`` over ``blocks``."""

    def sum_chunk(limits: tuple[int, int]) -> np.ndarray:
        chunk = slice(*limits)
        scaled = blocks[chunk]
        if weights is not None:
            scaled = scaled * np.sqrt(weights[chunk, None, None])
        rows = scaled.reshape(-1, blocks.shape[2])
        return rows.T @ rows

    # A fixed number of chunks makes the rounding independent of the thread count.
    boundaries = np.linspace(0, len(blocks), 9, dtype=int)
    return np.sum(parallel_map(sum_chunk, pairwise(boundaries)), axis=0)
