"""The prior of a cortical patch. See docs/extent.md."""

from dataclasses import dataclass

import numpy as np
from scipy.special import beta

from ...orientation import TEMPLATE_SUBJECTS
from ...solution_space import SolutionSpace

# In m². The first stands for a focal source, which has the area of its location's cell.
AREAS = np.array([0, *np.geomspace(0.5e-4, 80e-4, 12)])
LOG_AREA_STEP = np.log(AREAS[2] / AREAS[1])
# The probability of a focal source, whose density is unlimited. For the mean current it is higher,
# so that a source stays a dipole unless the data favor a patch.
FOCAL_PROBABILITY, CURRENT_FOCAL_PROBABILITY = 0.02, 0.5
# The median, and the scale of the logarithm. A patch's area, in m², is log-normal. Its peak moment
# density, in A·m/m², and a focal source's peak moment, in A·m, are log-t.
AREA_PRIOR, DENSITY_PRIOR, FOCAL_MOMENT_PRIOR = (10e-4, 1.0), (0.16e-3, 0.65), (40e-9, 1.0)
DEGREES_OF_FREEDOM = 8
# A location at the rim of a disc of x times a patch's area belongs to it with a probability of
# about exp(-x ** PROFILE_EXPONENT). Its lobes have LOBE_FRACTION of its area.
PROFILE_EXPONENT, LOBE_FRACTION = 3.0, 0.1
# The least standard deviation, along each axis, of a focal source's direction about its cell's.
FOCAL_NORMAL_STD = 0.35
# The relative standard deviation of a patch's net moment, given its density.
MOMENT_STD = 0.2


@dataclass(frozen=True)
class FoldPrior:
    """How the true cortex relates to the source space's.

    Attributes
    ----------
    correlation : float
        The expected true normal, as a multiple of the source space's.
    normal_std : float
        The standard deviation of the true normal along each axis.
    fold_area : float
        The area, in m², over which that error is constant.
    area_ratio : float
        The true area over the source space's.
    """

    correlation: float
    normal_std: float
    fold_area: float
    area_ratio: float


SUBJECT_FOLDS = FoldPrior(1.0, 0.12, 1e-4, 1.0)
TEMPLATE_FOLDS = FoldPrior(0.25, 0.33, 0.8e-4, 1.5)


def get_fold_prior(space: SolutionSpace) -> FoldPrior:
    """Return the prior for the anatomy of ``space``."""
    return TEMPLATE_FOLDS if space.subject in TEMPLATE_SUBJECTS else SUBJECT_FOLDS


def compute_size_probabilities(focal_probability: float) -> np.ndarray:
    """Return the prior probability of each of `AREAS`."""
    weights = np.exp(-0.5 * (np.log(AREAS[1:] / AREA_PRIOR[0]) / AREA_PRIOR[1]) ** 2)
    return np.append(focal_probability, (1 - focal_probability) * weights / weights.sum())


def compute_log_density_prior(
    densities: np.ndarray, area: float, cell_areas: np.ndarray, log_gain_std: float
) -> np.ndarray:
    """Return the log prior density of ``log |densities|``, as the forward model's scale shows them.

    A focal source covers its cell.
    """
    values, (median, scale) = (
        (densities, DENSITY_PRIOR) if area else (densities * cell_areas, FOCAL_MOMENT_PRIOR)
    )
    scale = np.hypot(scale, log_gain_std)
    scores, degrees = np.log(np.abs(values) / median + 1e-300) / scale, DEGREES_OF_FREEDOM
    normalizer = scale * np.sqrt(degrees) * beta(0.5, degrees / 2)
    return -(degrees + 1) / 2 * np.log1p(scores**2 / degrees) - np.log(normalizer)
