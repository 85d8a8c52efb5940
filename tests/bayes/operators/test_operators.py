import numpy as np
import pytest
from scipy import ndimage, sparse
from scipy.sparse.linalg import aslinearoperator

from sourceimg import bayes
from sourceimg.bayes.operators.matrices import to_sparse_matrix
from sourceimg.validation.metrics import compute_relative_error, downsample_image

rng = np.random.default_rng(0)


@pytest.mark.parametrize(
    "operator",
    [
        bayes.gaussian_blur((40, 7), 0.3),
        bayes.gaussian_blur((9, 12), 5.0),
        bayes.gaussian_blur((110, 53), 1.5),
        bayes.Separable(np.eye(150, 20, -60), np.eye(3)),
        bayes.Separable(rng.standard_normal((3, 5)), rng.standard_normal((4, 6))),
        aslinearoperator(sparse.random_array((20, 300), rng=0)),
    ],
)
def test_operator_matches_adjoint_and_sparse_matrix(operator):
    image, data = rng.standard_normal(operator.shape[1]), rng.standard_normal(operator.shape[0])
    assert data @ (operator @ image) == pytest.approx((operator.T @ data) @ image)
    np.testing.assert_allclose(to_sparse_matrix(operator) @ image, operator @ image, atol=1e-12)


def test_gaussian_blur_matches_pixel_averaged_fine_grid():
    image = rng.random((12, 12))
    fine = ndimage.gaussian_filter(np.kron(image, np.ones((15, 15))), 15 * 0.8, truncate=6)
    blurred = bayes.gaussian_blur(image.shape, 0.8) @ image.ravel()
    np.testing.assert_allclose(blurred, downsample_image(fine, 12).ravel(), atol=3e-4)


def test_to_sparse_matrix_rejects_oversized_operator():
    with pytest.raises(ValueError, match="sparse matrix"):
        to_sparse_matrix(bayes.gaussian_blur((513, 513), 8))


@pytest.mark.parametrize("isotropic", [True, False])
def test_differences_match_total_variation_formula(isotropic):
    image = rng.standard_normal((4, 6))
    down = np.diff(image, axis=0, append=image[-1:])
    across = np.diff(image, axis=1, append=image[:, -1:])
    expected = np.hypot(down, across) if isotropic else np.abs(down) + np.abs(across)
    transform = bayes.differences(image.shape, isotropic)
    assert transform.compute_block_norms(transform.matrix @ image.ravel()).sum() == pytest.approx(
        expected.sum()
    )


@pytest.mark.parametrize("shape", [16, (8, 8), (4, 4, 4)])
def test_haar_is_orthonormal(shape):
    matrix = bayes.haar(shape).matrix.toarray()
    np.testing.assert_allclose(matrix @ matrix.T, np.eye(len(matrix)), atol=1e-12)
    np.testing.assert_allclose(matrix[1:].sum(axis=1), 0, atol=1e-12)


@pytest.mark.parametrize(("dimensions", "p"), [(1, 1), (2, 1), (2, 1.5)])
def test_besov_energy_is_discretization_invariant(dimensions, p):
    coarse, energies = rng.standard_normal((4,) * dimensions), []
    for image in (coarse, np.kron(coarse, np.ones((4,) * dimensions))):
        prior = bayes.besov(image.shape, 3.0, p=p)
        energies.append(prior.energy(np.abs(prior.transform.matrix @ image.ravel())))
    assert compute_relative_error(*energies) < 1e-12
