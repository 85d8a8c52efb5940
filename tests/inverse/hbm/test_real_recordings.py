"""The joint model on real recordings with a known answer."""

import mne
import numpy as np
import pytest

import sourceimg
from sourceimg.validation.real.recordings import HAND_AREA, load_sep


def test_fit_hbm_places_median_nerve_response_in_hand_area(real_data):
    real_data("sep_256")
    evoked, noise_cov = load_sep()
    forward = sourceimg.template_forward(evoked.info)
    posterior = sourceimg.fit_hbm(evoked, forward, noise_cov, tmin=0.027, tmax=0.032, rng=0)
    (source,) = (source for source in posterior.sources if source.probability > 0.9)
    position = sourceimg.Anatomy.of(forward).to_mni(source.pos[None])
    assert np.linalg.norm(position - HAND_AREA) < 20
    assert 0.05 < posterior.model_error[0] < 0.5


@pytest.mark.parametrize(("indices", "tolerance"), [([4], 0.0015), ([0, 13], 0.003)])
def test_fit_hbm_locates_phantom_dipoles_between_grid_points(real_data, indices, tolerance):
    evokeds = mne.read_evokeds(real_data("phantom_megin/phantom-ave.fif"))
    selected = [evokeds[index] for index in indices]
    expected = mne.dipole.get_phantom_dipoles()[0][[int(item.comment) - 1 for item in selected]]
    evoked = mne.combine_evoked(selected, np.ones(len(selected)))
    src = mne.setup_volume_source_space(pos=10.0, sphere=(0, 0, 0, 0.08), exclude=10.0)
    forward = mne.make_forward_solution(
        evoked.info, None, src, mne.make_sphere_model((0, 0, 0), None)
    )
    noise_cov = mne.read_cov(real_data("phantom_megin/phantom-cov.fif"))
    posterior = sourceimg.fit_hbm(evoked, forward, noise_cov, tmin=0.03, tmax=0.05, rng=0)
    actual = np.array([source.pos for source in posterior.sources if source.probability > 0.9])
    assert len(actual) == len(expected)
    assert np.linalg.norm(actual[:, None] - expected, axis=2).min(axis=0).max() < tolerance
