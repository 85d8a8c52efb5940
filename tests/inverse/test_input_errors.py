"""Common errors in source analysis. docs/noise.md lists them with their tests."""

import mne
import numpy as np
import pytest

import sourceimg
from sourceimg.inverse.problem import make_problem
from sourceimg.sensors.noise.covariance import average_covariance
from sourceimg.sensors.noise.estimation import check_whitening

WINDOW = {"tmin": 0.09, "tmax": 0.1}


def make_window_problem(*inputs):
    return make_problem(*inputs, loose=1, rank=None, **WINDOW)


def compute_sloreta(*inputs, **options):
    return sourceimg.localize(*inputs, "sloreta", **WINDOW, **options).data


def compute_peak_error(head, values, truth):
    """Return the peak's localisation error in excess of the nearest point of the 12 mm grid."""
    distances = np.linalg.norm(head.forward("volume")["source_rr"] - truth, axis=1)
    return distances[values[:, 0].argmax()] - distances.min()


@pytest.fixture(scope="module")
def trials(head, two_dipoles):
    """Twenty trials of the left dipole."""
    data = [
        head.evoked(lambda t: two_dipoles.fields[:, :1] * head.bump(t), seed, 2).data
        for seed in range(20)
    ]
    return mne.EpochsArray(data, head.info, tmin=-0.2)


@pytest.fixture(scope="module", params=["ica", "interpolation"])
def cleaned(request, trials):
    """The EEG of ``trials``, with the rank reduced by four in addition to the reference."""
    epochs = trials.copy().pick("eeg").set_eeg_reference()
    if request.param == "interpolation":
        epochs.info["bads"] = ["Fp1", "T8", "O2", "AF8"]
        return epochs.interpolate_bads(origin=(0, 0, 0.04))
    patterns, filters = np.random.default_rng(0).standard_normal((2, 64, 4))
    patterns, filters = patterns - patterns.mean(axis=0), patterns + 0.3 * filters
    cleaning = np.eye(64) - patterns @ np.linalg.solve(filters.T @ patterns, filters.T)
    return mne.EpochsArray(cleaning @ epochs.get_data(), epochs.info, tmin=-0.2)


def make_full_rank_covariance(epochs, kind):
    sample = np.cov(np.hstack(epochs.get_data(tmax=0)))
    white = np.mean(np.diag(sample)) * np.eye(len(sample))
    matrix = np.diag(sample) if kind == "diagonal" else sample + 1e-4 * white
    return mne.Covariance(matrix, epochs.ch_names, [], [], 800)


@pytest.mark.parametrize("kind", ["regularised", "diagonal"])
def test_make_problem_estimates_rank_from_data_with_full_rank_covariance(
    head, two_dipoles, cleaned, kind, tmp_path
):
    forward, cov = head.forward("volume"), make_full_rank_covariance(cleaned, kind)
    cleaned.average().save(tmp_path / "x-ave.fif")
    cov.save(tmp_path / "x-cov.fif")
    saved = (
        mne.read_evokeds(tmp_path / "x-ave.fif")[0],
        forward,
        mne.read_cov(tmp_path / "x-cov.fif"),
    )
    for inputs in (cleaned, forward, cov), (cleaned.average(), forward, cov), saved:
        assert make_window_problem(*inputs).whitener.ranks == {"eeg": 59}
    actual = compute_sloreta(*saved)
    np.testing.assert_allclose(actual, compute_sloreta(cleaned.average(), forward, cov), rtol=1e-4)
    assert compute_peak_error(head, actual, two_dipoles.positions[0]) < 0.012


def test_fit_hbm_estimates_rank_from_few_samples(head, two_dipoles, cleaned):
    inputs = head.forward("volume"), make_full_rank_covariance(cleaned, "regularised")
    posterior = sourceimg.fit_hbm(cleaned.average().crop(**WINDOW), *inputs, rng=0)
    assert posterior.settings["rank"] == {"eeg": 59}
    assert np.linalg.norm(posterior.sources[0].pos - two_dipoles.positions[0]) < 0.012


@pytest.mark.parametrize("change", ["cropped", "resampled", "low-passed", "noiseless"])
def test_make_problem_keeps_rank_for_low_temporal_rank(head, two_dipoles, change):
    evoked = two_dipoles.evoked.copy()
    if change == "cropped":
        evoked.crop(0, 0.15)
    elif change == "resampled":
        evoked.crop(0, 0.2).resample(2000, npad=0, pad="wrap")
    elif change == "low-passed":
        evoked.filter(None, 8, method="iir", iir_params={"order": 8, "ftype": "butter"})
    else:
        rng = np.random.default_rng(0)
        evoked.data = head.std[:, None] * rng.standard_normal((len(head.std), 12))
        evoked.data = evoked.data @ rng.standard_normal((12, 101)) * (evoked.times > 0)
    ranks = make_window_problem(evoked, head.forward("volume"), head.cov).whitener.ranks
    assert ranks == {"meg": 77, "eeg": 63}


def test_check_whitening_finds_maxwell_rank_with_any_covariance(real_data):
    raw = mne.io.read_raw_fif(real_data("mne_sample/MEG/sample/test_raw.fif"))
    raw.crop(0, 2).pick("meg").load_data().del_proj()
    raw = mne.preprocessing.maxwell_filter(raw, origin=(0, 0, 0.04), verbose="error")
    expected = mne.compute_rank(raw, "info")
    long = mne.EvokedArray(raw.get_data(), raw.info, tmin=-1, baseline=(None, 0))
    full = mne.compute_raw_covariance(raw, verbose="error")
    regularised = mne.cov.regularize(full, raw.info, rank="full", verbose="error")
    for cov in full, regularised, full.copy().as_diag():
        assert check_whitening(cov, long).ranks == expected
    assert check_whitening(regularised, long.crop(0, 0.01)).ranks == expected


