"""The Phantom-CT problem: the Shepp-Logan head, seen from 45 angles (thesis 2.3.3)."""

import numpy as np

from ...bayes.operators.ct_geometry import CTGeometry

# Intensity, half axes, centre and tilt in degrees (Shepp and Logan 1974), with the intensities
# of Toft (1996). They lie in a square of side 2.
ELLIPSES = np.array(
    [
        [1.0, 0.69, 0.92, 0.0, 0.0, 0],
        [-0.8, 0.6624, 0.874, 0.0, -0.0184, 0],
        [-0.2, 0.11, 0.31, 0.22, 0.0, -18],
        [-0.2, 0.16, 0.41, -0.22, 0.0, 18],
        [0.1, 0.21, 0.25, 0.0, 0.35, 0],
        [0.1, 0.046, 0.046, 0.0, 0.1, 0],
        [0.1, 0.046, 0.046, 0.0, -0.1, 0],
        [0.1, 0.046, 0.023, -0.08, -0.605, 0],
        [0.1, 0.023, 0.023, 0.0, -0.606, 0],
        [0.1, 0.023, 0.046, 0.06, -0.605, 0],
    ]
) * [1, 0.5, 0.5, 0.5, 0.5, np.pi / 180]
WIDTH = 1.0
RELATIVE_NOISE = 0.01
RAYS_PER_CELL = 32
TV_LAM, BESOV_LAM = 2000.0, 8e3  # TV_LAM is multiplied by the pixel size

_ANGLES = np.arange(45) * np.pi / 45
PARALLEL = CTGeometry(_ANGLES, 500, np.sqrt(2) / 500)
FAN = CTGeometry(2 * _ANGLES, 500, 3 / 500, source_to_axis=2.5, source_to_detector=5.0)


def _to_ellipse_frame(x: np.ndarray, y: np.ndarray, ellipse: np.ndarray) -> np.ndarray:
    """Return vectors, as complex numbers, in the frame where an ellipse is the unit circle."""
    rotated = (x + 1j * y) * np.exp(-1j * ellipse[5])
    return rotated.real / ellipse[1] + 1j * rotated.imag / ellipse[2]


def make_phantom(size: int, oversampling: int = 3) -> np.ndarray:
    """Return the mean of each pixel, over ``oversampling²`` points."""
    image, x = np.zeros((size, size)), (np.arange(size) - size / 2) * WIDTH / size
    for shift in (np.indices((oversampling,) * 2).reshape(2, -1).T + 0.5) / oversampling:
        right, up = x + shift[0] * WIDTH / size, -(x + shift[1] * WIDTH / size)[:, None]
        for ellipse in ELLIPSES:
            points = _to_ellipse_frame(right - ellipse[3], up - ellipse[4], ellipse)
            image += ellipse[0] * (np.abs(points) < 1)
    return image / oversampling**2


def compute_phantom_sinogram(geometry: CTGeometry) -> np.ndarray:
    """Return the ellipses' analytic line integrals, averaged over each detector cell."""
    cos, sin = np.cos(geometry.angles)[:, None], np.sin(geometry.angles)[:, None]
    sinogram = np.zeros(geometry.shape)
    for shift in (np.arange(RAYS_PER_CELL) + 0.5) / RAYS_PER_CELL - 0.5:
        offsets = geometry.offsets + shift * geometry.pitch
        x, y, slope = offsets * cos, offsets * sin, offsets * geometry.divergence
        for ellipse in ELLIPSES:
            point = _to_ellipse_frame(x - ellipse[3], y - ellipse[4], ellipse)
            ray = _to_ellipse_frame(slope * cos - sin, slope * sin + cos, ellipse)
            inside = np.maximum(1 - (point * ray.conj()).imag ** 2 / np.abs(ray) ** 2, 0)
            sinogram += ellipse[0] * 2 * np.sqrt(inside) * np.hypot(1, slope) / np.abs(ray)
    return sinogram / RAYS_PER_CELL


def simulate_sinogram(geometry: CTGeometry, rng: int = 0) -> tuple[np.ndarray, float]:
    """Return the data and the standard deviation of their noise."""
    clean = compute_phantom_sinogram(geometry)
    std = RELATIVE_NOISE * float(clean.max())
    return clean + std * np.random.default_rng(rng).standard_normal(clean.shape), std
