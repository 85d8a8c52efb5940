"""The alternating direction method of multipliers, for convex ℓp priors (thesis 4.2.2, A.5)."""

from collections.abc import Callable

import numpy as np
from scipy import linalg, sparse

from ..._utils.docs import fill_doc
from ..._utils.parallel import raise_if_cancelled, thread_pool
from ..._utils.progress import make_progress_bar
from ..checks import check_count, check_positive
from ..model.noise import GaussianNoise
from ..model.priors import Lp
from ..model.problem import InverseProblem
from ..operators.least_squares import LeastSquaresSolver, NormalEquations
from .estimate import Estimate

RELAXATION = 1.7
# With this weight, the residuals balance near the optimal fixed penalty for TV, in 1D and in CT.
PRIMAL_WEIGHT_OF_DIFFERENCES = 5.0
# The penalty changes when one residual exceeds the other by this factor.
MAX_RESIDUAL_RATIO = 3.0
MAX_ADAPTATIONS = 50
# The residuals balance over a wide range of penalties. For TV in deblurring and CT, the optimal
# penalty gives this norm ratio of features to scaled multipliers; the initial iterations target it.
FEATURES_OVER_MULTIPLIERS, INITIAL_ITERATIONS = 4.0, 15
CHECK_INTERVAL = 5
INNER_TOLERANCE, MIN_INNER_TOLERANCE, MAX_INNER_STEPS, MAX_STALLED_CHECKS = 0.4, 0.03, 64, 5


def shrink_norms(norms: np.ndarray, threshold: np.ndarray | float, p: float) -> np.ndarray:
    """Return ``argmin threshold · tᵖ + (t - norms)² / 2`` over ``t ≥ 0`` (4.82, 4.84)."""
    if p == 1:
        return np.maximum(norms - threshold, 0)
    if p == 2:
        return norms / (1 + 2 * threshold)
    # t + slope · t^(p-1) is convex in log t, so Newton's method descends from an upper bound.
    norms, slope = np.maximum(norms, 1e-300), p * threshold
    logarithm = np.minimum(np.log(norms), (np.log(norms) - np.log(slope)) / (p - 1))
    for _ in range(100):
        linear, nonlinear = np.exp(logarithm), slope * np.exp((p - 1) * logarithm)
        step = (linear + nonlinear - norms) / (linear + (p - 1) * nonlinear)
        logarithm -= step
        if np.abs(step).max() < 1e-9:
            break
    return np.exp(logarithm)


class _Splitting:
    """The variable splitting ``v = Dᵀu`` and, under bounds, ``t = u`` (4.89)."""

    def __init__(self, problem: InverseProblem, prior: Lp, precision: float) -> None:
        self._problem, self._prior, transform = problem, prior, prior.transform
        self.regularization = prior.lam * prior.weights / precision
        self._n_features = transform.matrix.shape[0]
        self._is_identity = transform.kind == "identity"
        # A componentwise penalty on u handles the bounds in its own proximal step.
        is_componentwise = self._is_identity and transform.block_size == 1
        self._splits_bounds = problem.bounded and not is_componentwise
        parts = [transform.matrix, sparse.eye_array(problem.size, format="csr")]
        self.matrix = sparse.vstack(parts, "csr") if self._splits_bounds else transform.matrix

    def apply_proximal_operator(self, values: np.ndarray, penalty: float) -> np.ndarray:
        """Return the proximal step (4.80)."""
        problem, transform = self._problem, self._prior.transform
        features, copies = np.split(values, [self._n_features])
        norms = transform.compute_block_norms(features)
        shrunk = shrink_norms(norms, self.regularization / penalty, self._prior.p)
        factor = shrunk / np.maximum(norms, 1e-300)
        features = features * np.repeat(factor, transform.block_size)
        if self._splits_bounds:
            return np.concatenate([features, np.clip(copies, problem.lower, problem.upper)])
        return np.clip(features, problem.lower, problem.upper) if problem.bounded else features

    def compute_initial_factor(self, features: np.ndarray, dual: np.ndarray) -> float:
        """Return the factor that updates the penalty during the initial iterations."""
        norms = [linalg.norm(vector[: self._n_features]) + 1e-300 for vector in (dual, features)]
        factor = FEATURES_OVER_MULTIPLIERS * min(norms[0], 8 * norms[1]) / norms[1]
        return 1.0 if 0.7 < factor < 1.4 else max(factor, 0.03)

    def get_solution(self, unknowns: np.ndarray, split: np.ndarray) -> np.ndarray:
        """Return the split variable, which has exact zeros, if it is ``u``; else ``unknowns``."""
        return split[: self._n_features] if self._is_identity else unknowns


