"""MEG and EEG lead fields of current dipoles in concentric spheres."""

import numpy as np
from mne.bem import ConductorModel

from .._utils.jit import entry_point
from .coils import MU0_OVER_4PI, Coils

_CHUNK_SIZE = 512


def compute_magnetic_gain(coils: Coils, centre: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Return the MEG gain of a spherical conductor, shape (n_channels, n_positions, 3)."""
    n_channels, n_coils = coils.compensation.shape
    gain = np.empty((n_channels, len(positions), 3))
    for start in range(0, len(positions), _CHUNK_SIZE):
        chunk = slice(start, start + _CHUNK_SIZE)
        sources = np.ascontiguousarray((positions[chunk] - centre).T)
        fields = _compute_sarvas_field(
            coils.points - centre, coils.normals, coils.coil_indices, n_coils, sources
        )
        compensated = coils.compensation @ fields.reshape(n_coils, -1)
        gain[:, chunk] = compensated.reshape(n_channels, -1, 3)
    return gain


@entry_point
def _compute_sarvas_field(
    points: np.ndarray,
    normals: np.ndarray,
    coil_indices: np.ndarray,
    n_coils: int,
    sources: np.ndarray,
) -> np.ndarray:
    """A dipole q at s gives ``B·n = μ0/4π q · s × (n / F - r ∇F·n / F²)`` at r (Sarvas 1987).

    Here ``F = a (|r| a + r·(r - s))`` and ``a = |r - s|``.
    """
    xs, ys, zs = sources[0], sources[1], sources[2]
    sums, fields = np.zeros((n_coils, 3, len(xs))), np.empty((n_coils, len(xs), 3))
    for point in range(len(points)):
        (x, y, z), (nx, ny, nz) = points[point], normals[point]
        r, r_dot_n = np.sqrt(x * x + y * y + z * z), x * nx + y * ny + z * nz
        coil = coil_indices[point]
        us, vs, ws = sums[coil, 0], sums[coil, 1], sums[coil, 2]
        for j in range(len(xs)):
            dx, dy, dz = x - xs[j], y - ys[j], z - zs[j]
            a, r_dot_d = np.sqrt(dx * dx + dy * dy + dz * dz), x * dx + y * dy + z * dz
            inverse = 1 / (a * (r * a + r_dot_d))
            inner = a + 2 * r + r_dot_d / a
            gradient = (a * a * (1 / r) + a) * r_dot_n + inner * (nx * dx + ny * dy + nz * dz)
            us[j] += (nx - x * gradient * inverse) * inverse
            vs[j] += (ny - y * gradient * inverse) * inverse
            ws[j] += (nz - z * gradient * inverse) * inverse
    for coil in range(n_coils):
        us, vs, ws = sums[coil, 0], sums[coil, 1], sums[coil, 2]
        for j in range(len(xs)):
            fields[coil, j, 0] = MU0_OVER_4PI * (ys[j] * ws[j] - zs[j] * vs[j])
            fields[coil, j, 1] = MU0_OVER_4PI * (zs[j] * us[j] - xs[j] * ws[j])
            fields[coil, j, 2] = MU0_OVER_4PI * (xs[j] * vs[j] - ys[j] * us[j])
    return fields


def compute_electric_gain(
    electrodes: np.ndarray, shells: ConductorModel, positions: np.ndarray
) -> np.ndarray:
    """Return the EEG gain, shape (n_electrodes, n_positions, 3).

    Electrodes are projected radially onto the scalp. The shells are approximated by three dipoles
    in a homogeneous sphere (Berg and Scherg 1994), with the parameters in `shells`.
    """
    rays = electrodes - shells["r0"]
    rays *= shells.radius / np.linalg.norm(rays, axis=1, keepdims=True)
    sources = np.ascontiguousarray((positions - shells["r0"]).T)
    return _compute_berg_potential(rays, sources, shells["mu"], shells["lambda"] / (4 * np.pi))


@entry_point
def _compute_berg_potential(
    points: np.ndarray, sources: np.ndarray, eccentricities: np.ndarray, magnitudes: np.ndarray
) -> np.ndarray:
    """A dipole q at s gives ``q · (2 d / a³ + (d + r a / |r|) / F)`` at r, where ``d = r - s``."""
    xs, ys, zs = sources[0], sources[1], sources[2]
    gain = np.empty((len(points), len(xs), 3))
    for point in range(len(points)):
        x, y, z = points[point]
        r = np.sqrt(x * x + y * y + z * z)
        point_factor, source_factor = np.zeros(len(xs)), np.zeros(len(xs))
        for term in range(len(eccentricities)):
            mu, magnitude = eccentricities[term], magnitudes[term]
            for j in range(len(xs)):
                dx, dy, dz = x - mu * xs[j], y - mu * ys[j], z - mu * zs[j]
                a = np.sqrt(dx * dx + dy * dy + dz * dz)
                inverse = magnitude / (a * (r * a + x * dx + y * dy + z * dz))
                offset_factor = 2 * magnitude / (a * a * a) + inverse
                point_factor[j] += offset_factor + a * inverse * (1 / r)
                source_factor[j] += offset_factor * mu
        for j in range(len(xs)):
            gain[point, j, 0] = point_factor[j] * x - source_factor[j] * xs[j]
            gain[point, j, 1] = point_factor[j] * y - source_factor[j] * ys[j]
            gain[point, j, 2] = point_factor[j] * z - source_factor[j] * zs[j]
    return gain
