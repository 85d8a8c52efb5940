import numpy as np
import pytest

from sourceimg.head.fem.tissues import CONDUCTIVITIES, SIMNIBS_TISSUES, encode_tissues


def test_encode_tissues_maps_brainstorm_labels_to_simnibs_tissues():
    # Brainstorm's labels for the tissue numbers 1 to 10 of SimNIBS 4.
    labels = [
        "white",
        "gray",
        "csf",
        "skull",
        "scalp",
        "eyes",
        "compact",
        "spongy",
        "blood",
        "muscle",
    ]
    _, names = encode_tissues(np.arange(1, 11), dict(enumerate(labels, 1)))
    assert names == tuple(SIMNIBS_TISSUES[number] for number in range(1, 11))
    assert [CONDUCTIVITIES[name] for name in names[6:8]] == pytest.approx([0.0064, 0.02865])
