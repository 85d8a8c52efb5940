import mne
import numpy as np
import pytest
from scipy.optimize import brentq
from scipy.stats import gmean

from sourceimg.sensors.noise.covariance import (
    average_covariance,
    baseline_covariance,
    continuous_covariance,
)
from sourceimg.sensors.noise.covariance_models import COVARIANCE_MODELS


def make_epochs(data, types="mag", tmin=-0.5):
    info = mne.create_info(data.shape[1], 200.0, types)
    return mne.EpochsArray(data, info, tmin=tmin)


def simulate_correlated_noise(n_trials, n_channels, seed=0):
    rng = np.random.default_rng(seed)
    mixing = rng.standard_normal((n_channels, n_channels)) / np.arange(1, n_channels + 1)
    return mixing @ rng.standard_normal((n_trials, n_channels, 150)), mixing @ mixing.T


def test_baseline_covariance_converges_in_mixed_units():
    noise, truth = simulate_correlated_noise(300, 8)
    units = np.tile([1e-13, 1e-11], 4)
    cov = baseline_covariance(make_epochs(noise * units[:, None], ["mag", "grad"] * 4))
    np.testing.assert_allclose(cov.data / np.outer(units, units), truth, atol=0.03 * truth.max())


def test_baseline_covariance_excludes_the_response_and_preserves_epochs():
    noise, _ = simulate_correlated_noise(20, 8)
    with_response = noise.copy()
    with_response[:, :, 100:] += 50
    epochs = make_epochs(with_response.copy())
    np.testing.assert_allclose(
        baseline_covariance(epochs).data, baseline_covariance(make_epochs(noise)).data
    )
    np.testing.assert_array_equal(epochs.get_data(), with_response)


def test_baseline_covariance_preserves_null_space_after_saving(tmp_path):
    noise, _ = simulate_correlated_noise(10, 20)
    removed = np.linalg.qr(np.random.default_rng(1).standard_normal((20, 3)))[0]
    make_epochs(1e-5 * (noise - removed @ removed.T @ noise)).save(tmp_path / "a-epo.fif")
    cov = baseline_covariance(mne.read_epochs(tmp_path / "a-epo.fif")).data
    assert np.linalg.matrix_rank(cov, tol=1e-10 * cov.max()) == 17
    assert np.abs(cov @ removed).max() < 1e-5 * cov.max()


def test_baseline_covariance_of_few_filtered_trials_whitens_held_out_noise():
    noise, _ = simulate_correlated_noise(206, 60)
    noise = mne.filter.filter_data(noise, 200.0, None, 20.0)
    baseline, held_out = np.hstack(noise[:6, :, :20]), np.hstack(noise[6:])
    cov = baseline_covariance(make_epochs(noise[:6], tmin=-0.1)).data

    def compute_whitened_variance(cov):
        return np.mean(held_out * np.linalg.solve(cov, held_out))

    assert 0.5 < compute_whitened_variance(cov) < 2
    assert compute_whitened_variance(np.cov(baseline)) > 20


def test_baseline_covariance_excludes_bad_and_auxiliary_channels():
    noise, _ = simulate_correlated_noise(5, 5)
    noise[:, 1] = np.nan
    epochs = make_epochs(noise, ["eeg", "eeg", "mag", "eog", "eeg"])
    epochs.info["bads"] = ["1"]
    cov = baseline_covariance(epochs)
    assert (cov.ch_names, cov["bads"]) == (["0", "2", "4"], ["1"])


@pytest.mark.parametrize(
    ("factor", "tmin", "message"),
    [(1, 0, "no baseline"), (1, -0.005, "too few"), (0, -0.5, "are zero"), (np.nan, -0.5, "NaN")],
)
def test_baseline_covariance_rejects_invalid_baselines(factor, tmin, message):
    with pytest.raises(ValueError, match=message):
        baseline_covariance(make_epochs(factor * simulate_correlated_noise(3, 4)[0], tmin=tmin))


def test_baseline_covariance_bounded_model_matches_the_thesis_formula():
    noise, _ = simulate_correlated_noise(3, 60)
    sample = np.cov(np.hstack(noise[..., :100]), bias=True) + np.outer(
        *[noise[..., :100].mean(axis=(0, 2))] * 2
    )
    white = np.trace(sample) / 60 * np.eye(60)
    delta = brentq(lambda d: np.linalg.cond((1 - d) * sample + d * white) - 1e4, 0, 1, xtol=1e-15)
    expected = (1 - delta) * sample + delta * white
    actual = {m: baseline_covariance(make_epochs(noise), model=m) for m in COVARIANCE_MODELS}

    np.testing.assert_allclose(actual["bounded"].data, expected, atol=1e-9)
    np.testing.assert_allclose(actual["diagonal"].data, np.diag(expected))
    np.testing.assert_allclose(actual["iid"].data, gmean(np.diag(expected)))
    assert [actual[model]["diag"] for model in COVARIANCE_MODELS] == [False, False, True, True]


