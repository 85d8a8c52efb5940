"""Registry of the validation scenarios that ``sourceimg validate`` runs."""

from importlib import import_module
from pathlib import Path
from typing import Any

from .._utils.spelling import find_closest_match
from ..bayes.checks import check_choice, check_count
from .outcome import Outcome, ScenarioSettings

# Each module has a function ``run(outcome)``, which reads ``outcome.settings`` and adds results.
SCENARIOS = {
    "boxcar": ".deblurring.boxcar",
    "spots": ".deblurring.spots",
    "phantom-ct": ".ct.phantom_ct",
    "measured-ct": ".ct.measured_ct",
    "sim-emeg": ".emeg.sim_emeg",
    "noise-models": ".emeg.noise_models",
    "background": ".emeg.background",
    "recovery": ".emeg.recovery",
    "head-cascade": ".emeg.head_cascade",
    "real-data": ".real.real_data",
}
_STUDY_OPTIONS = ("head", "forward", "truth", "cases", "scheduler")
# The options that only some scenarios take.
SCENARIO_OPTIONS = {
    "measured-ct": ("scan",),
    "sim-emeg": _STUDY_OPTIONS,
    "noise-models": (*_STUDY_OPTIONS, "noise_cov"),
    "background": _STUDY_OPTIONS,
    "recovery": ("forward", "cases", "scheduler"),
    "head-cascade": ("cases", "scheduler"),
}


def run_scenario(
    name: str,
    out: Path,
    *,
    full: bool = False,
    scan: Path | None = None,
    head: str | None = None,
    forward: Path | None = None,
    truth: Path | None = None,
    noise_cov: Path | None = None,
    cases: int | None = None,
    rng: int = 0,
    n_jobs: int | None = None,
    scheduler: str | None = None,
) -> Outcome:
    """Run a scenario and write its figures and numbers.

    Parameters
    ----------
    name : str
        One of `SCENARIOS`.
    out : Path
        The output directory.
    full : bool
        Whether to use the thesis's problem sizes. The default sizes take about a minute.
    scan : Path | None
        For ``"measured-ct"``, a TOML file that describes the user's scan.
    head : "bem" | "fem" | None
        For the EEG/MEG studies, the template's three boundary-element layers, which are the
        default, or its five finite-element tissues.
    forward : Path | None
        For the EEG/MEG studies, a forward solution that replaces the template head.
    truth : Path | None
        A forward solution on other locations, for simulation. By default some locations of
        ``forward`` are held out.
    noise_cov : Path | None
        For ``"noise-models"``, a measured noise covariance.
    cases : int | None
        The number of cases, which overrides the quick or full default.
    rng : int
        The seed of the simulated noise and of the chains.
    n_jobs : int | None
        The number of cores; all by default.
    scheduler : str | None
        The address of a dask.distributed scheduler, whose workers then run the cases.

    Returns
    -------
    outcome : Outcome
        The scenario's checks and measured values.
    """
    key = name.lower()
    if key not in SCENARIOS:
        raise ValueError(
            f"Unknown scenario {name!r} (did you mean {find_closest_match(key, SCENARIOS)!r}?); "
            f"choose one of {', '.join(SCENARIOS)}."
        )
    head = head and head.lower()
    files = {"scan": scan, "forward": forward, "truth": truth, "noise_cov": noise_cov}
    options: dict[str, Any] = {"head": head, "cases": cases, "scheduler": scheduler}
    options |= {option: Path(path).absolute() for option, path in files.items() if path}
    for option, value in options.items():
        supported = [scenario for scenario, names in SCENARIO_OPTIONS.items() if option in names]
        if value is not None and key not in supported:
            names = ", ".join(supported)
            raise ValueError(f"{key} does not accept {option}, which applies to {names}.")
    if head is not None:
        check_choice(("bem", "fem"), head=head)
        if forward:
            raise ValueError("head selects a template model, and cannot be combined with forward.")
    if truth and not forward:
        raise ValueError("truth (the simulation model) requires forward (the inversion model).")
    check_count(0, rng=rng)
    if cases is not None:
        check_count(2, cases=cases)
    Path(out).mkdir(parents=True, exist_ok=True)  # fail early if it cannot be created
    outcome = Outcome(key, ScenarioSettings(full, rng, n_jobs, out=Path(out).absolute(), **options))
    outcome.open_output(Path(out))  # fail early if a result cannot be written
    import_module(SCENARIOS[key], __package__).run(outcome)
    outcome.save(Path(out))
    return outcome
