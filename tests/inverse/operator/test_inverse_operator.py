import tracemalloc
from types import SimpleNamespace

import h5py
import mne
import numpy as np
import pytest
from mne import beamformer, minimum_norm
from mne.time_frequency import csd_fourier

import sourceimg
from sourceimg.inverse.operator import inverse_operator


def assert_close(actual, expected, tolerance=1e-4):
    np.testing.assert_allclose(actual, expected, atol=tolerance * np.abs(expected).max())


@pytest.fixture(scope="module")
def rhythm(head):
    """20 s of a 10 Hz source of 50 nAm, in correlated noise."""
    rng, times = np.random.default_rng(0), np.arange(4000) / head.info["sfreq"]
    position, moment = np.array([-0.045, 0.0, 0.07]), np.array([0, 50e-9, 0])
    signal = head.fields([position], [moment]) * np.sin(2 * np.pi * 10 * times)
    mixing = head.std[:, None] * rng.standard_normal((len(head.std), 400)) / 20
    raw = mne.io.RawArray(signal + mixing @ rng.standard_normal((400, len(times))), head.info)
    raw.set_eeg_reference(projection=True)
    epochs = mne.make_fixed_length_epochs(raw, 1.0, preload=True)
    cov = mne.Covariance(mixing @ mixing.T, raw.ch_names, [], [], 400)
    labels = [
        mne.Label(np.arange(start, start + 40), hemi=hemi, name=f"{start}-{hemi}")
        for hemi in ("lh", "rh")
        for start in (0, 200)
    ]
    return SimpleNamespace(**locals())


@pytest.mark.parametrize(
    ("method", "loose"), [("MNE", 1), ("dSPM", 0.2), ("sLORETA", 0), ("eLORETA", 0)]
)
def test_make_inverse_operator_equals_mne(head, rhythm, method, loose):
    inputs, label = (rhythm.raw.info, head.forward("surface"), rhythm.cov), rhythm.labels[3]
    operator = sourceimg.make_inverse_operator(*inputs, method, loose=loose)
    reference = minimum_norm.make_inverse_operator(
        *inputs, loose=loose, depth=None, verbose="error"
    )
    evoked, pick_ori = rhythm.epochs.average(), "normal" if loose else None
    assert_close(
        operator.apply(evoked).data,
        minimum_norm.apply_inverse(evoked, reference, 1 / 9, method).data,
    )
    expected = minimum_norm.apply_inverse_raw(
        rhythm.raw, reference, 1 / 9, method, start=200, stop=801, pick_ori=pick_ori
    )
    actual = operator.apply(rhythm.raw, pick_ori, label=label, tmin=1, tmax=4)
    assert_close(actual.data, expected.in_label(label).data)
    assert_close(actual.times, expected.times)
    assert_close(
        operator.extract_label_time_courses(rhythm.raw, rhythm.labels, tmin=1, tmax=4),
        mne.extract_label_time_course(expected, rhythm.labels, reference["src"], "mean_flip"),
    )


@pytest.mark.parametrize("method", ["mne", "wmne", "dspm", "sloreta", "eloreta"])
def test_make_inverse_operator_equals_localize(head, rhythm, method):
    evoked = head.evoked(lambda times: rhythm.signal[:, 5:6] * head.bump(times))
    forward, cov = head.forward("discrete"), head.cov
    # The regularised depth weightings of localize depend on the data.
    options = {"lambda2": 0.1} | ({"weighting": "l2"} if method == "wmne" else {})
    operator = sourceimg.make_inverse_operator(evoked.info, forward, cov, method, **options)
    expected = sourceimg.localize(evoked, forward, cov, method, **options).data
    assert_close(operator.apply(evoked).data, expected, 1e-8)
    epochs = mne.EpochsArray([evoked.data, 2 * evoked.data], evoked.info)
    assert_close(operator.apply(epochs)[1].data, 2 * expected, 1e-8)


