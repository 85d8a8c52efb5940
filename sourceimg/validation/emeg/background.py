"""The ``background`` scenario: one dipole with unmodelled brain activity (thesis 5.4.5)."""

import numpy as np

from ..outcome import Outcome
from ..simulation.sources import SourcePool
from .batches import CaseSeries, open_scheduler, prepare_head, read_setup, run_series
from .cases import (
    SENSITIVITY_METHODS,
    Case,
    Scores,
    apply_average_reference,
    score_methods,
    simulate_case,
    sum_fields,
)
from .results import MEASURES, StudyResults
from .setup import StudySetup
from .thesis_tables import BACKGROUNDS

QUICK_CASE_COUNT, FULL_CASE_COUNT = 20, 1000


def simulate_background_cases(setup: StudySetup, rng: np.random.Generator) -> dict[str, Case]:
    """Return one case per background, scaled to a fraction of the data's peak amplitude."""
    case, info = simulate_case(setup, 1, rng), setup.info
    data, std = case.evoked.data[:, 0], np.sqrt(np.diag(case.noise_cov.data))
    grid = SourcePool.of(setup.forward, info.ch_names)
    distributed = np.tensordot(grid.gain, rng.standard_normal(grid.gain.shape[1:]))
    fields = {
        "focal": sum_fields(setup.pool.dipoles(2, rng), info),
        "Gauss": apply_average_reference(distributed, info),
    }
    cases = {BACKGROUNDS[0]: case}
    for name in BACKGROUNDS[1:]:
        kind, percent = name.removesuffix("%").split()
        # In units of the noise, so that sensor types can be compared.
        scale = int(percent) / 100 * np.abs(data / std).max() / np.abs(fields[kind] / std).max()
        total = data + scale * fields[kind]
        cases[name] = Case.from_arrays(case.sources, info, total, case.noise_cov.data)
    return cases


def _score_backgrounds(setup: StudySetup, rng: np.random.Generator) -> dict[str, Scores]:
    setup = setup.meg_only
    cases = simulate_background_cases(setup, rng).items()
    return {name: score_methods(setup, case, SENSITIVITY_METHODS, rng) for name, case in cases}


def run(outcome: Outcome) -> None:
    """Reproduce Table 5.10."""
    settings = outcome.settings
    count = settings.cases or (FULL_CASE_COUNT if settings.full else QUICK_CASE_COUNT)
    with open_scheduler(settings) as scheduler:
        head = prepare_head(scheduler, settings, "helmet")
        series = CaseSeries("Background activity", _score_backgrounds, (), count, batch_size=5)
        rows = run_series(scheduler, head, settings.rng, [series])
    results = StudyResults(outcome, read_setup(head).meg_only, rows)
    results.check_convergence()
    for measure, name in MEASURES.items():
        title = f"Table 5.10: {name} in mm for {count:,} single dipoles, by background"
        columns = {condition: (condition, measure) for condition in BACKGROUNDS}
        results.add_table(title, SENSITIVITY_METHODS, columns)
    for method in ("HBM-CM", "HBM-NM"):
        for background in BACKGROUNDS[1:]:
            results.check_robustness(method, background, BACKGROUNDS[0])
