"""A simulated auditory EEG and MEG recording on the template head."""

import mne
import numpy as np

from ..head.anatomy.fsaverage import TEMPLATE_SUBJECT
from ..head.anatomy.template import template_subjects_dir
from ..head.bem.forward import template_forward
from .emeg.setup import HELMET_TO_HEAD
from .simulation.noise import GaussianNoise
from .simulation.sources import SourcePool

# Left and right auditory cortex, in MNI coordinates and metres. Neither is a vertex of the cortex.
TRUE_POSITIONS = np.array([[-0.049, -0.023, 0.008], [0.052, -0.017, 0.007]])
_ORIENTATIONS = np.array([[0.15, -0.45, -0.88], [-0.15, -0.45, -0.88]])
_PEAK_MOMENTS = np.array([50e-9, 40e-9])
_LATENCIES = np.array([0.096, 0.104])

_SFREQ = 250.0
_N_TRIALS = 60
_N_BACKGROUND = 400
_BACKGROUND_MOMENT = 5e-9
_SENSOR_NOISE = {"mag": 60e-15, "grad": 45e-13, "eeg": 2e-6}
_N_BLINKS = 5


def simulate_recording(rng: int) -> mne.io.RawArray:
    """Simulate the N100 response to 60 tones, annotated ``"tone"``, in 306 MEG and 64 EEG channels.

    The noise comprises sensor noise, 1/f cortical background activity and blinks.
    """
    generator = np.random.default_rng(rng)
    info = _make_info()
    onsets = 1 + np.cumsum(generator.uniform(0.8, 1.0, _N_TRIALS))
    onsets = np.round(onsets * _SFREQ) / _SFREQ
    times = np.arange(round((onsets[-1] + 1) * _SFREQ)) / _SFREQ

    response = [
        peak * _sum_gaussians(times, onsets + latency, 0.018)
        for peak, latency in zip(_PEAK_MOMENTS, _LATENCIES, strict=True)
    ]
    auditory, background = np.split(_compute_gain(info, generator), [len(response)], axis=1)
    types = np.array(info.get_channel_types())[:-1]
    sensor_noise = GaussianNoise.white([_SENSOR_NOISE[kind] for kind in types])
    noise = GaussianNoise.background(_BACKGROUND_MOMENT * background) + sensor_noise
    data = auditory @ response + noise.draw(1, len(times), _SFREQ, generator)[0]

    blink_times = generator.choice(onsets, _N_BLINKS, replace=False) + 0.2
    blinks = 250e-6 * _sum_gaussians(times, blink_times, 0.05)
    electrodes = np.array([channel["loc"][:3] for channel in info["chs"][:-1]])[types == "eeg"]
    eye_distances = np.linalg.norm(electrodes - [0, 0.09, 0], axis=1)
    data[types == "eeg"] += np.outer(np.exp(-eye_distances / 0.05), blinks)
    eog = blinks + _SENSOR_NOISE["eeg"] * generator.standard_normal(len(times))

    raw = mne.io.RawArray(np.vstack([data, eog]), info)
    return raw.set_annotations(mne.Annotations(onsets, 0.0, "tone"))


def _make_info() -> mne.Info:
    """Return the info of a Neuromag helmet, a 64-electrode cap and a final EOG channel."""
    helmet = mne.channels.read_meg_canonical_info("neuromag")
    cap = mne.channels.make_standard_montage("biosemi64").ch_names
    types = [*helmet.get_channel_types(), *["eeg"] * len(cap), "eog"]
    info = mne.create_info([*helmet.ch_names, *cap, "EOG"], _SFREQ, types)
    for channel, coil in zip(info["chs"], helmet["chs"], strict=False):
        channel.update(loc=coil["loc"], coil_type=coil["coil_type"])
    info["dev_head_t"] = mne.transforms.Transform("meg", "head", HELMET_TO_HEAD)
    return info.set_montage("fsaverage_1005")


def _compute_gain(info: mne.Info, generator: np.random.Generator) -> np.ndarray:
    """Return the gain columns of the two auditory dipoles, then of the background dipoles."""
    subjects_dir = template_subjects_dir()
    surfaces = [subjects_dir / TEMPLATE_SUBJECT / "surf" / f"{hemi}.white" for hemi in ("lh", "rh")]
    cortex = 1e-3 * np.vstack([mne.read_surface(path)[0] for path in surfaces])
    points = np.vstack([TRUE_POSITIONS, generator.choice(cortex, _N_BACKGROUND, replace=False)])
    directions = np.vstack([_ORIENTATIONS, generator.standard_normal((_N_BACKGROUND, 3))])
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)

    src = mne.setup_volume_source_space(pos={"rr": points, "nn": directions})
    forward = template_forward(info, sources=src)
    pool = SourcePool.of(forward).fix_orientations(directions[forward["src"][0]["vertno"]])
    return pool.gain[..., 0]


def _sum_gaussians(times: np.ndarray, centres: np.ndarray, width: float) -> np.ndarray:
    return np.exp(-0.5 * ((times - centres[:, None]) / width) ** 2).sum(axis=0)
