"""The ``sim-emeg`` scenario: EEG, MEG and both, for one to three dipoles (thesis 5.4.4)."""

import numpy as np

from ...pipeline.engine.progress import log_step
from ..outcome import Outcome
from .batches import CaseSeries, open_scheduler, prepare_head, read_setup, run_series
from .cases import HBM_METHODS, METHODS, WEIGHTINGS, Scores, score_methods, simulate_case
from .examples import plot_examples
from .results import MEASURES, StudyResults
from .setup import N_SENSORS, StudySetup
from .thesis_tables import THESIS_MEANS, format_dipole_condition

QUICK_CASE_COUNT, FULL_CASE_COUNT = 20, 1000
LINEAR_METHODS = ("MNE", *WEIGHTINGS, "sLORETA")


def _score_dipoles(
    setup: StudySetup, rng: np.random.Generator, n_sources: int
) -> dict[str, Scores]:
    case, scores = simulate_case(setup, n_sources, rng), {}
    for modality, names in setup.modalities.items():
        condition = format_dipole_condition(n_sources, modality)
        scores[condition] = score_methods(setup, case.pick(names), METHODS, rng)
    return scores


def _add_tables(results: StudyResults, setup: StudySetup, counts: dict[int, int]) -> None:
    def make_columns(n_sources: int, measure: str, label: str) -> dict[str, tuple[str, str]]:
        return {
            f"{label}{modality}": (format_dipole_condition(n_sources, modality), measure)
            for modality in setup.modalities
        }

    single = make_columns(1, "dle", "DLE ") | make_columns(1, "emd", "EMD ")
    multiple = make_columns(2, "emd", "2, ") | make_columns(3, "emd", "3, ")
    tables = {
        f"a: errors in mm for {counts[1]:,} single dipoles": single,
        f"b: EMD in mm for {counts[2]:,} pairs and {counts[3]:,} triples": multiple,
        "c: fraction of single dipoles localized too deep": make_columns(1, "too_deep", ""),
    }
    for title, content in tables.items():
        results.add_table(f"Table 5.8{title}", METHODS, content)


def _check_hbm_errors(outcome: Outcome, results: StudyResults, modality: str) -> None:
    conditions = [format_dipole_condition(n_sources, modality) for n_sources in (1, 2, 3)]
    totals = {
        method: sum(results.get_values(condition, method, "emd").mean() for condition in conditions)
        for method in (*LINEAR_METHODS, "HBM-NM")
    }
    relative = totals["HBM-NM"] / min(totals[method] for method in LINEAR_METHODS)
    outcome.add_check(f"HBM-NM, {modality}: EMD over the best linear method's", relative, at_most=1)
    for method in HBM_METHODS:
        too_deep = results.get_values(conditions[0], method, "too_deep")
        z_score = (too_deep.mean() - 0.5) / np.sqrt(0.25 / len(too_deep))
        check_name = f"{method}, {modality}: depth bias in standard errors"
        outcome.add_check(check_name, z_score, at_least=-3, at_most=3)


def _check_against_thesis(outcome: Outcome, results: StudyResults) -> None:
    ratios = []
    for (condition, method, measure), thesis_mean in THESIS_MEANS.items():
        values = results.get_values(condition, method, measure)
        if method in HBM_METHODS and measure in MEASURES and len(values):
            results.check_mean(f"{method}, {condition}: {MEASURES[measure]}", values, thesis_mean)
            ratios.append(values.mean() / thesis_mean)
    check_name = "the HBM's error over the thesis's, in the mean cell"
    outcome.add_check(check_name, np.mean(ratios), at_most=1)


def run(outcome: Outcome) -> None:
    """Reproduce Table 5.8, and the examples of depth bias and masking."""
    settings = outcome.settings
    count = settings.cases or (FULL_CASE_COUNT if settings.full else QUICK_CASE_COUNT)
    counts = {1: count, 2: max(count // 2, min(count, 5)), 3: max(count // 10, min(count, 5))}
    series = [
        CaseSeries(title, _score_dipoles, (n,), counts[n], batch_size=10 if n == 1 else 5, stream=n)
        for n, title in enumerate(("Single dipoles", "Pairs", "Triples"), 1)
    ]
    with open_scheduler(settings) as scheduler:
        head = prepare_head(scheduler, settings, "thesis")
        rows = run_series(scheduler, head, settings.rng, series)
    setup = read_setup(head)
    results = StudyResults(outcome, setup, rows)
    _add_tables(results, setup, counts)
    results.check_convergence()
    for modality in setup.modalities:
        _check_hbm_errors(outcome, results, modality)
    # With other numbers of sensors, the thesis's means are not comparable.
    if [len(names) for names in setup.modalities.values()][:2] == [N_SENSORS] * 2:
        _check_against_thesis(outcome, results)
    with log_step("Examples"):
        outcome.figures |= plot_examples(setup, np.random.default_rng(settings.rng))
