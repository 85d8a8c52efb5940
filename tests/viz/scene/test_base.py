import socket
import sys
from types import SimpleNamespace

import imageio_ffmpeg
import numpy as np
import pytest
import pyvista
from PIL import Image

from sourceimg import viz
from sourceimg.viz.backends.pyvista import renderer
from sourceimg.viz.backends.pyvista.renderer import has_display


@pytest.fixture(scope="module")
def scene(left):
    return left.posterior.plot(truth=left.position, show=False)


@pytest.fixture(autouse=True)
def _no_display_or_network(monkeypatch):
    monkeypatch.delenv("DISPLAY", raising=False)
    monkeypatch.setattr(socket, "socket", None)


def test_save_png_shows_left_source_in_left_half_and_axial_view(scene, pixels, orange, tmp_path):
    scene.save(tmp_path / "scene.png")
    image = pixels((tmp_path / "scene.png").read_bytes())
    cell, x = np.divmod(3 * orange(image)[0] / image.shape[1], 1)
    assert set(cell) == {0, 1}  # the left half and the view from above, but not the right half
    assert 0.15 < np.median(x[cell == 1]) < 0.35


def test_save_vtp_has_cone_inside_credible_region(left, scene, tmp_path):
    scene.save(tmp_path / "scene.vtp")
    merged = pyvista.read(tmp_path / "scene.vtp")
    names = enumerate(merged.field_data["shape_names"])
    shapes = {
        name: merged.remove_points(ind=np.flatnonzero(merged["shape"] != number))
        for number, name in names
    }
    true = 1e3 * left.position
    assert np.linalg.norm(shapes["source 1"].center - true) < 4
    distances = pyvista.PolyData([true]).compute_implicit_distance(shapes["source 1 region"])
    assert distances["implicit_distance"][0] < 0
    assert shapes["true sources"].center == pytest.approx(true, abs=0.2)
    cortex = left.head.anatomy.surface("white", "lh").points
    assert np.linalg.norm(1e3 * cortex - true, axis=1).min() < 6
    assert shapes["cortex"].n_points == 2 * len(cortex)


def test_save_movie_has_one_frame_per_time(left, tmp_path):
    stc = left.condition.maps["sloreta"].copy().crop(0.09, 0.1)
    stc.data = stc.data[:, -1:] * [1, 2, 3]
    scene = viz.plot_estimate(stc, left.forward("volume")).seen_from("above")
    scene.save(tmp_path / "movie.gif")
    scene.save(tmp_path / "movie.mp4")
    assert imageio_ffmpeg.count_frames_and_secs(tmp_path / "movie.mp4")[0] == 3
    with Image.open(tmp_path / "movie.gif") as movie:
        assert movie.n_frames == 3
        darkness = []
        for frame in range(3):
            movie.seek(frame)
            darkness.append(np.mean(255 - np.asarray(movie.convert("L"))))
    assert darkness[0] < darkness[1] < darkness[2]


@pytest.mark.skipif(sys.platform != "linux", reason="hides Linux's OpenGL drivers")
def test_save_requires_opengl_only_for_movies(scene, monkeypatch, tmp_path):
    # With no driver at all, VTK ends its process with a segmentation fault.
    monkeypatch.setenv("__EGL_VENDOR_LIBRARY_FILENAMES", str(tmp_path / "none.json"))
    monkeypatch.setenv("GALLIUM_DRIVER", "none")
    fresh_renderer = renderer.Renderer()
    monkeypatch.setattr(renderer, "_get_process_renderer", lambda _: fresh_renderer)
    with pytest.raises(RuntimeError, match="requires OpenGL"):
        scene.save(tmp_path / "scene.gif")
    monkeypatch.setattr(renderer, "find_spec", lambda _: None)
    with pytest.raises(RuntimeError, match="pip install"):
        scene.save(tmp_path / "scene.gif")
    scene.save(tmp_path / "scene.png")
    assert [path.name for path in tmp_path.iterdir()] == ["scene.png"]


def test_save_requires_overwrite_for_existing_file(scene, tmp_path):
    path = tmp_path / "scene.html"
    path.write_text("mine")
    with pytest.raises(FileExistsError, match="overwrite=True"):
        scene.save(path)
    assert path.read_text() == "mine"
    scene.save(path, overwrite=True)
    assert "<canvas>" in path.read_text(encoding="utf-8")


def test_scene_errors_list_allowed_values(scene, tmp_path):
    with pytest.raises(ValueError, match=r"\.png, \.pdf"):
        scene.save(tmp_path / "scene.doc")
    with pytest.raises(ValueError, match="between 0.08 and 0.12 s"):
        scene.at(100)
    with pytest.raises(ValueError, match="above"):
        scene.seen_from("top")


@pytest.mark.skipif(sys.platform != "linux", reason="other systems always have a display")
def test_show_raises_without_display(left, monkeypatch):
    monkeypatch.setattr(renderer, "has_display", has_display)
    with pytest.raises(RuntimeError, match="no display.*html"):
        left.posterior.plot().show()


def test_show_displays_html_in_notebook(left, monkeypatch):
    monkeypatch.setattr(renderer, "has_display", lambda: True)
    shown = []
    shell = SimpleNamespace(get_ipython=lambda: SimpleNamespace(kernel=None))
    monkeypatch.setitem(sys.modules, "IPython", shell)
    monkeypatch.setitem(sys.modules, "IPython.display", SimpleNamespace(display=shown.append))
    scene = left.posterior.plot()
    scene.show()
    assert shown == [scene]
    assert "&lt;canvas&gt;" in scene._repr_html_()
