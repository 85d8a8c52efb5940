"""Publication figures: options, formats, and the ready-made layouts."""

import re
from dataclasses import replace

import mne
import numpy as np
import pytest
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.text import Text

import sourceimg
from sourceimg import viz
from sourceimg.inverse.source_table import find_anatomy, record_anatomy
from sourceimg.viz.backends.rasterizer import rasterize_meshes
from sourceimg.viz.scene.meshes import make_sphere
from sourceimg.viz.scene_data import SurfaceMesh


def get_texts(figure):
    return {text.get_text() for text in figure.findobj(Text)}


def test_rasterize_meshes_matches_analytic_spheres():
    points, triangles = make_sphere(2000)
    near = SurfaceMesh("", 20 * points + [10, 5, 30], triangles, "#FF0000", lit=False)
    far = SurfaceMesh("", 60 * points, triangles, "#000000", 0.5, lit=False)
    geometry = np.eye(3), np.zeros(3), np.array([40.0, 35.0]), 0.5
    image = rasterize_meshes([far, near], 0, *geometry, -np.inf)
    rows, columns = np.nonzero((image == [255, 0, 0]).all(axis=-1))
    assert len(rows) * 0.5**2 == pytest.approx(np.pi * 10**2, rel=0.06)
    assert (np.mean([columns, rows], axis=1) + 0.5) / 2 == pytest.approx([50, 40], abs=0.1)
    assert image[70, 50, 0] == 64  # two layers of opacity 0.5
    assert rasterize_meshes([far], 0, *geometry, 0.0)[70, 50, 0] == 128


def test_save_writes_editable_text_at_the_requested_size(left, tmp_path, pixels):
    scene = left.posterior.plot("panels", size=(5, 3), dpi=60)
    for suffix in ("svg", "pdf", "png"):
        scene.save(tmp_path / f"a.{suffix}")
    texts = re.findall(r"<text[^>]*>([^<]*)</text>", (tmp_path / "a.svg").read_text("utf-8"))
    assert {"Left lateral", "Right medial", "Current (nAm)", "L", "R"} < set(texts)
    assert "MNI x = −48 mm" in " ".join(texts)
    assert "hidden" in scene.caption
    assert "hidden" not in " ".join(texts)
    pdf = (tmp_path / "a.pdf").read_bytes()
    assert b"/FontFile2" in pdf
    assert b"/Type3" not in pdf
    assert b"/MediaBox [ 0 0 360 216 ]" in pdf
    assert pixels((tmp_path / "a.png").read_bytes()).shape == (180, 300, 3)


def test_plot_methods_draws_shared_scale_into_axes(left):
    stc, figure = left.posterior.cm(), Figure()
    other, ax = figure.subplots(2)
    options = {"cmap": "viridis", "vlim": "shared", "unit": "pAm", "views": "dorsal", "dpi": 30}
    scene = viz.plot_methods({"a": stc, "b": stc / 2}, left.forward("volume"), axes=ax, **options)
    for panel in scene.panels:
        assert panel.scale.high == pytest.approx(1e12 * stc.data.max())
        assert tuple(panel.scale.colors[-1]) == colormaps["viridis"](1.0, bytes=True)[:3]
    assert len(ax.child_axes) == 3  # two views and one colour bar
    assert not other.child_axes
    assert {"a, axial", "b, axial", "Current (pAm)"} < get_texts(figure)


@pytest.mark.parametrize(
    ("options", "label", "factor"),
    [
        ({}, "Value", 1),
        ({"method": "Beta power"}, "Value", 1),
        ({"method": "mne", "unit": "(A·m)²"}, "(A·m)²", 1),
        ({"method": "mne"}, "Current (nAm)", 1e9),
    ],
)
def test_plot_estimate_labels_only_currents_nam(left, options, label, factor):
    stc = left.posterior.cm()
    scale = viz.plot_estimate(stc, left.forward("volume"), **options).panels[0].scale
    assert (scale.label, scale.high / factor / stc.data.max()) == (label, pytest.approx(1))


def test_plot_estimate_applies_limits_and_standard_views(left):
    stc, forward = left.compute_sloreta("surface"), left.forward("surface")
    scene = viz.plot_estimate(stc, forward, "white", vlim=(2, 5), views=["medial", "ventral"])
    assert (scene.panels[1].scale.low, scene.panels[1].scale.high) == (2, 5)
    assert [view for _, view in scene.list_cells()] == ["right", "below", "left", "below"]


