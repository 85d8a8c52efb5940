"""Test whether a wrong skull conductivity and a wrong head model are detected.

MNE computes the fields of the sample subject's finest BEM, for dipoles on the cortex, which are on
no grid of the inversion. The noise has the recording's covariance.
"""

import tempfile
import warnings
from functools import cache
from itertools import product
from pathlib import Path

import cyclopts
import mne
import numpy as np
from scipy.spatial import ConvexHull
from support.sample_data import RECORDING, SUBJECTS_DIR, TRANS, cache_result

import sourceimg
from sourceimg.analysis.skull_calibration import fit_skull
from sourceimg.head.anatomy.layers import BEM_LAYERS
from sourceimg.head.bem.model import make_bem
from sourceimg.head.bem.skull_interpolation import SkullInterpolatedBem

app = cyclopts.App(help=__doc__)
ANATOMY = {"subject": "sample", "subjects_dir": SUBJECTS_DIR, "trans": TRANS}
# Half and twice the default 0.006 S/m, from which the calibration starts.
DEFAULT_CONDUCTIVITY = (0.3, 0.006, 0.3)
SKULLS = (0.003, 0.012)
N_TRIALS, MOMENT = 400, 30e-9
AT_PEAK = {"tmin": 0.0, "tmax": 0.0}


@cache
def load_sensors() -> tuple[mne.Info, mne.Covariance]:
    """The recording's good channels, and their noise."""
    info = mne.io.read_info(RECORDING / "test_raw.fif")
    info["bads"] = ["MEG 2443", "EEG 053"]
    info = mne.pick_info(info, mne.pick_types(info, meg=True, eeg=True))
    return info, mne.read_cov(RECORDING / "sample_audvis-cov.fif").pick_channels(info.ch_names)


@cache_result
def compute_true_fields(skull: float, n_cases: int, seed: int, offset_mm: float) -> np.ndarray:
    """The fields of dipoles in sulci of the upper cortex, as a sensory response's would be."""
    rng, info = np.random.default_rng(seed), load_sensors()[0].copy()
    for pick in mne.pick_types(info, eeg=True):
        info["chs"][pick]["loc"][:3] += 1e-3 * offset_mm / np.sqrt(3) * rng.standard_normal(3)
    anatomy = sourceimg.coregister(info, **ANATOMY)
    cortex, skull_surface = anatomy.surface("white"), anatomy.surface("inner_skull")
    normals = cortex.compute_vertex_area_vectors()
    normals /= np.linalg.norm(normals, axis=1, keepdims=True)
    rays = cortex.points - skull_surface.points.mean(axis=0)
    depths = -skull_surface.compute_signed_distances(cortex.points)
    is_tangential = np.abs(np.vecdot(normals, rays)) < 0.5 * np.linalg.norm(rays, axis=1)
    is_candidate = is_tangential & (depths > 0.01) & (depths < 0.03) & (rays[:, 2] > 0)
    indices = rng.choice(np.flatnonzero(is_candidate), n_cases, replace=False)
    points = {"rr": anatomy.to_mri(cortex.points[indices]), "nn": normals[indices]}
    bem = make_bem("sample", SUBJECTS_DIR, conductivity=(0.3, skull, 0.3), ico=4)
    gain = mne.make_forward_solution(info, TRANS, mne.setup_volume_source_space(pos=points), bem)
    return np.vecdot(gain["sol"]["data"].reshape(-1, n_cases, 3), normals[indices]).T


def add_noise(info: mne.Info, fields: np.ndarray, seed: list[int]) -> list[mne.Evoked]:
    """One sample of an average for each dipole."""
    cov = load_sensors()[1].data
    std = np.sqrt(np.diag(cov))
    noises = std * np.random.default_rng(seed).multivariate_normal(
        0 * std, cov / np.outer(std, std), len(fields), check_valid="ignore"
    )
    values = MOMENT * fields + noises / np.sqrt(N_TRIALS)
    return [mne.EvokedArray(sample[:, None], info, nave=N_TRIALS) for sample in values]


def simulate_responses(
    skull: float, n_cases: int, seed: int, offset_mm: float = 0.0
) -> list[mne.Evoked]:
    """Averages in the sample subject's head."""
    fields = compute_true_fields(skull, n_cases, seed, offset_mm)
    return add_noise(load_sensors()[0], fields, [seed, round(1e6 * skull)])


def project_electrodes(info: mne.Info, centre: np.ndarray, radius: float) -> mne.Info:
    """Return a copy of ``info`` with its electrodes and their reference on the sphere."""
    info = info.copy()
    for pick, start in product(mne.pick_types(info, eeg=True), (0, 3)):
        if (position := info["chs"][pick]["loc"][start : start + 3]).any():
            position[:] = centre + radius * (position - centre) / np.linalg.norm(position - centre)
    return info


