import re

import pytest

from sourceimg import fit_hbm
from sourceimg._utils import progress
from sourceimg.pipeline.engine.cache import Step
from sourceimg.pipeline.engine.progress import log_step
from sourceimg.pipeline.engine.scheduler import Scheduler
from sourceimg.pipeline.engine.workers import start_local_workers


def test_scheduler_logs_the_convergence_of_a_fit(left_dipole, tmp_path, monkeypatch, capsys):
    def fit_posterior(directory, n_jobs):
        posterior = fit_hbm(left_dipole.epochs, left_dipole.forward, tmin=0.09, tmax=0.11, rng=0)
        return {"ess": posterior.diagnostics.ess}

    def make_plan():
        return (yield {"fit": Step("Subject a", fit_posterior, ())})["fit"]

    monkeypatch.setattr(progress, "LOG_INTERVAL", 0)
    monkeypatch.setattr(Step, "key", "fit")
    with start_local_workers(1, 1) as workers:
        [entry] = Scheduler(tmp_path, workers).run_plans([make_plan()])
    pattern = r"^Subject a: Sampling.*effective sample size (\d+) of 400"
    sizes = re.findall(pattern, capsys.readouterr().err, re.MULTILINE)
    assert (sizes[0], sizes[-1]) == ("0", f"{entry.metadata['ess']:.0f}")


@pytest.mark.parametrize(("seconds", "expected"), [(4, []), (11, ["  5", "  10"])])
def test_log_step_limits_the_rate_of_status_lines(seconds, expected, monkeypatch, capsys):
    clock = [0]
    monkeypatch.setattr(progress, "monotonic", lambda: clock[0])
    with log_step("Fitting"), progress.open_status_line() as set_message:
        for clock[0] in range(seconds + 1):
            set_message(str(clock[0]))
    assert capsys.readouterr().err.splitlines()[1:] == expected
