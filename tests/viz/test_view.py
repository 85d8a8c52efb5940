import shutil
from dataclasses import replace

import h5py
import nibabel
import numpy as np
import pytest

from sourceimg.report.exports import write_views
from sourceimg.viz.backends.webgl.page import render_page
from sourceimg.viz.view import view_result


@pytest.fixture(scope="module")
def results_directory(left, tmp_path_factory):
    results_directory = tmp_path_factory.mktemp("results")
    condition = replace(left.condition, truth=left.position[None])
    written = write_views(condition, left.head, results_directory / "sub-a_desc-left", "a: left")
    assert sorted(written) == sorted(results_directory.iterdir())
    shutil.copy(written[0], results_directory / "sub-a_desc-leftvisual_view.h5")
    return results_directory


@pytest.mark.parametrize("kind", ["sources", "currents", "slices", "methods", "alignment"])
def test_view_result_reproduces_scene_from_view_file(left, results_directory, tmp_path, kind):
    view_result(
        results_directory, kind=kind, condition="LEFT", time=0.09, save=tmp_path / "scene.html"
    )
    factory = replace(left.condition, truth=left.position[None]).make_scene_factory(left.head)
    expected = render_page(replace(factory.make_scene(kind, time=0.09), title="sub-a_desc-left"))
    assert (tmp_path / "scene.html").read_text(encoding="utf-8") == expected


def test_view_result_exports_posterior_file_as_nifti(left, results_directory, tmp_path):
    left.posterior.save(tmp_path / "fit.h5")
    view_result(tmp_path / "fit.h5", method="HBM-CM", save=tmp_path / "cm.nii.gz")
    again, written = tmp_path / "cm.nii.gz", results_directory / "sub-a_desc-left+hbmcm_map.nii.gz"
    actual, expected = (nibabel.load(path).get_fdata() for path in (again, written))
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-4)  # the gain is quantized


def test_view_result_omits_missing_anatomy(results_directory, tmp_path):
    path = shutil.copy(results_directory / "sub-a_desc-left_view.h5", tmp_path)
    with h5py.File(path, "r+") as file:
        file["subject"][()], file["subjects_dir"] = "someone", str(tmp_path / "gone")
    view_result(path, save=tmp_path / "scene.html")
    assert '"name": "source space"' in (tmp_path / "scene.html").read_text(encoding="utf-8")


def test_view_result_rejects_ambiguous_missing_and_damaged_input(results_directory, tmp_path):
    with pytest.raises(ValueError, match="2 results.*sub-a_desc-left, sub-a_desc-leftvisual"):
        view_result(results_directory)
    with pytest.raises(FileNotFoundError, match="finished run"):
        view_result(tmp_path)
    with pytest.raises(FileNotFoundError, match="no file"):
        view_result(tmp_path / "missing.h5")
    content = (results_directory / "sub-a_desc-left_view.h5").read_bytes()
    (tmp_path / "cut_view.h5").write_bytes(content[: len(content) // 2])
    with pytest.raises(ValueError, match="damaged"):
        view_result(tmp_path / "cut_view.h5")
