"""Draw a hypermodel's scales and an unknown noise level, given the unknowns (thesis 4.1.11)."""

import math

import numpy as np
from numpy.random import Generator

from ..._utils.jit import entry_point, kernel
from ..model.hyperpriors import MIN_SCALE, EnergyCoefficients, Hyperprior, InverseGamma
from ..model.noise import UnknownNoise
from ..model.priors import Hypermodel
from ..model.problem import InverseProblem, Scales

SLICE_WIDTH, MAX_EXPANSIONS = 2.0, 64


@kernel
def _compute_energy(log_scale: float, terms: EnergyCoefficients) -> float:
    scale = math.exp(log_scale)
    return terms[0] / scale + terms[1] * scale + log_scale * (terms[2] + terms[3] * log_scale)


@entry_point
def _slice_log_scales(
    scales: np.ndarray,
    inverse: np.ndarray,
    linear: float,
    log: float,
    square: float,
    rng: Generator,
) -> None:
    """Take one stepping-out slice step (Neal 2003) in each ``log γ``.

    The energy ``inverse / γ + linear γ + log · log γ + square (log γ)²`` is unimodal in ``log γ``.
    """
    for index in range(len(scales)):
        terms, current = (inverse[index], linear, log, square), math.log(scales[index])
        level = _compute_energy(current, terms) + rng.standard_exponential()
        low = current - SLICE_WIDTH * rng.random()
        high = low + SLICE_WIDTH
        n_left_expansions = int(MAX_EXPANSIONS * rng.random())
        for expansion in range(MAX_EXPANSIONS - 1):
            if expansion < n_left_expansions:
                low -= SLICE_WIDTH * (_compute_energy(low, terms) < level)
            elif _compute_energy(high, terms) < level:
                high += SLICE_WIDTH
            else:
                break
        while high - low > 1e-12:
            proposal = low + (high - low) * rng.random()
            if _compute_energy(proposal, terms) <= level:
                scales[index] = math.exp(proposal)
                break
            low, high = (proposal, high) if proposal < current else (low, proposal)


def draw_scales(
    hyperprior: Hyperprior,
    scales: np.ndarray,
    sizes: np.ndarray,
    count: float,
    inverse_temperature: float,
    rng: Generator,
) -> np.ndarray:
    """Update ``scales`` under (4.62), with the energy times ``inverse_temperature`` (A.66)."""
    inverse, linear, log, square = (inverse_temperature * term for term in hyperprior.coefficients)
    # The Jacobian of the change to log γ contributes one power of γ.
    inverse, log = inverse + inverse_temperature * sizes, log + inverse_temperature * count - 1
    if isinstance(hyperprior, InverseGamma):
        if log <= 0:
            raise ValueError("The scales' tempered density is improper; reduce temperatures[0].")
        scales = inverse / np.maximum(rng.standard_gamma(log, len(sizes)), MIN_SCALE)
    else:
        scales = scales.copy()
        _slice_log_scales(scales, inverse, float(linear), float(log), float(square), rng)
    return np.maximum(scales, MIN_SCALE)


def resample_scales(
    problem: InverseProblem,
    scales: Scales,
    residual: np.ndarray,
    features: np.ndarray,
    inverse_temperature: float,
    rng: Generator,
) -> Scales:
    """Draw the inferred scales of ``problem``, given ``residual`` and ``features``."""
    (precision, weights), noise, prior = scales, problem.noise, problem.prior
    if isinstance(noise, UnknownNoise):
        current, size = np.array([[1 / precision], [residual @ residual / 2]])
        variance = draw_scales(
            noise.hyperprior, current, size, len(residual) / 2, inverse_temperature, rng
        )
        precision = 1 / float(variance[0])
    if isinstance(prior, Hypermodel):
        sizes = prior.transform.compute_block_norms(features) ** prior.p
        weights = 1 / draw_scales(
            prior.hyperprior, 1 / weights, sizes, prior.count, inverse_temperature, rng
        )
    return Scales(precision, weights)
