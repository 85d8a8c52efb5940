import mne
import numpy as np
import pytest

import sourceimg
from sourceimg._utils.warnings import DataWarning, NoiseWarning
from sourceimg.inverse.problem import make_problem

WINDOW = {"tmin": 0.08, "tmax": 0.11}
# mne.fit_dipole on each half of the helmet, in MNI millimetres.
N100 = np.array([[-58, -36, 0], [63, -20, 1]])


@pytest.fixture(scope="module")
def auditory(real_data):
    """The N100 average, a forward solution, a separate covariance, and MNI coordinates."""
    directory, subjects_dir = real_data("mne_sample/MEG/sample"), real_data("mne_sample/subjects")
    raw = mne.io.read_raw_fif(directory / "test_raw.fif", preload=True)
    raw.info["bads"] = ["MEG 2443", "EEG 053"]
    events = mne.find_events(raw)
    evoked = mne.Epochs(raw.filter(None, 40), events, [1, 2], tmax=0.2, proj=False).average()
    anatomy = {"subject": "sample", "subjects_dir": subjects_dir}
    trans = directory / "sample_audvis_trunc-trans.fif"
    forward = sourceimg.bem_forward(evoked.info, **anatomy, trans=trans, ico=2, n_locations=1000)
    mni = sourceimg.Anatomy.of(forward, **anatomy).to_mni(forward["source_rr"])
    return evoked, forward, mne.read_cov(directory / "sample_audvis-cov.fif"), mni


@pytest.mark.parametrize("has_baseline", [True, False])
@pytest.mark.parametrize(
    ("sensors", "name", "noise_factor", "signal_factor"),
    [
        ("meg", "MEG 1332", 10, 1),
        ("meg", "MEG 0221", 20, 1),
        ("meg", "MEG 0242", 0, 0),
        ("meg", "MEG 0242", 0.005, 0),
        ("eeg", "EEG 012", 10, 1),
        ("eeg", "EEG 030", 0, 0),
    ],
)
def test_localize_excludes_faulty_channel(
    auditory, has_baseline, sensors, name, noise_factor, signal_factor
):
    evoked, forward, cov, _ = auditory
    evoked = evoked.copy().pick(sensors).crop(*(() if has_baseline else WINDOW.values()))
    row, variance = evoked.ch_names.index(name), np.diag(cov.data)[cov.ch_names.index(name)]
    noise = np.random.default_rng(0).normal(0, np.sqrt(variance / evoked.nave), len(evoked.times))
    evoked.data[row] = signal_factor * evoked.data[row] + noise_factor * noise
    with pytest.warns(DataWarning, match=name):
        actual = sourceimg.localize(evoked, forward, cov, "dspm", **WINDOW)
    evoked.info["bads"] += [name]
    expected = sourceimg.localize(evoked, forward, cov, "dspm", **WINDOW)
    np.testing.assert_allclose(actual.data, expected.data, rtol=1e-4)


@pytest.mark.parametrize("has_baseline", [True, False])
@pytest.mark.parametrize("nave", [1, 600])
def test_localize_finds_n100_with_wrong_nave(auditory, has_baseline, nave):
    evoked, forward, cov, mni = auditory
    evoked = evoked.copy().pick("meg").crop(*(() if has_baseline else WINDOW.values()))
    evoked.nave = nave
    # The average has 15 trials.
    with pytest.warns(NoiseWarning, match=rf"as if nave were (1\d|[7-9])[.\d]* and not {nave}\."):
        estimate = sourceimg.localize(evoked, forward, cov, "sloreta", **WINDOW)
    power = np.sum(estimate.data**2, axis=1)
    for expected in N100:
        peak = np.argmax(power * (mni[:, 0] * expected[0] > 0))
        assert np.linalg.norm(mni[peak] - expected) < 25


@pytest.mark.parametrize("sensors", ["meg", "eeg"])
@pytest.mark.parametrize("interval", [(None, None), (0.08, 0.11), (0.093, 0.093)])
def test_make_problem_leaves_clean_average_unchanged(auditory, sensors, interval):
    evoked, forward, cov, _ = auditory
    evoked = evoked.copy().pick(sensors, exclude="bads").crop(*interval)
    problem = make_problem(evoked, forward, cov, tmin=None, tmax=None, loose=1, rank=None)
    assert (problem.evoked.ch_names, problem.noise_level) == (evoked.ch_names, 1)


@pytest.mark.parametrize("noise_factor", [0, 1])
@pytest.mark.parametrize("n_times", [1, 30])
def test_make_problem_leaves_strong_focal_sources_unchanged(auditory, noise_factor, n_times):
    evoked, forward, _, _ = auditory
    info = evoked.copy().pick(["grad", "eeg"], exclude="bads").info
    cov, rng = mne.make_ad_hoc_cov(info), np.random.default_rng(0)
    # The sources are off the grid, in another head model, and the most focal of their kind.
    other = sourceimg.sphere_forward(info, spacing=0.017)
    fields = other["sol"]["data"][mne.pick_channels(other.ch_names, info.ch_names)]
    relative = np.abs(fields) / np.sqrt(cov.data)[:, None]
    for column in np.argsort(relative.max(axis=0) / np.linalg.norm(relative, axis=0))[-3:]:
        signal = 100 * fields[:, [column]] / relative[:, column].max() * np.ones(n_times)
        noise = np.sqrt(cov.data)[:, None] * rng.standard_normal(signal.shape)
        simulated = mne.EvokedArray(signal + noise_factor * noise, info)
        problem = make_problem(simulated, forward, cov, tmin=None, tmax=None, loose=1, rank=None)
        assert (problem.evoked.ch_names, problem.noise_level) == (info.ch_names, 1)
