import mne
import numpy as np
import pytest

from sourceimg import sensors

SAMPLE = "mne_sample/MEG/sample/"


def test_heartbeat_projectors_resemble_those_of_the_full_recording(real_data):
    sample = mne.io.read_raw(real_data(SAMPLE + "test_raw.fif"))
    actual = {p["desc"]: p["data"] for p in sensors.heartbeat_projectors(sample)}["heartbeat-mag-1"]
    saved = mne.read_proj(real_data(SAMPLE + "sample_audvis_ecg-proj.fif"))
    expected = [p["data"] for p in saved if p["data"]["col_names"] == actual["col_names"]]
    span = np.linalg.qr(np.vstack([item["data"] for item in expected]).T)[0]
    assert np.linalg.norm(actual["data"] @ span) > 0.9


def test_blink_projectors_remove_held_out_real_blinks(real_data):
    raw = sensors.open_recording(real_data("formats/eeglab/test_raw.set")).load_data()
    montage = sensors.read_positions(real_data("formats/eeglab/test_chans.locs"))
    sensors.set_up_channels(raw, montage=montage, match="order")
    projectors = sensors.blink_projectors(raw.copy().crop(0, 150))
    samples = sensors.find_blinks(raw.crop(150))
    blinks = mne.Epochs(raw, np.c_[samples, 0 * samples, 0 * samples + 1], 1, -0.3, 0.3)
    before = sensors.set_reference(blinks.average())
    after = sensors.apply_projectors(before.copy(), projectors)
    assert np.abs(before.data).max() > 100e-6
    assert np.abs(after.data).max() < 0.25 * np.abs(before.data).max()


def test_blink_projectors_are_empty_without_blinks():
    data = 1e-5 * np.random.default_rng(0).standard_normal((3, 3000))
    raw = mne.io.RawArray(data, mne.create_info(3, 100.0, ["eeg", "eeg", "eog"]))
    with pytest.warns(RuntimeWarning, match="Fewer than 3 blinks"):
        assert sensors.blink_projectors(raw) == []


@pytest.mark.parametrize("whitened", [False, True])
def test_ica_projectors_remove_the_excluded_components(whitened):
    rng = np.random.default_rng(0)
    info = mne.create_info(7, 100.0, ["mag"] * 3 + ["eeg"] * 4)
    units = np.repeat([1e-12, 1e-5], [3, 4])[:, None]
    raw = mne.io.RawArray(units * rng.standard_normal((7, 7)) @ rng.laplace(size=(7, 2000)), info)
    cov = mne.make_ad_hoc_cov(info) if whitened else None
    ica = mne.preprocessing.ICA(noise_cov=cov, method="infomax", max_iter=20, rng=0)
    ica.fit(raw, picks=range(6), verbose="error").exclude = [1]
    projectors = sensors.ica_projectors(ica, raw.info)
    assert raw.info["bads"] == ["6"]
    cleaned = ica.apply(raw.copy(), verbose="error")
    actual, expected = (
        sensors.apply_projectors(item, projectors).get_data() for item in (raw, cleaned)
    )
    removed = (actual - expected) / units
    assert np.ptp(removed, axis=1).max() < 1e-8 < (actual / units).std(axis=1).min()


def test_blink_projectors_ignore_blinks_annotated_as_bad():
    data = 1e-5 * np.random.default_rng(0).standard_normal((3, 3000))
    raw = mne.io.RawArray(data, mne.create_info(3, 100.0, ["eeg", "eeg", "eog"]))
    for start in range(200, 2800, 400):
        raw[:, start : start + 30] = 3e-4 * np.outer([0, 0.5, 1], np.hanning(30))
        raw.annotations.append(start / 100, 0.3, "BAD_blink")
    with pytest.warns(RuntimeWarning, match="Fewer than 3 blinks"):
        assert sensors.blink_projectors(raw) == []


@pytest.mark.parametrize("sensors_used", ["mag", "grad"])
def test_find_heartbeats_matches_mne_on_real_meg(real_data, sensors_used):
    raw = mne.io.read_raw(real_data(SAMPLE + "test_raw.fif")).pick(sensors_used)
    actual, expected = sensors.find_heartbeats(raw), mne.preprocessing.find_ecg_events(raw)[0][:, 0]
    assert len(expected) <= len(actual) <= len(expected) + 1
    assert np.abs(actual - expected[:, None]).min(axis=1).max() < 0.06 * raw.info["sfreq"]


@pytest.mark.parametrize(("sfreq", "sign"), [(128.0, 1), (500.0, -1), (2048.0, 1)])
def test_find_heartbeats_and_find_blinks_are_accurate_to_6_ms(sfreq, sign):
    rng, times = np.random.default_rng(0), np.arange(0, 60, 1 / sfreq)

    def make_pulses(onsets, width):
        return np.exp(-0.5 * ((times - onsets[:, None]) / width) ** 2).sum(axis=0)

    beats, blinks = 0.5 + np.cumsum(rng.uniform(0.5, 1.2, 68)), np.cumsum(rng.uniform(2, 5, 14))
    # With tall T waves, an offset, drift and mains hum.
    ecg = make_pulses(beats, 0.01) + 0.6 * make_pulses(beats + 0.3, 0.05)
    noise = 30 + np.sin(times) + 0.2 * np.sin(100 * np.pi * times)
    noise = noise + 0.02 * rng.standard_normal((2, len(times)))
    data = sign * np.array([[1e-3], [2e-4]]) * (noise + [ecg, make_pulses(blinks, 0.06)])
    raw = mne.io.RawArray(data, mne.create_info(2, sfreq, ["ecg", "eog"]), first_samp=1000)
    for detect, truth in ((sensors.find_heartbeats, beats), (sensors.find_blinks, blinks)):
        np.testing.assert_allclose((detect(raw) - 1000) / sfreq, truth, atol=0.006)


@pytest.mark.parametrize("defect", ["marked noise", "flat", "gap"])
def test_find_heartbeats_ignores_a_long_corrupt_segment(defect):
    rng, samples = np.random.default_rng(0), np.arange(30_000)
    ecg = 5 + np.exp(-0.5 * ((samples % 200 - 100) / 2.5) ** 2) + rng.normal(0, 0.02, len(samples))
    ecg[:18_000] = {"marked noise": rng.normal(0, 20, 18_000), "flat": 5, "gap": np.nan}[defect]
    raw = mne.io.RawArray(1e-3 * ecg[None], mne.create_info(1, 250.0, "ecg"))
    if defect == "marked noise":
        raw.set_annotations(mne.Annotations(0, 72, "BAD"))
    np.testing.assert_allclose(sensors.find_heartbeats(raw), samples[18_100::200], atol=1)


def test_find_heartbeats_detects_all_beats_at_150_per_minute():
    samples = np.arange(10_000)
    ecg = 1e-3 * np.exp(-0.5 * ((samples % 100 - 50) / 2.5) ** 2)
    raw = mne.io.RawArray(ecg[None], mne.create_info(1, 250.0, "ecg"))
    np.testing.assert_allclose(sensors.find_heartbeats(raw), samples[50::100], atol=1)


def test_find_blinks_ignores_nan_and_flat_channels():
    data = np.zeros((1, 3000))
    raw = mne.io.RawArray(data, mne.create_info(1, 100.0, "eog"))
    assert sensors.find_blinks(raw).tolist() == []
    for start in (500, 1500, 2500):
        raw[0, start : start + 31] = 3e-4 * np.hanning(31)
    raw[0, 900:1000] = np.nan
    assert sensors.find_blinks(raw).tolist() == [515, 1515, 2515]
