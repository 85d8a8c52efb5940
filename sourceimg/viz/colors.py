"""Colour-blind-safe colours, and the labels and units of source maps."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..inverse.registry import CURRENT, METHODS, POSTERIOR_MAPS, Unit
from .scene_data import ColorScale

# Okabe and Ito's palette.
_PALETTE = "#D55E00", "#0072B2", "#009E73", "#CC79A7", "#E69F00", "#56B4E9"
ORANGE, BLUE, GREEN, PINK, YELLOW, SKY = _PALETTE
# Label and unit of the maps that no inverse method produces.
DISTRIBUTED = "distributed"
_STATISTIC_MAPS = POSTERIOR_MAPS | {
    "t": ("t", Unit("t value")),
    DISTRIBUTED: ("Distributed current", CURRENT),
}
_UNKNOWN_UNIT = Unit("Value")
_CURRENT_SCALES = {"Am": 1.0, "µAm": 1e6, "nAm": 1e9, "pAm": 1e12}
# In A·m. Physiological dipole moments are smaller.
_MAX_CURRENT = 1e-5


@dataclass(frozen=True)
class MapStyle:
    """The display options of a map; see `sourceimg.viz.plot_estimate`. ``None`` is automatic."""

    threshold: float | None = None
    cmap: Any = None
    vlim: tuple[float, float] | None = None
    unit: str | None = None

    def __post_init__(self) -> None:
        if self.threshold is not None and not 0 <= self.threshold < 1:
            raise ValueError(
                f"threshold must be a fraction of the maximum in [0, 1), got {self.threshold}."
            )
        if self.vlim is not None:
            is_pair = np.shape(self.vlim) == (2,) and None not in tuple(self.vlim)
            low, high = self.vlim if is_pair else (0, 0)
            if not (low < high < np.inf and (low >= 0 or low == -high)):
                raise ValueError(
                    "vlim must be 'shared', (low, high) with 0 <= low < high, or (-high, high), "
                    f"got {self.vlim!r}."
                )


def get_source_color(index: int) -> str:
    """Return the colour of source ``index``, which is the same in every figure."""
    return _PALETTE[index % len(_PALETTE)]


def _get_label_and_unit(name: str) -> tuple[str, Unit]:
    if method := METHODS.get(name.lower()):
        return method.label, method.unit
    return _STATISTIC_MAPS.get(name.lower(), (name, _UNKNOWN_UNIT))


def get_map_label(name: str) -> str:
    """Return the label of a registered method or a statistic, or else ``name`` itself."""
    return _get_label_and_unit(name)[0]


def get_map_unit(name: str, values: np.ndarray, requested: str | None = None) -> Unit:
    """Return the ``requested`` unit, or else that of the method or statistic ``name``."""
    if requested in _CURRENT_SCALES:
        return Unit(f"Current ({requested})", _CURRENT_SCALES[requested])
    if requested is not None:
        return Unit(requested)
    unit = _get_label_and_unit(name)[1]
    is_rescaled = unit == CURRENT and np.abs(values).max(initial=0) >= _MAX_CURRENT
    return _UNKNOWN_UNIT if is_rescaled else unit


def make_color_scale(
    label: str, threshold: float, high: float, signed: bool, cmap: Any = None
) -> ColorScale:
    """Build a scale. By default it darkens with magnitude, from blue to red if ``signed``."""
    from matplotlib import colormaps  # slow, and not needed for terminal tables

    fractions, values = np.linspace(0, 1, 256), np.linspace(-high, high, 256)
    if cmap is None and signed:
        # Skip the pale centre of the colormap, which has no contrast on a grey cortex.
        offsets = np.interp(np.abs(values), [threshold, high], [0.2, 0.5])
        cmap, fractions = "RdBu_r", 0.5 + np.sign(values) * offsets
    elif cmap is None:
        cmap, fractions = "plasma_r", np.linspace(0.05, 0.9, 256)
    colors = colormaps.get_cmap(cmap)(fractions, bytes=True)[:, :3]
    if signed:
        colors[np.abs(values) < threshold - high / 128] = 216
    return ColorScale(label, -high if signed else threshold, high, threshold, colors)
