import pickle
from functools import cache
from itertools import product

import matplotlib
import mne
import numpy as np
import pytest
from mne.minimum_norm import apply_inverse, make_inverse_operator, prepare_inverse_operator

import sourceimg
from sourceimg.inverse.methods import hbm
from sourceimg.inverse.registry import METHODS

CLASSES = {
    "surface": (mne.SourceEstimate, mne.VectorSourceEstimate),
    "volume": (mne.VolSourceEstimate, mne.VolVectorSourceEstimate),
    "discrete": (mne.VolSourceEstimate, mne.VolVectorSourceEstimate),
    "mixed": (mne.MixedSourceEstimate, mne.MixedVectorSourceEstimate),
}
SENSORS = [["eeg"], ["meg"], ["meg", "eeg"]]


def simulate_single_source(head, kind):
    """Return a left-hemisphere location, and the data of a strong source along its normal."""
    forward = mne.convert_forward_solution(head.forward(kind), surf_ori=True)
    index = np.linalg.norm(forward["source_rr"] - [-0.045, 0, 0.07], axis=1).argmin()
    field = forward["sol"]["data"][:, 3 * index + 2]
    field = 60 * field / np.linalg.norm(field / head.std)
    return index, head.evoked(lambda times: np.outer(field, head.bump(times)))


@pytest.fixture(scope="module")
def sample_once():
    """`sample_posterior` with a cache, since the HBM's estimates have the same posterior."""
    sample_posterior, posteriors = hbm.sample_posterior, {}

    def get_posterior(evoked, forward, cov, options, n_jobs):
        key = evoked.data.tobytes(), forward["src"].kind, repr(options)
        if key not in posteriors:
            posteriors[key] = sample_posterior(evoked, forward, cov, options, n_jobs)
        return posteriors[key]

    return get_posterior


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("kind", "loose", "sensors", "tmax"),
    [
        ("surface", 0, ["meg"], 0.1),
        ("surface", "auto", ["eeg"], 0.11),
        ("surface", 1, ["meg", "eeg"], 0.11),
        ("volume", "auto", ["meg", "eeg"], 0.1),
        ("discrete", 0.5, ["eeg"], 0.11),
        ("mixed", "auto", ["meg", "eeg"], 0.11),
    ],
)
def test_localize_supports_every_method_and_source_space(
    head, sample_once, monkeypatch, tmp_path, method, kind, loose, sensors, tmax
):
    monkeypatch.setattr(hbm, "sample_posterior", sample_once)
    forward, (index, evoked) = head.forward(kind), simulate_single_source(head, kind)
    inputs = evoked.pick(sensors), forward, head.cov
    before = pickle.dumps(inputs)
    options = {"tmin": 0.1, "tmax": tmax, "loose": loose, "rng": 0}
    scalar = sourceimg.localize(*inputs, method.upper(), **options)
    vector = sourceimg.localize(*inputs, method, pick_ori="vector", **options)

    assert pickle.dumps(inputs) == before
    assert (type(scalar), type(vector)) == CLASSES[kind]
    for actual, part in zip(scalar.vertices, forward["src"], strict=True):
        np.testing.assert_array_equal(actual, part["vertno"])
    np.testing.assert_allclose(scalar.times, evoked.copy().crop(0.1, tmax).times)
    np.testing.assert_allclose(vector.magnitude().data, np.abs(scalar.data), rtol=1e-6)
    error = forward["source_rr"][np.abs(scalar.data[:, 0]).argmax()] - forward["source_rr"][index]
    # MNE, WMNE and dSPM have a depth bias.
    assert np.linalg.norm(error) < {"mne": 0.04, "wmne": 0.04, "dspm": 0.05}.get(method, 0.013)
    vector.save(tmp_path / "result-stc.h5")
    np.testing.assert_array_equal(
        mne.read_source_estimate(tmp_path / "result-stc.h5").data, vector.data
    )


@pytest.fixture(scope="module")
def prepare_mne(head, two_dipoles):
    """Return a cached function that gives the data, the covariance and MNE's prepared operator."""
    mixing = head.std[:, None] * np.random.default_rng(0).standard_normal((len(head.std), 400))
    cov = mne.Covariance(mixing @ mixing.T / 400, head.info.ch_names, [], [], 400)

    @cache
    def make_operator(sensors, loose):
        evoked = two_dipoles.evoked.copy().set_eeg_reference(projection=True)
        evoked.pick(list(sensors)).nave = 7
        return evoked, make_inverse_operator(
            evoked.info, head.forward("surface"), cov, loose=loose, depth=None, verbose="error"
        )

    @cache
    def prepare_operator(sensors, loose, method):
        evoked, operator = make_operator(sensors, loose)
        return evoked, cov, prepare_inverse_operator(operator, evoked.nave, 0.05, method)

    return prepare_operator


