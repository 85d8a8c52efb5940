"""The time and memory that reading a file of the New York Head's size and layout takes.

The file is written to a temporary directory, with a sphere's lead field in place of the real one.
Each reading runs in a process of its own. Linux only; pymatreader is compared if it is installed.

    python pipelines/benchmarks leadfield_memory [FILE]

FILE, if given, is written once and kept; it may also be the real sa_nyhead.mat.
"""

import importlib.util
import re
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import h5py
import mne
import numpy as np
from mne.transforms import apply_trans
from scipy.spatial import ConvexHull

from sourceimg import read_leadfield

mne.set_log_level("ERROR")

N_VERTICES, N_ELECTRODES = 74_382, 231
CAP = mne.channels.make_standard_montage("biosemi64").ch_names


def make_hemispheres(centre: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The vertices, normals and triangles of two ellipsoids."""
    ball = np.random.default_rng(0).standard_normal((N_VERTICES // 2, 3))
    ball /= np.linalg.norm(ball, axis=1, keepdims=True)
    triangles, shape = ConvexHull(ball).simplices, ball * [0.028, 0.06, 0.04]
    vertices = np.vstack([centre + [side * 0.03, 0, 0.01] + shape for side in (-1, 1)])
    return vertices, np.vstack([ball, ball]), np.vstack([triangles, triangles + len(ball)])


def write_nyhead_file(path: Path) -> None:
    """Write MATLAB's v7.3: HDF5 with reversed axes, in compressed chunks of about 64 kB."""
    montage = mne.channels.make_standard_montage("colin27_1005")
    names = [*CAP, *(name for name in montage.ch_names if name not in CAP)][:N_ELECTRODES]
    info = mne.create_info(names, 1.0, "eeg").set_montage(montage)
    sphere = mne.make_sphere_model("auto", "auto", info)
    to_mni = np.linalg.inv(mne.channels.compute_native_head_t(montage)["trans"])
    vertices, normals, triangles = make_hemispheres(sphere["r0"])
    rays = np.array([channel["loc"][:3] for channel in info["chs"]]) - sphere["r0"]
    for channel, ray in zip(info["chs"], rays, strict=True):
        channel["loc"][:3] = sphere["r0"] + sphere.radius * ray / np.linalg.norm(ray)
    src = mne.setup_volume_source_space(pos=dict(rr=vertices, nn=normals))
    gain = mne.make_forward_solution(info, None, src, sphere)["sol"]["data"]
    gain = gain.reshape(N_ELECTRODES, N_VERTICES, 3) / 1e3
    rng = np.random.default_rng(0)
    arrays = {
        "cortex75K/V_fem": gain @ to_mni[:3, :3].T,
        "cortex75K/V_fem_normal": np.vecdot(gain, normals),
        "cortex75K/vc": 1e3 * apply_trans(to_mni, vertices),
        "cortex75K/normals": normals @ to_mni[:3, :3].T,
        "cortex75K/tri": triangles + 1.0,
        "cortex2K/in_from_cortex75K": rng.permutation(N_VERTICES)[:2004, None] + 1.0,
        "cortex10K/in_from_cortex75K": rng.permutation(N_VERTICES)[:10_016, None] + 1.0,
        "locs_3D": 1e3 * apply_trans(to_mni, sphere["r0"] + rays),
        "mri/data": rng.random((280, 280, 280)),
    }
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, array in arrays.items():
            chunks = (1, 35, N_ELECTRODES)[-array.ndim :] if "V_fem" in name else True
            node = file.create_dataset(f"sa/{name}", data=array.T, chunks=chunks, compression=3)
            node.attrs["MATLAB_class"] = np.bytes_("double")
        cell = file.create_dataset("sa/clab_electrodes", (len(names), 1), h5py.ref_dtype)
        cell.attrs["MATLAB_class"] = np.bytes_("cell")
        for row, name in enumerate(names):
            node = file.create_dataset(f"#refs#/{row}", data=np.uint16([[ord(c)] for c in name]))
            node.attrs["MATLAB_class"], cell[row, 0] = np.bytes_("char"), node.ref
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


def _read_megabytes(file: str, key: str, unit: int) -> float:
    return int(re.search(rf"{key}:\s*(\d+)", Path("/proc/self", file).read_text())[1]) * unit / 1e6


def measure_read(path: Path, resolution: str | None) -> str:
    """Read the file as sourceimg does at a resolution, or else whole, with pymatreader."""
    info = mne.create_info(CAP, 1.0, "eeg")
    # Load the libraries first, which any analysis needs anyway.
    cap_info = info.copy().set_montage("biosemi64")
    src = mne.setup_volume_source_space(pos=dict(rr=[[0, 0.01, 0.05]], nn=[[0, 0, 1]]))
    mne.make_forward_solution(cap_info, None, src, mne.make_sphere_model("auto", "auto", cap_info))
    memory, read = _read_megabytes("status", "VmRSS", 1024), _read_megabytes("io", "rchar", 1)
    start = time.perf_counter()
    if resolution:
        read_leadfield(path, info, resolution=resolution)
    else:
        importlib.import_module("pymatreader").read_mat(path)
    seconds = time.perf_counter() - start
    memory = _read_megabytes("status", "VmHWM", 1024) - memory
    return f"{seconds:6.1f} s {memory:6.0f} MB {_read_megabytes('io', 'rchar', 1) - read:6.0f} MB"


def main(path: Path) -> None:
    """Print time, added peak memory and bytes read."""
    if not path.exists():
        write_nyhead_file(path)
    print(f"{path.stat().st_size / 1e6:.0f} MB, {len(CAP)} channels; time, peak memory, read")
    peers = [None] if importlib.util.find_spec("pymatreader") else []
    for resolution in ["2K", "10K", "75K", *peers]:
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            figures = pool.submit(measure_read, path, resolution).result()
        print(f"{f'sourceimg {resolution}' if resolution else 'pymatreader':16}{figures}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        main(Path(sys.argv[1]) if sys.argv[1:] else Path(directory, "sa_nyhead.mat"))
