"""Run one solver with one setting on one case, and cache its estimates, for solvers.py."""

import json
import subprocess
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache, partial
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import joblib
import mne
import numpy as np

import sourceimg
from sourceimg.inverse.orientation import compute_source_normals
from sourceimg.validation import Amplitudes
from support import solvers_mne
from support.cortex_cases import TMAX, TMIN
from support.solvers_cases import MIXED, SolverCase, get_forward
from support.solvers_postprocessing import (
    CORTEX_POSTPROCESSING,
    MAP_POSTPROCESSING,
    SPARSE_POSTPROCESSING,
    Postprocessing,
)

RESULTS_DIRECTORY = Path("benchmark-results/solvers")
CORTEX_SOLVERS = ("block_champagne", "nl_champagne", "flex_ap")
RETRY_NOISE_FACTOR = 0.7
# Some solvers give more than one estimate.
Estimates = dict[str, Amplitudes]


@cache
def _start_worker(python: Path) -> subprocess.Popen:
    command = [python, Path(__file__).parents[1] / "peers" / "solvers_peers.py"]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


@cache
def _get_cortex_arrays() -> dict[str, np.ndarray]:
    forward = get_forward("EEG", on_cortex=True)
    adjacency = mne.spatial_src_adjacency(forward["src"])
    return {"normals": compute_source_normals(forward), "edges": np.array(adjacency.nonzero())}


def run_in_peer_environment(
    python: Path, name: str, case: SolverCase, setting: dict
) -> tuple[np.ndarray, float]:
    """Return the values and the seconds of a solver in solvers_peers.py."""
    (gain, data), worker = case.whiten_problem(), _start_worker(python)
    with TemporaryDirectory() as directory:
        arrays = {"positions": case.forward["source_rr"], "gain": gain, "data": data}
        np.savez(
            f"{directory}/inputs.npz",
            **arrays | (_get_cortex_arrays() if name in CORTEX_SOLVERS else {}),
        )
        print(json.dumps([name, setting, directory]), file=worker.stdin, flush=True)
        seconds = float(worker.stdout.readline())
        return np.load(f"{directory}/values.npy"), seconds


def _run_invertmeeg(name: str, python: Path, case: SolverCase, setting: dict) -> Estimates:
    setting = {
        key: len(case.sources) if value == "told" else value for key, value in setting.items()
    }
    values, _ = run_in_peer_environment(python, name, case, setting)
    return {"map": Amplitudes(case.forward["source_rr"], values)}


def _run_sesame(python: Path, case: SolverCase, setting: dict) -> Estimates:
    (maps, _), grid = (
        run_in_peer_environment(python, "sesame", case, setting),
        case.forward["source_rr"],
    )
    totals = maps.sum(axis=1)
    return {
        "map": Amplitudes(grid[maps.argmax(axis=1)], totals),
        "means": Amplitudes(maps @ grid / totals[:, None], totals),
    }


def _run_mne(solve: Callable, python: Path, case: SolverCase, setting: dict) -> Estimates:
    with warnings.catch_warnings(action="ignore"):  # of empty estimates, which are scored
        return {"map": Amplitudes.of(solve(case, **setting), case.forward)}


def _make_grid(**choices) -> list[dict]:
    return [dict(zip(choices, item, strict=True)) for item in product(*choices.values())]


@dataclass(frozen=True)
class Peer:
    """A solver, and the settings and postprocessing that it is tuned over."""

    run: Callable[[Path, SolverCase, dict], Estimates]
    settings: list[dict]
    postprocessings: list[Postprocessing] = field(default_factory=SPARSE_POSTPROCESSING.copy)
    n_tuning: int = 54


def _make_linear_peer(method: str, depth: float | None) -> Peer:
    settings = _make_grid(method=[method], snr=[0.4, 1, 3], depth=[depth], residual=[True])
    return Peer(partial(_run_mne, solvers_mne.run_minimum_norm), settings, MAP_POSTPROCESSING)