@pytest.mark.parametrize("max_power", [False, True])
def test_make_inverse_operator_equals_mne_beamformers(head, rhythm, max_power):
    info, forward, evoked = rhythm.epochs.info, head.forward("discrete"), rhythm.epochs.average()
    data_cov = mne.compute_covariance(rhythm.epochs, verbose="error")
    settings = {"pick_ori": "max-power" if max_power else None, "verbose": "error"}
    filters = beamformer.make_lcmv(info, forward, data_cov, noise_cov=rhythm.cov, **settings)
    operator = sourceimg.make_inverse_operator(
        info, forward, rhythm.cov, "lcmv", data_cov=data_cov, max_power=max_power
    )
    assert_close(operator.apply(evoked).data, beamformer.apply_lcmv(evoked, filters).data)
    assert_close(operator.apply(data_cov).data, beamformer.apply_lcmv_cov(data_cov, filters).data)

    csd, noise_csd = (
        csd_fourier(rhythm.epochs, *band, verbose="error").mean() for band in [(7, 13), (20, 60)]
    )
    filters = beamformer.make_dics(info, forward, csd, noise_csd=noise_csd, rank="info", **settings)
    operator = sourceimg.make_inverse_operator(
        info, forward, noise_csd, "dics", data_cov=csd, max_power=max_power
    )
    assert_close(operator.apply(csd).data, beamformer.apply_dics_csd(csd, filters)[0].data)


def test_make_inverse_operator_handles_any_reference_and_meg_in_a_sphere(head, rhythm):
    forward, epochs = head.forward("volume"), mne.EpochsArray(rhythm.epochs.get_data(), head.info)
    for data in (epochs.copy().pick("eeg").set_eeg_reference(["Cz"]), epochs.copy().pick("meg")):
        data_cov = mne.compute_covariance(data, verbose="error")
        operator = sourceimg.make_inverse_operator(
            data.info, forward, rhythm.cov, "lcmv", data_cov=data_cov
        )
        peak = forward["source_rr"][operator.compute_band_power(data, 8, 12).data.argmax()]
        assert np.linalg.norm(peak - rhythm.position) < 0.012


def test_compute_band_power_is_the_variance_of_the_band_limited_estimate(head, rhythm):
    operator = sourceimg.make_inverse_operator(rhythm.raw.info, head.forward("volume"), rhythm.cov)
    filtered = rhythm.raw.copy().filter(8, 12, l_trans_bandwidth=1, h_trans_bandwidth=1)
    expected = np.mean(operator.apply(filtered).data ** 2, axis=1, keepdims=True)
    damaged = mne.io.RawArray(rhythm.raw.get_data() + 1e4 * rhythm.signal[:, 1:2], rhythm.raw.info)
    damaged[:, 1000:1100] = 1.0
    damaged.set_annotations(mne.Annotations(5, 0.5, "bad_jump"))
    for inst in (rhythm.raw, rhythm.epochs, damaged):
        assert_close(operator.compute_band_power(inst, fmin=8, fmax=12).data, expected, 0.05)


@pytest.mark.parametrize("kind", ["surface", "volume", "mixed"])
def test_extract_label_time_courses_takes_an_atlas_or_names(
    head, rhythm, real_data, monkeypatch, kind
):
    monkeypatch.setenv("SOURCEIMG_DATA", str(real_data("fsaverage_labels").parent))
    operator = sourceimg.make_inverse_operator(rhythm.raw.info, head.forward(kind), rhythm.cov)
    names = operator.get_label_names("aparc")
    time_courses = operator.extract_label_time_courses(rhythm.epochs, "aparc")
    assert time_courses.shape == (20, len(names), 200)
    spectra, frequencies = operator.compute_label_spectra(rhythm.raw, "aparc", 2, 40)
    label, frequency = np.unravel_index(spectra.argmax(), spectra.shape)
    assert frequencies[frequency] == 10
    assert names[label].endswith("-lh") or names[label].startswith("Left")
    assert_close(
        operator.extract_label_time_courses(rhythm.epochs, [names[label]])[:, 0],
        time_courses[:, label],
    )
    if kind == "volume":
        mean = operator.apply(rhythm.raw, "vector", label=names[label]).data.mean(axis=0)
        actual = operator.extract_label_time_courses(rhythm.raw, names[label])
        assert actual.var() == pytest.approx(np.linalg.eigvalsh(np.cov(mean))[-1], rel=0.01)
    with pytest.raises(ValueError, match="did you mean 'precentral"):
        operator.get_label_names(["precentrl"])


