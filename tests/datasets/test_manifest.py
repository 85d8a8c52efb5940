import hashlib
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import pytest

from sourceimg.datasets.manifest import MANIFEST_DIRECTORY, fetch_dataset, read_manifest

CONTENT = b"a recording"


@pytest.fixture
def served_files(tmp_path, monkeypatch):
    """A file served on the loopback interface, and its manifest."""
    monkeypatch.delenv("SOURCEIMG_DATA", raising=False)
    monkeypatch.setenv("SOURCEIMG_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    (tmp_path / "remote.fif").write_bytes(CONTENT)
    with HTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)
    ) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        (tmp_path / "set.toml").write_text(f"""
            name = "set"
            description = "A test."
            credit = "Nobody."
            [[files]]
            path = "MEG/raw.fif"
            url = "http://127.0.0.1:{server.server_port}/remote.fif"
            sha256 = "{hashlib.sha256(CONTENT).hexdigest()}"
            licence = "CC0-1.0"
        """)
        yield tmp_path / "remote.fif", tmp_path / "set.toml"
        server.shutdown()


def test_fetch_files_downloads_once(served_files, tmp_path):
    remote, path = served_files
    read_manifest(path).fetch_files()
    remote.unlink()
    read_manifest(path).fetch_files()
    assert (tmp_path / "cache/data/set/MEG/raw.fif").read_bytes() == CONTENT


def test_fetch_files_leaves_no_file_after_failed_download(served_files):
    remote, path = served_files
    manifest = read_manifest(path)
    remote.write_bytes(CONTENT[:-1])
    with pytest.raises(OSError, match="checksum mismatch"):
        manifest.fetch_files()
    remote.unlink()
    with pytest.raises(OSError, match="could not be downloaded.*SOURCEIMG_DATA"):
        manifest.fetch_files()
    assert not list((manifest.directory / "MEG").iterdir())


def test_fetch_files_verifies_but_never_overwrites_user_data(served_files, tmp_path, monkeypatch):
    monkeypatch.setenv("SOURCEIMG_DATA", str(tmp_path / "user"))
    user_file = tmp_path / "user/set/MEG/raw.fif"
    user_file.parent.mkdir(parents=True)
    user_file.write_bytes(b"edited")
    with pytest.raises(ValueError, match="differs from its manifest"):
        read_manifest(served_files[1]).fetch_files()
    assert user_file.read_bytes() == b"edited"


def test_read_manifest_rejects_path_outside_data_directory(served_files):
    path = served_files[1]
    path.write_text(path.read_text().replace("MEG/raw", "../raw"))
    with pytest.raises(ValueError, match="files.path"):
        read_manifest(path)


def test_packaged_manifests_equal_data_manifests():
    packaged = {path.name: path.read_bytes() for path in MANIFEST_DIRECTORY.iterdir()}
    directory = Path(__file__).parents[2] / "data_manifests"
    assert "fsaverage_labels.toml" in packaged
    assert packaged == {name: (directory / name).read_bytes() for name in packaged}


def test_fetch_dataset_selects_data_set_by_name(real_data):
    assert fetch_dataset("eeglab").samefile(real_data("formats/eeglab"))
    with pytest.raises(ValueError, match="one of .*eeglab.*got '../eeglab'"):
        fetch_dataset("../eeglab")
