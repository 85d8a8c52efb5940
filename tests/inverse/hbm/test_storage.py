"""The posterior file format, including files written by the release."""

import gzip
import hashlib
import json
import warnings
from pathlib import Path

import h5py
import mne
import numpy as np
import pytest

import sourceimg
from sourceimg.inverse.schema import decode_info, encode_info

# The error of a map, relative to its largest value, as docs/posterior.md states it.
MAP_TOLERANCE = 0.005
STORED_FILES = ["volume.h5", "surface.h5", "extent.h5", "windows.h5"]
# `project_values` of the posterior means whose SHA-256 is in expected.json. Unlike a hash, it
# tolerates the rounding of another CPU or BLAS.
MEAN_PROJECTIONS = {
    "volume.h5": -0.136570951603,
    "surface.h5": -1.000925506497,
    "extent.h5": -0.851929465902,
    "windows.h5": -0.191750797906,
}


@pytest.fixture(scope="module")
def stored_directory(real_data):
    return real_data("../stored/v1")


def project_values(data):
    """Return a weighted sum of ``data / norm(data)`` that depends on each value and its index."""
    return np.cos(np.arange(data.size)) @ data.ravel() / np.linalg.norm(data)


def read_layout(path):
    """Return the kind of each group, and the type and content of each dataset."""
    layout = {}

    def record_node(name, link):
        if isinstance(node := file[name], h5py.Group):
            layout[name] = node.attrs["kind"], list(node)
        elif name.endswith("evoked/times"):  # recomputed from the sampling frequency on reading
            layout[name] = node.dtype, node[()].round(12).tolist()
        elif not name.endswith("evoked/info"):  # FIF files have a unique ID
            layout[name] = node.dtype, node.shape, np.asarray(node[()]).tobytes()

    with h5py.File(path) as file:
        file.visititems_links(record_node)
    return layout


def compute_results(posterior):
    """Return every result that depends on the gain."""
    names = "cm", "nm", "map", "distributed"
    results = {name: getattr(posterior, name)("vector").data for name in names}
    results["fitted"] = posterior._problem.whitener.matrix @ posterior.fitted().data
    results["apply"] = posterior.apply(posterior.evoked, "vector").data
    return results | {"std": posterior.std().data}


def assert_round_trip(posterior, path):
    """Check the documented errors, and that saving the restored posterior adds none."""
    posterior.save(path)
    restored = sourceimg.read_posterior(path)
    assert repr(restored) == repr(posterior)
    np.testing.assert_equal(restored.settings, posterior.settings)
    assert restored.table() == posterior.table()
    np.testing.assert_equal(vars(restored.diagnostics), vars(posterior.diagnostics))
    np.testing.assert_array_equal(restored.probability().data, posterior.probability().data)
    for actual, expected in zip(restored.sources, posterior.sources, strict=True):
        for name in ("pos", "moment", "moment_draws", "goodness", "mass", "filters"):
            np.testing.assert_array_equal(getattr(actual, name), getattr(expected, name))
    np.testing.assert_array_equal(restored.evoked.data, posterior.evoked.data)
    np.testing.assert_allclose(
        *(item.residual().data + item.fitted().data for item in (restored, posterior)), atol=1e-20
    )
    actual = compute_results(restored)
    for name, expected in compute_results(posterior).items():
        tolerance = MAP_TOLERANCE * np.abs(expected).max()
        np.testing.assert_allclose(actual[name], expected, rtol=0, atol=tolerance, err_msg=name)
    restored.save(copy := path.with_name("copy.h5"))
    assert read_layout(copy) == read_layout(path)


def test_stored_files_are_all_tested(stored_directory):
    assert {path.name for path in stored_directory.glob("*.h5")} == {*STORED_FILES, "view.h5"}


@pytest.mark.parametrize("name", STORED_FILES)
def test_read_posterior_opens_version_1(stored_directory, name):
    path = stored_directory / name
    expected = json.loads((stored_directory / "expected.json").read_text())[name]
    assert hashlib.sha256(path.read_bytes()).hexdigest() == expected.pop("file_sha256")
    with h5py.File(path) as file:
        assert {key: str(value) for key, value in file.attrs.items()} == expected.pop("attributes")

    posterior = sourceimg.read_posterior(path)
    assert len(posterior.windows) == expected.pop("n_windows")
    assert expected.pop("sources") == [
        {"pos_m": source.pos.tolist(), "probability": source.probability}
        for source in posterior.sources
    ]
    areas = [source.area() for source in posterior.sources if source.area_draws is not None]
    assert areas == expected.pop("areas_m2", [])
    data, summary = posterior.cm().data, expected.pop("cm")
    assert (list(data.shape), data.argmax()) == (summary["shape"], summary["argmax"])
    np.testing.assert_allclose(
        [data.sum(), np.linalg.norm(data)], [summary["sum"], summary["norm"]], rtol=1e-9
    )
    assert project_values(data) == pytest.approx(MEAN_PROJECTIONS[name], abs=1e-9)
    assert not expected


@pytest.mark.parametrize("name", STORED_FILES)
def test_save_migrates_version_1(stored_directory, tmp_path, name):
    """Version 2 adds to four records, and keeps all that gives a result."""
    posterior = sourceimg.read_posterior(stored_directory / name)
    assert np.isnan(posterior.model_error).all()
    assert not posterior.distributed().data.any()
    posterior.save(tmp_path / name)
    actual, expected = read_layout(tmp_path / name), read_layout(stored_directory / name)
    changed = {key.split("/")[-1] for key, value in expected.items() if actual.get(key) != value}
    assert {name for name in changed if not name.isdigit()} == {
        "noise",
        "gridless_transform",
        "components",
        "space",
    }


