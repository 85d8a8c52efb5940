import io
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest

from sourceimg import read_leadfield


def get_arrays(head):
    return dict(gain=head.gain(head.eeg.ch_names), positions=head.positions, frame="head")


def assert_corruption_is_rejected(path, info, **options):
    original = path.read_bytes()
    middle = len(original) // 2
    for content in (b"", original[:20], original[:middle], original[:-9], b"Fp1, Fp2\n" * 50):
        path.write_bytes(content)
        with pytest.raises(ValueError, match=f"{path.name} cannot be read.*corrupt or truncated"):
            read_leadfield(path, info, **options)
    if path.suffix != ".npy":  # which has no checksum
        path.write_bytes(original[:middle] + bytes(500) + original[middle + 500 :])
        with pytest.raises(ValueError, match="corrupt or truncated"):
            read_leadfield(path, info, **options)


def test_read_leadfield_rejects_corrupt_matlab_files(head, save_mat):
    assert_corruption_is_rejected(save_mat("a.mat", **get_arrays(head)), head.eeg)


def test_read_leadfield_rejects_corrupt_numpy_files(head, tmp_path):
    np.savez(tmp_path / "a.npz", **get_arrays(head))
    assert_corruption_is_rejected(tmp_path / "a.npz", head.eeg)
    np.save(tmp_path / "a.npy", get_arrays(head)["gain"])
    assert_corruption_is_rejected(
        tmp_path / "a.npy", head.eeg, positions=head.positions, frame="head"
    )


def test_read_leadfield_names_missing_file(head, tmp_path):
    with pytest.raises(FileNotFoundError, match="gone.mat"):
        read_leadfield(tmp_path / "gone.mat", head.eeg)


class Marker:
    """Leaves a file behind if it is unpickled."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_read_leadfield_never_unpickles(head, tmp_path):
    pickled = np.array([Marker(tmp_path / "unpickled")])
    np.save(tmp_path / "a.npy", pickled)
    np.savez(tmp_path / "a.npz", **get_arrays(head), ch_names=pickled)
    for name in ("a.npy", "a.npz"):
        with pytest.raises(ValueError, match="is pickled"):
            read_leadfield(tmp_path / name, head.eeg)
    assert not (tmp_path / "unpickled").exists()


def test_read_leadfield_rejects_oversized_arrays_by_header(head, tmp_path):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        header, dict(descr="<f8", fortran_order=False, shape=(32, 10**10))
    )
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive:
        archive.writestr("gain.npy", header.getvalue())
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("gain", (32, 3 * 10**8), float, chunks=True)
        file.create_dataset("positions", (10**8, 3), float, chunks=True)
    for name in ("a.npz", "a.h5"):
        with pytest.raises(ValueError, match="more than the limit"):
            read_leadfield(tmp_path / name, head.eeg)
