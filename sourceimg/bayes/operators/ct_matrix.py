"""The CT matrix: each pixel's line integrals, averaged over each detector cell (thesis 2.3.2).

The kernels measure all lengths in cells, on a virtual detector through the rotation axis. A point
``along`` that detector and at ``depth`` behind it projects to ``along / (1 + divergence * depth)``.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from ..._utils.docs import fill_doc
from ..._utils.jit import entry_point, kernel
from ..._utils.parallel import parallel_map, thread_pool
from .ct_geometry import CTGeometry

MAX_ENTRIES = 10**9
ROWS_PER_TASK = 8
GAUSS_NODE = 0.5 / np.sqrt(3)


class Beam(NamedTuple):
    """The scan geometry and the image grid, in units of detector cells."""

    cos: np.ndarray
    sin: np.ndarray
    n_cells: int
    axis: float
    divergence: float
    size: int
    side: float


@kernel
def _project_corners(
    x: float, y: float, half: float, cos: float, sin: float, divergence: float
) -> tuple[float, float, float, float]:
    """Return the detector coordinates of a pixel's corners, in ascending order."""
    along, depth = x * cos + y * sin, y * cos - x * sin
    plus, minus = half * (cos + sin), half * (cos - sin)
    a, b, c, d = along + plus, along - plus, along + minus, along - minus
    if divergence > 0:
        a /= 1 + divergence * (depth + minus)
        b /= 1 + divergence * (depth - minus)
        c /= 1 + divergence * (depth - plus)
        d /= 1 + divergence * (depth + plus)
    a, b, c, d = min(a, b), max(a, b), min(c, d), max(c, d)
    left, right = max(a, c), min(b, d)
    return min(a, c), min(left, right), max(left, right), max(b, d)


@kernel
def _find_cell_range(first: float, last: float, axis: float, n_cells: int) -> tuple[int, int]:
    """Return the range of cells that overlap the footprint from ``first`` to ``last``."""
    start = int(min(max(first + axis, 0.0), n_cells))
    return start, int(np.ceil(min(max(last + axis, 0.0), n_cells)))


@kernel
def _integrate_trapezoid(offset: float, flat: float, ramp: float, per_ramp: float) -> float:
    """Return the area, left of ``offset``, of a centred trapezoid of height one."""
    rise = min(max(offset + flat + ramp, 0.0), ramp)
    fall = min(max(offset - flat, 0.0), ramp)
    return (rise * rise - fall * fall) * per_ramp / 2 + fall + min(max(offset, -flat), flat) + flat


@kernel
def _compute_chord_length(
    offset: float, x: float, y: float, half: float, cos: float, sin: float, divergence: float
) -> float:
    """Return the length within a pixel of the ray to detector ``offset`` (thesis Figure 2.6)."""
    slope = offset * divergence
    # Flooring the direction components avoids division by zero for axis-parallel rays.
    right, up = max(abs(slope * cos - sin), 1e-150), max(abs(slope * sin + cos), 1e-150)
    distance = abs((x * cos + y * sin) - offset - slope * (y * cos - x * sin))
    overlap = min(half * (right + up) - distance, 2 * half * min(right, up))
    return np.sqrt(1 + slope * slope) * max(overlap, 0.0) / (right * up)


