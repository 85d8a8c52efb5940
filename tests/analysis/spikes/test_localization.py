"""Spikes from two simulated foci, added to real EEG."""

from pathlib import Path

import h5py
import mne
import numpy as np
import pytest

import sourceimg
from sourceimg import localize_spikes
from sourceimg.viz.figures.spikes import make_spikes_scene
from sourceimg.viz.scene.head import HeadGeometry

N_SPIKES = 16
FOCI = np.array([[0.056, -0.023, 0.013], [-0.024, 0.044, 0.037]])
MOMENTS = 700e-9 * np.array([[0.8, 0.0, 0.6], [-0.36, 0.48, 0.8]])


@pytest.fixture(scope="module")
def background(real_data):
    raw = mne.io.read_raw_eeglab(real_data("formats/eeglab/test_raw.set"), verbose="error")
    montage = mne.channels.read_custom_montage(real_data("formats/eeglab/test_chans.locs"))
    raw.rename_channels(dict(zip(raw.ch_names, montage.ch_names, strict=True)))
    raw.set_montage(montage).drop_channels(["EOG1", "EOG2"]).set_annotations(None)
    return raw.load_data().filter(1, 40).crop(100, 220).resample(256)


@pytest.fixture(scope="module")
def forward(background):
    sphere = mne.make_sphere_model((0, 0, 0), 0.095)
    src = mne.setup_volume_source_space(pos=12.0, sphere=sphere, exclude=10.0)
    return mne.make_forward_solution(background.info, None, src, sphere)


@pytest.fixture(scope="module")
def fields(background):
    """From a head with three shells in place of four, another skull, and another centre."""
    shells = {"relative_radii": (0.87, 0.92, 1), "sigmas": (0.33, 0.008, 0.33)}
    sphere = mne.make_sphere_model((0, 0, 0.002), 0.095, **shells)
    src = mne.setup_volume_source_space(pos={"rr": FOCI, "nn": MOMENTS / 700e-9})
    gain = mne.make_forward_solution(background.info, None, src, sphere)["sol"]["data"]
    return np.einsum("cld,ld->lc", gain.reshape(-1, 2, 3), MOMENTS)


def compute_spike_waveform(times):
    return np.exp(-0.5 * (times / 0.016) ** 2) - 0.35 * np.exp(-0.5 * ((times - 0.15) / 0.06) ** 2)


def add_spikes(background, signal):
    """Return the recording, the true peak times, and event samples up to 20 ms off."""
    rng, raw = np.random.default_rng(1), background.copy()
    peaks = 3 + 7 * np.arange(N_SPIKES) + rng.uniform(0, 2, N_SPIKES)
    added = sum(rng.uniform(0.8, 1.2) * signal(k, raw.times - peak) for k, peak in enumerate(peaks))
    raw.apply_function(lambda data: data + added, channel_wise=False)
    event_samples = raw.time_as_index(peaks + rng.uniform(-0.02, 0.02, N_SPIKES), use_rounding=True)
    return raw, peaks, event_samples + raw.first_samp


@pytest.fixture(scope="module")
def two_foci(background, fields):
    return add_spikes(
        background, lambda k, times: np.outer(fields[k % 2], compute_spike_waveform(times))
    )


@pytest.fixture(scope="module")
def scanned(two_foci, forward):
    return localize_spikes(two_foci[0], two_foci[2], forward, method="dipole-scan")


@pytest.mark.parametrize("method", ["hbm", "dipole-scan"])
def test_localize_spikes_separates_and_localizes_two_foci(two_foci, forward, method, tmp_path):
    raw, peaks, event_samples = two_foci
    before = raw.get_data()
    result = localize_spikes(raw, event_samples, forward, method=method, rng=0)
    rows, focus = result.table(), np.arange(N_SPIKES) % 2

    np.testing.assert_array_equal(raw.get_data(), before)
    assert np.median(np.abs([row["peak_s"] for row in rows] - peaks)) < 0.005
    assert all(-0.04 < row["flank_start_ms"] / 1e3 <= row["flank_end_ms"] / 1e3 < 0 for row in rows)
    positions = np.array([[row[f"{axis}_mm"] for axis in "xyz"] for row in rows], float)
    assert np.median(np.linalg.norm(positions - 1e3 * FOCI[focus], axis=1)) < 15
    assert sorted(tuple(set(focus[group.members])) for group in result.clusters) == [(0,), (1,)]
    for cluster in result.clusters:
        focus_index = focus[cluster.members[0]]
        assert cluster.evoked.nave == len(cluster.members) >= 7
        assert np.linalg.norm(cluster.source.pos - FOCI[focus_index]) < 0.012
        direction = cluster.source.moment / np.linalg.norm(cluster.source.moment)
        assert direction @ MOMENTS[focus_index] / 700e-9 > 0.95
    assert_round_trip(result, tmp_path / "spikes.h5")


