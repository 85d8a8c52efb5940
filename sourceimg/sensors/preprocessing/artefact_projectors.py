"""SSP projectors for blinks, heartbeats and excluded ICA components."""

import warnings
from collections.abc import Sequence

import mne
import numpy as np

from ..._utils.checks import check_type
from ..._utils.warnings import DataWarning
from ..channel_names import format_names, match_names
from ..channel_types import SENSOR_TYPES, has_meg
from ..data_access import get_data_view
from .artefact_detection import find_blinks, find_heartbeats
from .epochs import cut_trials
from .filtering import Band
from .projectors import make_projectors, match_projectors
from .reference import set_reference
from .rejection import get_usable_mask

_MAX_ARTEFACTS = 100
MIN_ARTEFACTS = 3


def ica_projectors(
    ica: mne.preprocessing.ICA, info: mne.Info, exclude: Sequence[int] | None = None
) -> list[mne.Projection]:
    """Return projectors that remove what a saved ICA solution excludes.

    ``ica.apply`` distorts the brain's topographies without a matching change to the forward model.
    Projecting out the components' topographies removes the same signals, retains the same
    information, and is applied to the forward model too.

    Parameters
    ----------
    ica : mne.preprocessing.ICA
        The fitted solution.
    info : mne.Info
        Channels that the ICA lacks, of a type that it has, cannot be cleaned. They are marked
        as bad, in place.
    exclude : sequence of int | None
        The components to remove, counted from 0; ``ica.exclude`` by default.

    Returns
    -------
    projectors : list of mne.Projection
        For `apply_projectors`.
    """
    check_type("ica", ica, mne.preprocessing.ICA, "the result of mne.preprocessing.read_ica")
    exclude = list(ica.exclude if exclude is None else exclude)
    if not exclude or not all(0 <= index < ica.n_components_ for index in exclude):
        raise ValueError(
            f"exclude must list ICA components from 0 to {ica.n_components_ - 1}, got {exclude}; "
            "pass it or set ica.exclude in the ICA file. In a study, ica_exclude = [] removes "
            "none."
        )
    patterns = ica.get_components()[:, exclude]
    if ica.noise_cov is None:
        patterns = ica.pre_whitener_ * patterns
    else:
        scale = np.linalg.norm(ica.pre_whitener_, axis=0)[:, None]
        patterns = np.linalg.pinv(ica.pre_whitener_ / scale.T, rcond=1e-10) @ patterns / scale
    if has_meg(info) and ica.info.compensation_grade not in (None, info.compensation_grade):
        raise ValueError("The ICA was fitted at another CTF compensation grade; set that grade.")
    types = np.array(ica.get_channel_types())
    fitted_channels = set(match_names(ica.ch_names, info.ch_names).values())
    pairs = zip(info.ch_names, info.get_channel_types(), strict=True)
    channels = [name for name, kind in pairs if kind in SENSOR_TYPES and kind in types]
    missing = [name for name in channels if name not in {*fitted_channels, *info["bads"]}]
    if 2 * len(missing) >= len(channels):
        raise ValueError(
            f"The ICA was fitted on {format_names(ica.ch_names, 4)}, not on this recording's "
            "channels; check that it is this subject's."
        )
    info["bads"] = [*info["bads"], *missing]
    projectors = [projector for projector in ica.info["projs"] if projector["active"]]
    for kind in set(SENSOR_TYPES) & set(types):
        names = np.array(ica.ch_names)[types == kind].tolist()
        basis = np.linalg.qr(patterns[types == kind])[0]
        projectors += make_projectors(basis, names, f"ICA-{kind}")
    return sorted(match_projectors(projectors, info), key=lambda projector: projector["desc"])


def blink_projectors(
    raws: mne.io.BaseRaw | Sequence[mne.io.BaseRaw], n: int = 1
) -> list[mne.Projection]:
    """Compute SSP projectors from the average blink.

    Parameters
    ----------
    raws : mne.io.Raw | sequence of mne.io.Raw
        One or more runs.
    n : int
        The maximum number of projectors for each sensor type.

    Returns
    -------
    projectors : list of mne.Projection
        For `apply_projectors`.
    """
    runs = [raws] if isinstance(raws, mne.io.BaseRaw) else raws
    return _compute_artefact_projectors(runs, [find_blinks(raw) for raw in runs], 0.25, n, "blink")


def heartbeat_projectors(
    raws: mne.io.BaseRaw | Sequence[mne.io.BaseRaw], n: int = 1
) -> list[mne.Projection]:
    """Compute SSP projectors from the average heartbeat.

    Parameters
    ----------
    raws : mne.io.Raw | sequence of mne.io.Raw
        One or more runs.
    n : int
        The maximum number of projectors for each sensor type.

    Returns
    -------
    projectors : list of mne.Projection
        For `apply_projectors`.
    """
    runs = [raws] if isinstance(raws, mne.io.BaseRaw) else raws
    samples = [find_heartbeats(raw) for raw in runs]
    return _compute_artefact_projectors(runs, samples, 0.08, n, "heartbeat")


def _compute_artefact_projectors(
    raws: Sequence[mne.io.BaseRaw], samples: list[np.ndarray], half_width: float, n: int, name: str
) -> list[mne.Projection]:
    if not raws or n < 0:
        raise ValueError(
            f"raws must not be empty and n must be >= 0, got {len(raws)} runs and n={n}."
        )
    half = round(half_width * raws[0].info["sfreq"])
    usable = []
    for raw, peaks in zip(raws, samples, strict=True):
        usable.append(peaks[get_usable_mask(raw, peaks - raw.first_samp - half, 2 * half + 1)])
    step = -(-sum(map(len, usable)) // _MAX_ARTEFACTS) or 1
    events = [np.c_[peaks, 0 * peaks, 0 * peaks + 1][::step].astype(int) for peaks in usable]
    trials = np.empty(0)
    if sum(map(len, events)) >= MIN_ARTEFACTS:
        band, limits = Band(lowpass=35.0), (-half_width, half_width)
        epochs = cut_trials(raws, events, *limits, band=band, baseline=None, decim=1)
        trials = get_data_view(set_reference(epochs))
    if len(trials) < MIN_ARTEFACTS:
        message = f"Fewer than {MIN_ARTEFACTS} {name}s are in good data, so none is projected out."
        warnings.warn(message, DataWarning, stacklevel=3)
        return []
    trials -= trials.mean(axis=2, keepdims=True)
    info, projectors = epochs.info, []
    good = ~np.isin(info.ch_names, info["bads"])
    for kind in SENSOR_TYPES:
        if len(picks := np.flatnonzero(good & np.equal(info.get_channel_types(), kind))):
            basis = np.linalg.svd(trials[:, picks].mean(axis=0), full_matrices=False)[0][:, :n]
            time_courses = basis.T @ trials[:, picks]
            # A component that does not repeat across artefacts is brain activity; retain it.
            noise_variance = time_courses.var(axis=0, ddof=1).mean(axis=1) / len(trials)
            is_repeatable = np.mean(time_courses.mean(axis=0) ** 2, axis=1) > 5 * noise_variance
            names = [info.ch_names[pick] for pick in picks]
            projectors += make_projectors(basis[:, is_repeatable], names, f"{name}-{kind}")
    return projectors
