"""What the joint model infers besides the sources: noise scale, channels, distributed activity."""

import mne
import numpy as np
import pytest

import sourceimg

WINDOW = {"tmin": 0.08, "tmax": 0.12}
POSITION, MOMENT = np.array([[-0.047, 0.003, 0.071]]), [(0, 60e-9, 0)]


def fit_window(evoked, head):
    return sourceimg.fit_hbm(evoked, head.forward("volume"), head.cov, rng=0, **WINDOW)


def assert_only_source(posterior):
    actual = [source.pos for source in posterior.sources if source.probability > 0.5]
    np.testing.assert_allclose(actual, POSITION, atol=0.006)


@pytest.fixture
def evoked(head):
    field = head.fields(POSITION, MOMENT)
    return head.evoked(lambda times: field * head.bump(times))


def test_fit_hbm_discounts_swapped_electrodes(head, evoked):
    evoked.pick("eeg")
    order = np.argsort(evoked.data[:, 60])[[3, -4]]
    evoked.data[order] = evoked.data[order[::-1]]
    posterior = fit_window(evoked, head)
    assert_only_source(posterior)
    assert set(posterior.discounted_channels) == {evoked.ch_names[index] for index in order}


@pytest.mark.parametrize("tmin", [None, WINDOW["tmin"]], ids=["baseline", "no baseline"])
def test_fit_hbm_discounts_noisy_channel(head, evoked, tmin):
    index = np.argmax(evoked.data[:, 60] / head.std)
    evoked.data[index] += 20 * head.std[index] * np.random.default_rng(1).standard_normal(101)
    posterior = fit_window(evoked.crop(tmin), head)
    assert_only_source(posterior)
    assert posterior.discounted_channels == (evoked.ch_names[index],)
    assert any(evoked.ch_names[index] in str(warning) for warning in posterior.warnings)


@pytest.mark.parametrize("tmin", [None, WINDOW["tmin"]], ids=["baseline", "no baseline"])
def test_fit_hbm_infers_scale_of_wrong_nave(head, evoked, tmin):
    evoked.nave = 0.01
    posterior = fit_window(evoked.crop(tmin), head)
    assert_only_source(posterior)
    assert 0.007 < posterior.noise_level[0] < 0.016
    assert not posterior.is_distributed
    assert not posterior.discounted_channels


def test_fit_hbm_reports_distributed_activity(head, tmp_path):
    forward = head.forward("volume")
    gain = forward["sol"]["data"]
    field = gain @ (2e-8 * np.random.default_rng(0).standard_normal((gain.shape[1], 1)))
    trials = [head.evoked(lambda times: field * head.bump(times), seed).data for seed in range(8)]
    posterior = fit_window(mne.EpochsArray(trials, head.info, tmin=-0.2), head)
    assert posterior.is_distributed
    assert not [source for source in posterior.sources if source.probability > 0.9]
    posterior.save(tmp_path / "posterior.h5")
    currents = sourceimg.read_posterior(tmp_path / "posterior.h5").distributed("vector")
    actual, expected = (gain @ currents.data[..., 4].ravel())[:-64], field[:-64, 0]
    error = np.linalg.norm((actual - expected) / head.std[:-64])
    assert error < 0.3 * np.linalg.norm(expected / head.std[:-64])


def test_fit_hbm_finds_only_noise_with_more_samples_than_channels(head):
    evoked = head.evoked(np.zeros_like).pick("eeg").pick(np.arange(0, 64, 3)).crop(0.005)
    posterior = sourceimg.fit_hbm(evoked, head.forward("volume"), head.cov, window=1, rng=0)
    assert posterior.noise_level == pytest.approx(1, rel=0.3)
    assert not [source for source in posterior.sources if source.probability > 0.5]


def test_make_report_gives_the_model_error(head, evoked, tmp_path):
    posterior = fit_window(evoked, head)
    assert posterior.sources[0].moment.max() == pytest.approx(60e-9, rel=0.05)
    sourceimg.viz.make_report(posterior).save(tmp_path / "report.html", open_browser=False)
    assert "head-model error is" in (tmp_path / "report.html").read_text()
