"""Noise estimation, the whitening check and its corrections."""

import mne
import numpy as np
import pytest

from sourceimg.sensors.noise.covariance import baseline_covariance
from sourceimg.sensors.noise.estimation import check_whitening, estimate_noise

TYPES = ["mag"] * 30 + ["eeg"] * 10
UNITS = np.repeat([1e-13, 1e-5], [30, 10])
MIXING = UNITS[:, None] * np.linalg.qr(np.random.default_rng(0).standard_normal((40, 40))).Q
MIXING = MIXING / np.arange(1, 41) ** 0.5
TRUTH = MIXING @ MIXING.T


def simulate_noise(n_trials, n_times=60, seed=1):
    return MIXING @ np.random.default_rng(seed).standard_normal((n_trials, 40, n_times))


def make_epochs(data, tmin=-0.1):
    return mne.EpochsArray(data, mne.create_info(40, 200.0, TYPES), tmin=tmin)


def make_covariance(matrix):
    return mne.Covariance(matrix, list(map(str, range(40))), [], [], 10_000)


def compute_whitened_meg_variances(cov):
    """Return the eigenvalues of the true MEG covariance after whitening by `cov`."""
    return np.linalg.eigvals(np.linalg.solve(cov.data[:30, :30], TRUTH[:30, :30])).real


def test_check_whitening_passes_the_true_covariance():
    data = simulate_noise(30)
    data[..., 30:] += 100 * UNITS[:, None] * np.arange(40)[:, None]
    cov = make_covariance(TRUTH)
    check = check_whitening(cov, make_epochs(data))
    assert check.passed
    assert check.noise_cov is cov
    assert check.levels == pytest.approx({"meg": 1, "eeg": 1}, abs=0.05)
    assert check.ranks == {"meg": 30, "eeg": 9}


def test_check_whitening_corrects_the_scale_per_modality():
    wrong = np.repeat([0.25, 2.0], [30, 10])
    check = check_whitening(
        make_covariance(TRUTH * np.outer(wrong, wrong)), make_epochs(simulate_noise(30))
    )
    assert (check.passed, check.distorted) == (False, True)
    assert check.levels == pytest.approx({"meg": 16, "eeg": 0.25}, rel=0.05)
    np.testing.assert_allclose(check.noise_cov.data, TRUTH, rtol=0.05)


def test_check_whitening_on_a_baseline_detects_only_underestimation():
    average = make_epochs(simulate_noise(30)).average()
    assert check_whitening(make_covariance(5 * TRUTH), average).passed
    assert check_whitening(make_covariance(TRUTH / 5), average).factor == pytest.approx(5, rel=0.2)


@pytest.mark.parametrize("input_type", ["trials", "average"])
def test_check_whitening_regularises_an_overfitted_covariance(input_type):
    data = simulate_noise(1, 200)
    data = np.concatenate([data, simulate_noise(1, 200, 2)]) if input_type == "trials" else data
    epochs, baseline = make_epochs(data, tmin=-0.155), data[0, :, :31]
    cov = make_covariance(baseline @ baseline.T / 31)
    cov["nfree"] = 30
    check = check_whitening(cov, epochs if input_type == "trials" else epochs.average())
    assert compute_whitened_meg_variances(cov).max() > 300
    assert compute_whitened_meg_variances(check.noise_cov).max() < 6
    assert "weakest MEG directions" in check.summary


def test_check_whitening_is_skipped_without_a_baseline():
    check = check_whitening(
        make_covariance(TRUTH / 9), make_epochs(simulate_noise(5), tmin=0).average()
    )
    assert (check.passed, check.levels) == (True, {})
    assert "too little noise" in repr(check)


def test_estimate_noise_scales_to_post_baseline_noise():
    data = simulate_noise(40)
    data[..., 20:] *= 2
    check = estimate_noise(make_epochs(data))
    np.testing.assert_array_equal(check.given.data, baseline_covariance(make_epochs(data)).data)
    assert compute_whitened_meg_variances(check.noise_cov).mean() == pytest.approx(0.25, rel=0.1)


