"""Build the variance components of a window, with their priors. See docs/method.md."""

from collections.abc import Iterator

import numpy as np

from ...problem import WhitenedProblem
from .components import MAX_SCALE, MIN_SCALE, Component, Role, WindowComponents, invert_cholesky
from .head_error import (
    EEG_MISMATCH_STD,
    MAX_RELATIVE_STD,
    MIN_RELATIVE_STD,
    get_head_error_prior,
    iter_error_terms,
)
from .lead_field_basis import MAX_ROWS, LeadFieldBasis, select_probes
from .measured import MeasuredNoise
from .temporal_groups import TemporalGroups, find_temporal_groups, select_active_modes

# With this many other rows, an error's expected energy in them is at most this multiple of theirs.
MIN_UNUSED_ROWS, UNUSED_ENERGY_RATIO = 20, 2.0
# By the origin of the noise's estimate: the prior scale of log θ, the upper bound of θ, and the
# prior scale for artifacts. Trials measure the average's own noise, so it cannot be much larger.
NOISE_PRIORS = {
    "trials": (0.1, 1.1, 0.5),
    "baseline": (0.7, MAX_SCALE, 1.5),
    "nominal": (0.7, MAX_SCALE, 1.5),
}
# Without trials, the noise along the lead fields may exceed its estimate. The median of that excess
# relative to the estimate, and its prior scale.
BACKGROUND_MEDIAN, BACKGROUND_SCALE = 0.3, 1.5
# The median fraction of the data's energy that is distributed, and its prior scale.
DISTRIBUTED_MEDIAN, DISTRIBUTED_SCALE = 0.01, 2.0
HEAD_ERROR_SCALE = 1.5
# The head-model error is relative to the signal, which is at least this fraction of the energy.
MIN_SIGNAL_FRACTION = 0.1


def compute_distributed_weights(problem: WhitenedProblem) -> np.ndarray:
    """Return each component's relative prior variance of distributed current, depth-weighted."""
    squares = np.einsum("iom,iom->i", problem.gain, problem.gain)
    variances = 1 / (len(squares) * (squares + np.median(squares[squares > 0])))
    weights = problem.source_model.prior_weights
    return variances if weights is None else variances * weights / weights.mean()


def _make_error_component(
    role: Role, matrix: np.ndarray, power: np.ndarray, median_std: float, limit: float = np.inf
) -> Component:
    """``limit`` bounds the variance of the error, relative to the signal's."""
    maximum = np.clip(limit, 4 * MIN_RELATIVE_STD**2, MAX_RELATIVE_STD**2) / median_std**2
    minimum = (MIN_RELATIVE_STD / median_std) ** 2
    return Component(role, matrix, power * median_std**2, HEAD_ERROR_SCALE, maximum, minimum)


