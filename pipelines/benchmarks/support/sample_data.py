"""The MNE sample recording and its head models, for the benchmarks.

The data are downloaded as data_manifests/ lists them, or read from SOURCEIMG_DATA. Forward models
are cached in benchmark-results, in the working directory.
"""

from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import mne
import numpy as np
from joblib import Memory

import sourceimg
from sourceimg.validation.real.recordings import N100_DIPOLES, read_sample_epochs

mne.set_log_level("ERROR")


RECORDING = sourceimg.fetch_dataset("mne_sample") / "MEG" / "sample"
SUBJECTS_DIR = sourceimg.fetch_dataset("mne_sample_full") / "subjects"
TRANS = RECORDING / "sample_audvis_trunc-trans.fif"
EVENTS = {"auditory": [1, 2], "visual": [3, 4]}
WINDOW = {"tmin": 0.08, "tmax": 0.11}


def cache_result(function):
    """Cache a function's results on disk and in memory."""
    return cache(Memory("benchmark-results", verbose=0).cache(function))


def load_sample_epochs(stimuli: str = "auditory") -> mne.Epochs:
    """The 15 auditory or 13 visual trials, low-passed at 40 Hz, in 305 MEG and 59 EEG channels."""
    return read_sample_epochs(RECORDING, EVENTS[stimuli])


@cache_result
def load_covariances(stimuli: str = "auditory") -> dict[str, mne.Covariance]:
    """The trials' own shrunk covariance, and the one from the full recording."""
    return {
        "own": mne.compute_covariance(load_sample_epochs(stimuli), tmax=0, method="shrunk"),
        "file": mne.read_cov(RECORDING / "sample_audvis-cov.fif"),
    }


@cache_result
def make_sample_bem(skull: float = 0.006) -> mne.bem.ConductorModel:
    """The three-layer BEM with this skull conductivity, in S/m."""
    surfaces = mne.make_bem_model("sample", 3, (0.3, skull, 0.3), SUBJECTS_DIR)
    return mne.make_bem_solution(surfaces)


def make_sample_forward(src: mne.SourceSpaces) -> mne.Forward:
    """The recording's forward model on a source space."""
    return mne.make_forward_solution(load_sample_epochs().info, TRANS, src, make_sample_bem())


@cache_result
def make_cortex(spacing: str = "oct6") -> mne.SourceSpaces:
    """The white surface at "oct5" (2,052 locations), "oct6" (8,196) or "oct7" (32,772)."""
    return mne.setup_source_space("sample", spacing, subjects_dir=SUBJECTS_DIR, add_dist="patch")


@cache_result
def make_cortex_forward(spacing: str = "oct6") -> mne.Forward:
    """On `make_cortex`."""
    return make_sample_forward(make_cortex(spacing))


@cache_result
def make_true_cortex() -> mne.SourceSpaces:
    """For simulated sources: a mesh with a location at each of 20,484 vertices, 97% off "oct6"."""
    with TemporaryDirectory() as directory:
        (surfaces := Path(directory, "sample", "surf")).mkdir(parents=True)
        for hemisphere, part in zip(("lh", "rh"), make_cortex("ico5"), strict=True):
            triangles = np.searchsorted(part["vertno"], part["use_tris"])
            points = 1e3 * part["rr"][part["vertno"]]
            mne.write_surface(surfaces / f"{hemisphere}.white", points, triangles)
        return mne.setup_source_space("sample", "all", subjects_dir=directory, add_dist=False)


@cache_result
def make_true_cortex_forward() -> mne.Forward:
    """On `make_true_cortex`."""
    return make_sample_forward(make_true_cortex())


@cache_result
def make_grid_forward(step_mm: float) -> mne.Forward:
    """On a volume grid inside the skull."""
    return make_sample_forward(mne.setup_volume_source_space(pos=step_mm, bem=make_sample_bem()))


def compute_n100_distances(posterior) -> np.ndarray:
    """How far, in mm, each reference dipole is from the nearer of the two strongest sources."""
    rows = posterior.table("sample", SUBJECTS_DIR)[:2]
    positions = np.reshape([[row[f"mni_{axis}_mm"] for axis in "xyz"] for row in rows], (-1, 1, 3))
    return np.linalg.norm(positions - N100_DIPOLES, axis=2).min(axis=0, initial=np.inf)
