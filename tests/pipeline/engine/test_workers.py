import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from sourceimg.pipeline.engine.workers import start_local_workers


def test_run_study_gives_equal_results_in_local_processes(study):
    assert not study.run(study.directory / "again", n_jobs=2).failures
    study.assert_same_results(study.directory / "again")


def test_start_local_workers_isolates_a_crashing_step():
    with start_local_workers(2, 2) as workers:
        fatal = workers.executor.submit(os._exit, 1)
        others = [workers.executor.submit(pow, 2, power) for power in range(4)]
        assert [future.result() for future in others] == [1, 2, 4, 8]
        with pytest.raises(RuntimeError, match="killed twice"):
            fatal.result()


# The scheduler leaves the dead worker's sockets to the garbage collector.
@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_run_study_gives_equal_results_on_a_cluster_with_a_killed_worker(study):
    distributed = pytest.importorskip("distributed")
    out = study.directory / "again"
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
        ThreadPoolExecutor(1) as thread,
    ):
        pids = client.run(os.getpid)
        run = thread.submit(study.run, out, scheduler=cluster.scheduler_address)
        busy = []
        while not busy:
            assert not run.done(), run.result()
            time.sleep(0.02)
            if list(out.glob(".cache/run_sensor_step-*")):
                busy = [worker for worker, tasks in client.processing().items() if tasks]
        os.kill(pids[busy[0]], signal.SIGKILL)
        summary = run.result(timeout=600)
        assert busy[0] not in client.nthreads()
    assert len(pids) == 2
    assert not summary.failures
    assert not list(out.rglob(".partial-*"))
    study.assert_same_results(out)