class _InnerStepControl:
    """Adapts the number of inner CGLS steps per ADMM iteration.

    One step is fastest with a good preconditioner, but is slow or diverges with a poor one, as in
    limited-angle CT. So the steps needed to reach the inner tolerance are recounted periodically.
    That tolerance is halved whenever the residuals stall, which approaches exact ADMM.
    """

    def __init__(self) -> None:
        self._steps, self._tolerance = 1, INNER_TOLERANCE
        self._min_residual, self._stalled = np.inf, 0

    def solve_subproblem(
        self, solver: LeastSquaresSolver, target: np.ndarray, recount: bool
    ) -> None:
        """Solve the least-squares subproblem (4.79) inexactly."""
        before = solver.n_steps
        solver.solve(target, self._tolerance, MAX_INNER_STEPS if recount else self._steps)
        if recount:
            self._steps = max(solver.n_steps - before, 1)

    def update_tolerance(self, residual: float) -> None:
        """Record the larger ADMM residual, and tighten the inner tolerance if it has stalled."""
        self._stalled = 0 if residual < self._min_residual else self._stalled + 1
        self._min_residual = min(self._min_residual, residual)
        if self._stalled == MAX_STALLED_CHECKS:
            self._tolerance = max(self._tolerance / 2, MIN_INNER_TOLERANCE)
            self._min_residual = np.inf


@fill_doc
def admm(
    problem: InverseProblem,
    *,
    start: np.ndarray | None = None,
    tolerance: float = 1e-4,
    max_iterations: int = 5000,
    penalty: float | None = None,
    callback: Callable[[np.ndarray], bool | None] | None = None,
) -> Estimate:
    """Return the MAP estimate under an ℓp prior with ``p ≥ 1``, within the bounds.

    Parameters
    ----------
    %(problem)s
    %(start)s
    tolerance : float
        On the primal and dual residuals (4.85), each relative to the norm of its terms.
    max_iterations : int
        The maximum number of iterations.
    penalty : float | None
        ``ρ``. By default it adapts to balance the two residuals (4.88).
    callback : callable | None
        Called with the unknowns at each convergence check; a true result stops the iteration.

    Returns
    -------
    %(mode)s
    """
    prior, noise = problem.prior, problem.noise
    convex = isinstance(prior, Lp) and prior.p >= 1 and prior.outer_power == 1
    if not (convex and isinstance(prior, Lp) and isinstance(noise, GaussianNoise)):
        raise ValueError("admm requires Lp with p = q ≥ 1 and known noise; use map_estimate.")
    check_positive(tolerance=tolerance, penalty=1 if penalty is None else penalty)
    check_count(max_iterations=max_iterations)
    point = problem.clip_to_bounds(np.zeros(problem.size) if start is None else start)
    is_differences = prior.transform.kind == "differences"
    weight = PRIMAL_WEIGHT_OF_DIFFERENCES if is_differences else 1.0
    with thread_pool(1), make_progress_bar(max_iterations, "ADMM") as bar:
        splitting = _Splitting(problem, prior, noise.precision)
        equations = NormalEquations(problem.operator, splitting.matrix, problem.shape)
        ones, norm = np.ones(splitting.matrix.shape[0]), linalg.norm
        rho = penalty / noise.precision if penalty else equations.curvature or 1.0
        solver = LeastSquaresSolver(equations, rho * ones, problem.data, point)
        split, dual = solver.features.copy(), np.zeros(len(ones))
        adaptations, max_norm, converged = 0 if penalty else MAX_ADAPTATIONS, 1e-300, False
        inner_steps = _InnerStepControl()
        for iteration in range(1, max_iterations + 1):
            inner_steps.solve_subproblem(solver, split - dual, iteration % CHECK_INTERVAL == 0)
            dual += split + RELAXATION * (solver.features - split)
            previous, split = split, splitting.apply_proximal_operator(dual, rho)
            dual -= split
            max_norm = max(max_norm, norm(solver.features))
            if iteration % CHECK_INTERVAL:
                continue
            raise_if_cancelled()
            bar.update(CHECK_INTERVAL)
            # The floors allow convergence when the features or the multipliers tend to zero.
            primal_scale = max(norm(solver.features), norm(split), 1e-3 * max_norm)
            primal_residual = norm(solver.features - split) / primal_scale
            dual_scale = max(norm(equations.transposed @ dual), 1e-9 * primal_scale)
            dual_residual = norm(equations.transposed @ (split - previous)) / dual_scale
            converged = max(primal_residual, dual_residual) <= tolerance
            current = splitting.get_solution(solver.unknowns, split)
            if (callback and callback(problem.clip_to_bounds(current))) or converged:
                break
            inner_steps.update_tolerance(max(weight * primal_residual, dual_residual))
            ratio = (weight * primal_residual + 1e-300) / (dual_residual + 1e-300)
            ratio = np.clip(ratio, 1e-2, 1e2)
            factor = 1.0 if 1 / MAX_RESIDUAL_RATIO < ratio < MAX_RESIDUAL_RATIO else ratio**0.5
            if is_differences and iteration <= INITIAL_ITERATIONS:
                factor = splitting.compute_initial_factor(solver.features, dual)
            if adaptations and factor != 1:
                rho, dual, adaptations = rho * factor, dual / factor, adaptations - 1
                solver.set_stiffness(rho * ones)
    solution = splitting.get_solution(solver.unknowns, split)
    return Estimate.at(problem, solution, iteration, converged)
