"""The 10-05 system on the template head, and its registration to named electrodes."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache

import mne
import numpy as np

from ..channel_names import match_names
from .digitization import Digitization, Points

STANDARD_MONTAGE = "fsaverage_1005"
LEGACY_NAMES = {"T3": "T7", "T4": "T8", "T5": "P7", "T6": "P8"}
# Names of numbered banks, such as BioSemi's C1 to C32, coincide with 10-05 names.
_BANK_NAME = re.compile(r"[A-H]\d+")
# Median residuals of real caps are 4 to 11 mm; shuffled names give over 60 mm.
_MAX_RESIDUAL, _OUTLIER_RESIDUAL = 0.025, 0.045
# A cap is identified by its names if both have this fraction of them in common.
_MIN_CAP_FRACTION = 0.8


@dataclass(frozen=True)
class StandardFit:
    """A similarity transform from the standard montage to electrodes with its names.

    Attributes
    ----------
    fiducials : dict
        The transformed standard fiducials.
    is_consistent : bool
        Whether the electrodes are arranged as their names imply.
    is_mirrored : bool
        Whether a reflection fits much better than a rotation.
    is_complete : bool
        Whether at least half of the electrodes have a standard name.
    """

    fiducials: Points
    is_consistent: bool
    is_mirrored: bool
    is_complete: bool


@cache
def read_standard_positions() -> Digitization:
    """Return the standard montage in the head frame. The result is shared: do not modify it."""
    montage = mne.channels.transform_to_head(mne.channels.make_standard_montage(STANDARD_MONTAGE))
    return Digitization.from_montage(STANDARD_MONTAGE, montage)


def match_labels(names: Iterable[str], labels: Sequence[str]) -> dict[str, str]:
    """Map channel `names` to montage `labels`, allowing for legacy 10-20 and EGI names."""
    aliases = {old: new for old, new in LEGACY_NAMES.items() if new in labels}
    aliases |= {new: old for old, new in LEGACY_NAMES.items() if old in labels}
    # MNE labels an EGI net "EEG 001" and so on in coordinates.xml, but E1 in its recording.
    numbered = {f"E{int(n[4:])}": n for n in labels if re.fullmatch(r"EEG \d{3}", n)}
    aliases |= numbered
    vertex = [*numbered.values()][-1] if len(numbered) in (33, 65, 129, 257) else "Cz"
    if vertex in labels:
        aliases |= dict.fromkeys(("VREF", "Vertex Reference", "Cz"), vertex)
    names = list(names)
    pairs = {name: aliases[alias] for name, alias in match_names(names, list(aliases)).items()}
    pairs |= match_names(names, labels)
    return {name: pairs[name] for name in names if name in pairs}


def fit_standard_montage(electrodes: Points) -> StandardFit | None:
    """Fit the standard montage to `electrodes` (m); None if too few names are standard."""
    standard = read_standard_positions()
    pairs = match_labels(electrodes, list(standard.electrodes))
    if not (is_complete := 2 * len(pairs) >= len(electrodes)):
        pairs = {name: label for name, label in pairs.items() if not _BANK_NAME.fullmatch(label)}
    if len(pairs) < (4 if is_complete else 8):
        return None
    actual = np.array([electrodes[name] for name in pairs])
    template = np.array([standard.electrodes[label] for label in pairs.values()])
    # The rotation about a narrow strip of electrodes is poorly determined.
    width = np.linalg.svdvals(template - template.mean(axis=0))[1] / np.sqrt(len(pairs))
    if width < (0.015 if len(pairs) >= 8 else 0.03):
        return None
    matrix, residuals = fit_similarity(template, actual)
    residual = np.median(residuals)
    mirrored_residual = np.median(fit_similarity(template * [-1, 1, 1], actual)[1])
    is_mirrored = residual > 0.012 and mirrored_residual < min(residual / 2, _MAX_RESIDUAL)
    inliers = residuals < _OUTLIER_RESIDUAL
    if residual < _MAX_RESIDUAL and 4 <= inliers.sum() < len(pairs):
        matrix = fit_similarity(template[inliers], actual[inliers])[0]
    fiducials = {n: mne.transforms.apply_trans(matrix, p) for n, p in standard.fiducials.items()}
    return StandardFit(fiducials, bool(residual < _MAX_RESIDUAL), bool(is_mirrored), is_complete)


@cache
def _read_builtin_caps() -> list[Points]:
    names = mne.channels.get_builtin_montages()
    return [mne.channels.make_standard_montage(name).get_positions()["ch_pos"] for name in names]


def is_reflected_cap(electrodes: Points) -> bool:
    """Return whether `electrodes` (m) have a built-in cap's names, but with x or y reversed."""
    residuals = np.full((2, 1), np.inf)
    for cap in _read_builtin_caps():
        min_count = _MIN_CAP_FRACTION * max(len(cap), len(electrodes))
        has_similar_size = min(len(cap), len(electrodes)) >= min_count
        if has_similar_size and len(pairs := match_labels(electrodes, list(cap))) >= min_count:
            actual = np.array([electrodes[name] for name in pairs])
            template = np.array([cap[label] for label in pairs.values()])
            actual, template = actual - actual.mean(axis=0), template - template.mean(axis=0)
            template *= np.linalg.norm(actual) / np.linalg.norm(template)
            signs = np.array([[1, 1, 1], [-1, 1, 1], [1, -1, 1], [-1, -1, 1]])[:, None]
            distances = np.median(np.linalg.norm(signs * template - actual, axis=2), axis=1)
            residuals = np.c_[residuals, [distances[0], distances[1:].min()]]
    upright, reflected = residuals.min(axis=1)
    return bool(reflected < min(_OUTLIER_RESIDUAL, upright / 2))


def fit_similarity(
    source: np.ndarray, target: np.ndarray, *, is_rigid: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """Return the least-squares similarity matrix without reflection, and its residuals."""
    centred = source - source.mean(axis=0)
    left, singular_values, right = np.linalg.svd((target - target.mean(axis=0)).T @ centred)
    signs = np.array([1, 1, np.linalg.det(left @ right)])
    scale = 1 if is_rigid else singular_values @ signs / np.sum(centred**2)
    matrix = np.eye(4)
    matrix[:3, :3] = scale * (left * signs) @ right
    matrix[:3, 3] = target.mean(axis=0) - matrix[:3, :3] @ source.mean(axis=0)
    return matrix, np.linalg.norm(mne.transforms.apply_trans(matrix, source) - target, axis=1)
