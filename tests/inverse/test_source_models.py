import numpy as np

from sourceimg.inverse.source_models import SourceModel


def test_scatter_components_is_the_adjoint_of_average_locations():
    model = SourceModel.from_members(np.array([0, 2]), np.array([0, 2, 5]), [0, 1, 2, 1, 0], {})
    basis = np.array([[1 / 2, 1 / 2, 0], [1 / 3, 1 / 3, 1 / 3]])
    np.testing.assert_allclose(model.average_locations(np.eye(3)), basis)
    np.testing.assert_allclose(model.scatter_components(np.eye(2)), basis.T)
    np.testing.assert_allclose(model.scatter_components(np.eye(2), 2), basis.T**2)


def test_is_identity_requires_the_order_of_the_locations():
    swapped = SourceModel.from_members(np.array([1, 0]), np.arange(3), np.array([1, 0]), {})
    assert SourceModel.from_locations(2).is_identity
    assert swapped.average_locations(np.array([1.0, 2.0])).tolist() == [2, 1]
