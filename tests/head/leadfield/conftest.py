"""A reference forward solution, and a writer of MATLAB v7 and v7.3 files."""

import itertools
from types import SimpleNamespace

import h5py
import mne
import numpy as np
import pytest
import scipy.io
from mne.transforms import apply_trans
from scipy.spatial import ConvexHull
from scipy.spatial.transform import Rotation

FIDUCIALS = {"nasion": [0, 0.1, 0], "lpa": [-0.07, 0, 0], "rpa": [0.082, 0, 0]}
CENTRE = np.array([0.003, 0.008, 0.042])


def _make_hemisphere(side):
    rank = np.arange(90) + 0.5
    height, angle = 1 - rank / 45, 2.39996 * rank
    ring = np.sqrt(1 - height**2)
    ball = np.column_stack([ring * np.cos(angle), ring * np.sin(angle), height])
    triangles = ConvexHull(ball).simplices
    is_inward = np.linalg.det(ball[triangles]) < 0
    triangles[is_inward] = triangles[is_inward, ::-1]
    radii = np.array([0.027, 0.06, 0.04])
    normals = ball / radii / np.linalg.norm(ball / radii, axis=1, keepdims=True)
    return CENTRE + [side * 0.03, 0, 0.01] + radii * ball, triangles, normals


@pytest.fixture(scope="session")
def head():
    """MNE's sphere, with other conductivities than the check's, around two ellipsoids."""
    cap = mne.channels.make_standard_montage("biosemi32").get_positions()["ch_pos"]
    electrodes = {name: CENTRE + 0.092 * p / np.linalg.norm(p) for name, p in cap.items()}
    montage = mne.channels.make_dig_montage(electrodes, **FIDUCIALS, coord_frame="head")
    eeg = mne.create_info(list(electrodes), 200.0, "eeg").set_montage(montage)
    helmet = mne.channels.read_meg_canonical_info("neuromag")
    helmet = mne.pick_info(helmet, [i for i in range(306) if i // 3 % 2 == 0])
    types = helmet.get_channel_types()
    # EEG first, which is not the order of MNE's forwards.
    info = mne.create_info(
        [*electrodes, *helmet.ch_names, "STI"], 200.0, ["eeg"] * 32 + types + ["stim"]
    )
    info.set_montage(montage)
    for channel, model in zip(info["chs"][32:-1], helmet["chs"], strict=True):
        channel.update(loc=model["loc"], coil_type=model["coil_type"])
    info["dev_head_t"] = mne.transforms.Transform(
        "meg", "head", mne.transforms.translation(0, 0.01, 0.045)
    )

    (left, left_triangles, left_normals), (right, right_triangles, right_normals) = map(
        _make_hemisphere, (-1, 1)
    )
    positions, normals = np.vstack([left, right]), np.vstack([left_normals, right_normals])
    sphere = mne.make_sphere_model(CENTRE, 0.092, sigmas=(0.33, 1.79, 0.01, 0.43))
    src = mne.setup_volume_source_space(pos=dict(rr=positions, nn=normals))
    forward = mne.make_forward_solution(info, None, src, sphere)
    rows = dict(zip(forward["sol"]["row_names"], forward["sol"]["data"], strict=True))

    def gain(names, transform=None):
        """Shape (channels, locations, 3), with moments along the axes that a transform leads to."""
        values = np.array([rows[name] for name in names]).reshape(len(names), -1, 3)
        return values if transform is None else values @ transform[:3, :3].T

    def assert_recovered(imported, locations=slice(None), tolerance=1e-5):
        """The same locations and gain, up to EEG's reference."""
        np.testing.assert_allclose(imported["source_rr"], positions[locations], atol=1e-6)
        names = imported["sol"]["row_names"]
        expected = gain(names)[:, locations]
        if mne.forward.is_fixed_orient(imported):
            np.testing.assert_allclose(imported["source_nn"], normals[locations], atol=1e-5)
            expected = np.vecdot(expected, normals[locations])
        kinds = np.array(imported["info"].get_channel_types(names))
        for kind in set(kinds):
            pair = [
                np.reshape(g, (len(names), -1))[kinds == kind]
                for g in (imported["sol"]["data"], expected)
            ]
            actual, target = (g - g.mean(axis=0) for g in pair) if kind == "eeg" else pair
            assert np.linalg.norm(actual - target) < tolerance * np.linalg.norm(target)

    origin = (np.array(FIDUCIALS["lpa"]) + FIDUCIALS["rpa"]) / 2
    anterior = (FIDUCIALS["nasion"] - origin) / np.linalg.norm(FIDUCIALS["nasion"] - origin)
    to_ctf, to_mri = np.eye(4), np.eye(4)
    to_ctf[:3, :3] = [anterior, np.cross([0, 0, 1], anterior), [0, 0, 1]]
    to_ctf[:3, 3] = -to_ctf[:3, :3] @ origin
    to_mri[:3, :3] = Rotation.from_euler("xyz", [-14, 3, 5], degrees=True).as_matrix()
    to_mri[:3, 3] = [0.002, -0.028, -0.04]
    return SimpleNamespace(
        info=info,
        eeg=eeg,
        names=info.ch_names[:-1],
        meg_names=helmet.ch_names,
        forward=forward,
        sphere=sphere,
        positions=positions,
        normals=normals,
        triangles=np.vstack([left_triangles, right_triangles + len(left)]),
        electrodes=np.array(list(electrodes.values())),
        fiducials=lambda to, scale=1: {k: scale * apply_trans(to, p) for k, p in FIDUCIALS.items()},
        to_ctf=to_ctf,
        to_mri=to_mri,
        trans=mne.transforms.Transform("head", "mri", to_mri),
        gain=gain,
        assert_recovered=assert_recovered,
    )


def _write_hdf5(group, name, value, numbers):
    """A dict is a struct, a list of dicts a struct array, and any other list a cell."""

    def write_references(entries):
        keys = [f"#refs#/{next(numbers)}" for _ in entries]
        nodes = map(
            _write_hdf5, itertools.repeat(group.file), keys, entries, itertools.repeat(numbers)
        )
        return np.array([[node.ref] for node in nodes], h5py.ref_dtype)

    if isinstance(value, dict):
        node, kind = group.create_group(name), "struct"
        for key, member in value.items():
            _write_hdf5(node, key, member, numbers)
    elif isinstance(value, list) and isinstance(value[0], dict):
        node, kind = group.create_group(name), "struct"
        for key in value[0]:
            node[key] = write_references([struct[key] for struct in value])
    elif isinstance(value, list):
        node, kind = group.create_dataset(name, data=write_references(value)), "cell"
    elif np.size(value) == 0:
        node, kind = group.create_dataset(name, data=np.zeros(2, np.uint64)), "double"
        node.attrs["MATLAB_empty"] = np.uint8(1)
    elif isinstance(value, str):
        codes = np.array([[ord(letter)] for letter in value], np.uint16)
        node, kind = group.create_dataset(name, data=codes), "char"
    else:
        data = np.atleast_2d(value).T.astype(float)
        compression = "gzip" if data.size > 500 else None
        node, kind = group.create_dataset(name, data=data, compression=compression), "double"
    node.attrs["MATLAB_class"] = np.bytes_(kind)
    return node


def _to_scipy_value(value):
    if isinstance(value, dict):
        return {key: _to_scipy_value(member) for key, member in value.items()}
    if not isinstance(value, list):
        return value
    if isinstance(value[0], dict):
        return np.array([tuple(s.values()) for s in value], [(key, object) for key in value[0]])
    cell = np.empty(len(value), object)
    for index, entry in enumerate(value):
        cell[index] = entry
    return cell


@pytest.fixture(params=["v7", "v7.3"])
def save_mat(request, tmp_path):
    """Write variables to a MATLAB file in the test's temporary directory."""

    def save_variables(name, **variables):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if request.param == "v7":
            scipy.io.savemat(path, _to_scipy_value(variables), do_compression=True)
            return path
        with h5py.File(path, "w", userblock_size=512) as file:
            numbers = itertools.count()
            for key, value in variables.items():
                _write_hdf5(file, key, value, numbers)
        with path.open("r+b") as file:
            file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")
        return path

    return save_variables