@pytest.mark.parametrize("model", ["shrunk", "bounded"])
def test_estimate_noise_cross_validates_averages(model):
    averages = [make_epochs(simulate_noise(n, seed=n)).average() for n in (10, 40)]
    check = estimate_noise(averages, model=model)
    assert check.passed == (model == "shrunk")
    assert 0.3 < compute_whitened_meg_variances(check.noise_cov).mean() < 1.5


def test_estimate_noise_combines_empty_room_meg_and_baseline_eeg():
    epochs = make_epochs(simulate_noise(40))
    room = mne.io.RawArray(simulate_noise(1, 5000, 3)[0] / 3, epochs.info).pick("meg")
    room.info["bads"] = ["4"]
    check = estimate_noise(epochs, empty_room=room)
    assert check.levels == pytest.approx({"meg": 9, "eeg": 1}, rel=0.1)
    assert "4" not in check.noise_cov.ch_names
    np.testing.assert_allclose(np.diag(check.noise_cov.data)[:4], np.diag(TRUTH)[:4], rtol=0.1)
    with pytest.raises(ValueError, match="responses have no MEG"):
        estimate_noise(epochs.pick("eeg"), empty_room=room)


@pytest.mark.parametrize("model", ["shrunk", "iid"])
@pytest.mark.parametrize(("subject", "rank"), [(15, 25), (16, 22), (17, 22), (18, 21), (19, 26)])
def test_estimate_noise_preserves_rank_and_excludes_the_erp_core_contrast(
    real_data, subject, rank, model
):
    path = real_data(f"formats/erp_core_p3/sub-0{subject}_ses-P3_task-P3_ave.fif")
    averages = mne.read_evokeds(path)
    check = estimate_noise(averages, model=model)
    # The ranks are those of numpy.linalg.matrix_rank, at single precision.
    data = averages[0].data
    assert np.linalg.matrix_rank(data - data.mean(axis=0), rtol=1e-6) == rank
    assert (check.ranks, check.passed) == ({"eeg": rank}, True)
    np.testing.assert_array_equal(
        check.noise_cov.data, estimate_noise(averages[:2], model=model).noise_cov.data
    )


@pytest.fixture(scope="module")
def ctf(real_data):
    path = real_data("ctf_somatosensory/somMDYO-18av.ds")
    return mne.io.read_raw_ctf(path, preload=True, verbose="error")


def test_estimate_noise_uses_ctf_plus_minus_and_excludes_references(ctf):
    average, plus_minus = (
        mne.EvokedArray(half, ctf.info, tmin=-0.0496, nave=302, baseline=(None, 0))
        for half in np.split(ctf.get_data(), 2, axis=1)
    )
    check = estimate_noise(average, plus_minus=plus_minus)
    assert check.ranks == {"meg": 144}
    assert check.noise_cov.nfree + 1 == 313 + 62
    assert check_whitening(check.noise_cov, average).passed


def test_estimate_noise_rejects_a_compensation_mismatch(ctf):
    average = mne.EvokedArray(ctf.get_data(), ctf.info, tmin=-0.05)
    with pytest.raises(ValueError, match="grade 3 and the empty-room recording grade 0"):
        estimate_noise(average, empty_room=ctf.copy().apply_gradient_compensation(0))


def test_check_whitening_reports_channel_name_mismatches():
    data = np.random.default_rng(0).standard_normal((3, 50))
    evoked = mne.EvokedArray(data, mne.create_info(["Fz", "Cz", "Pz"], 100.0, "eeg"), -0.2)
    noise_cov = mne.Covariance(np.eye(3), ["FZ", "CZ", "PZ"], [], [], 100)
    with pytest.raises(ValueError, match="spells Cz, Fz, Pz as CZ, FZ, PZ"):
        check_whitening(noise_cov, evoked)


def test_estimate_noise_rejects_a_maxwell_filter_mismatch(real_data):
    room = mne.io.read_raw(real_data("mne_sample/MEG/sample/test_raw.fif")).crop(0, 2).pick("meg")
    raw = mne.preprocessing.maxwell_filter(room.del_proj(), origin=(0, 0, 0.04), verbose="error")
    epochs = mne.make_fixed_length_epochs(raw, 0.5, preload=True).shift_time(-0.2)
    with pytest.raises(ValueError, match="Only one .* is Maxwell-filtered"):
        estimate_noise(epochs, empty_room=room)
