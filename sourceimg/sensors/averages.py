"""Creation, selection, pooling and contrasts of averages, with the correct ``nave``."""

import re
from collections.abc import Mapping, Sequence

import mne
import numpy as np

from .._utils.checks import check_type
from .channel_names import match_pattern, normalize_name

PLUS_MINUS = "plus-minus average"
# The syntax of the comments that mne.combine_evoked generates.
_MINUS = re.compile(r"\s[-\N{MINUS SIGN}]\s|^\(*-")
_COMBINE_EVOKED_SYNTAX = re.compile(r"\N{MULTIPLICATION SIGN}|^[-(]")


def as_average(
    raw: mne.io.BaseRaw,
    time_zero: float,
    n_trials: float,
    *,
    start: int = 0,
    n_times: int | None = None,
) -> mne.Evoked:
    """Convert an average that is stored as a continuous recording to an ``mne.Evoked``.

    Parameters
    ----------
    raw : mne.io.Raw
        The recording.
    time_zero : float
        The time of the stimulus, in seconds from the average's first sample.
    n_trials : float
        How many trials were averaged.
    start, n_times : int
        The average's first sample and its length, if it is not the whole recording.

    Returns
    -------
    evoked : mne.Evoked
        With ``n_trials`` as its ``nave``.
    """
    if not 0 < n_trials < np.inf:
        raise ValueError(f"n_trials is {n_trials:g}; give the number of trials in the average.")
    data = raw.get_data(start=start, stop=None if n_times is None else start + n_times)
    average = mne.EvokedArray(data, raw.info, comment="average", verbose="error")
    average.nave = n_trials
    return set_time_zero(average, time_zero)


def set_time_zero(inst: mne.Evoked | mne.BaseEpochs, time_zero: float) -> mne.Evoked:
    """Set time zero to the sample nearest to `time_zero` seconds after the first, in place."""
    if not 0 <= time_zero < (duration := np.ptp(inst.times)):
        raise ValueError(
            f"time_zero is {time_zero:g}, but the data last {duration:g} s; give the time of the "
            "stimulus in seconds from their first sample."
        )
    sfreq = inst.info["sfreq"]
    return inst.shift_time(-round(time_zero * sfreq) / sfreq, relative=False)


def is_difference(average: mne.Evoked, all_averages: Sequence[mne.Evoked]) -> bool:
    """Return whether ``average.comment`` describes a contrast.

    "Face - upright" is a condition name, unless `all_averages` contains "Face" or "upright".
    """
    comment = average.comment or ""
    terms, others = _MINUS.split(comment), {other.comment for other in all_averages}
    is_combined = bool(_COMBINE_EVOKED_SYNTAX.search(comment) or others.intersection(terms))
    return len(terms) > 1 and is_combined


def choose_averages(averages: Sequence[mne.Evoked], wanted: Sequence[int | str]) -> list[int]:
    """Return the indices of the averages that match `wanted`.

    Parameters
    ----------
    averages : sequence of mne.Evoked
        The averages of one file.
    wanted : sequence of int | str
        Zero-based indices, comments, or patterns with the wildcard ``*``. A pattern selects
        contrasts only if it matches no condition, since their comments contain the conditions'.

    Returns
    -------
    indices : list of int
        In the order of the selectors, without duplicates.
    """
    comments = [average.comment or "" for average in averages]
    indices: list[int] = []
    for selector in wanted:
        if isinstance(selector, str):
            matches = [i for i, comment in enumerate(comments) if comment == selector]
            key = normalize_name(selector)
            matches = matches or [i for i, c in enumerate(comments) if normalize_name(c) == key]
            globbed = [i for i, comment in enumerate(comments) if match_pattern(comment, selector)]
            matches = matches or [i for i in globbed if not is_difference(averages[i], averages)]
            matches = matches or globbed
        else:
            matches = [selector] if 0 <= selector < len(averages) else []
        if not matches:
            listing = ", ".join(f"{i} ({comment[:60]!r})" for i, comment in enumerate(comments))
            raise ValueError(
                f"There is no average {selector!r}; give an index or a pattern with *, from "
                f"{listing}."
            )
        indices += matches
    return list(dict.fromkeys(indices))


def pool_averages(averages: Sequence[mne.Evoked]) -> mne.Evoked:
    """Return the ``nave``-weighted mean of averages.

    Parameters
    ----------
    averages : sequence of mne.Evoked
        Averages of the same condition, such as those of several runs.

    Returns
    -------
    evoked : mne.Evoked
        Its ``nave`` is the total.
    """
    check_type("averages", averages, Sequence, "a list of mne.Evoked")
    total = sum(average.nave for average in averages)
    return _combine_averages(averages, [average.nave / total for average in averages])


def make_contrast(
    averages: Mapping[str, mne.Evoked],
    weights: Mapping[str, float],
    trials: Mapping[str, Sequence[int] | np.ndarray] | None = None,
) -> mne.Evoked:
    """Return a weighted sum of averages, whose noise is that of one trial divided by ``nave``.

    Parameters
    ----------
    averages : dict
        By name.
    weights : dict
        By name, such as ``{"target": 1, "standard": -1}``.
    trials : dict | None
        The trial indices of each average, such as ``epochs.selection``. Required for a correct
        ``nave`` if averages have trials in common, whose noise partly cancels.

    Returns
    -------
    contrast : mne.Evoked
        Its ``nave`` may be fractional.
    """
    check_type("averages", averages, Mapping, "a dict of mne.Evoked by name")
    check_type("weights", weights, Mapping, "a dict of numbers by name")
    if unknown := [name for name in weights if name not in averages]:
        raise ValueError(f"There is no average {unknown[0]!r}; choose among {list(averages)}.")
    contrast = _combine_averages([averages[name] for name in weights], list(weights.values()))
    if trials is not None:
        parts = {name: dict.fromkeys(trials[name], 1) for name in weights}
        contrast.nave = compute_contrast_nave(weights, parts)
    return contrast


def compute_contrast_nave(
    weights: Mapping[str, float], parts: Mapping[str, Mapping[int, float]]
) -> float:
    """Return the effective number of trials of a weighted sum of conditions.

    `parts` maps each condition to the trial count of each of its independent subsets.
    """
    coefficients: dict[int, float] = {}
    counts = {part: count for name in weights for part, count in parts[name].items()}
    for name, weight in weights.items():
        total = sum(parts[name].values())
        for part, count in parts[name].items():
            coefficients[part] = coefficients.get(part, 0.0) + weight * count / total
    if max(map(abs, coefficients.values())) < 1e-12 * max(map(abs, weights.values())):
        raise ValueError(f"The contrast {dict(weights)} is zero: its conditions share all trials.")
    variance = sum(coefficient**2 / counts[part] for part, coefficient in coefficients.items())
    return float(f"{1 / variance:.12g}")


def _combine_averages(averages: Sequence[mne.Evoked], weights: Sequence[float]) -> mne.Evoked:
    if not any(weights):
        raise ValueError("At least one average must have a non-zero weight.")
    if len({len(average.times) for average in averages}) > 1:
        raise ValueError("The averages differ in their samples; crop and resample them alike.")
    combined = mne.combine_evoked(list(averages), list(weights))
    # MNE clips nave to at least 1, which would underestimate the noise.
    variance = sum(w**2 / average.nave for w, average in zip(weights, averages, strict=True))
    combined.nave = round(1 / variance, 9)
    return combined
