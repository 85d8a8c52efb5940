import os
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import joblib
import mne
import numpy as np
import pytest

import sourceimg

mne.set_log_level("WARNING")

DATA_ROOT = Path(os.environ.get("SOURCEIMG_DATA", Path(__file__).parents[2] / "shared" / "data"))
SFREQ = 200.0
STD = {"eeg": 1e-6, "mag": 20e-15, "grad": 5e-13}


def pytest_xdist_auto_num_workers(config):
    """Run the whole suite on up to four cores, and selected files in this process."""
    worker_count = 1 if config.args_source == config.ArgsSource.ARGS else min(joblib.cpu_count(), 4)
    return worker_count if worker_count > 1 else 0


def pytest_configure(config):
    """Limit the native thread pools of the workers, whose idle threads would spin."""
    if config.getoption("numprocesses", None):
        for library in ("OMP", "OPENBLAS", "MKL", "LP"):
            os.environ.setdefault(f"{library}_NUM_THREADS", "1")


@pytest.fixture(scope="session")
def real_data():
    """Return a path resolver for real data. A missing file skips the test, or fails it in CI."""

    def resolve_path(name):
        if not (DATA_ROOT / name).exists():
            stop = pytest.fail if os.environ.get("CI") else pytest.skip
            stop(f"real data not found: {DATA_ROOT / name}; set SOURCEIMG_DATA")
        return DATA_ROOT / name

    return resolve_path


@pytest.fixture(scope="session", autouse=True)
def _temporary_cache(tmp_path_factory):
    """Isolate the tests from the user's cache directory, and disable downloads."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SOURCEIMG_DATA", str(DATA_ROOT))
        patch.setenv("SOURCEIMG_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def left_dipole(tmp_path_factory):
    """EEG of one left dipole in a sphere model, peaking at 100 ms, as objects and FIF files."""
    montage = mne.channels.make_standard_montage("biosemi32")
    info = mne.create_info(montage.ch_names, 200.0, "eeg").set_montage(montage)
    sphere = mne.make_sphere_model("auto", "auto", info)
    src = mne.setup_volume_source_space(pos=15.0, sphere=sphere, exclude=10.0)
    forward = mne.make_forward_solution(info, None, src, sphere)
    index = np.linalg.norm(forward["source_rr"] - [-0.045, 0.015, 0.06], axis=1).argmin()

    times = np.arange(-40, 41) / info["sfreq"]
    moment = 60e-9 * np.exp(-0.5 * ((times - 0.1) / 0.02) ** 2)
    signal = np.outer(forward["sol"]["data"][:, 3 * index + 2], moment)
    noise = 2e-6 * np.random.default_rng(0).standard_normal((30, *signal.shape))
    epochs = mne.EpochsArray(signal + noise, info, tmin=times[0])
    cov = mne.make_ad_hoc_cov(info, std={"eeg": 2e-6})

    directory = tmp_path_factory.mktemp("left_dipole")
    files = {kind: directory / f"left-{kind}.fif" for kind in ("epo", "ave", "cov", "fwd")}
    for kind, content in zip(files, (epochs, epochs.average(), cov, forward), strict=True):
        content.save(files[kind])
    position = forward["source_rr"][index]
    return SimpleNamespace(epochs=epochs, forward=forward, position=position, **files)


def _make_info():
    helmet = mne.channels.read_meg_canonical_info("neuromag")
    helmet = mne.pick_info(helmet, np.arange(0, 306, 4))
    cap = mne.channels.make_standard_montage("biosemi64").ch_names
    info = mne.create_info(
        [*helmet.ch_names, *cap], SFREQ, [*helmet.get_channel_types(), *["eeg"] * 64]
    )
    for channel, coil in zip(info["chs"], helmet["chs"], strict=False):
        channel.update(loc=coil["loc"], coil_type=coil["coil_type"])
    info["dev_head_t"] = mne.transforms.Transform(
        "meg", "head", mne.transforms.translation(0, 0, 0.04)
    )
    return info.set_montage("biosemi64")


@pytest.fixture(scope="session")
def head():
    """A spherical head with MEG and EEG, and factories of forward solutions and data."""
    info, subjects_dir = _make_info(), sourceimg.template_subjects_dir()
    sphere = mne.make_sphere_model((0, 0, 0.04), 0.095)
    # The cortex, scaled and slightly rotated, fits inside the sphere.
    matrix = mne.transforms.translation(0, 0.015, 0.025) @ mne.transforms.rotation(0.1, 0, 0.05)
    trans = mne.transforms.Transform("mri", "head", matrix)

    def make_source_space(kind):
        if kind == "volume":
            mri = subjects_dir / "fsaverage" / "mri" / "T1.mgz"
            return mne.setup_volume_source_space(
                "fsaverage",
                12.0,
                mri,
                (0, -0.015, 0.02, 0.072),
                subjects_dir=subjects_dir,
                add_interpolator=False,
            )
        if kind == "discrete":
            points, normals = np.random.default_rng(0).uniform(-0.035, 0.035, (2, 40, 3))
            normals /= np.linalg.norm(normals, axis=1, keepdims=True)
            return mne.setup_volume_source_space(
                "fsaverage", {"rr": points, "nn": normals}, subjects_dir=subjects_dir
            )
        if kind == "mixed":
            return make_source_space("surface") + make_source_space("discrete")
        cortex = mne.setup_source_space(
            "fsaverage", "ico3", subjects_dir=subjects_dir, add_dist="patch"
        )
        for part in cortex:
            part["rr"] *= 0.8
        return cortex

    @cache
    def forward(kind):
        return mne.make_forward_solution(
            info, trans, make_source_space(kind), sphere, verbose="error"
        )

    std = np.array([STD[kind] for kind in info.get_channel_types()])

    def fields(positions, moments):
        """The sensor data of dipoles anywhere, one column each."""
        src = mne.setup_volume_source_space(
            pos={"rr": np.array(positions), "nn": np.array(moments, float)}
        )
        gain = mne.make_forward_solution(info, None, src, sphere)["sol"]["data"]
        return np.einsum("cld,ld->cl", gain.reshape(len(gain), -1, 3), moments)

    def evoked(signal, seed=0, noise=1.0):
        """From -0.2 to 0.3 s, with white noise; ``signal`` maps the times to the sensor data."""
        times = np.arange(-40, 61) / SFREQ
        values = std[:, None] * np.random.default_rng(seed).standard_normal((len(std), len(times)))
        return mne.EvokedArray(signal(times) + noise * values, info, times[0])

    return SimpleNamespace(
        info=info,
        subjects_dir=subjects_dir,
        forward=forward,
        fields=fields,
        evoked=evoked,
        std=std,
        cov=mne.Covariance(np.diag(std**2), info.ch_names, [], [], 1000),
        bump=lambda times, peak=0.1, width=0.02: np.exp(-0.5 * ((times - peak) / width) ** 2),
    )
