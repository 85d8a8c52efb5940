import mne
import numpy as np
import pytest

import sourceimg
from sourceimg import viz
from sourceimg.viz.scene.frames import MAX_FRAMES
from sourceimg.viz.scene.meshes import make_sphere
from sourceimg.viz.scene_data import PEAK_FRAME, Glyphs


def make_one_hot_estimate(left, kind, **options):
    """An estimate with 10 nAm at the location nearest the source, at the third sample."""
    stc = left.compute_sloreta(kind, **options)
    stc.data[:] = 0
    stc.data[left.find_nearest(kind), ..., 2] = 1e-8
    return stc


def get_overlay_points(scene, frame=PEAK_FRAME):
    meshes = [shape.to_mesh(frame) for panel in scene.panels for shape in panel.shapes]
    return np.vstack([mesh.points[mesh.get_values(frame) != 0] for mesh in meshes])


@pytest.mark.parametrize(
    ("space", "kind"),
    [
        *[(space, "glass") for space in ("surface", "volume", "discrete", "mixed")],
        ("surface", "white"),
        ("volume", "white"),
        ("volume", "slices"),
        ("mixed", "slices"),
    ],
)
def test_plot_estimate_draws_single_location_at_its_position_and_time(left, space, kind):
    forward = left.forward(space)
    scene = viz.plot_estimate(make_one_hot_estimate(left, space), forward, kind, unit="nAm")
    position = 1e3 * forward["source_rr"][left.find_nearest(space)]
    assert np.linalg.norm(get_overlay_points(scene).mean(axis=0) - position) < 5
    assert len(get_overlay_points(scene, scene.at(0.09).frame))
    assert not len(get_overlay_points(scene, scene.at(0.1).frame))
    assert (scene.panels[0].scale.label, scene.panels[0].scale.high) == ("Current (nAm)", 10)


def test_plot_estimate_overlays_inflated_cortex_at_source_vertex(left):
    stc = make_one_hot_estimate(left, "surface")
    first, second = viz.plot_estimate(stc, left.forward("surface"), "inflated", method="mne").panels
    assert first.title == "Left hemisphere"
    assert (
        first.shapes[0].get_values(PEAK_FRAME)[stc.vertices[0][left.find_nearest("surface")]] == 10
    )
    assert not second.shapes[0].get_values(PEAK_FRAME).any()


def test_plot_estimate_enlarges_only_isolated_locations(left):
    anatomy = {"subject": "fsaverage", "subjects_dir": left.subjects_dir}
    src = mne.setup_source_space(spacing="all", add_dist=False, **anatomy)

    def get_painted_points(vertices):
        stc = mne.SourceEstimate(np.ones((len(vertices), 1)), [vertices, []], 0, 1)
        return get_overlay_points(viz.plot_estimate(stc, src, "white"))

    triangle = np.sort(src[0]["tris"][0])
    distances = 1e3 * np.linalg.norm(src[0]["rr"] - src[0]["rr"][triangle[0]], axis=1)
    assert len(get_painted_points(triangle[:1])) == np.sum(distances < 7) > 3
    assert len(get_painted_points(triangle)) == 3


def test_format_title_names_lateral_and_medial_views(left):
    scene = viz.plot_estimate(
        make_one_hot_estimate(left, "surface"), left.forward("surface"), "white"
    )
    titles = [panel.format_title(view) for panel in scene.panels for view in scene.views]
    assert titles == ["Left lateral", "Left medial", "Right medial", "Right lateral"]


def test_plot_estimate_aligns_cones_with_currents(left):
    stc = make_one_hot_estimate(left, "volume", pick_ori="vector")
    stc.data[:, 0] *= -1
    points = get_overlay_points(viz.plot_estimate(stc, left.forward("volume"), method="mne"))
    along = (points - 1e3 * left.position) @ [-1, 1, 1] / np.sqrt(3)
    across = np.sqrt(np.abs(np.sum((points - 1e3 * left.position) ** 2, axis=1) - along**2))
    assert along.max() > 5
    assert across[along.argmax()] < 0.01  # the tip
    assert across[along < 0].max() > 2


def test_plot_estimate_locates_sparse_estimate_by_vertices(left):
    forward, row = left.forward("surface"), left.find_nearest("surface")
    vertices = [forward["src"][0]["vertno"][[row]], np.array([], int)]
    scene = viz.plot_estimate(mne.SourceEstimate(np.array([[-3.0]]), vertices, 0, 1), forward)
    assert get_overlay_points(scene).mean(axis=0) == pytest.approx(
        1e3 * forward["source_rr"][row], abs=0.5
    )
    assert (scene.panels[0].scale.low, scene.panels[0].scale.label) == (-3, "Value")


def test_plot_estimate_limits_frames_and_retains_peak(left):
    stc = left.compute_sloreta("discrete")
    data = np.zeros((len(stc.data), 5000))
    data[3, 1234] = 7
    long = mne.VolSourceEstimate(data, stc.vertices, 0, 0.001)
    scene = viz.plot_estimate(long, left.forward("discrete"), time=1.234)
    assert len(scene.times) <= MAX_FRAMES + 2
    assert scene.panels[0].time_courses.values[scene.frame] == [7]


def test_plot_estimate_draws_no_overlay_for_zeros_and_nan(left, pixels):
    stc = left.compute_sloreta("volume")
    stc.data[:] = 0
    stc.data[0] = np.nan
    scene = viz.plot_estimate(stc, left.forward("volume"))
    assert "all zero" in scene.panels[0].title
    assert np.ptp(pixels(scene.seen_from("above")), axis=-1).max() < 30
    assert not len(get_overlay_points(viz.plot_estimate(stc, left.forward("volume"), "slices")))