def assert_round_trip(result, path):
    result.save(path)
    actual = sourceimg.read_spikes(path)
    assert (actual.table(), actual.cluster_table()) == (result.table(), result.cluster_table())
    assert actual.propagation_table() == result.propagation_table()
    assert actual.noise.summary == result.noise.summary
    np.testing.assert_array_equal(actual.noise.noise_cov.data, result.noise.noise_cov.data)
    np.testing.assert_array_equal(actual.count_by_location().data, result.count_by_location().data)
    for cluster, expected in zip(actual.clusters, result.clusters, strict=True):
        np.testing.assert_array_equal(cluster.evoked.data, expected.evoked.data)
        np.testing.assert_allclose(cluster.evoked.times, expected.evoked.times, atol=1e-9)
        assert cluster.evoked.comment == expected.evoked.comment
        assert (cluster.posterior and cluster.posterior.table()) == (
            expected.posterior and expected.posterior.table()
        )


def test_read_spikes_rejects_newer_and_damaged_files(scanned, tmp_path):
    scanned.save(path := tmp_path / "spikes.h5")
    with pytest.raises(FileExistsError, match="overwrite=True"):
        scanned.save(path)
    with h5py.File(path, "r+") as file:
        file.attrs["format_version"] += 1
    with pytest.raises(ValueError, match="newer format"):
        sourceimg.read_spikes(path)
    path.write_bytes(path.read_bytes()[:5000])
    with pytest.raises(ValueError, match="damaged"):
        sourceimg.read_spikes(path)


def test_localize_spikes_aligns_average_on_peak(scanned, fields):
    for cluster in scanned.clusters:
        field = fields[cluster.members[0] % 2]
        field = field - field.mean()
        time_course = field @ cluster.evoked.data / (field @ field)
        assert np.corrcoef(time_course, compute_spike_waveform(cluster.evoked.times))[0, 1] > 0.95
        assert abs(cluster.evoked.times[time_course.argmax()]) < 0.005


def test_localize_spikes_finds_origin_of_propagating_spike(background, fields, forward):
    def compute_propagating_spike(_, times):
        later = 2.4 * np.exp(-0.5 * (times / 0.005) ** 2)
        return np.outer(fields[0], 2 * compute_spike_waveform(times + 0.008)) + np.outer(
            fields[1], later
        )

    raw, _, event_samples = add_spikes(background, compute_propagating_spike)
    result = localize_spikes(raw, event_samples, forward, method="dipole-scan")
    (cluster,) = result.clusters
    at_peak = sourceimg.scan_dipoles(
        cluster.evoked, forward, result.noise.noise_cov, tmin=0, tmax=0
    )
    assert np.linalg.norm(cluster.source.pos - FOCI[0]) < 0.012
    assert np.linalg.norm(at_peak.pos[0] - FOCI[0]) > 0.02


def test_propagation_table_orders_two_sources(background, fields, forward, tmp_path):
    def compute_propagating_spike(index, times):
        return (index < 3) * fields.T * [2, 3] @ compute_spike_waveform(times + np.c_[[0.02, 0]])

    raw, _, event_samples = add_spikes(background, compute_propagating_spike)
    result = localize_spikes(raw, event_samples[:3], forward, rng=0)
    (cluster,), (first, second) = result.clusters, result.propagation_table()
    np.testing.assert_allclose([s.pos for s in cluster.propagation.sources], FOCI, atol=0.015)
    assert 10 < second["delay_low_ms"] < 20 < second["delay_high_ms"] < 30
    assert min(first["probability_first"], second["probability_after_previous"]) > 0.95
    assert_round_trip(result, tmp_path / "spikes.h5")
    html = sourceimg.viz.make_spike_report(result, forward).save(tmp_path / "a.html", False)
    text = Path(html).read_text(encoding="utf-8")
    assert f"after {second['delay_ms']:.0f} ms" in text
    assert "P(first)" in text


def test_localize_spikes_excludes_spikes_from_noise(background, two_foci, forward, scanned):
    spike_free = localize_spikes(background, two_foci[2], forward, method="dipole-scan")
    expected = spike_free.noise.noise_cov.data
    np.testing.assert_allclose(scanned.noise.noise_cov.data, expected, atol=1e-6 * expected.max())
    assert spike_free.clusters == ()
    assert sum(spike.source is not None for spike in spike_free.spikes) <= 3


def test_localize_spikes_separates_opposite_polarities(background, fields, forward):
    raw, _, event_samples = add_spikes(
        background, lambda k, times: (-1) ** k * np.outer(fields[0], compute_spike_waveform(times))
    )
    result = localize_spikes(raw, event_samples, forward, method="dipole-scan")
    assert sorted(tuple(set(group.members % 2)) for group in result.clusters) == [(0,), (1,)]


