"""Multigrid-preconditioned conjugate gradients, for several right-hand sides at once.

Single precision is enough because the matrix is applied to potential differences: rounding its
entries then perturbs conductances slightly, and adds no conductance to ground.
"""

import numpy as np
from scipy import sparse

from ...._utils.jit import entry_point, inlined
from ...._utils.parallel import raise_if_cancelled
from ...._utils.simd import FLOAT_LANES, broadcast_scalar, load_row, store_row
from .multigrid import CsrMatrix, Multigrid, MultigridLevel, allocate_rows

# The relative error in the energy norm, as estimated by the preconditioner.
TOLERANCE = 1e-6
# Typical meshes need 10 to 20 iterations; meshes with many sliver elements need hundreds.
_MAX_ITERATIONS = 2000


@inlined
def _compute_outflow(matrix: CsrMatrix, row: int, x: np.ndarray) -> np.ndarray:
    potential, total = load_row(x, row), broadcast_scalar(0)
    for entry in range(matrix.starts[row], matrix.starts[row + 1]):
        difference = load_row(x, matrix.columns[entry]) - potential
        total = total + broadcast_scalar(matrix.values[entry]) * difference
    return total


@entry_point
def _multiply_stiffness(level: MultigridLevel, x: np.ndarray, out: np.ndarray) -> None:
    """``Σ_j a_ij (x_j - x_i)``, which is ``A x`` as the rows of A sum to zero."""
    for row in range(len(x)):
        lower = _compute_outflow(level.lower, row, x)
        store_row(out, row, lower + _compute_outflow(level.upper, row, x))


@entry_point
def _compute_column_dots(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Return the inner product of each column, accumulated by chunks in double precision."""
    totals, part = np.zeros(FLOAT_LANES), np.empty((1, FLOAT_LANES), np.float32)
    for start in range(0, len(left), 256):
        total = broadcast_scalar(0)
        for row in range(start, min(start + 256, len(left))):
            total = total + load_row(left, row) * load_row(right, row)
        store_row(part, 0, total)
        for lane in range(FLOAT_LANES):
            totals[lane] += part[0, lane]
    return totals


@entry_point
def _add_scaled(
    first: np.ndarray, factors: np.ndarray, second: np.ndarray, out: np.ndarray
) -> None:
    """``out = first + factors * second``, with one factor a column."""
    factor = load_row(factors, 0)
    for row in range(len(out)):
        store_row(out, row, load_row(first, row) + factor * load_row(second, row))


def _compute_ratios(numerators: np.ndarray, denominators: np.ndarray) -> np.ndarray:
    ratios = np.divide(numerators, denominators, out=np.zeros(FLOAT_LANES), where=denominators > 0)
    return ratios.astype(np.float32)[None]


class ConjugateGradientSolver:
    """A thread-safe solver for a stiffness matrix, which it modifies in place."""

    def __init__(self, stiffness: sparse.csr_array) -> None:
        # Grounding one node fixes the free constant. No current flows there, as the loads balance.
        diagonal = stiffness.diagonal()
        self._ground = int(diagonal.argmax())
        self._ground_conductance = np.float32(diagonal[self._ground])
        stiffness[self._ground, self._ground] += self._ground_conductance
        self._multigrid = Multigrid.from_sparse(stiffness)

    def solve(self, currents: np.ndarray, tolerance: float = TOLERANCE) -> np.ndarray:
        """Return the potentials for up to `FLOAT_LANES` zero-sum columns of nodal currents."""
        x, residual, direction, work = (allocate_rows(len(currents)) for _ in range(4))
        scales = np.maximum(currents.max(axis=0), 1e-30)
        np.divide(currents, scales, out=residual[:, : len(scales)], casting="same_kind")
        self._multigrid.apply_v_cycle(residual, direction)
        energy = initial_energy = _compute_column_dots(residual, direction)
        for _ in range(_MAX_ITERATIONS):
            if (energy <= tolerance**2 * initial_energy).all():
                return x[:, : len(scales)] * scales.astype(np.float32)
            raise_if_cancelled()
            _multiply_stiffness(self._multigrid.levels[0], direction, work)
            work[self._ground] += self._ground_conductance * direction[self._ground]
            step = _compute_ratios(energy, _compute_column_dots(direction, work))
            _add_scaled(x, step, direction, x)
            _add_scaled(residual, -step, work, residual)
            self._multigrid.apply_v_cycle(residual, work)
            previous_energy, energy = energy, _compute_column_dots(residual, work)
            _add_scaled(work, _compute_ratios(energy, previous_energy), direction, direction)
        raise RuntimeError(
            f"The finite-element equations did not converge in {_MAX_ITERATIONS} steps; check the "
            "mesh for nearly flat elements, and the conductivities for extreme values."
        )
