import numpy as np
import pytest

from sourceimg._utils.files.quantization import REFINEMENT, QuantizedBlocks


@pytest.mark.parametrize("decay", [1.0, 0.7])
@pytest.mark.parametrize("shape", [(5000, 1, 40), (300, 3, 40), (4, 3, 40)])
def test_from_blocks_meets_each_tolerance(shape, decay):
    rng = np.random.default_rng(0)
    unit = rng.standard_normal(shape) * decay ** np.arange(40)
    unit /= np.linalg.norm(unit, axis=(1, 2), keepdims=True)
    scales = 10 ** rng.uniform(-12, 12, (len(unit), 1, 1))
    # The second matrix selects the weakest columns.
    tolerances = [(np.eye(40), 0.05), (np.eye(40)[-10:], 0.002)]
    refined = np.arange(len(unit) // 2)
    restored = QuantizedBlocks.from_blocks(scales * unit, tolerances, refined).to_blocks() / scales
    for matrix, tolerance in tolerances:
        errors = np.sum(((restored - unit) @ matrix.T) ** 2, axis=(1, 2))
        errors = np.split(errors / np.sum((unit @ matrix.T) ** 2) * len(unit), 2)
        assert np.sqrt(errors[0].mean()) < 1.15 * tolerance / REFINEMENT
        assert np.sqrt(errors[1].mean()) < 1.15 * tolerance


def test_from_blocks_preserves_a_zero_block():
    blocks = np.random.default_rng(0).standard_normal((9, 3, 5)) * np.arange(9)[:, None, None]
    quantized = QuantizedBlocks.from_blocks(blocks, [(np.eye(5), 0.001)], np.arange(0))
    assert not quantized.to_blocks()[0].any()
    np.testing.assert_allclose(quantized.to_blocks(), blocks, atol=0.03)
