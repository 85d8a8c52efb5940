"""Determine the factor that converts a gain to SI units."""

import warnings
from collections.abc import Mapping, Sequence
from numbers import Real

import numpy as np

from ..._utils.warnings import HeadModelWarning
from .comparison import SphereComparison
from .description import LeadfieldDescription
from .diagnosis import TYPE_NAMES
from .geometry import METRES

Scale = float | Mapping[str, float] | None

# The factor by which a gain's norm may differ from the sphere's; EEG depends on conductivity.
_TOLERANCES = {"eeg": 3.0, "mag": 2.0, "grad": 2.0}
_STRICT_TOLERANCE = 1.25
# How much weaker than the sphere's an EEG gain of known unit may be. The conductivities 1, 0.0125
# and 1 S/m, the default of OpenMEEG in Brainstorm, give a factor of five.
_MAX_EEG_ATTENUATION = 10.0


def list_unit_factors(kind: str, unit: str) -> list[float]:
    """Return the possible factors to SI units for a solver that was given lengths in ``unit``.

    Potentials scale as 1 / (conductivity × length²), with conductivity per metre or per that unit.
    Fields scale as 1 / length², and gradients as 1 / length³ if the baseline is in that unit.
    """
    powers = {"eeg": (0, 1, 2), "mag": (0, 2), "grad": (0, 2, 3)}[kind]
    return sorted({round(1 / METRES[unit]) ** float(power) for power in powers})


def list_candidate_scales(
    leadfield: LeadfieldDescription, kind: str, scale: Scale
) -> Sequence[float]:
    """Return the caller's factor for sensor type ``kind``, or else the format's candidates."""
    declared = scale
    if isinstance(scale, Mapping):
        if not set(scale) <= set(TYPE_NAMES):
            raise ValueError(f"scale has the keys {list(scale)}; use 'eeg', 'mag' and 'grad'.")
        declared = scale.get(kind)
    if declared is None:
        return (leadfield.scales or {}).get(kind) or list_unit_factors(kind, str(leadfield.unit))
    if not isinstance(declared, Real) or not 0 < abs(float(declared)) < np.inf:
        raise ValueError(
            "scale must be a finite nonzero factor to SI units per A·m, or a dict of such "
            f"factors for 'eeg', 'mag' and 'grad', got {scale!r}."
        )
    return [float(declared)]


def select_scale(
    leadfield: LeadfieldDescription, scale: Scale, comparison: SphereComparison, kind: str
) -> float:
    """Return the unique candidate factor that matches the gain's norm to the sphere's."""
    norms, sphere_norms = comparison.compute_gain_norms()
    if np.std(np.log(norms)) < 1e-3 and np.std(np.log(sphere_norms)) > 0.03:
        raise ValueError(
            f"The {TYPE_NAMES[kind]} lead field has the same norm at every location, so it is "
            "normalized and has no unit; recompute it without normalization."
        )
    required = float(np.median(sphere_norms / norms))
    candidates = list_candidate_scales(leadfield, kind, scale)
    default_candidates = list_candidate_scales(leadfield, kind, None)
    is_overridden = (scale.get(kind) if isinstance(scale, Mapping) else scale) is not None
    has_known_unit = leadfield.scales is not None
    factor = _match_scale(candidates, required, kind, is_overridden or has_known_unit)
    default_factor = _match_scale(default_candidates, required, kind, has_known_unit=True)
    if factor is not None:
        if has_known_unit and default_factor is not None and not np.isclose(factor, default_factor):
            warnings.warn(
                f"scale={factor:g} overrides {default_factor:g}, the factor to SI units of this "
                f"{TYPE_NAMES[kind]} lead field from {leadfield.tool}, so all moments are divided "
                f"by {factor / default_factor:.3g}; omit scale= unless that is intended.",
                HeadModelWarning,
                stacklevel=4,
            )
        return factor
    sign = np.sign(candidates[0])
    power = 10.0 ** np.round(np.log10(required))
    suggestion = power if abs(np.log(power / required)) < np.log(_TOLERANCES[kind]) else required
    candidate_text = " or ".join(f"{factor:.3g}" for factor in candidates)
    remedy = (
        f"Pass the factor to SI units per A·m, such as scale={{{kind!r}: {sign * suggestion:.2g}}}."
    )
    if default_factor is not None and not is_overridden:
        remedy = (
            "Conductivities such as 1, 0.0125 and 1 S/m give so weak a gain; if the units are "
            f"correct, confirm them with scale={{{kind!r}: {default_factor:.3g}}}. Otherwise pass "
            "the factor to SI units per A·m."
        )
    raise ValueError(
        f"The scale of the {TYPE_NAMES[kind]} lead field is undetermined: a factor of "
        f"{sign * required:.2g} matches the sphere model, but its declared units imply "
        f"{candidate_text}. {remedy}"
    )


def _match_scale(
    candidates: Sequence[float], required: float, kind: str, has_known_unit: bool
) -> float | None:
    """Return the only candidate that is close to the ``required`` factor, if there is one."""
    ratios, tolerance = required / np.abs(candidates), _TOLERANCES[kind]
    max_ratio = _MAX_EEG_ATTENUATION if kind == "eeg" and has_known_unit else tolerance
    for low, high in [(1 / tolerance, max_ratio), (1 / _STRICT_TOLERANCE, _STRICT_TOLERANCE)]:
        if len(matches := np.flatnonzero((ratios > low) & (ratios < high))) == 1:
            return candidates[matches[0]]
    return None
