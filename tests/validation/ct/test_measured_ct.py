import numpy as np
import pytest
from scipy.io import savemat

from sourceimg import bayes
from sourceimg.validation.ct.air_noise import estimate_air_noise
from sourceimg.validation.ct.phantom import compute_phantom_sinogram
from sourceimg.validation.ct.scans import CTScan, load_disc_scan, load_tooth_scan, read_scan
from sourceimg.validation.metrics import compute_correlation, downsample_image

GEOMETRY = bayes.CTGeometry(np.radians(np.arange(0, 360, 12)), 61, 0.045, 31.0, 3.0, 6.0)
CLEAN = compute_phantom_sinogram(GEOMETRY)
KEYS = (
    "angle_step = 12\ncell_width = 0.045\ncentre = 31\nsource_to_axis = 3\nsource_to_detector = 6\n"
)


def test_estimate_air_noise_recovers_offsets_and_std():
    rng = np.random.default_rng(0)
    offsets = rng.uniform(0, 0.01, len(CLEAN))
    sinogram = CLEAN + offsets[:, None] + 0.001 * rng.standard_normal(CLEAN.shape)
    noise = estimate_air_noise(sinogram, bayes.ct_matrix(GEOMETRY, 32, 1.2), 32)
    assert not CLEAN[noise.air].any()
    np.testing.assert_allclose(noise.means, offsets, atol=0.001)
    assert noise.std == pytest.approx(0.001, rel=0.1)


def test_bin_cells_matches_wider_cells():
    scan = CTScan("phantom", CLEAN, GEOMETRY).bin_cells(3)
    np.testing.assert_allclose(scan.sinogram, compute_phantom_sinogram(scan.geometry), atol=1e-3)


@pytest.mark.parametrize(
    "source", ['sinogram = "a.npy"', 'sinogram = "a.mat"\nvariable = "g"\nangles_along = "columns"']
)
def test_read_scan_reads_npy_and_mat(tmp_path, source):
    np.save(tmp_path / "a.npy", CLEAN)
    savemat(tmp_path / "a.mat", {"g": CLEAN.T, "other": 1})
    (tmp_path / "scan.toml").write_text(KEYS + source)
    scan = read_scan(tmp_path / "scan.toml")
    np.testing.assert_array_equal(scan.sinogram, CLEAN)
    np.testing.assert_allclose(compute_phantom_sinogram(scan.geometry), CLEAN, atol=1e-7)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (np.exp(-CLEAN), "line integrals"),
        (CLEAN.T, "angles_along"),
        (CLEAN * np.nan, "NaN"),
        (np.stack([CLEAN, CLEAN]), "not a matrix"),
        (CLEAN.astype(object), "could not be read"),
    ],
)
def test_read_scan_rejects_invalid_sinogram(tmp_path, values, message):
    np.save(tmp_path / "a.npy", values)
    (tmp_path / "scan.toml").write_text(KEYS + 'sinogram = "a.npy"')
    with pytest.raises(ValueError, match=message):
        read_scan(tmp_path / "scan.toml")


def test_load_scans_match_their_geometry(real_data, monkeypatch):
    monkeypatch.setenv("SOURCEIMG_DATA", str(real_data("ct_tooth").parent))
    disc, tooth = load_disc_scan().bin_cells(8), load_tooth_scan().bin_cells(16)
    projected = (
        bayes.ct_matrix(disc.geometry, 64, disc.width)
        @ downsample_image(disc.reference, 64).ravel()
    )
    assert compute_correlation(projected, disc.sinogram) > 0.98
    matrix = bayes.ct_matrix(tooth.geometry, 32, tooth.width)
    image = bayes.filtered_back_projection(tooth.sinogram, tooth.geometry, 32, tooth.width)
    assert compute_correlation(matrix @ image.ravel(), tooth.sinogram) > 0.99
