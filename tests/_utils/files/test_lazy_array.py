import h5py
import numpy as np
import pytest

from sourceimg._utils.files import lazy_array


@pytest.mark.parametrize("chunks", [None, (1, 7, 5), (3, 40, 1)])
@pytest.mark.parametrize("is_transposed", [False, True])
def test_read_values_in_blocks_equals_indexing(tmp_path, monkeypatch, chunks, is_transposed):
    monkeypatch.setattr(lazy_array, "_BLOCK_VALUES", 50)
    rng = np.random.default_rng(0)
    original = rng.standard_normal((3, 40, 11))
    expected = original.T if is_transposed else original
    rows, columns = np.array([0, 2]), np.sort(rng.permutation(40)[:9])
    with h5py.File(tmp_path / "a.h5", "w") as file:
        array = lazy_array.LazyArray(
            file.create_dataset("a", data=original, chunks=chunks), "a", is_transposed
        )
        np.testing.assert_array_equal(
            array.select_indices(1, columns).select_indices(0, rows).read_values(),
            expected[rows][:, columns],
        )