def test_table_gives_reason_for_each_unused_event(two_foci, forward, tmp_path):
    raw, peaks, event_samples = two_foci
    raw = raw.copy()
    raw.annotations.append(raw.first_time + peaks[2] - 0.1, 0.2, "BAD_movement")
    raw.annotations.append(raw.first_time + peaks[4] - 0.1, 0, "boundary")
    event_samples = np.concatenate([[raw.first_samp + 3, event_samples[0]], event_samples])
    result = localize_spikes(raw, event_samples, forward, method="dipole-scan")
    assert_round_trip(result, tmp_path / "spikes.h5")
    rows = result.table()
    notes = {row["spike"]: row["note"] for row in rows if row["x_mm"] is None}
    unusable = "at an edge or in a bad segment"
    assert [row["sample"] for row in rows] == event_samples.tolist()
    assert notes == {1: unusable, 3: "duplicate of spike 2", 5: unusable, 7: unusable}


def test_localize_spikes_accepts_annotations_and_runs_on_disk(two_foci, forward, scanned, tmp_path):
    raw, _, event_samples = two_foci
    raw = raw.copy()
    raw.annotations.append(event_samples / raw.info["sfreq"], 0, "spike")
    raw.copy().crop(0, 57).save(tmp_path / "a_raw.fif")
    raw.copy().crop(57, None).save(tmp_path / "b_raw.fif")
    runs = [mne.io.read_raw_fif(tmp_path / f"{name}_raw.fif") for name in "ab"]
    result = localize_spikes(runs, "spike", forward, method="dipole-scan")
    assert [spike.run for spike in result.spikes] == [1] * 8 + [2] * 8
    np.testing.assert_allclose(
        [spike.event_time + 57 * (spike.run - 1) for spike in result.spikes],
        [spike.event_time for spike in scanned.spikes],
    )
    assert sorted(tuple(set(group.members % 2)) for group in result.clusters) == [(0,), (1,)]


def test_plot_positions_match_table(scanned):
    scene = make_spikes_scene(
        scanned.spikes, scanned.clusters, HeadGeometry.from_space(scanned._space)
    )
    titles = [ax.get_title() for ax in scanned.plot().axes]
    for number, markers in enumerate(scene.panels[0].shapes[:2], 1):
        rows = [row for row in scanned.table() if row["cluster"] == number]
        expected = [[row[f"{axis}_mm"] for axis in "xyz"] for row in rows]
        np.testing.assert_allclose(markers.positions, expected, atol=1e-3)
        assert f"Cluster {number}: {len(rows)} spikes" in titles
    assert (scanned.plot(size=(5, 4), dpi=50).bbox.size == [250, 200]).all()
    assert len({color for _, color in scene.legend}) >= 2
    assert scanned.count_by_location().data.sum() == N_SPIKES


def test_localize_spikes_rejects_invalid_input(two_foci, forward):
    raw, peaks, event_samples = two_foci
    projected = raw.copy().add_proj(mne.compute_proj_raw(raw, stop=5, n_eeg=1))
    cases = {
        "projectors that run 1 lacks": ([raw, projected], [event_samples, event_samples], {}),
        "no annotation 'spike'": (raw, "spike", {}),
        "convert seconds with": (raw, peaks, {}),
        "include raw.first_samp": (raw, event_samples - raw.first_samp, {}),
        "5000 events, got 0": (raw, [], {}),
        "one entry for each": ([raw, raw], event_samples, {}),
        "noise covariance requires": (raw, np.arange(raw.first_samp, raw.last_samp, 200), {}),
        "search must be .* got 40": (raw, event_samples, {"search": 40}),
        "cluster_distance must be .* got 30": (raw, event_samples, {"cluster_distance": 30}),
        "method must be .* got 'mne'": (raw, event_samples, {"method": "mne"}),
    }
    for message, (recording, events, options) in cases.items():
        with pytest.raises(ValueError, match=message):
            localize_spikes(recording, events, forward, **options)


def test_localize_spikes_rejects_meg_runs_only_after_head_movement(real_data):
    raw = mne.io.read_raw(real_data("mne_sample/MEG/sample/test_raw.fif")).pick("mag")
    sphere = mne.make_sphere_model((0, 0, 0.04), None)
    src = mne.setup_volume_source_space(pos=30.0, sphere=(0, 0, 0.04, 0.07), exclude=20.0)
    forward = mne.make_forward_solution(raw.info, None, src, sphere)

    def localize_rotated_runs(angle):
        other = raw.copy()
        device = other.info["dev_head_t"]
        device["trans"] = mne.transforms.rotation(z=angle) @ device["trans"]
        event_samples = [[raw.first_samp + 1000]] * 2
        return localize_spikes([raw, other], event_samples, forward, method="dipole-scan")

    assert len(localize_rotated_runs(0.005).spikes) == 2
    with pytest.raises(ValueError, match="different head positions"):
        localize_rotated_runs(0.05)
