import mne
import numpy as np
import pytest
from mne.minimum_norm import apply_inverse, make_inverse_operator

import sourceimg

# mne.fit_dipole on each half of the helmet, in MNI millimetres.
N100 = np.array([[-58, -36, 0], [63, -20, 1]])


@pytest.fixture(scope="module")
def auditory(real_data):
    recording, subjects_dir = real_data("mne_sample/MEG/sample"), real_data("mne_sample/subjects")
    raw = mne.io.read_raw_fif(recording / "test_raw.fif", preload=True)
    raw.info["bads"] = ["MEG 2443", "EEG 053"]
    events = mne.find_events(raw)
    raw.filter(None, 40).set_eeg_reference(projection=True)
    epochs = mne.Epochs(raw, events, [1, 2], picks=["meg", "eeg"], preload=True)
    trans = recording / "sample_audvis_trunc-trans.fif"
    sources = subjects_dir / "sample/bem/sample-white_mc-src.fif"
    # tests/head/test_forward.py compares this with MNE's forward solution, which is far slower.
    forward = sourceimg.bem_forward(
        epochs.info, "sample", subjects_dir, trans=trans, ico=3, sources=sources
    )
    covariances = {
        "baseline": mne.compute_covariance(epochs, tmax=0, method="shrunk", verbose="error"),
        "file": mne.read_cov(recording / "sample_audvis-cov.fif"),
    }
    return epochs, forward, covariances, subjects_dir


@pytest.mark.parametrize("input_type", ["epochs", "average"])
@pytest.mark.parametrize("covariance", ["baseline", "file"])
@pytest.mark.parametrize("sensors", [["meg"], ["meg", "eeg"]])
def test_fit_hbm_localizes_n100_to_both_auditory_cortices(
    auditory, sensors, covariance, input_type
):
    epochs, forward, covariances, subjects_dir = auditory
    data = epochs.copy().pick(sensors)
    data = data if input_type == "epochs" else data.average()
    posterior = sourceimg.fit_hbm(
        data, forward, covariances[covariance], tmin=0.08, tmax=0.11, rng=0
    )
    rows = sorted(posterior.table("sample", subjects_dir)[:2], key=lambda row: row["mni_x_mm"])
    actual = np.array([[row[f"mni_{axis}_mm"] for axis in "xyz"] for row in rows])
    assert np.linalg.norm(actual - N100, axis=1).max() < 15
    assert min(row["probability"] for row in rows) > 0.9
    assert sum(source.probability > 0.5 for source in posterior.sources) <= 5


def test_fit_hbm_finds_the_n100_sources_in_the_whole_epoch(auditory):
    epochs, forward, covariances, _ = auditory
    inputs = epochs.average().pick("meg"), forward, covariances["file"]
    brief, whole = (
        sourceimg.fit_hbm(*inputs, tmin=tmin, tmax=tmax, rng=0)
        for tmin, tmax in ((0.08, 0.11), (0, 0.4))
    )
    assert len(whole.windows) == 1
    pairs = (sorted(item.sources[:2], key=lambda source: source.pos[0]) for item in (whole, brief))
    for actual, expected in zip(*pairs, strict=True):
        assert actual.probability > 0.9
        assert np.linalg.norm(actual.pos - expected.pos) < 0.01
        # The right response has two peaks of similar height here, so its median is not stable.
        lower, upper = actual.waveform.peak_latency.interval()
        assert 0.06 < lower < expected.waveform.peak_latency.median < upper < 0.11


@pytest.fixture(scope="module")
def coarse_forward(auditory):
    """Every eighth location of the forward solution, since MNE's eLORETA is slow."""
    vertices = [part["vertno"][::8] for part in auditory[1]["src"]]
    stc = mne.SourceEstimate(np.zeros((sum(map(len, vertices)), 1)), vertices, 0, 1)
    return mne.forward.restrict_forward_to_stc(auditory[1], stc)


@pytest.mark.parametrize(("sensors", "loose"), [("meg", 0), ("meg", 0.2), ("eeg", 0), ("eeg", 1)])
def test_localize_equals_apply_inverse_on_real_data(auditory, coarse_forward, sensors, loose):
    (epochs, _, covariances, _), forward = auditory, coarse_forward
    evoked, cov = epochs.average().pick(sensors).crop(0.08, 0.11), covariances["file"]
    operator = make_inverse_operator(
        evoked.info, forward, cov, loose=loose, depth=None, verbose="error"
    )
    for method in ("dSPM", "eLORETA"):
        expected = apply_inverse(evoked, operator, 1 / 9, method).data
        actual = sourceimg.localize(evoked, forward, cov, method, loose=loose, lambda2=1 / 9).data
        np.testing.assert_allclose(actual, expected, atol=1e-4 * np.abs(expected).max())


def test_region_on_template_is_near_subject_dipoles(auditory):
    """Both are in the head frame, since the template's MNI coordinates have a further error."""
    epochs, subject_forward, _, subjects_dir = auditory
    anatomy = sourceimg.Anatomy.of(subject_forward, "sample", subjects_dir)
    forward = sourceimg.template_forward(epochs.info, spacing=0.007)
    posterior = sourceimg.fit_hbm(epochs, forward, tmin=0.08, tmax=0.11, rng=0)
    regions = np.vstack([anatomy.to_mni(source.region(0.9)) for source in posterior.sources[:2]])
    assert np.linalg.norm(regions[:, None] - N100, axis=2).min(axis=0).max() < 7  # the spacing


@pytest.fixture(scope="module")
def somatosensory(real_data):
    """The average, its plus-minus average, a forward model and the latter's covariance."""
    path = real_data("ctf_somatosensory/somMDYO-18av.ds")
    raw = mne.io.read_raw_ctf(path, preload=True, verbose="error")
    average, noise = (
        mne.EvokedArray(half, raw.info, tmin=-0.0496, baseline=(None, 0))
        for half in np.split(raw.get_data(), 2, axis=1)
    )
    cov = mne.compute_raw_covariance(
        mne.io.RawArray(noise.data, raw.info), method="diagonal_fixed", verbose="error"
    )
    sphere = mne.make_sphere_model((0, 0, 0.04), None)
    src = mne.setup_volume_source_space(pos=7.0, sphere=(0, 0, 0.04, 0.09))
    return average, mne.make_forward_solution(raw.info, None, src, sphere), cov


@pytest.mark.parametrize("diagonal", [False, True])
def test_fit_hbm_and_scan_dipoles_localize_hand_area(somatosensory, diagonal):
    average, forward, cov = somatosensory
    inputs, at = (
        (average, forward, cov.copy().as_diag() if diagonal else cov),
        {"tmin": 0.043, "tmax": 0.043},
    )
    for position in (
        sourceimg.scan_dipoles(*inputs, **at).pos[0],
        sourceimg.fit_hbm(*inputs, rng=0, **at).sources[0].pos,
    ):
        assert np.linalg.norm(position - [-0.056, 0.006, 0.096]) < 0.015


def test_scan_dipoles_rejects_mismatched_compensation_grade(somatosensory):
    average, forward, cov = somatosensory
    raw = mne.io.RawArray(average.data, average.info).apply_gradient_compensation(0)
    with pytest.raises(ValueError, match="grade 0 and the forward model grade 3"):
        sourceimg.scan_dipoles(mne.EvokedArray(raw.get_data(), raw.info), forward, cov)
