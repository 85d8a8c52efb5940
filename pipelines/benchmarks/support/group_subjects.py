"""Simulated EEG subjects, each in another head than the template on which it is inverted.

The true heads have three skull conductivities, caps that are rotated and whose electrodes are
displaced, and gain errors. The noise is 1/f activity of 600 dipoles plus white sensor noise.
"""

from functools import cache

import mne
import numpy as np
from scipy.spatial.transform import Rotation

import sourceimg
from sourceimg.validation import GaussianNoise

from .sample_data import cache_result

# The population's sources, in MNI space, and the directions of their currents.
CENTRES = np.array([[-0.035, -0.024, 0.042], [0.045, -0.02, 0.008]])
DIRECTIONS = np.array([[-0.3, 0.8, 0.5], [0.1, 0.3, 0.95]])
# The SNR is the norm of a source's whitened field at its peak, in an average of 40 trials.
USUAL_SNR, SNR_TRIALS = 25.0, 40
SPREAD, DIRECTION_STD, PEAKS = 0.008, 0.3, np.array([0.095, 0.105])
SKULLS, N_HEADS, N_POSITIONS = (0.003, 0.006, 0.015), 12, 100
CAP_ROTATION, ELECTRODE_SHIFT, GAIN_ERROR = np.radians(3), 0.002, 0.03
TIMES, WINDOW = np.arange(-30, 41) / 200, {"tmin": 0.08, "tmax": 0.12}


@cache_result
def make_template_forward(n_electrodes: int) -> tuple[mne.Info, mne.Forward]:
    names = mne.channels.make_standard_montage(f"biosemi{n_electrodes}").ch_names
    info = mne.create_info(names, 200.0, "eeg").set_montage("fsaverage_1005")
    info = mne.EvokedArray(np.zeros((len(names), 999)), info).filter(None, 40).info
    return info, sourceimg.template_forward(info)


@cache_result
def make_bem(skull: float) -> mne.bem.ConductorModel:
    directory = sourceimg.template_subjects_dir()
    return mne.make_bem_solution(mne.make_bem_model("fsaverage", 3, (0.3, skull, 0.3), directory))


@cache_result
def make_head(index: int) -> tuple[list[np.ndarray], np.ndarray]:
    """Return each source's gain at scattered positions, and the background's fields."""
    rng, (info, template) = np.random.default_rng(index), make_template_forward(64)
    info, centre = info.copy(), np.array([0, 0.01, 0.04])
    rotation = Rotation.from_rotvec(rng.normal(0, CAP_ROTATION, 3))
    for channel in info["chs"]:
        position = centre + rotation.apply(channel["loc"][:3] - centre)
        channel["loc"][:3] = position + rng.normal(0, ELECTRODE_SHIFT, 3)
    cortex = sourceimg.Anatomy.of(template).to_mri(rng.choice(template["source_rr"], 600))
    points = np.vstack([*(rng.normal(c, SPREAD, (N_POSITIONS, 3)) for c in CENTRES), cortex])
    src = mne.setup_volume_source_space(pos={"rr": points, "nn": np.ones_like(points)})
    bem = make_bem(SKULLS[index % len(SKULLS)])
    forward = mne.make_forward_solution(info, template["mri_head_t"], src, bem, mindist=3)
    gain = forward["sol"]["data"].reshape(64, -1, 3) * rng.normal(1, GAIN_ERROR, (64, 1, 1))
    groups = np.minimum(forward["src"][0]["vertno"] // N_POSITIONS, len(CENTRES))
    *sources, background = (gain[:, groups == group] for group in range(len(CENTRES) + 1))
    return sources, np.vecdot(background, rng.normal(0, 3**-0.5, background.shape[1:]))


@cache
def _get_rows(n_electrodes: int) -> list[int]:
    names = make_template_forward(64)[0].ch_names
    return [names.index(name) for name in make_template_forward(n_electrodes)[0].ch_names]


def simulate_conditions(
    snrs: dict[str, np.ndarray], counts: dict[str, int], rng: np.random.Generator
) -> tuple[dict[str, mne.Epochs], mne.Forward, np.ndarray]:
    """Return epochs with sources of these ``snrs``, the template's forward, and the ideal filters.

    Those are the best linear unbiased filters, given the true fields and noise covariance.
    """
    n_electrodes = int(rng.choice([32, 64]))
    (info, forward), rows = make_template_forward(n_electrodes), _get_rows(n_electrodes)
    gains, background = make_head(int(rng.integers(N_HEADS)))
    directions = DIRECTIONS + rng.normal(0, DIRECTION_STD, DIRECTIONS.shape)
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    pairs = zip(gains, directions, strict=True)
    fields = np.transpose([rng.choice(gain[rows], axis=1) @ axis for gain, axis in pairs])
    factor = np.linalg.qr(4e-9 * background[rows].T, mode="r").T  # the same covariance
    noise = GaussianNoise.background(factor, 40.0)
    noise += GaussianNoise.white(np.full(len(rows), 1.5e-6), 40.0)
    reference = np.eye(len(rows)) - 1 / len(rows)
    precision = np.linalg.pinv(
        reference @ (factor @ factor.T + 1.5e-6**2 * reference) @ reference, 1e-9
    )
    fields /= np.sqrt(SNR_TRIALS * np.diag(fields.T @ precision @ fields))
    weighted = fields.T @ precision
    time_courses = np.exp(-0.5 * ((TIMES - PEAKS[:, None]) / 0.02) ** 2)
    conditions = {}
    for name, count in counts.items():
        trials = noise.draw(count, len(TIMES), 200.0, rng) + fields * snrs[name] @ time_courses
        conditions[name] = mne.EpochsArray(trials, info, tmin=TIMES[0], baseline=(None, 0))
    return conditions, forward, np.linalg.solve(weighted @ fields, weighted)