def test_make_problem_keeps_rank_with_mixed_units(head, trials):
    problem = make_window_problem(trials, head.forward("volume"), None)
    assert problem.whitener.ranks == {"meg": 77, "eeg": 63}


@pytest.mark.parametrize("input_type", ["trials", "average"])
def test_localize_corrects_covariance_with_different_preprocessing(
    head, two_dipoles, trials, input_type
):
    epochs, forward = trials.copy().pick("eeg"), head.forward("volume")
    removed = np.linalg.qr(np.random.default_rng(0).standard_normal((64, 6))).Q
    matrix = 4e-12 * (np.eye(64) - (1 - 1e-5) * removed @ removed.T)
    inputs = epochs if input_type == "trials" else epochs.average(), forward
    cov = mne.Covariance(matrix, epochs.ch_names, [], [], 10_000)
    with pytest.warns(RuntimeWarning, match="weakest EEG directions"):
        actual = compute_sloreta(*inputs, cov, lambda2=1 / 9)
    assert compute_peak_error(head, actual, two_dipoles.positions[0]) < 0.012
    uncorrected = compute_sloreta(epochs.average().crop(0, None), forward, cov, lambda2=1 / 9)
    assert compute_peak_error(head, uncorrected, two_dipoles.positions[0]) > 0.012


@pytest.mark.parametrize("method", ["mne", "sloreta", "dspm"])
def test_localize_automatic_lambda2_is_robust_to_wrong_nave(two_dipoles, method):
    evoked, forward, cov = two_dipoles.inputs
    overstated = evoked.copy()
    overstated.nave = 20
    with pytest.warns(RuntimeWarning, match="as if nave were 1.0. and not 20"):
        actual = sourceimg.localize(overstated, forward, cov, method, **WINDOW).data
    expected = sourceimg.localize(evoked, forward, cov, method, **WINDOW).data
    np.testing.assert_allclose(actual, expected, atol=0.05 * expected.max())


def test_localize_reports_unit_mismatch_with_covariance(two_dipoles):
    evoked, forward, cov = two_dipoles.inputs
    microvolts = evoked.copy().pick("eeg")
    microvolts.data *= 1e6
    with pytest.raises(ValueError, match="unlike noise_cov .* not µV"):
        compute_sloreta(microvolts, forward, cov)
    microvolts.data /= 1e4
    with pytest.warns(RuntimeWarning, match=r"variance of \S+e\+0[34] .* check the units"):
        compute_sloreta(microvolts, forward, cov)


def test_localize_is_invariant_to_reference_of_trials_and_gain(head, trials):
    forward = head.forward("volume").copy().pick_channels(trials.ch_names[77:])
    expected = compute_sloreta(trials, forward, None)
    forward["sol"]["data"] -= forward["sol"]["data"][[7]]
    actual = compute_sloreta(trials.copy().set_eeg_reference(["T7", "T8"]), forward, None)
    np.testing.assert_allclose(actual, expected, rtol=1e-4)


def test_localize_names_channels_missing_from_forward(two_dipoles):
    evoked, forward, cov = two_dipoles.inputs
    with pytest.warns(RuntimeWarning, match="no channel FP1, CZ, so only 139"):
        compute_sloreta(evoked.copy().rename_channels({"Fp1": "FP1", "Cz": "CZ"}), forward, cov)


def test_make_problem_whitens_contrast_to_unit_variance(head, trials):
    contrast = mne.combine_evoked([trials[:5].average(), trials[5:].average()], [1, -1])
    cov = mne.Covariance(4 * head.cov.data, head.cov.ch_names, [], [], 1000)
    whitened = (
        make_window_problem(contrast, head.forward("volume"), cov).whitener.matrix @ contrast.data
    )
    assert contrast.nave == pytest.approx(3.75)
    assert whitened.var() == pytest.approx(1, abs=0.04)


def test_localize_ignores_ctf_reference_channels(real_data):
    raw = mne.io.read_raw_ctf(real_data("ctf_somatosensory/somMDYO-18av.ds"), verbose="error")
    evoked = mne.EvokedArray(raw.get_data()[:, :313], raw.info, -0.0496, baseline=(None, 0))
    src = mne.setup_volume_source_space(pos=20.0, sphere=(0, 0, 0.04, 0.08))
    forward = mne.make_forward_solution(
        raw.info, None, src, mne.make_sphere_model(head_radius=None)
    )
    expected = compute_sloreta(evoked, forward, average_covariance(evoked))
    evoked.data[mne.pick_types(raw.info, meg=False, ref_meg=True)] *= 1000
    np.testing.assert_array_equal(
        compute_sloreta(evoked, forward, average_covariance(evoked)), expected
    )


@pytest.mark.parametrize("change", ["decimate", "resample"])
def test_localize_automatic_lambda2_is_robust_to_resampling(head, two_dipoles, change):
    evoked, forward, cov = two_dipoles.inputs
    changed = evoked.copy()
    changed.decimate(2, verbose="error") if change == "decimate" else changed.resample(600)
    actual, expected = (
        sourceimg.localize(item, forward, cov, "mne", tmin=0.08, tmax=0.12).crop(0.1, 0.1).data
        for item in (changed, evoked)
    )
    np.testing.assert_allclose(actual, expected, atol=0.1 * expected.max())
