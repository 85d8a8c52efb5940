"""Load public recordings and their known sources. Known positions are in MNI millimetres."""

from pathlib import Path

import mne
import numpy as np
from pymatreader import read_mat

from ...analysis.spikes.windows import BASELINE
from ...datasets.manifest import fetch_dataset
from ...sensors.noise.covariance import average_covariance

HAND_AREA = np.array([[-38, -24, 54]])
# mne.fit_dipole on each half of the helmet.
N100_DIPOLES = np.array([[-58, -36, 0], [63, -20, 1]])
SEP_BASELINE_END = -0.005  # before the stimulus artefact
EPILEPSY_SFREQ, SPIKE_PEAK_SAMPLE = 500.0, 151
# Each second of the seizure was scaled to a maximum of 1, so this amplitude, in V, is nominal.
SEIZURE_AMPLITUDE = 100e-6


def load_sep() -> tuple[mne.Evoked, mne.Covariance]:
    """Return the response to the right median nerve, and the covariance of its baseline."""
    directory = fetch_dataset("sep_256")
    vertices, data = (
        np.loadtxt(directory / f"eeg_256_channels_{name}.csv", delimiter=",")
        for name in ("vert", "sep_data")
    )
    names = [f"E{index}" for index in range(len(data))]
    # The file's positions are in mm, with x to the nose and y to the left.
    positions = dict(zip(names, 1e-3 * vertices[:, [1, 0, 2]] * [-1, 1, 1], strict=True))
    montage = mne.channels.make_dig_montage(positions, coord_frame="head")
    info = mne.create_info(names, 2048.0, "eeg").set_montage(montage, verbose="error")
    evoked = mne.EvokedArray(1e-6 * data, info, -0.05, nave=6000, baseline=(None, SEP_BASELINE_END))
    return evoked, average_covariance(evoked, tmax=SEP_BASELINE_END)


def read_sample_epochs(directory: Path, event_ids: list[int]) -> mne.Epochs:
    """Return trials of the MNE sample recording in ``directory``, low-passed at 40 Hz."""
    raw = mne.io.read_raw_fif(directory / "test_raw.fif", preload=True)
    raw.info["bads"] = ["MEG 2443", "EEG 053"]
    events = mne.find_events(raw)
    raw.filter(None, 40).set_eeg_reference(projection=True)
    picks = mne.pick_types(raw.info, meg=True, eeg=True)
    return mne.Epochs(raw, events, event_ids, -0.2, 0.5, picks=picks, preload=True)


def _make_patient_raw(directory: Path, data: np.ndarray) -> mne.io.RawArray:
    """Wrap ``data``, shape (75, n_times), and drop the electrodes with no standard position."""
    names = read_mat(directory / "electrode_75.mat")["eloc75"]["labels"]
    raw = mne.io.RawArray(data, mne.create_info(names, EPILEPSY_SFREQ, "eeg"), verbose="error")
    return raw.drop_channels(["TP11", "TP12", "Nz"]).set_montage("fsaverage_1005")


def load_spike() -> tuple[mne.Evoked, mne.Covariance]:
    """Return a left temporal spike that peaks at time zero, and the covariance of its baseline."""
    directory = fetch_dataset("epilepsy")
    data = read_mat(directory / "spike/data_75.mat")["sigEpochSpike_p"]
    raw, tmin = _make_patient_raw(directory, 1e-6 * data), -SPIKE_PEAK_SAMPLE / EPILEPSY_SFREQ
    evoked = mne.EvokedArray(raw.get_data(), raw.info, tmin, baseline=(None, BASELINE[1]))
    return evoked, average_covariance(evoked, tmax=BASELINE[1])


def load_seizure() -> mne.io.RawArray:
    """Return three seconds of a right temporal seizure, annotated ``"seizure"``."""
    directory = fetch_dataset("epilepsy")
    segments = [read_mat(directory / f"seizure/data{number}.mat")["data"] for number in (1, 2, 3)]
    raw = _make_patient_raw(directory, SEIZURE_AMPLITUDE * np.vstack(segments).T)
    return raw.set_annotations(mne.Annotations(0, raw.duration, "seizure"))


def load_resection(patient: str) -> np.ndarray:
    """Return the resected fsaverage5 vertices of the ``"spike"`` or ``"seizure"`` patient."""
    directory = fetch_dataset("epilepsy")
    vertices = read_mat(directory / "fs_cortex_20k.mat")["pos"]
    regions = read_mat(directory / "fs_cortex_20k_region_mapping.mat")["rm"]
    resection = read_mat(directory / patient / "projected_resection_to_fs_cortex.mat")
    return vertices[np.isin(regions, resection["resection_region"])]
