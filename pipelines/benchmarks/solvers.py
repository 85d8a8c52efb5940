"""sourceimg's defaults against other solvers, each at its best, on the same simulated data.

PYTHON is that of an environment with the packages of peers/solvers_peers.py. In this order:

    solvers.py tune PYTHON     choose each peer's setting and postprocessing, on seed 0
    solvers.py peers PYTHON    run them on the test cases
    solvers.py ours            run sourceimg on those; after a change, only this needs repeating
    solvers.py report
    solvers.py speed PYTHON    time SESAME and sourceimg side by side

`--regime` selects the cases: mixed (in a volume), or on the cortex focal, patch, six or patches.
Every estimate is stored in benchmark-results, so a command that is stopped loses one run.
"""

import json
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict
from functools import partial
from pathlib import Path
from time import perf_counter

import cyclopts
import numpy as np
from support.solvers_cases import MIXED, SolverCase, simulate_case, simulate_regime_case
from support.solvers_postprocessing import Postprocessing, apply_postprocessing, compute_emd_mm
from support.solvers_runs import (
    RESULTS_DIRECTORY,
    fit_default_hbm,
    get_peers,
    load_estimates,
    run_in_peer_environment,
    run_peer,
    run_sourceimg,
    select_covariance,
)
from support.solvers_tables import print_tables
from tqdm import trange

from sourceimg.validation import Amplitudes

app = cyclopts.App(help=__doc__, help_format="plaintext")
TUNING_SEED, TEST_SEED, N_TEST, N_TIMED = 0, 1, 108, 27


def _iter_cases(regime: str, seed: int, count: int, label: str) -> Iterator[SolverCase]:
    simulate = simulate_case if regime == MIXED else partial(simulate_regime_case, regime)
    return (simulate(seed, index) for index in trange(count, desc=label, disable=None))


def _load_tunings(regime: str) -> dict[str, dict]:
    """Return the choices for the peers that have been tuned."""
    paths = {solver: RESULTS_DIRECTORY / f"{solver}-{regime}.json" for solver in get_peers(regime)}
    return {solver: json.loads(path.read_text()) for solver, path in paths.items() if path.exists()}


@app.command(name="tune")
def tune_peers(python: Path, *solvers: str, regime: str = MIXED, cases: int | None = None):
    """Select the setting and postprocessing with the minimum mean error."""
    for solver in solvers or get_peers(regime):
        peer, errors = get_peers(regime)[solver], defaultdict(list)
        for case in _iter_cases(regime, TUNING_SEED, cases or peer.n_tuning, solver):
            for index, setting in enumerate(peer.settings):
                inputs = select_covariance(case, setting)
                for output, estimate in run_peer(python, case, solver, setting).items():
                    scores = [
                        compute_emd_mm(case, apply_postprocessing(inputs, estimate, item))
                        for item in peer.postprocessings
                    ]
                    errors[index, output].append(scores)
        means = {key: np.mean(scores, axis=0) for key, scores in errors.items()}
        for (index, output), item in means.items():
            print(f"  {peer.settings[index]} {output}: {item[0]:.1f}, best read {item.min():.1f}")
        index, output = best = min(means, key=lambda key: means[key].min())
        postprocessing = asdict(peer.postprocessings[means[best].argmin()])
        choice = {"setting": peer.settings[index], "output": output, "reading": postprocessing}
        (RESULTS_DIRECTORY / f"{solver}-{regime}.json").write_text(json.dumps(choice))
        print(f"{solver}: {means[best].min():.1f} mm with {choice}", flush=True)


@app.command(name="peers")
def run_peers(
    python: Path, *solvers: str, regime: str = MIXED, cases: int = N_TEST, seed: int = TEST_SEED
):
    """Run the tuned peers, where they have not yet run."""
    tunings = _load_tunings(regime)
    for case in _iter_cases(regime, seed, cases, "peers"):
        for solver in solvers or tunings:
            run_peer(python, case, solver, tunings[solver]["setting"])


@app.command(name="ours")
def run_default_hbm(
    regime: str = MIXED,
    cases: int = N_TEST,
    seed: int = TEST_SEED,
    trials: bool = True,
    average: bool = True,
):
    """Run sourceimg on the trials, and on their average alone."""
    for case in _iter_cases(regime, seed, cases, "sourceimg"):
        if trials:
            run_sourceimg(case, trials=True)
        if average:
            run_sourceimg(case, trials=False)


def _compute_errors(case: SolverCase, tunings: dict[str, dict]) -> dict[str, float]:
    errors = {}
    for trials, suffix in ((True, ""), (False, ", average only")):
        for output, estimate in load_estimates(case, "sourceimg", {"trials": trials}).items():
            errors[output + suffix] = compute_emd_mm(case, estimate)
    for solver, tuning in tunings.items():
        setting, output, postprocessing = tuning.values()
        if estimates := run_peer(None, case, solver, setting):
            estimate = apply_postprocessing(
                select_covariance(case, setting),
                estimates[output],
                Postprocessing(**postprocessing),
            )
            errors[solver] = compute_emd_mm(case, estimate)
            errors[f"{solver}, as returned"] = compute_emd_mm(case, estimates["map"])
    grid = case.forward["source_rr"]
    nearest = np.linalg.norm(case.truth.positions[:, None] - grid, axis=2).argmin(axis=1)
    errors["the truth on the grid"] = compute_emd_mm(
        case, Amplitudes(grid[nearest], case.truth.values)
    )
    return errors


@app.command(name="report")
def print_report(regime: str = MIXED, cases: int = N_TEST, seed: int = TEST_SEED):
    """Print the earth mover's distances, each pair of solvers on the cases that both have run."""
    tunings, selected = _load_tunings(regime), _iter_cases(regime, seed, cases, "scoring")
    scored = [(case.traits, _compute_errors(case, tunings)) for case in selected]
    (RESULTS_DIRECTORY / f"errors-{regime}-{seed}.json").write_text(json.dumps(scored))
    print_tables(scored, list(tunings))


@app.command(name="speed")
def time_solvers(python: Path, *indices: int, seed: int = TEST_SEED):
    """Time SESAME as it is installed, on whitened arrays, and all of `fit_hbm`. Use one core."""
    setting, times = _load_tunings(MIXED)["SESAME"]["setting"], []
    options = {key: value for key, value in setting.items() if key != "residual"}
    for index in indices or range(N_TIMED):
        case = simulate_case(seed, index)
        inputs = select_covariance(case, setting)
        maps, peer_seconds = run_in_peer_environment(
            python, "sesame", inputs, options | {"quick": False}
        )
        quick, _ = run_in_peer_environment(python, "sesame", inputs, options)
        same = maps.shape == quick.shape and np.allclose(maps, quick, atol=0)
        if not times:
            fit_default_hbm(case, trials=True)  # loads the compiled kernels
        start = perf_counter()
        fit_default_hbm(case, trials=True)
        times.append((peer_seconds, perf_counter() - start))
        print(
            f"{case.traits}: SESAME {peer_seconds:.1f} s, sourceimg {times[-1][1]:.2f} s, "
            f"{peer_seconds / times[-1][1]:.0f} times; the shortcuts give the same maps: {same}",
            flush=True,
        )
    peer_seconds, hbm_seconds = np.mean(times, axis=0)
    print(
        f"Means: SESAME {peer_seconds:.1f} s, sourceimg {hbm_seconds:.2f} s, "
        f"{peer_seconds / hbm_seconds:.0f} times"
    )


if __name__ == "__main__":
    app()
