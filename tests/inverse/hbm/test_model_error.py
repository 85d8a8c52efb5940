"""The terms that describe a wrong skull, and the measured patterns of the background."""

import mne
import numpy as np
import pytest

import sourceimg
from sourceimg.inverse.hbm.noise.head_error import EEG_RADIAL_STD, displace_radially
from sourceimg.inverse.hbm.noise.lead_field_basis import LeadFieldBasis
from sourceimg.inverse.hbm.noise.measured import _fit_spatial_covariance
from sourceimg.inverse.solution_space import SolutionSpace

POSITION, MOMENT = np.array([[-0.047, 0.003, 0.071]]), [(0, 400e-9, 0)]
WINDOW = {"tmin": 0.08, "tmax": 0.12, "rng": 0}


def test_fit_hbm_finds_one_source_if_eeg_is_weaker_and_deeper_than_meg(head):
    is_eeg = np.equal(head.info.get_channel_types(), "eeg")[:, None]
    deeper = 0.6 * head.fields(POSITION + [0.008, 0, -0.005], MOMENT)
    field = np.where(is_eeg, deeper, head.fields(POSITION, MOMENT))
    evoked = head.evoked(lambda times: field * head.bump(times))
    posterior = sourceimg.fit_hbm(evoked, head.forward("volume"), head.cov, **WINDOW)
    np.testing.assert_allclose([source.pos for source in posterior.sources], POSITION, atol=0.006)
    assert posterior.n_sources_probability[1] > 0.7


@pytest.mark.parametrize(("meg", "relative_std"), [(False, EEG_RADIAL_STD), (True, 0)])
def test_displace_radially_spreads_a_point_in_depth_without_meg(head, meg, relative_std):
    info = mne.pick_info(head.info, mne.pick_types(head.info, meg=meg, eeg=True))
    space = SolutionSpace.from_forward(head.forward("volume"), 1)
    points, weights = displace_radially(POSITION, np.ones(1), info, space)
    offsets, radius = points - POSITION, POSITION[0] - [0, 0, 0.04]
    np.testing.assert_allclose(weights @ points, POSITION[0])
    expected = relative_std**2 * np.outer(radius, radius)
    np.testing.assert_allclose(offsets.T * weights @ offsets, expected, atol=1e-18)


@pytest.mark.parametrize(("log_std", "max_error"), [(0.0, 0.03), (0.3, 0.22)])
def test_fit_spatial_covariance_learns_patterns_below_the_artifact_threshold(log_std, max_error):
    """Without the shrinkage, the error is about ``log_std``; the sample covariance's is 0.28."""
    rng, size, count = np.random.default_rng(0), 40, 500
    basis = LeadFieldBasis(np.eye(size), np.linspace(0.5, 1.5, size), np.eye(size)[None])
    root = np.linalg.qr(rng.standard_normal((size, size))).Q * rng.lognormal(0, log_std / 2, size)
    covariance = sum(_fit_spatial_covariance(basis, rng.normal(size=(count, size)) @ root.T, count))
    variances = np.linalg.eigvals(np.linalg.solve(covariance, root @ root.T)).real
    assert np.log(variances).std() < max_error


def test_fit_hbm_reports_adjacent_synchronous_dipoles_at_their_centroid(head):
    positions = POSITION + [[0.004, 0, 0.01], [-0.004, 0, -0.01]]
    field = head.fields(positions, [(0, 60e-9, 0)] * 2).sum(axis=1, keepdims=True)
    evoked = head.evoked(lambda times: field * head.bump(times))
    (source,) = sourceimg.fit_hbm(evoked, head.forward("volume"), head.cov, **WINDOW).sources
    np.testing.assert_allclose(source.pos, POSITION[0], atol=0.006)
    assert source.probability > 0.95
