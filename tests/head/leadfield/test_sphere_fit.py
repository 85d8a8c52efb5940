import mne
import numpy as np
from support.layered_sphere import compute_mne_gain

from sourceimg.head.sphere_fit import FittedSphere
from sourceimg.sensors.coils import Coils


def test_from_scalp_recovers_electrode_sphere(head):
    sphere = FittedSphere.from_scalp(head.electrodes)
    np.testing.assert_allclose(
        [*sphere.centre, sphere.radius], [*head.sphere["r0"], 0.092], atol=1e-4
    )


def test_compute_gain_equals_mne(head, real_data):
    sphere, positions = (
        FittedSphere(head.sphere["r0"], 0.092, head.electrodes),
        head.positions[::20],
    )
    ctf = mne.io.read_raw_ctf(real_data("ctf_somatosensory/somMDYO-18av.ds")).info
    ctf_names = [
        ctf.ch_names[pick] for pick in mne.pick_types(ctf, meg=True, ref_meg=False, exclude=())
    ]
    shells = mne.make_sphere_model(sphere.centre, sphere.radius)
    for sensors, expected in [
        (Coils.from_info(head.info, head.meg_names), head.gain(head.meg_names)[:, ::20]),
        (Coils.from_info(ctf, ctf_names), compute_mne_gain(ctf, positions, shells)),
        (head.electrodes, compute_mne_gain(head.eeg, positions, shells)),
    ]:
        difference = sphere.compute_gain(sensors, positions) - expected
        assert np.linalg.norm(difference) < 1e-3 * np.linalg.norm(expected)