def test_extract_label_time_courses_streams(head, rhythm, monkeypatch):
    raw = mne.io.RawArray(np.tile(rhythm.raw.get_data(), 10), rhythm.raw.info)
    operator = sourceimg.make_inverse_operator(raw.info, head.forward("surface"), rhythm.cov)
    expected = np.tile(operator.extract_label_time_courses(rhythm.raw, rhythm.labels), 10)
    monkeypatch.setattr(inverse_operator, "MAX_DOUBLE_VALUES", 1000)
    tracemalloc.start()
    actual = operator.extract_label_time_courses(raw, rhythm.labels)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < raw.get_data().nbytes / 4
    assert actual.dtype == np.float32
    assert_close(actual, expected, 1e-6)


def test_compute_connectivity_ignores_leakage_by_default(head, rhythm):
    forward, rng = head.forward("surface"), np.random.default_rng(1)
    gain = mne.convert_forward_solution(forward, True, True)["sol"]["data"][:, [100, 900]]
    vertices = np.concatenate([part["vertno"] for part in forward["src"]])
    labels = [mne.Label(vertices[[100]], hemi="lh"), mne.Label(vertices[[900]], hemi="rh")]
    operator = sourceimg.make_inverse_operator(head.info, forward, head.cov)
    source, noise = (
        rng.standard_normal(20_000),
        head.std[:, None] * rng.standard_normal((len(gain), 20_000)),
    )
    values = {}
    for lag in (0, 5):
        raw = mne.io.RawArray(1e-6 * gain @ [source, np.roll(source, lag)] + noise, head.info)
        for measure in ("coh", "wpli2_debiased"):
            values[lag, measure] = operator.compute_connectivity(
                raw, labels, 8, 12, measure=measure
            )[0, 1]
    assert abs(values.pop((0, "wpli2_debiased"))) < 0.1
    assert min(values.values()) > 0.8


def test_read_inverse_operator_restores_saved_operator(head, rhythm, tmp_path):
    operator = sourceimg.make_inverse_operator(rhythm.raw.info, head.forward("surface"), rhythm.cov)
    operator.save(path := tmp_path / "operator.h5")
    restored, evoked = sourceimg.read_inverse_operator(path), rhythm.epochs.average()
    assert repr(restored) == "<InverseOperator | sloreta, 141 channels, 1255 locations>"
    assert_close(restored.apply(evoked).data, operator.apply(evoked).data, 1e-12)
    assert_close(
        *(item.extract_label_time_courses(evoked, rhythm.labels) for item in (restored, operator)),
        1e-12,
    )
    with pytest.raises(FileExistsError):
        operator.save(path)
    with pytest.raises(ValueError, match="not a sourceimg posterior .*sourceimg-operator"):
        sourceimg.read_posterior(path)
    with h5py.File(path, "a") as file:
        file.attrs["format_version"] = 2
    with pytest.raises(ValueError, match="upgrade sourceimg"):
        sourceimg.read_inverse_operator(path)


def test_inverse_operator_rejects_invalid_input(head, rhythm):
    inputs = rhythm.raw.info, head.forward("discrete"), rhythm.cov
    for options, message in [
        ({"method": "hbm-cm"}, "choose one of sloreta"),
        ({"method": "lcmv"}, "data_cov must be given"),
        ({"data_cov": rhythm.cov}, "data_cov must be given"),
        ({"reg": 0.1}, "sLORETA has no option 'reg'"),
        ({"lambda2": 0}, "lambda2 must be a positive"),
    ]:
        with pytest.raises(ValueError, match=message):
            sourceimg.make_inverse_operator(*inputs, **options)
    operator = sourceimg.make_inverse_operator(*inputs)
    for inst, band, message in [
        (rhythm.raw, (12, 8), "fmin < fmax <= 100"),
        (rhythm.epochs.copy().crop(0, 0.05), (8, 12), "shorter than one period"),
        (rhythm.raw.copy().filter(None, 30), (60, 80), "outside the passband"),
        (rhythm.raw.copy().drop_channels("Cz"), (8, 12), "lack Cz"),
        (rhythm.raw.copy().apply_function(lambda x: np.nan * x, "Cz"), (8, 12), "NaN .* Cz"),
    ]:
        with pytest.raises(ValueError, match=message):
            operator.compute_band_power(inst, *band)
