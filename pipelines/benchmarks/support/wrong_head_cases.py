"""Cortical dipoles in the sample head and its background, to be inverted on the template."""

from dataclasses import dataclass
from functools import cache

import mne
import numpy as np
from scipy.spatial import KDTree

import sourceimg
from sourceimg.validation import GaussianNoise
from support.sample_data import (
    RECORDING,
    SUBJECTS_DIR,
    TRANS,
    cache_result,
    load_sample_epochs,
    make_sample_bem,
    make_true_cortex,
)

CAPS = {"128 EEG": "biosemi128", "256 EEG": "GSN-HydroCel-256"}
SENSORS = ["30 EEG", "59 EEG", "MEG", "MEG + EEG", *CAPS]
HEADS = [0.003, 0.015, "FEM"]
SENSOR_SHIFT, GAIN_ERROR, N_TRIALS, N_BASELINE = 0.003, 0.03, 20, 40
HEAD_TO_MRI = mne.read_trans(TRANS)
if HEAD_TO_MRI["to"] != mne.io.constants.FIFF.FIFFV_COORD_MRI:
    HEAD_TO_MRI = mne.transforms.invert_transform(HEAD_TO_MRI)
MRI_TO_HEAD = mne.transforms.invert_transform(HEAD_TO_MRI)


def make_cap_info(montage_name: str) -> mne.Info:
    """Project a standard cap radially onto the subject's scalp."""
    montage, center = mne.channels.make_standard_montage(montage_name), np.array([0, 0.01, 0.045])
    info = mne.create_info(montage.ch_names, 200.0, "eeg").set_montage(montage)
    directions = np.array([channel["loc"][:3] for channel in info["chs"]])
    directions -= mne.bem.fit_sphere_to_headshape(info, dig_kinds="eeg", units="m")[1]
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    scalp = mne.read_bem_surfaces(SUBJECTS_DIR / "sample/bem/sample-head.fif")[0]["rr"]
    scalp = mne.transforms.apply_trans(MRI_TO_HEAD, scalp) - center
    radii = np.linalg.norm(scalp, axis=1)
    nearest = KDTree(scalp / radii[:, None]).query(directions, 3)[1]
    positions = center + directions * radii[nearest].mean(axis=1, keepdims=True)
    lpa, nasion, rpa = (point["r"] for point in load_sample_epochs().info["dig"][:3])
    positions = dict(zip(montage.ch_names, positions, strict=True))
    info.set_montage(mne.channels.make_dig_montage(positions, nasion, lpa, rpa, coord_frame="head"))
    return mne.EvokedArray(np.zeros((len(positions), 999)), info).filter(None, 40).info


def compute_true_forward(info: mne.Info, src: mne.SourceSpaces, head: float | str) -> mne.Forward:
    """``head`` is the skull's conductivity in the BEM, or "FEM", at its default conductivities."""
    if head != "FEM":
        return mne.make_forward_solution(info, TRANS, src, make_sample_bem(head), mindist=4)
    mesh = sourceimg.bem_mesh("sample", SUBJECTS_DIR, step=0.003)
    return sourceimg.fem_forward(info, mesh, "sample", SUBJECTS_DIR, trans=TRANS, sources=src)


@cache_result
def make_heads(cap: str | None) -> tuple[mne.Info, mne.Forward, list]:
    """Return the sensors, the template's forward, and positions, normals and fields by head."""
    info = make_cap_info(CAPS[cap]) if cap else load_sample_epochs().average().decimate(3).info
    rng, truths = np.random.default_rng(0), []
    cortex = make_true_cortex()
    points, normals = (np.vstack([part[key] for part in cortex]) for key in ("rr", "nn"))
    indices = rng.choice(len(points), 1500, replace=False)
    src = mne.setup_volume_source_space(pos={"rr": points[indices], "nn": normals[indices]})
    for head in HEADS:
        shifted, shifts = info.copy(), rng.standard_normal((info["nchan"] + 1, 3))
        shifts *= SENSOR_SHIFT / np.linalg.norm(shifts, axis=1, keepdims=True)
        if not cap:
            shifted["dev_head_t"]["trans"][:3, 3] += shifts[-1]
        for pick in mne.pick_types(info, eeg=True):
            shifted["chs"][pick]["loc"][:3] += shifts[pick]
        forward = compute_true_forward(shifted, src, head)
        moments = normals[indices][forward["src"][0]["vertno"]] @ MRI_TO_HEAD["trans"][:3, :3].T
        gain = forward["sol"]["data"].reshape(info["nchan"], -1, 3)
        truths.append((forward["source_rr"], moments, np.einsum("cld,ld->cl", gain, moments)))
    return info, sourceimg.template_forward(info), truths


