"""The ``boxcar`` scenario."""

from functools import partial

from ... import bayes
from ...pipeline.engine.progress import log_step
from .. import optimality
from ..outcome import Outcome
from . import boxcar_priors, boxcar_samplers
from .boxcar_model import make_boxcar_problem


def _check_optimality(outcome: Outcome) -> None:
    """Check (6.20) and Theorem 6.2, on draws independent of those that estimate the CM."""
    settings = outcome.settings
    problem = make_boxcar_problem(bayes.total_variation(63, 200), settings.rng)
    run = bayes.sample(problem, draws=5000, chains=2, keep=5000, **settings.sampling_options)
    cm, mode, draws = run.chain_means[0], bayes.admm(problem, tolerance=1e-6).u, run.draws[1]
    residual = optimality.compute_optimality_residual(problem, draws)
    outcome.add_check("the CM meets (6.20), in standard errors", residual, at_most=2)
    compute_error = partial(optimality.compute_expected_squared_error, draws)
    ratio = compute_error(cm) / compute_error(mode)
    outcome.add_check("(6.21): expected squared error, CM over MAP", ratio, at_most=1)
    compute_distance = partial(optimality.compute_expected_bregman_distance, problem, draws)
    ratio = compute_distance(mode) / compute_distance(cm)
    outcome.add_check("(6.22): expected Bregman distance, MAP over CM", ratio, at_most=1)


def run(outcome: Outcome) -> None:
    """Compare samplers and priors on the Boxcar problem."""
    studies = {
        "MAP or CM": _check_optimality,
        "Gibbs against Metropolis (Tables 5.1 and 5.2)": boxcar_samplers.compare_samplers,
        "Slice steps (Tables 5.4 and 5.5)": boxcar_samplers.compare_slice_steps,
        "The TV and q-TV priors on finer grids": boxcar_priors.check_grid_refinement,
        "q-TV and p-TV priors at equal misfit": boxcar_priors.compare_priors,
        "The hypermodel": boxcar_priors.check_hypermodel,
    }
    for name, study in studies.items():
        with log_step(name):
            study(outcome)