@pytest.mark.parametrize("sensors", SENSORS)
@pytest.mark.parametrize(
    ("method", "loose", "pick_ori"),
    [
        ("MNE", 0, None),
        ("MNE", 0.2, "normal"),
        ("MNE", 0.2, None),
        ("MNE", 1, "vector"),
        ("sLORETA", 0, None),
        *product(["dSPM", "eLORETA"], [0, 0.2, 1], [None]),
        *product(["dSPM", "eLORETA"], [0.2], ["normal", "vector"]),
    ],
)
def test_localize_equals_apply_inverse(head, prepare_mne, sensors, method, loose, pick_ori):
    evoked, cov, operator = prepare_mne(tuple(sensors), loose, method)
    expected = apply_inverse(evoked, operator, 0.05, method, pick_ori, prepared=True).data
    forward = head.forward("surface")
    actual = sourceimg.localize(
        evoked, forward, cov, method, loose=loose, pick_ori=pick_ori, lambda2=0.05
    )
    np.testing.assert_allclose(actual.data, expected, atol=1e-4 * np.abs(expected).max())


@pytest.mark.parametrize(
    ("subject", "loose"), [("anna", 0.2), ("fsaverage", 1), ("imported-mni", 1)]
)
def test_localize_constrains_only_subject_normals_by_default(head, two_dipoles, subject, loose):
    forward = head.forward("surface").copy()
    for part in forward["src"]:
        part["subject_his_id"] = subject
    inputs = two_dipoles.evoked, forward, head.cov, "mne"
    np.testing.assert_array_equal(
        sourceimg.localize(*inputs).data, sourceimg.localize(*inputs, loose=loose).data
    )


@pytest.mark.parametrize("sensors", SENSORS)
@pytest.mark.parametrize(("kind", "loose"), [("volume", 1), ("surface", 0), ("surface", 0.2)])
def test_localize_sloreta_and_dipole_scan_are_exact_without_noise(head, sensors, kind, loose):
    forward = mne.convert_forward_solution(head.forward(kind), surf_ori=True)
    moments = np.random.default_rng(0).standard_normal((forward["nsource"], 3)) * [loose, loose, 1]
    gain = forward["sol"]["data"].reshape(forward["nchan"], -1, 3)
    # Each sample holds one of the sources.
    evoked = mne.EvokedArray(1e-8 * np.einsum("cld,ld->cl", gain, moments), head.info).pick(sensors)
    for method in ("sloreta", "dipole-scan"):
        estimate = sourceimg.localize(evoked, forward, head.cov, method, loose=loose)
        np.testing.assert_array_equal(np.abs(estimate.data).argmax(axis=0), np.arange(len(moments)))
    dipoles = sourceimg.scan_dipoles(evoked, forward, head.cov, loose=loose)
    np.testing.assert_allclose(dipoles.pos, forward["source_rr"])
    np.testing.assert_allclose(dipoles.gof, 100, atol=1e-3)
    if "eeg" in sensors:
        in_head = np.einsum("ld,ldc->lc", 1e-8 * moments, forward["source_nn"].reshape(-1, 3, 3))
        np.testing.assert_allclose(dipoles.amplitude[:, None] * dipoles.ori, in_head, atol=1e-12)


def compute_residual_variance(head, evoked, vectors):
    """Return the whitened residual variance of magnetometers, which have no reference."""
    picks = mne.pick_types(head.info, meg="mag")
    fitted = head.forward("volume")["sol"]["data"][picks] @ vectors.data.reshape(
        -1, len(vectors.times)
    )
    return np.mean(((evoked.data - fitted) / head.std[picks, None]) ** 2)


@pytest.mark.parametrize(
    ("method", "weighting"),
    [("mne", None), ("wmne", "l2"), ("wmne", "l2-reg"), ("wmne", "linf-reg")],
)
def test_localize_satisfies_discrepancy_principle(head, two_dipoles, method, weighting):
    evoked = two_dipoles.evoked.copy().pick("mag").crop(0.08, 0.12)
    vectors = sourceimg.localize(
        evoked, *two_dipoles.inputs[1:], method, weighting=weighting, pick_ori="vector"
    )
    assert compute_residual_variance(head, evoked, vectors) == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize("weighting", ["l2", "l2-reg", "linf-reg"])
