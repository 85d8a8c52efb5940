import hashlib
import json

import h5py
import numpy as np
import pytest

from sourceimg.viz.view import view_result
from sourceimg.viz.view_file import read_view_file, write_view_file


@pytest.fixture
def stored_path(real_data):
    """A version 1 view file, from the directory next to the real data."""
    return real_data("../stored/v1/view.h5")


def read_datasets(path):
    """Return the attributes, and each dataset's dtype, shape and values by its stored name."""
    with h5py.File(path) as file:
        names = []
        file.visit(names.append)
        return dict(file.attrs), {
            name: (item.dtype, item.shape, np.asarray(item[()]).tolist())
            if isinstance(item := file[name], h5py.Dataset)
            else None
            for name in names
        }


def test_read_view_file_returns_expected_values_of_version_1(stored_path):
    expected = json.loads(stored_path.with_name("expected.json").read_text())["view.h5"]
    assert hashlib.sha256(stored_path.read_bytes()).hexdigest() == expected["file_sha256"]
    factory = read_view_file(stored_path, None, None)
    assert [
        {"pos_m": source.pos.tolist(), "probability": source.probability}
        for source in factory.sources
    ] == expected["sources"]
    assert list(factory.maps) == list(expected["maps"])
    for method, summary in expected["maps"].items():
        data = factory.get_map(method).data.astype(float)
        assert (list(data.shape), np.abs(data).argmax()) == (summary["shape"], summary["argmax"])
        assert data.sum() == pytest.approx(summary["sum"], rel=1e-6, abs=0)
        assert np.linalg.norm(data) == pytest.approx(summary["norm"], rel=1e-6, abs=0)
        assert hashlib.sha256(data.tobytes()).hexdigest() == summary["sha256"]


def test_write_view_file_reproduces_layout_of_version_1(stored_path, tmp_path):
    write_view_file(read_view_file(stored_path, None, None), tmp_path / "view.h5")
    assert read_datasets(tmp_path / "view.h5") == read_datasets(stored_path)


@pytest.mark.parametrize("kind", ["sources", "currents", "methods", "alignment"])
def test_view_result_renders_version_1(stored_path, tmp_path, kind):
    view_result(stored_path, kind=kind, save=tmp_path / "scene.html")
    assert "<canvas>" in (tmp_path / "scene.html").read_text(encoding="utf-8")
