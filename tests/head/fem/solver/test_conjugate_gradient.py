import numpy as np
import pytest
from scipy.sparse.linalg import splu

from sourceimg.head.fem.solver import conjugate_gradient as solver
from sourceimg.head.fem.solver.stiffness import assemble_stiffness


def test_solve_matches_direct_solver_at_any_scale(distorted):
    matrix = assemble_stiffness(*distorted)
    currents = np.random.default_rng(1).standard_normal((matrix.shape[0], 4)) * [1, 1e-15, 1e6, 0]
    currents -= currents.mean(axis=0)
    expected = splu(matrix[1:, 1:].tocsc()).solve(currents[1:])
    actual = solver.ConjugateGradientSolver(matrix).solve(currents)
    assert (abs(actual[1:] - actual[0] - expected) <= 2e-5 * abs(expected).max(axis=0)).all()


def test_solve_converges_in_25_iterations_and_raises_at_limit(sphere, coarse, monkeypatch):
    currents = np.zeros((len(coarse.points), 1))
    currents[[0, -1], 0] = 1, -1
    pcg = solver.ConjugateGradientSolver(
        assemble_stiffness(coarse, sphere.compute_conductivity(coarse))
    )
    monkeypatch.setattr(solver, "_MAX_ITERATIONS", 25)
    potentials = pcg.solve(currents)
    assert (potentials.argmax(), potentials.argmin()) == (0, len(currents) - 1)
    monkeypatch.setattr(solver, "_MAX_ITERATIONS", 2)
    with pytest.raises(RuntimeError, match="did not converge"):
        pcg.solve(currents)