def test_plot_alignment_draws_envelope_and_sensors_without_anatomy(left_dipole):
    scene = viz.plot_alignment(left_dipole.forward, left_dipole.epochs.info)
    shapes = {shape.to_mesh(0).name: shape for shape in scene.panels[0].shapes}
    assert set(shapes) == {"source space", "electrodes", "fiducials"}
    locations = 1e3 * left_dipole.forward["source_rr"]
    assert np.all(shapes["source space"].points.min(axis=0) < locations.min(axis=0))
    assert np.all(shapes["source space"].points.max(axis=0) > locations.max(axis=0))


def test_plot_estimate_centers_unilateral_source_space_on_midline():
    points = np.random.default_rng(0).uniform([-0.06, 0, 0.04], [-0.03, 0.03, 0.07], (30, 3))
    src = mne.setup_volume_source_space(pos={"rr": points, "nn": np.ones((30, 3))})
    scene = viz.plot_estimate(mne.VolSourceEstimate(points[:, 2:], [np.arange(30)], 0, 1), src)
    assert scene.bounds[0][0] == 0
    assert scene.side_labels[1].position[0] > 0


def test_plot_estimate_preserves_extent_when_decimating(left):
    src = mne.setup_source_space("fsaverage", "all", subjects_dir=left.subjects_dir, add_dist=False)
    points = np.vstack([part["rr"] for part in src])
    data = np.exp(-np.sum((points - left.mni) ** 2, axis=1, keepdims=True) / 0.03**2)
    stc = mne.SourceEstimate(data, [part["vertno"] for part in src], 0, 1)
    (panel,) = viz.plot_estimate(stc, src).panels
    assert len(panel.time_courses.positions) <= 700
    assert panel.scale.threshold < 0.25
    assert panel.time_courses.values.max() == pytest.approx(data.max())
    assert np.ptp(panel.time_courses.positions[:, 1]) > 70


def test_posterior_plot_draws_imported_surface_after_reading(left_dipole, tmp_path):
    info, (points, triangles) = left_dipole.epochs.info, make_sphere(300)
    sphere = mne.make_sphere_model("auto", "auto", info)
    src = mne.setup_volume_source_space(pos={"rr": 0.13 * points + sphere["r0"], "nn": 2 * points})
    gain = mne.make_forward_solution(info, None, src, sphere)["sol"]["data"]
    forward = sourceimg.forward_from_array(
        gain, src[0]["rr"], info, ch_names=info.ch_names, frame="head", triangles=triangles
    )
    fit = sourceimg.fit_hbm(left_dipole.epochs, forward, tmin=0.1, tmax=0.1, loose=1, rng=0)
    fit.save(tmp_path / "fit.h5")
    scene = sourceimg.read_posterior(tmp_path / "fit.h5").plot("white")
    assert scene.panels[0].shapes[0].points == pytest.approx(1e3 * src[0]["rr"], abs=1e-3)
    assert np.linalg.norm(get_overlay_points(scene).mean(axis=0) - 1e3 * left_dipole.position) < 25


def test_plot_alignment_draws_meg_sensors_in_head_frame(left, real_data):
    info = mne.io.read_info(real_data("mne_sample/MEG/sample/test_raw.fif"))
    shapes = viz.plot_alignment(left.forward("volume"), info).panels[0].shapes
    assert {"scalp", "inner skull", "outer skull"} < {shape.to_mesh(0).name for shape in shapes}
    (coils,) = (s for s in shapes if isinstance(s, Glyphs) and s.geometry.name == "MEG sensors")
    first = 1e3 * mne.transforms.apply_trans(info["dev_head_t"], info["chs"][0]["loc"][:3])
    assert len(coils.positions) == 102
    assert np.linalg.norm(coils.positions - first, axis=1).min() < 1e-3


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda left: left.posterior.plot("inflatd"), "did you mean 'inflated'"),
        (lambda left: left.posterior.plot("extent"), "sources have an area"),
        (lambda left: left.posterior.plot(views="medial").plot(), "requires kind='white'"),
        (lambda left: left.posterior.plot("glass", vlim=(2, 1)), "vlim must be"),
        (lambda left: left.posterior.plot("methods", vlim="shared"), "maps of one unit"),
        (lambda left: left.posterior.plot(size=(1200, 800)), "exceeds 40,000,000 pixels"),
        (lambda left: left.posterior.plot(size=(1, 0.2)).plot(), "too small"),
        (lambda left: left.posterior.plot(method="sloreta"), "one of hbm-cm"),
        (lambda left: left.posterior.plot(truth=[-48, -24, 12]), "in metres"),
        (lambda left: left.posterior.plot("glass", threshold=50), "fraction of the maximum"),
        (
            lambda left: viz.plot_estimate(left.compute_sloreta("volume"), left.forward("surface")),
            "locations that the forward model lacks",
        ),
        (
            lambda left: viz.plot_estimate(
                left.compute_sloreta("volume"), left.forward("volume"), "currents"
            ),
            "pick_ori='vector'",
        ),
        (
            lambda left: viz.plot_methods(
                {
                    "a": left.compute_sloreta("volume"),
                    "b": left.compute_sloreta("volume").crop(0.1),
                },
                left.forward("volume"),
            ),
            "times of 'b' differ",
        ),
    ],
)
def test_plot_functions_reject_invalid_input(left, call, message):
    with pytest.raises(ValueError, match=message):
        call(left)
