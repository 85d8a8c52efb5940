import mne
import numpy as np
import pytest
from mne.transforms import apply_trans, rotation
from scipy.spatial.distance import pdist

from sourceimg._utils.warnings import DataWarning
from sourceimg.sensors import place_electrodes, read_positions
from sourceimg.sensors.montage.digitization import Digitization
from sourceimg.sensors.montage.head_frame import convert_to_head_frame

EEG_MONTAGES = [name for name in mne.channels.get_builtin_montages() if "artinis" not in name]
SAMPLE = "mne_sample/MEG/sample/test_raw.fif"


def get_points(montage):
    return np.array(list(montage.get_positions()["ch_pos"].values()))


def read_head_points(name):
    return get_points(mne.channels.transform_to_head(mne.channels.make_standard_montage(name)))


def convert_points(points, names=None, fiducials=(), **fields):
    electrodes = dict(zip(names or map("K{}".format, range(len(points))), points, strict=True))
    fiducials = dict(zip(("nasion", "lpa", "rpa"), fiducials, strict=False))
    return get_points(convert_to_head_frame(Digitization("cap", electrodes, fiducials, **fields)))


@pytest.mark.parametrize("name", EEG_MONTAGES)
def test_read_positions_leaves_standard_montages_unchanged(name):
    expected = mne.channels.transform_to_head(mne.channels.make_standard_montage(name))
    actual = read_positions(name)
    np.testing.assert_allclose(get_points(actual), get_points(expected), atol=1e-7)
    for key in ("nasion", "lpa", "rpa"):
        np.testing.assert_allclose(
            actual.get_positions()[key], expected.get_positions()[key], atol=1e-7
        )


@pytest.mark.parametrize("size", [0.6, 1.1])
def test_convert_to_head_frame_keeps_the_size_of_measured_positions(template_cap, size):
    names, points, _ = template_cap
    moved = 1000 * apply_trans(rotation(1, 2, 3), size * points) + 200
    np.testing.assert_allclose(convert_points(moved, names), size * points, atol=1e-6)


@pytest.mark.parametrize("has_names", [True, False])
@pytest.mark.parametrize(("radius", "expected"), [(1, 0.095), (85, 0.085), (20, 0.095)])
def test_convert_to_head_frame_lifts_a_spherical_cap(template_cap, has_names, radius, expected):
    reference = read_head_points("biosemi64")
    sphere = (reference - [0, 0, 0.095 * np.sin(np.radians(25))]) * radius / 0.095
    actual = convert_points(sphere, template_cap[0] if has_names else None, nose_axis="+Y")
    np.testing.assert_allclose(pdist(actual), pdist(reference) * expected / 0.095, atol=1e-6)
    assert np.linalg.norm(actual * 0.095 / expected - reference, axis=1).mean() < 0.015


@pytest.mark.parametrize("name", ["biosemi128", "GSN-HydroCel-128", "GSN-HydroCel-256", "sample"])
def test_convert_to_head_frame_confirms_undeclared_axes_by_shape(name, request):
    if name == "sample":
        info = mne.io.read_info(request.getfixturevalue("real_data")(SAMPLE))
        points = get_points(info.get_montage())
    else:
        points = read_head_points(name)
    with pytest.warns(DataWarning, match="x is assumed to point right"):
        np.testing.assert_allclose(convert_points(points), points, atol=1e-9)
    for angles in ([0, 0, 1], [0, 0, -1], [1, 0, 0], [-1, 0, 0], [0, 1, 0], [0, 2, 0]):
        with pytest.raises(ValueError, match="frame is ambiguous"):
            convert_points(apply_trans(rotation(*np.multiply(angles, np.pi / 2)), points))
    with pytest.raises(ValueError, match="contradicts the declared axes"):
        convert_points(points, nose_axis="+X")


def test_convert_to_head_frame_rejects_a_reversed_or_displaced_cap(template_cap):
    points = template_cap[1]
    with pytest.raises(ValueError, match="frame is ambiguous"):
        convert_points(points * [-1, -1, 1])
    with pytest.raises(ValueError, match="origin of their frame is ambiguous"):
        convert_points(points + 0.1, nose_axis="+Y")


def test_convert_to_head_frame_corrects_an_impossible_declared_unit(template_cap):
    names, points, _ = template_cap
    with pytest.warns(DataWarning, match="declared in m,.* read as mm"):
        np.testing.assert_allclose(convert_points(1000 * points, names, unit="m"), points)


def test_convert_to_head_frame_validates_fiducials(template_cap):
    names, points, fiducials = template_cap
    with pytest.raises(ValueError, match="LPA and RPA are not swapped"):
        convert_points(points, names, fiducials[[0, 2, 1]])
    for labels in (names, None):
        with pytest.raises(ValueError, match="fiducials in cap contradict"):
            convert_points(points, labels, apply_trans(rotation(z=np.pi / 2), fiducials))
    with pytest.warns(DataWarning, match="fiducials in cap are not on the head"):
        np.testing.assert_allclose(convert_points(points, names, 100 * fiducials), points)


def test_place_electrodes_converts_a_montage_made_in_python(template_cap):
    names, points, _ = template_cap
    rotated = dict(zip(names, apply_trans(rotation(z=1), points), strict=True))
    info = mne.create_info(names, 100.0, "eeg")
    place_electrodes(info, mne.channels.make_dig_montage(rotated))
    np.testing.assert_allclose(get_points(info.get_montage()), points, atol=1e-6)


@pytest.mark.parametrize(
    ("source", "label_format"),
    [("biosemi128", None), ("formats/other_systems/montage/coordinates.xml", "E{}")],
)
def test_convert_to_head_frame_rejects_a_reflected_vendor_cap(source, label_format, real_data):
    montage = read_positions(real_data(source) if label_format else source)
    points, names = get_points(montage), montage.ch_names
    names = [label_format.format(n + 1) for n in range(len(names))] if label_format else names
    np.testing.assert_allclose(convert_points(points, names, nose_axis="+Y"), points)
    for signs in ([-1, 1, 1], [1, -1, 1], [-1, -1, 1]):
        with pytest.raises(ValueError, match="names of a standard cap, but its left and right"):
            convert_points(points * signs, names, nose_axis="+Y")
