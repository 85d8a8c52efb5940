"""Analytic potentials and meshes of concentric shells, for validating forward solvers."""

from dataclasses import dataclass
from itertools import permutations, product

import mne
import numpy as np
from mne.bem import ConductorModel
from mne.io.constants import FIFF
from mne.transforms import Transform, translation

from sourceimg.head.fem import CONDUCTIVITIES, HeadMesh, mesh_from_elements, mesh_from_volume

_MAX_DEGREE = 200


@dataclass(frozen=True)
class LayeredSphere:
    """Concentric shells centred on the head frame's origin, innermost first.

    Attributes
    ----------
    tissues : tuple of str
        The tissue of each shell, whose radial conductivity is that of Table 5.7.
    radii : tuple of float
        In metres.
    skull_anisotropy : float
        The ratio of the skull's tangential to radial conductivity.
    """

    tissues: tuple[str, ...] = ("brain", "csf", "skull", "skin")
    radii: tuple[float, ...] = (0.078, 0.080, 0.086, 0.092)
    skull_anisotropy: float = 1.0

    def compute_potentials(self, electrodes: np.ndarray, positions: np.ndarray) -> np.ndarray:
        """Return de Munck's (1988) series, shape (n_electrodes, n_positions, 3), in V per A·m.

        A unit current at s gives ``Σ_n g_n |s|ⁿ P_n(cos γ)``, and a dipole its gradient in s.
        """
        outward = electrodes / np.linalg.norm(electrodes, axis=1, keepdims=True)
        source_radii = np.linalg.norm(positions, axis=1)
        radial = positions / np.maximum(source_radii, 1e-300)[:, None]
        cosines = outward @ radial.T
        previous, legendre, derivative = np.ones_like(cosines), cosines, np.ones_like(cosines)
        radial_sum, outward_sum = np.zeros_like(cosines), np.zeros_like(cosines)
        for n, factor in enumerate(self._compute_series_coefficients(), 1):
            weights = factor * (source_radii / self.radii[0]) ** (n - 1)
            radial_sum += weights * (n * legendre - cosines * derivative)
            outward_sum += weights * derivative
            derivative = (n + 1) * legendre + cosines * derivative
            following = ((2 * n + 1) * cosines * legendre - n * previous) / (n + 1)
            previous, legendre = legendre, following
        return radial_sum[..., None] * radial + outward_sum[..., None] * outward[:, None]

    def _compute_series_coefficients(self) -> np.ndarray:
        """Propagate the potential and ``r σ ∂u/∂r`` of each degree inwards from the scalp."""
        n = np.arange(1, _MAX_DEGREE + 1)
        potential, current = np.ones(_MAX_DEGREE), np.zeros(_MAX_DEGREE)
        for shell in range(len(self.radii) - 1, 0, -1):
            sigma = CONDUCTIVITIES[self.tissues[shell]]
            ratio = self.skull_anisotropy if self.tissues[shell] == "skull" else 1
            # Within the shell, u is a sum of r^power and r^(-power - 1).
            power = (np.sqrt(1 + 4 * n * (n + 1) * ratio) - 1) / 2
            growing = ((power + 1) * potential + current / sigma) / (2 * power + 1)
            radius_ratio = self.radii[shell - 1] / self.radii[shell]
            decaying = (potential - growing) * radius_ratio ** (-power - 1)
            growing = growing * radius_ratio**power
            potential = growing + decaying
            current = sigma * (power * growing - (power + 1) * decaying)
        sigma = CONDUCTIVITIES[self.tissues[0]]
        return (2 * n + 1) / (4 * np.pi * self.radii[0] ** 2 * (n * sigma * potential - current))

    def make_segmentation(self, size: float) -> tuple[np.ndarray, np.ndarray]:
        """Return a label volume on an off-centre grid, and its affine in metres."""
        count = int(2 * self.radii[-1] / size) + 3
        affine = np.diag([size, size, size, 1])
        affine[:3, 3] = -self.radii[-1] - size * np.array([0.83, 0.61, 0.27])
        x, y, z = (start + size * np.arange(count) for start in affine[:3, 3])
        squares = (x[:, None, None] ** 2 + y[:, None] ** 2).astype(np.float32) + np.float32(z**2)
        shells = sum((squares > radius**2).view(np.uint8) for radius in self.radii)
        return (np.asarray(shells) + 1) % (len(self.radii) + 1), affine

    def make_hexahedral_mesh(
        self, step: float, voxel: float | None = None, smooth: bool = True
    ) -> HeadMesh:
        """Mesh a segmentation with voxels of size ``voxel``, by default the element size."""
        labels, affine = self.make_segmentation(voxel or step)
        tissues = dict(enumerate(self.tissues, 1))
        return mesh_from_volume(
            labels, affine, tissues, unit="m", frame="head", step=step, holes="close", smooth=smooth
        )

    def make_tetrahedral_mesh(self, step: float) -> HeadMesh:
        """Return a conforming mesh, by projecting the nested cubes of a grid onto spheres."""
        bounds = np.r_[0, self.radii]
        counts = np.ceil(np.diff(bounds) / step - 1e-9).astype(int)
        n = counts.sum()
        radii = np.interp(np.arange(n + 1), np.r_[0, np.cumsum(counts)], bounds)
        grid = np.indices(3 * (2 * n + 1,)).reshape(3, -1).T - n
        rings = abs(grid).max(axis=1)
        rays = np.tan(np.pi / 4 * grid / np.maximum(rings, 1)[:, None])
        points = rays * (radii[rings] / np.maximum(np.linalg.norm(rays, axis=1), 1))[:, None]
        # Six paths along the edges cross each cube, from its innermost corner to its outermost.
        cubes, strides = np.indices((n, n, n)).reshape(3, -1).T, (2 * n + 1) ** np.arange(2, -1, -1)
        elements = []
        for signs, order in product(product((-1, 1), repeat=3), permutations(range(3))):
            steps = np.eye(3, dtype=int)[list(order)]
            path = np.vstack([[0, 0, 0], np.cumsum(steps, axis=0)]) * signs
            path = path if np.linalg.det(path[1:]) > 0 else path[[0, 2, 1, 3]]
            elements.append(((cubes * signs + n) @ strides)[:, None] + path @ strides)
        corners = np.vstack(elements)
        corners = corners[np.argsort(corners[:, 0], stable=True)]
        shells = np.searchsorted(np.cumsum(counts), rings[corners[:, 3]])
        tissues = dict(enumerate(self.tissues))
        return mesh_from_elements(points, corners, shells, tissues, unit="m", frame="head")

    def compute_conductivity(self, mesh: HeadMesh) -> np.ndarray:
        """Return the conductivity tensor of each element of ``mesh``."""
        radial = mesh.centres / np.linalg.norm(mesh.centres, axis=1, keepdims=True)
        tangential = np.eye(3) - radial[:, :, None] * radial[:, None]
        excess = (self.skull_anisotropy - 1) * mesh.get_tissue_mask("skull")
        sigmas = np.array([CONDUCTIVITIES[name] for name in mesh.tissues])[mesh.labels]
        return sigmas[:, None, None] * (np.eye(3) + excess[:, None, None] * tangential)

    def make_eeg_info(self, count: int) -> mne.Info:
        """Return ``count`` electrodes on a Fibonacci lattice over the whole scalp."""
        heights = 1 - (2 * np.arange(count) + 1) / count
        phases = np.exp(1j * np.pi * (3 - np.sqrt(5)) * np.arange(count))
        horizontal = np.sqrt(1 - heights**2) * phases
        info = mne.create_info([f"E{index}" for index in range(count)], 1000.0, "eeg")
        positions = self.radii[-1] * np.column_stack([horizontal.real, horizontal.imag, heights])
        for channel, position in zip(info["chs"], positions, strict=True):
            channel["loc"][:3], channel["coord_frame"] = position, FIFF.FIFFV_COORD_HEAD
        return info

    def make_meg_info(self) -> mne.Info:
        """Return the 306 Vectorview channels, with the sphere 1 cm below the device origin."""
        info = mne.channels.read_meg_canonical_info("neuromag", verbose="error")
        info["dev_head_t"] = Transform("meg", "head", translation(0, 0, 0.01))
        return info

    def draw_positions(
        self, count: int, eccentricities: tuple[float, float], rng: int
    ) -> np.ndarray:
        """Draw positions with ``eccentricities`` given as fractions of the brain's radius."""
        random = np.random.default_rng(rng)
        rays = random.standard_normal((count, 3))
        distances = self.radii[0] * random.uniform(*eccentricities, (count, 1))
        return rays * distances / np.linalg.norm(rays, axis=1, keepdims=True)


def compute_mne_gain(sensors: mne.Info, positions: np.ndarray, model: ConductorModel) -> np.ndarray:
    """Return MNE's gain at head-frame ``positions``, shape (n_channels, n_positions, 3)."""
    points = dict(rr=positions, nn=np.ones_like(positions))
    src = mne.setup_volume_source_space(pos=points, verbose="error")
    forward = mne.make_forward_solution(
        sensors, None, src, model, ignore_ref=not sensors.compensation_grade, verbose="error"
    )
    return forward["sol"]["data"].reshape(-1, len(positions), 3)