def test_format_title_names_the_slice_in_any_view(left):
    def list_titles(kind, views):
        scene = left.posterior.plot(kind, views=views)
        return [panel.format_title(view) for panel, view in scene.list_cells()]

    slices = ["MNI x = −48 mm", "MNI y = −24 mm", "MNI z = 12 mm"]
    assert list_titles("panels", "lateral") == ["Left lateral", "Right lateral", *slices]
    assert [title[:5] for title in list_titles("slices", ["right", "ventral"])] == [
        "MNI x",
        "MNI z",
    ]


def test_plot_scene_escapes_legend_labels(left):
    scene = replace(left.posterior.plot(dpi=20), legend=(("_win_$1_$2", "#000000"),))
    assert r" _win_\$1_\$2" in get_texts(scene.plot())


def test_plot_waveforms_matches_sources_and_signs_across_conditions(left):
    first = left.posterior.sources[0]
    flipped = replace(first, pos=first.pos + 0.005, orientation=-first.orientation)
    distant = replace(first, pos=first.pos + [0.09, 0, 0])
    shared, single = viz.plot_waveforms({"a": left.posterior, "b": [distant, flipped]}).axes
    assert shared.lines[0].get_ydata() == pytest.approx(1e9 * first.moment)
    assert shared.lines[1].get_ydata() == pytest.approx(-1e9 * first.moment)
    assert shared.lines[1].get_color() == single.lines[0].get_color() != shared.lines[0].get_color()
    band = single.collections[0].get_paths()[0].vertices[:, 1]
    assert band.max() == pytest.approx(1e9 * first.band(0.9)[1].max())
    assert shared.get_ylim() == single.get_ylim()
    assert [text.get_text() for text in shared.figure.legends[0].texts] == [" a", " b"]
    assert left.posterior.table()[0]["anatomical_name"] in shared.get_title()


def test_plot_waveforms_draws_each_condition_of_a_joint_fit(left):
    strong = left.condition.evoked
    weak = strong.copy()
    weak.data = strong.data / 2
    conditions = {"strong": strong, "weak": weak}
    result = sourceimg.fit_conditions(
        conditions, left.forward("volume"), left.cov, rng=0, **left.window
    )
    ax = viz.plot_waveforms(result).axes[0]
    assert [line.get_ydata().max() for line in ax.lines[:2]] == pytest.approx([80, 40], rel=0.25)
    assert "left" in ax.get_title()


def test_posterior_remembers_anatomy_through_files(real_data, tmp_path):
    directory, subjects_dir = real_data("mne_sample/MEG/sample"), real_data("mne_sample/subjects")
    info = mne.io.read_info(directory / "test_raw.fif")
    info = mne.pick_info(info, mne.pick_types(info, meg="mag"))
    trans, options = directory / "sample_audvis_trunc-trans.fif", {"ico": 2, "spacing": 0.02}
    sourceimg.bem_forward(info, "sample", subjects_dir, trans=trans, **options).save(
        tmp_path / "a-fwd.fif"
    )
    forward = mne.read_forward_solution(tmp_path / "a-fwd.fif")
    mni = mne.head_to_mni(forward["source_rr"], "sample", forward["mri_head_t"], subjects_dir)
    index = np.linalg.norm(mni - [-55, -25, 5], axis=1).argmin()
    noise = 2e-14 * np.random.default_rng(0).standard_normal((102, 1))
    evoked = mne.EvokedArray(1e-7 * forward["sol"]["data"][:, [3 * index + 2]] + noise, info)
    cov = mne.make_ad_hoc_cov(info)
    sourceimg.fit_hbm(evoked, forward, cov, rng=0).save(tmp_path / "fit.h5")

    posterior = sourceimg.read_posterior(tmp_path / "fit.h5")
    row = posterior.table()[0]
    assert [row[f"mni_{axis}_mm"] for axis in "xyz"] == pytest.approx(mni[index], abs=8)
    assert row["anatomical_name"].startswith("left")
    assert f"<td>{row['anatomical_name']}</td>" in posterior._repr_html_()
    for name in (row["anatomical_name"], row["label"]):
        assert posterior.label_probability(name) > 0.5
    assert posterior.label_probability("right frontal lobe") < 0.3
    assert posterior.plot("slices").panels[0].shapes[-1].name == "axial slice"
    moved = posterior.with_anatomy("sample", real_data("mne_sample_full/subjects"))
    assert "mne_sample_full" in moved.space.subjects_dir
    imported = replace(posterior.space, subject="imported", subjects_dir=None)
    assert find_anatomy(imported, None, None) is None
    imported = record_anatomy(imported, "sample", subjects_dir)
    assert find_anatomy(imported, None, None).folder == subjects_dir / "sample"