def test_read_posterior_opens_version_2(tmp_path):
    """The file has one simulated dipole in a sphere; the values are those of its writer."""
    path = tmp_path / "posterior.h5"
    path.write_bytes(gzip.decompress((Path(__file__).parent / "data/version_2.h5.gz").read_bytes()))
    with h5py.File(path) as file:
        assert file.attrs["format_version"] == 2
    posterior = sourceimg.read_posterior(path)
    assert [source.probability for source in posterior.sources] == [0.9816684469865239]
    assert posterior.model_error.tolist() == [0.03817484443089798]
    expected = {"cm": 0.451604533028, "distributed": -0.026320677139, "std": 0.443056919365}
    actual = {name: project_values(getattr(posterior, name)().data) for name in expected}
    assert actual == pytest.approx(expected, abs=1e-9)


def test_read_posterior_restores_saved_posterior(two_dipoles, tmp_path):
    posterior, path = two_dipoles.posterior, tmp_path / "posterior.h5"
    assert_round_trip(posterior, path)
    with h5py.File(path) as file:
        assert file["posterior/problem/gain/codes"].id.get_storage_size() < 0.2 * (
            posterior._problem.gain.nbytes
        )
    with pytest.raises(FileExistsError, match="overwrite=True"):
        posterior.save(path)


@pytest.mark.parametrize(("snr", "window"), [(10, np.inf), (3000, np.inf), (100, 0.035)])
def test_save_bounds_the_error_of_a_random_gain(head, tmp_path, snr, window):
    forward, rng = head.forward("discrete").copy(), np.random.default_rng(0)
    gain = forward["sol"]["data"]
    gain[:] = 1e8 * head.std[:, None] * rng.standard_normal(gain.shape) / np.sqrt(len(gain))
    evoked = head.evoked(lambda times: 1e-8 * snr * gain[:, [20]] * head.bump(times))
    options = {"tmin": 0.08, "tmax": 0.12, "window": window, "max_steps": 200, "rng": 0}
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        posterior = sourceimg.fit_hbm(evoked, forward, head.cov, **options)
    assert posterior.sources
    assert_round_trip(posterior, tmp_path / "posterior.h5")


@pytest.mark.parametrize("moment", [3e-8, 1e-6])
def test_save_bounds_the_error_of_cortical_patches(head, tmp_path, moment):
    forward = mne.convert_forward_solution(head.forward("surface"), force_fixed=True)
    positions = forward["source_rr"]
    members = np.argsort(np.linalg.norm(positions - [-0.045, 0, 0.07], axis=1))[:12]
    field = moment * forward["sol"]["data"][:, members].mean(axis=1, keepdims=True)
    evoked = head.evoked(lambda times: field * head.bump(times))
    options = {"tmin": 0.09, "tmax": 0.11, "max_steps": 200, "rng": 0}
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        posterior = sourceimg.fit_hbm(evoked, forward, head.cov, **options)
    assert posterior._fits[0].patches
    assert_round_trip(posterior, tmp_path / "posterior.h5")


def test_encode_info_omits_only_the_hpi_signals(real_data):
    info = mne.io.read_info(real_data("mne_sample/MEG/sample/test_raw.fif"))
    assert (fif := encode_info(info)).nbytes < 200_000
    expected, actual = (item["hpi_meas"][0]["hpi_coils"][0] for item in (info, decode_info(fif)))
    assert expected["epoch"].nbytes > 200_000
    np.testing.assert_array_equal(actual["slopes"], expected["slopes"])


def test_save_preserves_non_ascii_channel_names(stored_directory, tmp_path):
    posterior = sourceimg.read_posterior(stored_directory / "volume.h5")
    evoked = posterior._problem.evoked
    evoked.rename_channels({evoked.ch_names[0]: "Fp1ä"})
    posterior.save(tmp_path / "posterior.h5")
    assert sourceimg.read_posterior(tmp_path / "posterior.h5").info.ch_names == evoked.ch_names


def test_read_posterior_rejects_damaged_foreign_and_newer_files(two_dipoles, tmp_path):
    path = tmp_path / "posterior.h5"
    two_dipoles.posterior.save(path)
    (tmp_path / "truncated.h5").write_bytes(path.read_bytes()[:50_000])
    h5py.File(tmp_path / "other.h5", "w").close()
    for name in ("truncated.h5", "other.h5"):
        with pytest.raises(ValueError, match="damaged or is not a sourceimg posterior"):
            sourceimg.read_posterior(tmp_path / name)
    with h5py.File(path) as file:
        chunk = file["posterior/problem/gain/codes"].id.get_chunk_info(0)
    content = bytearray(path.read_bytes())
    content[chunk.byte_offset + chunk.size - 1] ^= 1  # in the checksum
    (tmp_path / "flipped.h5").write_bytes(content)
    with pytest.raises(ValueError, match="damaged or is not a sourceimg posterior"):
        sourceimg.read_posterior(tmp_path / "flipped.h5")
    with h5py.File(path, "a") as file:
        file.attrs["format_version"] = 99
    with pytest.raises(ValueError, match="upgrade sourceimg"):
        sourceimg.read_posterior(path)