def test_localize_wmne_solves_weighted_least_squares(head, two_dipoles, weighting):
    evoked, picks = (
        two_dipoles.evoked.copy().pick("mag").crop(0.1, 0.1),
        mne.pick_types(head.info, meg="mag"),
    )
    forward = head.forward("discrete")
    gain, data = forward["sol"]["data"][picks] / 20e-15, evoked.data[:, 0] / 20e-15
    lengths = np.linalg.norm(gain.reshape(len(gain), -1, 3), axis=2)
    chi = lengths.max(axis=0) if weighting == "linf-reg" else np.linalg.norm(lengths, axis=0)
    beta = 0 if weighting == "l2" else chi.max() * np.sqrt(len(data) / (data @ data))
    weights = np.repeat((chi**2 + beta**2) / chi, 3)
    penalty = np.sqrt(0.1 * np.sum((gain / weights) ** 2) / len(gain)) * np.diag(weights)
    expected = np.linalg.lstsq(np.vstack([gain, penalty]), np.pad(data, (0, len(weights))))[0]
    actual = sourceimg.localize(
        evoked, forward, head.cov, "wmne", weighting=weighting, lambda2=0.1, pick_ori="vector"
    )
    np.testing.assert_allclose(actual.data.ravel(), expected, atol=1e-5 * np.abs(expected).max())


def test_localize_peaks_at_source_below_noise_level(head):
    index, evoked = simulate_single_source(head, "volume")
    evoked.data *= 1e-3
    estimate = sourceimg.localize(
        evoked, head.forward("volume"), head.cov, "sloreta", tmin=0.1, tmax=0.1
    )
    assert estimate.data.argmax() == index


def test_localize_surface_estimate_supports_morph_and_labels(head):
    forward, (index, evoked) = head.forward("surface"), simulate_single_source(head, "surface")
    estimate = sourceimg.localize(evoked, forward, head.cov, tmin=0.09, tmax=0.11, rng=0)
    label = mne.Label(estimate.vertices[0][[index]], hemi="lh", subject="fsaverage")
    course = estimate.extract_label_time_course(label, forward["src"], mode="mean")
    assert course.max() == estimate.data.max()
    morph = mne.compute_source_morph(
        estimate, spacing=4, subjects_dir=head.subjects_dir, verbose="error"
    )
    assert morph.apply(estimate).lh_data.max() > 0.5 * estimate.data.max()


def test_localize_volume_estimate_supports_plot_and_nifti(head):
    forward, (index, evoked) = head.forward("volume"), simulate_single_source(head, "volume")
    estimate = sourceimg.localize(evoked, forward, head.cov, "hbm-cm", tmin=0.09, tmax=0.11, rng=0)
    image = estimate.as_volume(forward["src"])
    assert image.get_fdata().max() == pytest.approx(estimate.data[index].max())
    matplotlib.use("agg")
    figure = estimate.plot(
        forward["src"], "fsaverage", head.subjects_dir, show=False, verbose="error"
    )
    drawn = [line.get_ydata() for axes in figure.axes for line in axes.lines]
    assert any(np.array_equal(values, estimate.data[index]) for values in drawn)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "sloretta"}, "did you mean 'sloreta'"),
        ({"method": "dSPM", "weighting": "l2"}, "'weighting' is not used by dspm"),
        ({"extent": True}, "requires a surface source space"),
        ({"tmin": 80, "tmax": 110}, "contains no sample.*in seconds"),
        ({"tmin": 0.2, "tmax": 0.1}, "contains no sample"),
        ({"loose": 0}, "volume source space has no normals"),
        ({"loose": 2}, "loose must be .*got 2"),
        ({"pick_ori": "normal"}, "volume source space has no normals"),
        ({"pick_ori": "max"}, "pick_ori must be .*got 'max'"),
        ({"method": "mne", "lambda2": -1}, "lambda2 must be .*got -1"),
        ({"lambda2": 0.1}, "'lambda2' is not used by hbm-nm"),
        ({"method": "wmne", "weighting": "l3"}, "weighting must be .*got 'l3'"),
        ({"rank": {"eeg": 64}}, "from 1 to 63"),
        ({"rank": {"mag": 5}}, "rank lacks 'grad'"),
    ],
)
def test_localize_names_invalid_option(two_dipoles, options, message):
    with pytest.raises(ValueError, match=message):
        sourceimg.localize(*two_dipoles.inputs, **options)


def test_localize_default_wmne_has_no_deep_bias_in_meg(head, two_dipoles):
    evoked, forward, cov = two_dipoles.inputs

    def compute_error(**options):
        stc = sourceimg.localize(evoked.copy().pick("meg"), forward, cov, "wmne", **options)
        peak = forward["source_rr"][stc.data.max(axis=1).argmax()]
        return np.linalg.norm(two_dipoles.positions - peak, axis=1).min()

    assert compute_error() < 0.025 < compute_error(weighting="l2")