@cache
def load_background() -> np.ndarray:
    raw = mne.io.read_raw_fif(RECORDING / "test_raw.fif", preload=True).filter(None, 40)
    return raw.get_data(make_heads(None)[0].ch_names)[:, ::3]


def draw_noise_trials(
    sensors: str, rows: np.ndarray, fields: np.ndarray, n_times: int, rng
) -> np.ndarray:
    """Draw real background with random signs or, for the dense caps, simulated background."""
    if sensors in CAPS:
        noise = GaussianNoise.background(4e-9 * rng.choice(fields, 600, axis=1), 40.0)
        noise += GaussianNoise.white(np.full(len(rows), 1.5e-6), 40.0)
        return noise.draw(N_TRIALS, n_times, 200.0, rng)
    data = load_background()[rows]
    starts = n_times * rng.permutation(data.shape[1] // n_times - 1) + rng.integers(n_times)
    return np.stack(
        [rng.choice([-1, 1]) * data[:, start : start + n_times] for start in starts[:N_TRIALS]]
    )


@dataclass(frozen=True)
class WrongHeadCase:
    """Sources at least 30 mm apart, whose ``unit_moments`` (A·m) give an average an SNR of 1."""

    noise: mne.EpochsArray
    noise_cov: mne.Covariance
    forward: mne.Forward
    positions: np.ndarray
    normals: np.ndarray
    fields: np.ndarray
    unit_moments: np.ndarray

    def make_epochs(self, snrs: np.ndarray) -> mne.EpochsArray:
        """Add the sources, with their SNR at each sample, shape (n_sources, n_times)."""
        trials = self.noise.get_data() + self.fields * self.unit_moments @ snrs
        return _make_epochs(trials, self.noise.info)


def _make_epochs(trials: np.ndarray, info: mne.Info) -> mne.EpochsArray:
    tmin = -N_BASELINE / info["sfreq"]
    return mne.EpochsArray(trials, info, tmin=tmin, baseline=(None, 0), proj=False)


def draw_case(sensors: str, n_sources: int, n_times: int, rng) -> WrongHeadCase:
    info, forward, truths = make_heads(sensors if sensors in CAPS else None)
    rows = mne.pick_types(info, meg="MEG" in sensors, eeg="EEG" in sensors)
    rows = rows[:: 1 + (sensors == "30 EEG")]
    info, (positions, normals, fields) = mne.pick_info(info, rows), truths[rng.integers(len(HEADS))]
    fields = fields[rows] * (1 + GAIN_ERROR * rng.standard_normal((len(rows), 1)))
    noise = _make_epochs(draw_noise_trials(sensors, rows, fields, n_times, rng), info)
    noise_cov, evoked = sourceimg.sensors.baseline_covariance(noise), noise.average()
    if sensors in CAPS:
        evoked.set_eeg_reference(projection=True)
    whitener = np.sqrt(N_TRIALS) * mne.cov.compute_whitener(noise_cov, evoked.info)[0]
    norms = np.linalg.norm(whitener @ fields, axis=0)
    while True:
        selected = rng.choice(np.flatnonzero(norms > 0.3 * np.median(norms)), n_sources)
        if not KDTree(positions[selected]).query_pairs(0.03):
            break
    truth = positions[selected], normals[selected], fields[:, selected], 1 / norms[selected]
    return WrongHeadCase(noise, noise_cov, forward, *truth)