class ComponentFactory:
    """Builds the variance components of any window of ``problem``, along ``vectors``."""

    def __init__(self, problem: WhitenedProblem) -> None:
        gain, weights = problem.gain, compute_distributed_weights(problem)
        self._problem = problem
        self.basis = LeadFieldBasis.from_gain(gain, list(problem.whitener.ranks.values()))
        self.vectors = self.basis.vectors.T[-MAX_ROWS:]
        allowed = np.flatnonzero(weights)
        probes = allowed[select_probes(len(allowed))]
        stds = np.sqrt(weights[probes] * len(allowed) / len(probes))
        rows = np.tensordot(gain[probes] * stds[:, None, None], self.vectors.T, 1)
        self._distributed = np.tensordot(rows, rows, ((0, 1), (0, 1)))

    def _estimate_noise_scale(self, noise: MeasuredNoise, window: np.ndarray) -> float:
        """Return the variance in the lead fields' noise subspace, relative to ``noise``."""
        white = invert_cholesky(noise.smooth + noise.artifacts) @ window @ noise.modes.whitener
        left, singular_values, _ = np.linalg.svd(white, full_matrices=False)
        variances = self.basis.noise_subspace_weights @ (left * singular_values) ** 2
        # The median ignores the signal's components. For noise it is about this fraction of the
        # mean (Marchenko-Pastur), and fewer rows than modes concentrate the variance.
        bias = (1 - min(white.shape) / max(white.shape) / 3) * white.shape[1] / min(white.shape)
        return max(float(np.median(variances)) / bias, MIN_SCALE)

    def _iter_error_components(
        self,
        transform: np.ndarray,
        sensor_data: np.ndarray,
        groups: TemporalGroups,
        energies: np.ndarray,
    ) -> Iterator[Component]:
        """``energies`` is each group's energy per column along the lead fields."""
        sensitivity = self.basis.sensitivity[-MAX_ROWS:]
        signal_fraction = np.maximum(1 - sensitivity.sum() / energies, MIN_SIGNAL_FRACTION)
        problem = self._problem
        whitener = transform @ problem.whitener.matrix
        unused = self.basis.vectors.T[:-MAX_ROWS] @ problem.whitener.matrix
        unused_energy = groups.average_columns(np.sum((unused @ sensor_data) ** 2, axis=0))[0]
        for term in iter_error_terms(problem.evoked.info, sensor_data, problem.space):
            power = groups.average_columns(np.mean(sensor_data[term.picks] ** 2, axis=0))
            power *= signal_fraction
            matrix = whitener[:, term.picks] @ term.matrix @ whitener[:, term.picks].T
            # An error also has energy in the rows that are not fitted, which bounds its scale.
            energy = power[0] * np.sum(unused[:, term.picks] @ term.matrix * unused[:, term.picks])
            is_bounded = energy > 0 and len(unused) >= MIN_UNUSED_ROWS
            limit = UNUSED_ENERGY_RATIO * unused_energy / energy if is_bounded else np.inf
            yield _make_error_component(Role.HEAD_ERROR, matrix, power, term.relative_std, limit)
        # These matrices depend on the sources, so warm-up fills them in.
        empty, std = np.zeros((len(transform),) * 2), get_head_error_prior(problem.space).local_std
        yield _make_error_component(Role.LOCAL_ERROR, empty, groups.signal_power, std)
        if len(problem.whitener.ranks) > 1:
            yield _make_error_component(
                Role.EEG_ERROR, empty, groups.signal_power, EEG_MISMATCH_STD
            )

    def make_components(self, samples: np.ndarray, noise: MeasuredNoise) -> WindowComponents:
        """Return the components for these samples, whose noise was measured in `basis`."""
        problem, used = self._problem, slice(-MAX_ROWS, None)
        sensitivity = self.basis.sensitivity[used]
        window = self.basis.vectors.T @ problem.whiten_samples(samples)
        scale = self._estimate_noise_scale(noise, window)
        # Signal can only raise that estimate, so a low one overrides an unchecked covariance.
        center = min(scale, 1.0) if noise.origin == "nominal" else 1.0
        smooth, artifacts = center * noise.smooth[used, used], center * noise.artifacts[used, used]
        whitener = invert_cholesky(smooth + artifacts)
        temporal, white = noise.modes.whitener, whitener @ window[used]
        scaled = white / np.sqrt(max(scale / center, 1))
        if noise.is_time_series:
            basis = noise.modes.temporal_basis
            temporal = temporal @ select_active_modes(scaled @ temporal, sensitivity, basis)
        groups = find_temporal_groups(scaled @ temporal, sensitivity)
        temporal = temporal @ groups.combinations
        data = (white @ temporal).T
        energies = np.maximum(groups.average_columns(data.T**2).T @ sensitivity, 1.0)
        background = smooth * np.sqrt(np.outer(sensitivity, sensitivity))
        smooth, artifacts, background, distributed = (
            whitener @ matrix @ whitener.T
            for matrix in (smooth, artifacts, background, self._distributed)
        )

        ones, (noise_scale, maximum, artifact_scale) = (
            np.ones(len(energies)),
            NOISE_PRIORS[noise.origin],
        )
        components = [Component(Role.NOISE, smooth, ones, noise_scale, maximum)]
        if artifacts.any():
            components.append(Component(Role.ARTIFACT, artifacts, ones, artifact_scale))
        transform = whitener @ self.vectors
        sensor_data = problem.whitener.projector @ problem.evoked.data[:, samples] @ temporal
        components += self._iter_error_components(transform, sensor_data, groups, energies)
        for selector in np.eye(len(energies)):
            if noise.origin != "trials":
                components.append(
                    Component(
                        Role.NOISE, background, BACKGROUND_MEDIAN * selector, BACKGROUND_SCALE
                    )
                )
            loadings = DISTRIBUTED_MEDIAN * selector * energies / np.trace(distributed)
            components.append(Component(Role.DISTRIBUTED, distributed, loadings, DISTRIBUTED_SCALE))
        inverse = np.linalg.inv(whitener)
        metric = inverse.T * (sensitivity / sensitivity.sum()) @ inverse
        return WindowComponents(
            transform, temporal, data, noise.modes.sample_variances, groups, components, metric
        )
