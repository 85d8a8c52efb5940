from pathlib import Path

import mne
import numpy as np
import pytest
from scipy.spatial.distance import pdist

from sourceimg.sensors import place_electrodes, read_positions

MNE_MONTAGES = Path(mne.channels.__file__).parent / "data/montages"
OTHER = "formats/other_systems"


def get_points(montage):
    return np.array(list(montage.get_positions()["ch_pos"].values()))


def format_rows(template, names, points):
    rows = enumerate(zip(names, points, strict=True), 1)
    return "".join(template.format(*p, name=name, index=i) + "\n" for i, (name, p) in rows)


def format_file(name, points, fiducials):
    """Return the text of a file with electrodes K1, K2, ..., in a frame with x to the nose."""
    points = np.vstack([points, fiducials])[:, [1, 0, 2]] * [1, -1, 1]
    names = [*(f"K{number}" for number in range(1, len(points) - 2)), "Nasion", "LPA", "RPA"]
    match name:
        case "cap.ced":
            rows = format_rows("{index}\t{name}\t{}\t{}\t{}", names[:-3], 1e3 * points[:-3])
            return f"Number\tlabels\tX\tY\tZ\n{rows}"
        case "cm.elc":
            rows = format_rows("{} {} {}", names, 100 * points)
            return f"UnitPosition cm\nPositions\n{rows}Labels\n{' '.join(names)}\nNumberPolygons= 0"
        case "ant.elc":
            rows = format_rows("{name} :\t{} {} {}", names, 1e3 * points)
            return f"UnitPosition\tmm\nPositions\n{rows}Labels\n{' '.join(names)}\n"
        case "localite.csv":
            return "#,id,x,y,z\n" + format_rows("{index},{name},{},{},{}", names, 1e3 * points)
        case "neuroscan.dat":
            rows = [*(f"{n} 69" for n in names[:-3]), "Nasion 78", "Left 76", "Right 82"]
            return format_rows("{name} {} {} {}", rows, 100 * points) + "Centroid 67 0 0 0\n"
        case "polhemus.elp":
            rows = format_rows(
                "%S\t400\n%N\t{name}\n{:.8f}\t{:.8f}\t{:.8f}", names[:-3], points[:-3]
            )
            header = format_rows("%F\t{:.8f}\t{:.8f}\t{:.8f}", names[-3:], points[-3:])
            return f"3\t2\n%N\tName\n{header}{rows}"
        case "polhemus.pos":
            rows = format_rows("{index}\t{name}\t{}\t{}\t{}", names[:-3], 100 * points[:-3])
            return f"64\n{rows}" + 2 * format_rows("{name} {} {} {}", names[-3:], 100 * points[-3:])


@pytest.mark.parametrize(
    "name",
    ["cap.ced", "cm.elc", "ant.elc", "localite.csv", "neuroscan.dat"]
    + ["polhemus.elp", "polhemus.pos"],
)
def test_read_positions_recovers_measured_positions(name, template_cap, tmp_path):
    _, points, fiducials = template_cap
    (tmp_path / name).write_text(format_file(name, 0.8 * points, 0.8 * fiducials))
    montage = read_positions(tmp_path / name)
    assert montage.ch_names == [f"K{number}" for number in range(1, 65)]
    np.testing.assert_allclose(get_points(montage), 0.8 * points, atol=1e-6)


@pytest.mark.parametrize("name", ["biosemi64.txt", "EGI_256.csd", "easycap-M10.txt"])
def test_read_positions_matches_mne_on_spherical_caps(name):
    expected = get_points(mne.channels.read_custom_montage(MNE_MONTAGES / name))
    actual = get_points(read_positions(MNE_MONTAGES / name))
    np.testing.assert_allclose(pdist(actual), pdist(expected), atol=1e-4)
    assert np.abs(actual - expected - [0, 0.005, 0.04]).max() < 0.007


