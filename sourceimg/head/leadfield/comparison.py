"""Compare the gain of one sensor type with that of a sphere model."""

import itertools
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.optimize import least_squares
from scipy.spatial.distance import cdist

from ...sensors.coils import Coils
from ..sphere_fit import FittedSphere

_DIFFERENCE_STEP = 0.001
_FIT_LOCATION_COUNT = 40


def _compute_norms(gain: np.ndarray) -> np.ndarray:
    """Return the norm per location of a gain of shape (n_channels, n_locations, n_columns)."""
    return np.maximum(np.sqrt(np.einsum("clk,clk->l", gain, gain)), 1e-300)


@dataclass(frozen=True, eq=False)
class SphereComparison:
    """A gain and a sphere's gain at sampled locations, with moments along the gain's axes.

    Attributes
    ----------
    gain : array, shape (n_channels, n_locations, 1 or 3)
    normals : array, shape (n_locations, 3) | None
        The source orientations, if they are fixed.
    positions : array, shape (n_locations, 3)
        In the head frame.
    rotation : array, shape (3, 3)
        From the gain's axes to the head frame's.
    sensors : Coils | array, shape (n_channels, 3)
        MEG coils or electrode positions.
    is_centred : bool
        Whether to subtract the mean over channels, which removes the EEG reference.
    """

    gain: np.ndarray
    normals: np.ndarray | None
    positions: np.ndarray
    rotation: np.ndarray
    sphere: FittedSphere
    names: list[str]
    sensors: Coils | np.ndarray
    is_centred: bool

    def _subtract_mean(self, gain: np.ndarray) -> np.ndarray:
        return gain - gain.mean(axis=0) if self.is_centred else gain

    def _compute_sphere_gain(self, positions: np.ndarray) -> np.ndarray:
        gain = self.sphere.compute_gain(self.sensors, positions)
        return self._subtract_mean(gain @ self.rotation)

    def _orient_gain(self, free: np.ndarray) -> np.ndarray:
        return free if self.normals is None else np.vecdot(free, self.normals)[..., None]

    @cached_property
    def _sphere_gain(self) -> np.ndarray:
        return self._compute_sphere_gain(self.positions)

    @cached_property
    def _oriented_sphere_gain(self) -> np.ndarray:
        return self._orient_gain(self._sphere_gain)

    @cached_property
    def _weights(self) -> np.ndarray:
        """Location weights, low where the sphere's gain vanishes (radial dipoles in MEG)."""
        weights = _compute_norms(self._oriented_sphere_gain) / _compute_norms(self._sphere_gain)
        return weights / np.linalg.norm(weights)

    def _normalize_gain(self, gain: np.ndarray) -> np.ndarray:
        """Scale each location's topography to its weight, so that the total norm is one."""
        return gain * (self._weights / _compute_norms(gain))[:, None]

    @cached_property
    def _actual(self) -> np.ndarray:
        """The normalized topographies of the gain."""
        return self._normalize_gain(self._subtract_mean(self.gain))

    @cached_property
    def _expected(self) -> np.ndarray:
        """The normalized topographies of the sphere."""
        return self._normalize_gain(self._oriented_sphere_gain)

    @property
    def agreement(self) -> float:
        """The mean cosine between the two topographies of a location."""
        return float(np.vdot(self._actual, self._expected))

    @property
    def relative_extent(self) -> float:
        """The RMS distance of the locations from their centroid, over the head radius."""
        return float(np.linalg.norm(self.positions.std(axis=0))) / self.sphere.radius

    def compute_agreement(self, gain: np.ndarray) -> float:
        """Return the agreement of another ``gain`` with the sphere."""
        return float(np.vdot(self._normalize_gain(self._subtract_mean(gain)), self._expected))

    def compute_model_agreement(self, model: np.ndarray) -> float:
        """Return the agreement of the gain with ``model`` instead of the sphere's gain."""
        return float(np.vdot(self._normalize_gain(model), self._actual))

    def split_magnetic_field(self, coils: Coils) -> tuple[np.ndarray, np.ndarray]:
        """Return the sphere's primary field and that of its volume currents."""
        primary = coils.compute_primary_field(self.positions) @ self.rotation
        primary = self._orient_gain(self._subtract_mean(primary))
        return primary, self._oriented_sphere_gain - primary

    def compute_model_distance(self, other: SphereComparison) -> float:
        """Return one minus the agreement between the sphere gains of two comparisons."""
        return 1 - float(np.vdot(self._expected, other._expected))

    def compute_gain_norms(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the norms of the gain and the sphere's at locations of at least median weight."""
        is_sensitive = self._weights >= np.median(self._weights) * (1 - 1e-9)
        actual = _compute_norms(self._subtract_mean(self.gain))
        return actual[is_sensitive], _compute_norms(self._oriented_sphere_gain)[is_sensitive]

    def fit_axis_permutation(self) -> tuple[np.ndarray, float]:
        """Return the best signed permutation of the moment axes, and its agreement."""
        candidates = [
            np.eye(3)[:, order] * signs
            for order in itertools.permutations(range(3))
            for signs in itertools.product((1, -1), repeat=3)
        ]
        # The norms and inner products of any rotated sphere gain follow from these 3 × 3 blocks.
        free = self._sphere_gain.transpose(1, 2, 0)
        gram, cross = free @ free.mT, free @ self._actual.transpose(1, 0, 2)
        moment_axes = np.eye(3)[None] if self.normals is None else self.normals[..., None]
        scores = []
        for axes in candidates:
            rotated = axes @ moment_axes
            norms = np.sqrt(np.maximum((rotated * (gram @ rotated)).sum(axis=(1, 2)), 1e-300))
            scores.append(self._weights @ ((rotated * cross).sum(axis=(1, 2)) / norms))
        return candidates[int(np.argmax(scores))], float(max(scores))

    def fit_rotation(self) -> tuple[float, float]:
        """Return the angle in degrees of the best rotation of free moments, and its agreement."""
        left, values, right = np.linalg.svd(np.einsum("cli,clj->ij", self._expected, self._actual))
        signs = [1, 1, np.linalg.det(left @ right)]
        cosine = (np.trace(left * signs @ right) - 1) / 2
        return float(np.degrees(np.arccos(np.clip(cosine, -1, 1)))), float(values @ signs)

    @cached_property
    def _normalized_rows(self) -> tuple[np.ndarray, np.ndarray]:
        """The rows of both gains, scaled to a mean squared norm of one."""
        count = len(self.gain)
        actual, expected = count**0.5 * np.reshape([self._actual, self._expected], (2, count, -1))
        return actual, expected

    def compute_row_costs(self) -> np.ndarray:
        """Return the squared distance from each row of the gain to each row of the sphere's."""
        return cdist(*self._normalized_rows, "sqeuclidean")

    def compute_row_agreements(self) -> np.ndarray:
        """Return each row's cosine with the sphere's; NaN where the sphere's row norm is small."""
        actual, expected = self._normalized_rows
        lengths = np.linalg.norm(actual, axis=1), np.linalg.norm(expected, axis=1)
        cosines = np.vecdot(actual, expected) / np.maximum(lengths[0] * lengths[1], 1e-300)
        return np.where(lengths[1] > 0.2, cosines, np.nan)

    def move_geometry(self, centre: np.ndarray, shift: np.ndarray) -> SphereComparison:
        """Return the MEG comparison for another sphere ``centre`` and translated positions."""
        # The field is independent of the radius; a large radius keeps all sources inside.
        sphere = replace(self.sphere, centre=centre, radius=1.0)
        return replace(self, sphere=sphere, positions=self.positions + shift)

    def fit_geometry(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the sphere centre and translation of the positions that fit a MEG gain best.

        The centre absorbs the head's shape, which would otherwise bias the translation.
        """
        picks = slice(None, None, max(1, len(self.positions) // _FIT_LOCATION_COUNT))
        subset = replace(
            self,
            gain=self.gain[:, picks],
            normals=None if self.normals is None else self.normals[picks],
            positions=self.positions[picks],
        )

        def compute_residuals(offsets: np.ndarray) -> np.ndarray:
            moved = subset.move_geometry(self.sphere.centre + offsets[:3], offsets[3:])
            return (moved._actual - moved._expected).ravel()

        offsets = least_squares(
            compute_residuals, np.zeros(6), x_scale=0.02, ftol=1e-3, gtol=1e-6, max_nfev=12
        ).x
        return self.sphere.centre + offsets[:3], offsets[3:]

    def fit_translation(self, tolerance: float) -> tuple[np.ndarray, float]:
        """Return the best common translation of the positions, and its agreement.

        The Gauss-Newton iteration stops early once the translation is bounded by ``tolerance``.
        """
        shift, moved = np.zeros(3), self
        for _ in range(5):
            step = moved._compute_translation_step()
            shift = shift + step
            if np.linalg.norm(shift) + np.linalg.norm(step) < tolerance:
                break
            moved = replace(self, positions=self.positions + shift)
            if np.linalg.norm(step) < 0.002:
                break
        return shift, moved.agreement

    def _compute_translation_step(self) -> np.ndarray:
        perturbed = (self.positions + _DIFFERENCE_STEP * np.eye(3)[:, None]).reshape(-1, 3)
        gains = np.split(self._compute_sphere_gain(perturbed), 3, axis=1)
        jacobian = np.stack(
            [self._normalize_gain(self._orient_gain(gain)) - self._expected for gain in gains]
        )
        # A different skull conductivity acts as a radial scaling: fit it as a nuisance term.
        outward = np.einsum("dclk,ld->clk", jacobian, self.positions - self.sphere.centre)
        design = np.vstack([jacobian, outward[None] / self.sphere.radius]).reshape(4, -1)
        normal = design @ design.T
        # The ridge term handles rank deficiency with few sensors or sources.
        normal += (1e-2 * np.trace(normal) / 4 + 1e-12) * np.eye(4)
        gradient = design @ (self._actual - self._expected).ravel()
        return _DIFFERENCE_STEP * np.linalg.solve(normal, gradient)[:3]