@entry_point
def _count_entries(beam: Beam, first_row: int, last_row: int, counts: np.ndarray) -> None:
    """Count the matrix entries of each pixel in image rows ``first_row:last_row``."""
    middle = (beam.size - 1) / 2
    for pixel in range(first_row * beam.size, last_row * beam.size):
        x, y = (pixel % beam.size - middle) * beam.side, (middle - pixel // beam.size) * beam.side
        count = 0
        for angle in range(len(beam.cos)):
            cos, sin = beam.cos[angle], beam.sin[angle]
            first, _, _, last = _project_corners(x, y, beam.side / 2, cos, sin, beam.divergence)
            start, stop = _find_cell_range(first, last, beam.axis, beam.n_cells)
            count += stop - start
        counts[pixel] = count


@kernel
def _compute_parallel_entries(
    corners: tuple[float, float, float, float], edge: float, area: float, out: np.ndarray
) -> None:
    """Integrate a pixel's trapezoidal footprint over the cells that start at ``edge``."""
    flat, ramp = (corners[2] - corners[1]) / 2, corners[1] - corners[0]
    height, per_ramp = area / (2 * flat + ramp), 1 / max(ramp, 1e-150)
    edge -= (corners[0] + corners[3]) / 2
    below = _integrate_trapezoid(edge, flat, ramp, per_ramp)
    for cell in range(len(out)):
        above = _integrate_trapezoid(edge + cell + 1, flat, ramp, per_ramp)
        out[cell] = height * (above - below)
        below = above


@kernel
def _compute_fan_entries(
    corners: tuple[float, float, float, float],
    edge: float,
    view: tuple[float, float, float, float, float, float],
    unit: float,
    out: np.ndarray,
) -> None:
    """Integrate the chord lengths by two-point Gauss quadrature between the projected corners."""
    for cell in range(len(out)):
        total = 0.0
        for interval in range(3):
            low = max(corners[interval], edge + cell)
            high = min(corners[interval + 1], edge + cell + 1)
            if high > low:
                middle, node = (low + high) / 2, (high - low) * GAUSS_NODE
                chords = _compute_chord_length(middle - node, *view)
                chords += _compute_chord_length(middle + node, *view)
                total += (high - low) * chords
        out[cell] = unit * total / 2


@entry_point
def _fill_entries(
    beam: Beam, unit: float, first_row: int, last_row: int, rows: np.ndarray, values: np.ndarray
) -> int:
    """Write the matrix entries of image rows ``first_row:last_row``, and return their number."""
    middle, half, n_entries = (beam.size - 1) / 2, beam.side / 2, 0
    for pixel in range(first_row * beam.size, last_row * beam.size):
        x, y = (pixel % beam.size - middle) * beam.side, (middle - pixel // beam.size) * beam.side
        for angle in range(len(beam.cos)):
            cos, sin = beam.cos[angle], beam.sin[angle]
            corners = _project_corners(x, y, half, cos, sin, beam.divergence)
            start, stop = _find_cell_range(corners[0], corners[3], beam.axis, beam.n_cells)
            out, edge = values[n_entries : n_entries + stop - start], start - beam.axis
            if beam.divergence > 0:
                view = x, y, half, cos, sin, beam.divergence
                _compute_fan_entries(corners, edge, view, unit, out)
            else:
                _compute_parallel_entries(corners, edge, unit * beam.side**2, out)
            for cell in range(start, stop):
                rows[n_entries] = angle * beam.n_cells + cell
                n_entries += 1
    return n_entries


@fill_doc
def ct_matrix(
    geometry: CTGeometry, size: int, width: float | None = None, *, n_jobs: int | None = None
) -> sparse.csc_array:
    """Return the map from a flattened image to its flattened sinogram.

    Parameters
    ----------
    geometry : CTGeometry
        The beam and the detector.
    %(ct_grid)s
    %(n_jobs)s

    Returns
    -------
    matrix : sparse array, shape (n_angles * n_cells, size * size)
        The system matrix.
    """
    pitch, angles = geometry.pitch, geometry.angles
    side = geometry.compute_pixel_width(size, width) / pitch
    if (entries := size**2 * len(angles) * (1 + 4 / np.pi * side)) > MAX_ENTRIES:
        raise ValueError(
            f"The matrix would have {entries:.1e} entries, over the limit of {MAX_ENTRIES:.0e}; "
            "use fewer pixels, angles or cells."
        )
    scan = int(geometry.n_cells), float(geometry.axis_position), float(geometry.divergence * pitch)
    beam = Beam(np.cos(angles), np.sin(angles), *scan, int(size), float(side))
    tasks = [(row, min(row + ROWS_PER_TASK, size)) for row in range(0, size, ROWS_PER_TASK)]
    starts = np.zeros(size**2 + 1, np.int32)

    def fill_rows(task: tuple[int, int]) -> None:
        chunk = slice(starts[task[0] * size], starts[task[1] * size])
        _fill_entries(beam, float(pitch), *task, rows[chunk], values[chunk])

    with thread_pool(n_jobs):
        parallel_map(lambda task: _count_entries(beam, *task, starts[1:]), tasks)
        np.cumsum(starts, out=starts)
        rows, values = np.empty(starts[-1], np.int32), np.empty(starts[-1])
        parallel_map(fill_rows, tasks)
    return sparse.csc_array((values, rows, starts), (len(angles) * geometry.n_cells, size**2))