@pytest.mark.parametrize("suffix", [".ELP", ".bvef"])
def test_read_positions_reads_besa_and_brainvision_angles(suffix, tmp_path):
    rows = [line.split() for line in (MNE_MONTAGES / "biosemi64.txt").read_text().splitlines()[1:]]
    if suffix == ".ELP":
        text = "".join("EEG {} {} {} 85\n".format(*row) for row in rows)
    else:
        fields = "<Name>{}</Name><Theta>{}</Theta><Phi>{}</Phi><Radius>1</Radius>"
        row = f"<Electrode>{fields}</Electrode>"
        text = f"<Electrodes>{''.join(row.format(*cells) for cells in rows)}</Electrodes>"
    (path := tmp_path / f"cap{suffix}").write_text(text)
    expected = mne.channels.transform_to_head(mne.channels.make_standard_montage("biosemi64"))
    np.testing.assert_allclose(get_points(read_positions(path)), get_points(expected), atol=1e-6)


@pytest.mark.parametrize(
    ("name", "reader", "scale"),
    [
        ("coordinates.xml", mne.channels.read_dig_egi, 0.01),
        ("captrak_coords.bvct", mne.channels.read_dig_captrak, 1),
    ],
)
def test_read_positions_matches_mne_on_digitizer_files(name, reader, scale, real_data):
    path = real_data(f"{OTHER}/montage/{name}")
    expected = scale * get_points(mne.channels.transform_to_head(reader(path)))
    np.testing.assert_allclose(get_points(read_positions(path)), expected, atol=1e-6)


def test_place_electrodes_matches_an_egi_recording_to_its_coordinates(real_data):
    path = real_data(f"{OTHER}/EGI/test_egi_multiepoch_eprime.mff/coordinates.xml")
    raw = mne.io.read_raw_egi(path.parent, verbose="error").pick("eeg")
    expected = get_points(raw.get_montage())
    assert len(place_electrodes(raw.set_montage(None).info, read_positions(path))) == 257
    np.testing.assert_allclose(get_points(raw.get_montage()), expected, atol=1e-6)


def test_read_positions_reads_a_real_polhemus_file(real_data):
    montage = read_positions(real_data("formats/ctf_headshape/sub-0001_headshape.pos"))
    points = montage.get_positions()
    assert montage.ch_names == ["Cz", "Pz"]
    assert len(points["hpi"]) == 3
    assert points["rpa"][0] - points["lpa"][0] == pytest.approx(0.1359, abs=1e-4)


def test_read_positions_reads_both_kinds_of_fif_file(real_data, tmp_path):
    path = real_data("mne_sample/MEG/sample/test_raw.fif")
    expected = mne.io.read_info(path).get_montage()
    expected.save(tmp_path / "cap-dig.fif")
    for montage in map(read_positions, (path, tmp_path / "cap-dig.fif")):
        assert montage.ch_names == expected.ch_names
        np.testing.assert_allclose(get_points(montage), get_points(expected), atol=1e-7)


@pytest.mark.parametrize("template", ["{}", "```\n{}```\n"])
def test_read_positions_ignores_trailing_separators_and_fences(template, template_cap, tmp_path):
    names, points, _ = template_cap
    rows = format_rows("{name}\t{}\t{}\t{}\t", names, points)
    (tmp_path / "cap.tsv").write_text(template.format(rows))
    montage = read_positions(tmp_path / "cap.tsv")
    assert montage.ch_names == names
    np.testing.assert_allclose(get_points(montage), points)


def test_read_positions_reads_fastscan_and_curry_files(template_cap, real_data, tmp_path):
    names, points, _ = template_cap
    rows = format_rows("{} {} {}", names, 1e3 * points)
    (tmp_path / "scan.txt").write_text(f"% Ascii file created by FastSCAN\n% x y z\n{rows}")
    with pytest.warns(RuntimeWarning, match="x is assumed to point right"):
        np.testing.assert_allclose(get_points(read_positions(tmp_path / "scan.txt")), points)
    path = real_data(f"{OTHER}/curry/HPI.cdt.dpa")
    expected = mne.channels.transform_to_head(mne.channels.read_dig_curry(path))
    np.testing.assert_allclose(get_points(read_positions(path)), get_points(expected), atol=1e-6)
