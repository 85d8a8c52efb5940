"""Channel selection for the inverse problem, and the projection of data, gain and noise."""

import warnings
from collections.abc import Sequence

import mne
import numpy as np
from mne.io.constants import FIFF

from ..._utils.warnings import DataWarning
from ..channel_names import format_names, match_names
from ..channel_types import check_intracranial_channels
from .projectors import compute_orthonormal_basis, get_projection_vectors


def check_compensation(info: mne.Info, other: mne.Info, names: list[str], other_label: str) -> None:
    """Raise ValueError if the CTF compensation grade of `names` differs in `info` and `other`."""

    selected = set(names)

    def get_grades(source: mne.Info) -> set[int]:
        # The upper 16 bits of a MEG coil type are its CTF compensation grade.
        used = (channel for channel in source["chs"] if channel["ch_name"] in selected)
        return {int(ch["coil_type"]) >> 16 for ch in used if ch["kind"] == FIFF.FIFFV_MEG_CH}

    if get_grades(info) != get_grades(other):
        raise ValueError(
            f"The data have CTF compensation grade {max(get_grades(info), default=0)} and the "
            f"{other_label} grade {max(get_grades(other), default=0)}; give both the same grade, "
            "with sourceimg.sensors.set_compensation."
        )


def select_covariance_channels(names: list[str], noise_cov: mne.Covariance) -> list[str]:
    """Return the `names` that are not bad in `noise_cov`; raise ValueError if one is missing."""
    good = [name for name in names if name not in noise_cov["bads"]]
    if missing := sorted(set(good or names) - (set(noise_cov.ch_names) - set(noise_cov["bads"]))):
        unused = sorted(set(noise_cov.ch_names) - set(names))
        if matches := match_names(missing, unused):
            raise ValueError(
                f"The noise covariance spells {format_names([*matches], 4)} as "
                f"{format_names([*matches.values()], 4)}; rename the channels of one to match."
            )
        raise ValueError(
            f"The noise covariance has no channel {format_names(missing, 4)}; compute it from this "
            "recording, or drop those channels from the data."
        )
    return good


def select_common_channels(
    info: mne.Info, forward: mne.Forward, noise_cov: mne.Covariance | None = None
) -> list[str]:
    """Return the data's good MEG and EEG channels that the forward model has, in their order."""
    check_intracranial_channels(info)
    bads = {*info["bads"], *(() if noise_cov is None else noise_cov["bads"])}
    picks = mne.pick_types(info, meg=True, eeg=True, csd=True, ref_meg=False, exclude=list(bads))
    if len(picks) == 0:
        raise ValueError("The data have no good MEG or EEG channel; check channel types and bads.")
    present = [info.ch_names[pick] for pick in picks]
    modelled = set(forward["sol"]["row_names"])
    derived = (FIFF.FIFFV_COIL_EEG_BIPOLAR, FIFF.FIFFV_COIL_EEG_CSD)
    if unsupported := [
        info.ch_names[pick] for pick in picks if info["chs"][pick]["coil_type"] in derived
    ]:
        raise ValueError(
            f"Bipolar or current-source-density channels ({format_names(unsupported, 4)}) cannot "
            "be localised; drop them and use EEG with one common reference."
        )
    names = [name for name in present if name in modelled]
    if not names:
        raise ValueError(
            f"The data ({format_names(present, 4)}) and the forward model "
            f"({format_names(forward['sol']['row_names'], 4)}) have no channel in common; compute "
            "the forward model from this recording, or rename the channels to match."
        )
    # Omitting a whole sensor type is intentional; omitting single channels suggests a misspelling.
    kinds = dict(zip(present, info.get_channel_types(picks), strict=True))
    used = {kinds[name] for name in names}
    if missing := [name for name in present if name not in modelled and kinds[name] in used]:
        warnings.warn(
            f"The forward model has no channel {format_names(missing, 4)}, so only {len(names)} "
            "channels are used; rename those to match, or mark them as bad.",
            DataWarning,
            stacklevel=4,
        )
    check_compensation(info, forward["info"], names, "forward model")
    return names if noise_cov is None else select_covariance_channels(names, noise_cov)


def make_projection_matrix(info: mne.Info, projections: Sequence[mne.Projection]) -> np.ndarray:
    """Return the matrix that applies the SSP `projections` and the average EEG reference.

    It also removes any common reference, and the residual of a projector in channels picked after
    it was applied, so data, gain and noise agree regardless of their preprocessing.
    """
    removed = compute_projection_basis(info, projections)
    return np.eye(len(removed)) - removed @ removed.T


def compute_projection_basis(info: mne.Info, projections: Sequence[mne.Projection]) -> np.ndarray:
    """Return an orthonormal basis of the subspace that `make_projection_matrix` removes."""
    average = np.equal(info.get_channel_types(), "eeg")
    vectors = get_projection_vectors(projections, info.ch_names)
    return compute_orthonormal_basis(np.vstack([average, vectors]))


def check_same_channels(info: mne.Info, fitted: mne.Info, fitted_projector: np.ndarray) -> None:
    """Raise ValueError if `info` differs from `fitted` in channels, compensation or projectors."""
    names = fitted.ch_names
    if missing := [name for name in names if name not in info.ch_names or name in info["bads"]]:
        raise ValueError(
            f"The data lack {format_names(missing, 4)}, or mark them as bad; fit again without "
            "those channels."
        )
    check_compensation(info, fitted, names, "fitted data")
    applied = [projection for projection in info["projs"] if projection["active"]]
    combined = fitted_projector @ make_projection_matrix(fitted, applied)
    if not np.allclose(combined, fitted_projector, atol=1e-2):
        raise ValueError(
            "The data have had projections applied that the fitted data had not; fit again with "
            "the same projections."
        )
