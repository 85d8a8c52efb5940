import mne
import numpy as np
import pytest

from sourceimg._utils.files.toml import validate_table
from sourceimg._utils.warnings import NoiseWarning
from sourceimg.pipeline.config.noise import NoiseConfig
from sourceimg.pipeline.config.sensors import SensorConfig
from sourceimg.pipeline.config.spikes import SpikesConfig
from sourceimg.pipeline.steps.noise import compute_noise_covariance
from sourceimg.pipeline.steps.report_sections import make_noise_section
from sourceimg.pipeline.steps.sensors import preprocess_recordings


def preprocess_tables(**tables):
    settings = validate_table(SensorConfig, tables, "study.toml")
    return preprocess_recordings(settings), settings


@pytest.fixture(scope="module")
def trials(left_dipole):
    """Their noise is white, of 2 µV."""
    return preprocess_tables(recording={"file": left_dipole.epo}, filter={"lowpass": 0})


def test_compute_noise_covariance_returns_the_single_trial_covariance(trials):
    result = compute_noise_covariance(NoiseConfig(model="IID"), *trials)
    np.testing.assert_allclose(result.covariance.data, 4e-12, rtol=0.08)
    section = make_noise_section(result.metadata)
    assert section.rows[1][:2] == ["EEG", "31"]
    assert "trials' baselines" in section.methods
    assert "passed" in section.text


def test_compute_noise_covariance_applies_on_failure(trials, tmp_path):
    path = tmp_path / "small-cov.fif"
    mne.make_ad_hoc_cov(trials[0].info, std={"eeg": 0.5e-6}).save(path)
    corrected = compute_noise_covariance(NoiseConfig(covariance=path), *trials)
    np.testing.assert_allclose(corrected.covariance.data, 4e-12, rtol=0.08)
    assert "corrected" in corrected.metadata.methods
    with pytest.raises(ValueError, match="whitening check failed"):
        compute_noise_covariance(NoiseConfig(covariance=path, on_failure="stop"), *trials)
    with pytest.warns(NoiseWarning, match="used unchanged"):
        unchanged = compute_noise_covariance(
            NoiseConfig(covariance=path, on_failure="keep"), *trials
        )
    np.testing.assert_allclose(unchanged.covariance.data, 0.25e-12)


def test_compute_noise_covariance_uses_the_plus_minus_average(real_data):
    sensors = preprocess_tables(recording={"file": real_data("ctf_somatosensory/somMDYO-18av.ds")})
    metadata = compute_noise_covariance(NoiseConfig(), *sensors).metadata
    assert "plus-minus" in metadata.methods
    assert metadata.samples == 313 + 62


def test_compute_noise_covariance_uses_the_empty_room(real_data):
    path = real_data("mne_sample/MEG/sample/test_raw.fif")
    recording = {"file": path, "empty_room": path, "sensors": "mag"}
    metadata = compute_noise_covariance(
        NoiseConfig(), *preprocess_tables(recording=recording, conditions={"tones": [1, 2]})
    ).metadata
    assert "from an empty-room recording and" in metadata.methods
    assert metadata.samples == mne.io.read_raw_fif(path).n_times


@pytest.mark.parametrize(
    ("table", "content", "message"),
    [
        (NoiseConfig, {"model": "shrunken"}, "did you mean 'shrunk'"),
        (NoiseConfig, {"tmin": 0.1}, "is empty"),
        (
            NoiseConfig,
            {"covariance": "a-cov.fif", "model": "iid"},
            "cannot be used with covariance",
        ),
        (SpikesConfig, {}, "events: This key is required"),
        (
            SpikesConfig,
            {"events": "spike", "cluster_distance": 30},
            "must be .* m, got 30",
        ),
    ],
)
def test_validate_table_names_invalid_noise_and_spike_keys(table, content, message):
    with pytest.raises(ValueError, match=message):
        validate_table(table, content, "study.toml")
