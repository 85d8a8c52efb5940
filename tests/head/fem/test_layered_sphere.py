import mne
import numpy as np
from support.layered_sphere import LayeredSphere, compute_mne_gain

from sourceimg.validation.metrics import compute_field_errors


def test_compute_potentials_matches_homogeneous_closed_form():
    sphere = LayeredSphere(("brain", "grey"), (0.08, 0.09))
    positions = sphere.draw_positions(20, (0, 0.9), rng=0)
    electrodes = np.array([channel["loc"][:3] for channel in sphere.make_eeg_info(20)["chs"]])[
        :, None
    ]
    rays = electrodes - positions
    lengths = np.linalg.norm(rays, axis=2, keepdims=True)
    denominator = 0.09 * lengths * (0.09 * lengths + np.vecdot(electrodes, rays)[..., None])
    expected = (2 * rays / lengths**3 + (electrodes * lengths + 0.09 * rays) / denominator) / (
        4 * np.pi * 0.33
    )
    np.testing.assert_allclose(
        sphere.compute_potentials(electrodes[:, 0], positions), expected, atol=1e-8
    )


def test_compute_potentials_matches_mne_sphere_model():
    sphere = LayeredSphere()
    info, positions = sphere.make_eeg_info(20), sphere.draw_positions(20, (0, 0.8), rng=0)
    relative_radii = np.divide(sphere.radii, 0.092)
    model = mne.make_sphere_model((0, 0, 0), 0.092, None, relative_radii, (0.33, 1.79, 0.01, 0.43))
    actual = sphere.compute_potentials(np.array([c["loc"][:3] for c in info["chs"]]), positions)
    assert np.max(compute_field_errors(actual, compute_mne_gain(info, positions, model))) < 0.01