_make_champagne_grid = partial(
    _make_grid, fraction=[0], orientation=["pca"], update_rule=["MacKay"]
)
# A setting with ``residual`` uses `Case.with_residual_cov`.
PEERS = {
    "dSPM": _make_linear_peer("dSPM", 0.8),
    "sLORETA": _make_linear_peer("sLORETA", 0.8),
    "eLORETA": _make_linear_peer("eLORETA", None),
    "LCMV": Peer(
        partial(_run_mne, solvers_mne.run_lcmv),
        _make_grid(
            reg=[0.05, 0.5, 2.0, 8.0, 32.0],
            weight_norm=["nai"],
            pick_ori=["max-power"],
            residual=[True],
        ),
        MAP_POSTPROCESSING,
    ),
    "gamma_map": Peer(
        partial(_run_mne, solvers_mne.run_gamma_map),
        _make_grid(noise=[4], fraction=[0, 1], depth=[0.8])
        + _make_grid(noise=[3, 7], fraction=[0], depth=[0.8], residual=[True])
        + _make_grid(noise=[3, 4, 5, 7], fraction=[0], depth=[1.0], residual=[True])
        + _make_grid(noise=[4], fraction=[0], depth=[0.9], residual=[True]),
    ),
    "mixed_norm": Peer(
        partial(_run_mne, solvers_mne.run_mixed_norm),
        _make_grid(alpha=[15, 25, 40], depth=[1.0])
        + _make_grid(alpha=[40, 55], depth=[0.9], residual=[True])
        + _make_grid(alpha=[40], depth=[0.7], residual=[True])
        + _make_grid(alpha=[45], depth=[1.0], residual=[True]),
    ),
    "TRAP-MUSIC": Peer(
        partial(_run_mne, solvers_mne.run_music),
        _make_grid(truncated=[True], n_dipoles=[3], residual=[True]),
    ),
    "RAP-MUSIC, told": Peer(
        partial(_run_mne, solvers_mne.run_music), _make_grid(truncated=[False], residual=[True])
    ),
    "Champagne": Peer(
        partial(_run_invertmeeg, "champagne"),
        _make_champagne_grid(noise=[3, 10], orientation=["pca", "axes"])
        + _make_champagne_grid(noise=[18, 27], residual=[False])
        + _make_champagne_grid(noise=[3, 6, 12, 18, 27], residual=[True])
        + _make_champagne_grid(noise=[12], orientation=["axes"], residual=[True])
        + _make_champagne_grid(noise=[12], update_rule=["Convexity"], residual=[True]),
    ),
    "SESAME": Peer(
        _run_sesame, _make_grid(noise=[1.3, 1.7, 2.3], fraction=[0], residual=[True]), n_tuning=27
    ),
}
_make_cortex_grid = partial(_make_grid, residual=[True])
CORTEX_PEERS = {
    name: replace(peer, postprocessings=CORTEX_POSTPROCESSING, n_tuning=12)
    for name, peer in {
        "eLORETA": PEERS["eLORETA"],
        "Block-Champagne": Peer(
            partial(_run_invertmeeg, "block_champagne"),
            _make_cortex_grid(rings=[1, 2], depth=[0.5]),
        ),
        "NL-Champagne": Peer(
            partial(_run_invertmeeg, "nl_champagne"), _make_cortex_grid(depth=[0, 1])
        ),
        "FLEX-AP": Peer(
            partial(_run_invertmeeg, "flex_ap"),
            _make_cortex_grid(n_orders=[2, 7], n=["enhanced", "told"]),
        ),
    }.items()
}


def get_peers(regime: str) -> dict[str, Peer]:
    """Return the peers of a regime. The last three of `CORTEX_PEERS` need a cortex."""
    return PEERS if regime == MIXED else PEERS | CORTEX_PEERS


def _get_path(case: SolverCase, solver: str, setting: dict) -> Path:
    return (
        RESULTS_DIRECTORY / case.name / f"{solver}-{joblib.hash(sorted(setting.items()))[:8]}.npz"
    )


def _save_estimates(path: Path, estimates: Estimates) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    rows = {key: np.column_stack([item.positions, item.values]) for key, item in estimates.items()}
    np.savez(path, **{key: item[item[:, 3] > 0] for key, item in rows.items()})


def load_estimates(case: SolverCase, solver: str, setting: dict) -> Estimates:
    """Return a solver's cached estimates, or an empty dictionary if it has not run on ``case``."""
    if not (path := _get_path(case, solver, setting)).exists():
        return {}
    return {key: Amplitudes(rows[:, :3], rows[:, 3]) for key, rows in np.load(path).items()}


def select_covariance(case: SolverCase, setting: dict) -> SolverCase:
    """Return the case with the covariance that a setting asks for."""
    return case.with_residual_cov if setting.get("residual") else case


def run_peer(python: Path | None, case: SolverCase, solver: str, setting: dict) -> Estimates:
    """Return a peer's estimates. Those that are not stored are computed, if ``python`` is given.

    A peer that finds nothing runs again with less noise, as its user would have it do.
    """
    if python and not load_estimates(case, solver, setting):
        options = {key: value for key, value in setting.items() if key != "residual"}
        results = (PEERS | CORTEX_PEERS)[solver].run(
            python, select_covariance(case, setting), options
        )
        _save_estimates(_get_path(case, solver, setting), results)
    estimates = load_estimates(case, solver, setting)
    if not estimates or estimates["map"].values.any() or setting.get("noise", 0) < 1:
        return estimates
    return run_peer(
        python, case, solver, setting | {"noise": RETRY_NOISE_FACTOR * setting["noise"]}
    )


def fit_default_hbm(case: SolverCase, trials: bool = False) -> sourceimg.Posterior:
    """Fit sourceimg with its defaults, on one core, to the average or to the trials."""
    data = case.epochs if trials else case.epochs.average()
    with warnings.catch_warnings(action="ignore"):  # a fit that has not converged counts as it is
        return sourceimg.fit_hbm(
            data, case.forward, case.noise_cov, tmin=TMIN, tmax=TMAX, rng=0, n_jobs=1
        )


def run_sourceimg(case: SolverCase, trials: bool) -> None:
    """Run sourceimg, and replace what is stored of it."""
    posterior = fit_default_hbm(case, trials)
    results = {"sources": posterior.sources, "NM": posterior.nm(), "CM": posterior.cm()}
    estimates = {key: Amplitudes.of(item, case.forward) for key, item in results.items()}
    _save_estimates(_get_path(case, "sourceimg", {"trials": trials}), estimates)
