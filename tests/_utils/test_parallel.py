import signal
import threading
import time

import numpy as np
import pytest

from sourceimg._utils.parallel import parallel_map, run_round_robin, thread_pool
from sourceimg.bayes.hbm.chains import make_chains, run_chains
from sourceimg.bayes.hbm.collapsed import compile_sampler
from sourceimg.bayes.hbm.model import make_hierarchical_model


@pytest.mark.skipif(not hasattr(signal, "pthread_kill"), reason="needs POSIX signals")
def test_run_chains_stops_threads_on_keyboard_interrupt(request):
    # A shell's background jobs inherit a handler that ignores Ctrl-C.
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, inherited))
    rng = np.random.default_rng(0)
    model = make_hierarchical_model(rng.standard_normal((50, 3, 20)), np.ones((1, 20)))
    chains = make_chains(model, np.arange(50)[:, None], "collapsed", rng)
    compile_sampler()
    before, main = set(threading.enumerate()), threading.get_ident()
    threading.Timer(0.2, signal.pthread_kill, (main, signal.SIGINT)).start()
    # Without the interrupt, one draw would take days.
    with pytest.raises(KeyboardInterrupt), thread_pool(2):
        run_chains(chains, np.ones(1), 10**10, lambda _: None)
    for _ in range(200):
        if set(threading.enumerate()) <= before:
            return
        time.sleep(0.05)
    pytest.fail("worker threads are still running after KeyboardInterrupt")


def test_parallel_map_uses_idle_thread_for_nested_call():
    barrier = threading.Barrier(2, timeout=20)

    def run_task(is_long):
        return parallel_map(lambda _: barrier.wait(), range(2)) if is_long else None

    with thread_pool(2):
        assert sorted(parallel_map(run_task, [True, False])[0]) == [0, 1]


def test_parallel_map_nested_preserves_order_and_thread_limit():
    threads = set()

    def record_thread(value):
        threads.add(threading.get_ident())
        time.sleep(0.001)
        return value

    def map_row(row):
        with thread_pool():
            return parallel_map(record_thread, row)

    values = np.arange(60).reshape(6, 10).tolist()
    with thread_pool(3):
        assert parallel_map(map_row, values) == values
        assert run_round_robin([map(record_thread, row) for row in values]) == values
    assert len(threads) <= 3


def test_parallel_map_raises_original_error_over_cancellation():
    both_started = threading.Barrier(2, timeout=20)

    def run_task(fails):
        both_started.wait()
        if fails:
            raise ValueError("the cause")
        parallel_map(time.sleep, [0.01] * 10_000)

    with thread_pool(2), pytest.raises(ValueError, match="the cause"):
        parallel_map(run_task, [False, True])