def print_row(
    title: str, truth: float, cases: list[mne.Evoked], heads: SkullInterpolatedBem
) -> None:
    """Calibrate on each case, as `sourceimg.calibrate_skull` does after solving the heads."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        estimates = [
            fit_skull(evoked, load_sensors()[1], heads, **AT_PEAK).skull for evoked in cases
        ]
    errors = 100 * (np.array(estimates) / truth - 1)
    print(
        f"{title}, {truth} S/m: {np.sum(np.abs(errors) <= 20)} of {len(cases)} within 20%; median "
        f"{np.median(errors):+.1f}%, {errors.min():+.1f} to {errors.max():+.1f}; "
        f"{len(caught)} warned",
        flush=True,
    )


@app.command(name="skull")
def calibrate_subject(n_cases: int = 20, seed: int = 1, ico: int = 4) -> None:
    """Calibrate from 0.006 S/m in the subject's head, with electrodes right and 3 mm off."""
    info = load_sensors()[0]
    heads = SkullInterpolatedBem(
        info, sourceimg.coregister(info, **ANATOMY), DEFAULT_CONDUCTIVITY, ico
    )
    for offset_mm, truth in product((0.0, 3.0), SKULLS):
        print_row(
            f"{offset_mm:g} mm off",
            truth,
            simulate_responses(truth, n_cases, seed, offset_mm),
            heads,
        )


@app.command(name="sphere")
def calibrate_sphere(n_cases: int = 20, seed: int = 1, ico: int = 4) -> None:
    """Calibrate a BEM of three spheres against their closed form, which has no mesh at all."""
    centre, radius, relative_radii = np.array([-0.004, 0.016, 0.052]), 0.091, (0.87, 0.93, 1.0)
    info, rng = project_electrodes(load_sensors()[0], centre, radius), np.random.default_rng(seed)
    mesh = sourceimg.template_subjects_dir() / "fsaverage" / "surf" / "lh.sphere"
    with tempfile.TemporaryDirectory() as directory:
        (Path(directory) / "ball" / "bem").mkdir(parents=True)
        # The first vertices of FreeSurfer's sphere are a subdivided icosahedron.
        rays = mne.read_surface(mesh)[0][: 10 * 4**ico + 2] / 100
        triangles = ConvexHull(rays).simplices
        triangles = np.where(
            np.linalg.det(rays[triangles])[:, None] < 0, triangles[:, ::-1], triangles
        )
        for layer, relative_radius in zip(BEM_LAYERS, relative_radii, strict=True):
            points = 1e3 * (centre + relative_radius * radius * rays)
            mne.write_surface(Path(directory) / "ball" / "bem" / f"{layer}.surf", points, triangles)
        anatomy = sourceimg.Anatomy("ball", Path(directory), mne.Transform("mri", "head"))
        heads = SkullInterpolatedBem(info, anatomy, DEFAULT_CONDUCTIVITY, ico)
    for truth in SKULLS:
        radial_directions = rng.standard_normal((n_cases, 3)) + [0, 0, 1.5]
        radial_directions /= np.linalg.norm(radial_directions, axis=1, keepdims=True)
        moments = np.cross(radial_directions, rng.standard_normal((n_cases, 3)))
        moments /= np.linalg.norm(moments, axis=1, keepdims=True)
        dipoles = {
            "rr": centre + rng.uniform(0.05, 0.069, (n_cases, 1)) * radial_directions,
            "nn": moments,
        }
        model = mne.make_sphere_model(centre, radius, None, relative_radii, (0.3, truth, 0.3))
        gain = mne.make_forward_solution(
            info, None, mne.setup_volume_source_space(pos=dipoles), model
        )
        fields = np.vecdot(gain["sol"]["data"].reshape(-1, n_cases, 3), moments).T
        print_row("spheres", truth, add_noise(info, fields, [seed, round(1e6 * truth)]), heads)


@app.command(name="compare")
def compare_head_models(n_cases: int = 10, seed: int = 1) -> None:
    """How often the evidence picks the true conductivity, and the subject's own head."""
    info, cov = load_sensors()
    grid = {"spacing": 0.007}
    by_skull = {
        conductivity: sourceimg.bem_forward(
            info, conductivity=(0.3, conductivity, 0.3), ico=3, **ANATOMY, **grid
        )
        for conductivity in (SKULLS[0], 0.006, SKULLS[1])
    }
    others = {
        "template": sourceimg.template_forward(info, conductivity=(0.3, SKULLS[1], 0.3), **grid),
        "sphere": sourceimg.sphere_forward(info, **ANATOMY, **grid),
    }
    comparisons = [(truth, by_skull) for truth in SKULLS]
    for truth, forwards in [*comparisons, (SKULLS[1], {SKULLS[1]: by_skull[SKULLS[1]]} | others)]:
        winners = [
            sourceimg.compare_heads(evoked, forwards, cov, **AT_PEAK).best
            for evoked in simulate_responses(truth, n_cases, seed)
        ]
        print(f"{truth} won {winners.count(truth)} of {n_cases} among {list(forwards)}")


if __name__ == "__main__":
    app()