def test_baseline_covariance_iid_model_has_one_variance_per_type():
    units = np.tile([1e-13, 1e-11], 4)
    noise = np.random.default_rng(0).standard_normal((20, 8, 150)) * units[:, None]
    cov = baseline_covariance(make_epochs(noise, ["mag", "grad"] * 4), model="i.i.d.")
    np.testing.assert_allclose(cov.data, units**2, rtol=0.05)
    with pytest.raises(ValueError, match="did you mean 'diagonal'"):
        baseline_covariance(make_epochs(noise), model="diag")


@pytest.mark.parametrize("model", COVARIANCE_MODELS)
def test_baseline_covariance_is_invariant_to_the_eeg_reference(model):
    noise, _ = simulate_correlated_noise(4, 12)
    first, second = (
        baseline_covariance(make_epochs(noise - noise[:, [row]], "eeg"), model=model).data
        for row in (0, 5)
    )
    np.testing.assert_allclose(first, second, atol=1e-9)


def estimate_joint_covariance(n_trials, shared, seed):
    """Return the estimated and true covariance of 20 MEG and 20 EEG channels."""
    rng = np.random.default_rng(seed)
    patterns = shared * rng.standard_normal((40, 3))
    patterns[20:] -= patterns[20:].mean(axis=0)
    noise = rng.standard_normal((n_trials, 40, 150))
    noise += patterns @ rng.standard_normal((n_trials, 3, 150))
    units = np.repeat([1e-13, 1e-5], 20)
    epochs = make_epochs(noise * units[:, None], ["mag"] * 20 + ["eeg"] * 20)
    return baseline_covariance(epochs).data / np.outer(units, units), patterns @ patterns.T


def test_baseline_covariance_retains_true_cross_covariance():
    actual, truth = estimate_joint_covariance(20, 1.0, 0)
    assert np.linalg.norm((actual - truth)[:20, 20:]) < 0.15 * np.linalg.norm(truth[:20, 20:])
    assert np.linalg.eigvalsh(actual)[1] > 0.3


def test_baseline_covariance_excludes_chance_cross_covariance():
    sizes = [np.std(estimate_joint_covariance(2, 0.0, seed)[0][:20, 20:]) for seed in range(20)]
    assert np.count_nonzero(sizes) <= 2
    # The sample covariance of 200 samples has terms of about 1 / √200.
    assert max(sizes) < 0.3 / np.sqrt(200)


def test_baseline_covariance_counts_common_trials_once():
    epochs = make_epochs(simulate_correlated_noise(10, 6)[0])
    pooled = baseline_covariance([epochs[:6], epochs[4:]])
    np.testing.assert_allclose(pooled.data, baseline_covariance(epochs).data)
    assert baseline_covariance(epochs, tmin=-0.2, tmax=-0.105).nfree == 10 * 20 - 1


def simulate_averages(naves, n_channels=6, n_times=1200):
    """Averages of noise that has unit variance in one trial, with a response in the last third."""
    rng, info = np.random.default_rng(0), mne.create_info(n_channels, 200.0, "mag")
    response = np.arange(n_times) >= 2 * n_times // 3
    return [
        mne.EvokedArray(
            rng.standard_normal((n_channels, n_times)) / np.sqrt(nave) + 9 * response,
            info,
            tmin=-(2 * n_times // 3) / 200,
            nave=nave,
        )
        for nave in naves
    ]


def test_average_covariance_has_single_trial_scale():
    np.testing.assert_allclose(
        average_covariance(simulate_averages([10, 250])).data, np.eye(6), atol=0.08
    )


@pytest.mark.parametrize("position", [0, 1, 2])
@pytest.mark.parametrize("weights", [[1, -1], "nave"])
def test_average_covariance_excludes_linear_combinations(position, weights):
    conditions = simulate_averages([40, 160])
    all_averages = [*conditions]
    all_averages.insert(position, mne.combine_evoked(conditions, weights))
    all_averages.append(conditions[0].copy())
    all_averages[-1].data, all_averages[-1].kind = np.abs(conditions[0].data), "standard_error"
    np.testing.assert_allclose(
        average_covariance(all_averages).data, average_covariance(conditions).data
    )


def test_average_covariance_uses_all_plus_minus_samples():
    average, noise = simulate_averages([30, 30])
    noise.crop(tmax=-0.005).shift_time(0, relative=False).data += 5
    cov = average_covariance(average.crop(tmin=0), plus_minus=noise)
    np.testing.assert_allclose(cov.data, np.eye(6), atol=0.12)


def test_average_covariance_has_full_rank_with_few_samples():
    cov = average_covariance(simulate_averages([5], n_channels=60, n_times=45))
    assert np.linalg.matrix_rank(cov.data) == 60


def test_continuous_covariance_matches_mne_without_bad_segments(tmp_path):
    data = np.hstack(simulate_correlated_noise(100, 5)[0]) + 40
    data[:, 3000:3400] *= 100
    raw = mne.io.RawArray(data, mne.create_info(5, 200.0, "mag"))
    raw.set_annotations(mne.Annotations(14.9, 2.2, "BAD_jump")).save(tmp_path / "room_raw.fif")
    expected = mne.compute_raw_covariance(raw).data
    actual = continuous_covariance(mne.io.read_raw_fif(tmp_path / "room_raw.fif")).data
    np.testing.assert_allclose(actual, expected, atol=0.01 * expected.max())
