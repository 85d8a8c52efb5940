"""Simulated trials on the sample subject's sensors and head, with sources off every grid."""

from dataclasses import dataclass
from functools import cache

import mne
import numpy as np

from sourceimg import validation
from sourceimg.validation import GaussianNoise, SourcePool
from sourceimg.validation.simulation.epochs import make_sensor_info
from sourceimg.validation.simulation.sources import draw_separated_indices
from support.sample_data import (
    TRANS,
    cache_result,
    load_sample_epochs,
    make_grid_forward,
    make_sample_bem,
    make_true_cortex_forward,
)

SENSORS = {"EEG": ["eeg"], "MEG": ["meg"], "both": ["meg", "eeg"]}
# The norm of one source's whitened signal in the average, at its peak.
SNRS = {"none": 0, "weak": 10, "usual": 25, "very strong": 300}
N_TRIALS, LOWPASS, PEAK, WIDTH = 40, 40.0, 0.095, 0.02
N_CORTICAL, N_DEEP, N_BACKGROUND = 2400, 600, 600
BACKGROUND_MOMENT = 4e-9
SENSOR_NOISE = {"mag": 40e-15, "grad": 20e-13, "eeg": 1e-6}


@cache_result
def _draw_candidates() -> tuple[np.ndarray, np.ndarray]:
    """Head-frame positions and moments: cortical ones with their normal, then deep ones."""
    rng = np.random.default_rng(0)
    cortex = mne.convert_forward_solution(make_true_cortex_forward(), surf_ori=True)
    indices = rng.choice(cortex["nsource"], N_CORTICAL, replace=False)
    centre = make_grid_forward(10.0)["source_rr"].mean(axis=0)
    directions = rng.standard_normal((2, N_DEEP, 3))
    directions /= np.linalg.norm(directions, axis=2, keepdims=True)
    deep = centre + 0.035 * directions[0] * rng.random((N_DEEP, 1)) ** (1 / 3)
    normals = cortex["source_nn"][2::3][indices]
    return np.vstack([cortex["source_rr"][indices], deep]), np.vstack([normals, directions[1]])


def make_perturbed_forward(src: mne.SourceSpaces, skull: float, shift: float) -> mne.Forward:
    """The forward model in a head with this skull, whose sensors are off by ``shift``."""
    rng, info = np.random.default_rng(1), load_sample_epochs().info

    def draw_offset() -> np.ndarray:
        direction = rng.standard_normal(3)
        return shift * direction / np.linalg.norm(direction)

    info["dev_head_t"]["trans"][:3, 3] += draw_offset()
    for pick in mne.pick_types(info, eeg=True):
        info["chs"][pick]["loc"][:3] += draw_offset()
    return mne.make_forward_solution(info, TRANS, src, make_sample_bem(skull), mindist=5.0)


@cache_result
def make_true_sources(skull: float = 0.006, shift: float = 0.0) -> tuple[np.ndarray, np.ndarray]:
    """Positions and topographies in such a head."""
    positions, moments = _draw_candidates()
    to_mri = mne.transforms.invert_transform(make_grid_forward(10.0)["mri_head_t"])
    points = {"rr": mne.transforms.apply_trans(to_mri, positions), "nn": moments}
    src = mne.setup_volume_source_space(pos=points)
    forward = make_perturbed_forward(src, skull, shift)
    vertices = forward["src"][0]["vertno"]
    return positions[vertices], SourcePool.of(forward).fix_orientations(moments[vertices]).gain[
        ..., 0
    ]


@cache
def _get_cortex_pool() -> SourcePool:
    return SourcePool.of(make_true_cortex_forward(), normal=True)


def draw_patch(area: float, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The centre and field of a disc of even current density, on a finer mesh than the fit's."""
    patch = _get_cortex_pool().patch(area, rng)
    return patch.pos[None], patch.field[:, None]


@cache
def make_sample_info(sensors: str, sfreq: float) -> tuple[mne.Info, np.ndarray]:
    """The chosen sensors without projections, and their rows in the forward models."""
    evoked = load_sample_epochs().average()
    info = make_sensor_info(evoked.info, sfreq)
    blank = mne.EvokedArray(np.zeros((len(info.ch_names), 2000)), info).filter(None, LOWPASS)
    info = blank.pick(SENSORS[sensors]).info
    return info, mne.pick_channels(evoked.ch_names, info.ch_names, ordered=True)


@dataclass(frozen=True)
class SampleNoise:
    """Sensor noise that is white, and background activity with a 1/f spectrum, both low-passed."""

    info: mne.Info
    background: np.ndarray
    sensor: np.ndarray

    @classmethod
    def of(cls, info: mne.Info, topographies: np.ndarray, rng: np.random.Generator) -> SampleNoise:
        """Let some of the cortical topographies make the background."""
        indices = rng.choice(topographies.shape[1] - N_DEEP, N_BACKGROUND, replace=False)
        sensor = np.array([SENSOR_NOISE[kind] for kind in info.get_channel_types()])
        return cls(info, BACKGROUND_MOMENT * topographies[:, indices], sensor)

    def compute_snrs(self, topographies: np.ndarray) -> np.ndarray:
        """The whitened norm of each column in the average."""
        eeg = np.equal(self.info.get_channel_types(), "eeg")
        # A huge common voltage stands for the unknown reference.
        shared = np.column_stack([self.background, 1e-2 * eeg]) / self.sensor[:, None]
        scaled = topographies / self.sensor[:, None]
        weighted = np.linalg.solve(np.eye(len(eeg)) + shared @ shared.T, scaled)
        return np.sqrt(N_TRIALS * np.sum(scaled * weighted, axis=0))

    @property
    def generator(self) -> validation.Noise:
        """What each trial's noise is drawn from."""
        brain = GaussianNoise.background(self.background, LOWPASS)
        return brain + GaussianNoise.white(self.sensor, LOWPASS)


def choose_sources(positions: np.ndarray, n_sources: int, bilateral: bool, rng) -> np.ndarray:
    """Pick sources at least 3 cm apart; a bilateral pair are each other's mirror image."""
    return draw_separated_indices(positions, n_sources, rng, 0.03, bilateral)


def simulate_epochs(
    noise: SampleNoise, topographies, snr: float, synchronous: bool, rng
) -> mne.Epochs:
    """Add one bump of activity for each topography, all equally strong after whitening."""
    sfreq = noise.info["sfreq"]
    times = np.arange(round(-0.2 * sfreq), round(0.12 * sfreq) + 1) / sfreq
    peaks = PEAK + (0 if synchronous else rng.uniform(-0.015, 0.015, (topographies.shape[1], 1)))
    time_courses = np.exp(-0.5 * ((times - peaks) / WIDTH) ** 2)
    fields = (topographies * snr / noise.compute_snrs(topographies)).T
    trials = {"n_trials": N_TRIALS, "tmin": times[0], "baseline": (None, 0), "rng": rng}
    return validation.simulate_epochs(noise.info, fields, time_courses, noise.generator, **trials)
