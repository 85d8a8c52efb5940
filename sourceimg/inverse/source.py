"""The sources of a posterior."""

from dataclasses import dataclass, replace
from typing import Any

import mne
import numpy as np

from .._utils.docs import fill_doc
from ..bayes.quantity import check_level, compute_interval
from .waveforms.waveform import Waveform


def make_moment_fields(waveform: Waveform) -> dict[str, Any]:
    """Return the attributes of a `Source` that follow from its waveform."""
    return {
        "times": waveform.times[waveform.interval],
        "moment": waveform.moment[waveform.interval],
        "moment_draws": waveform.draw_moments()[:, waveform.interval].copy(),
        "waveform": waveform,
    }


@dataclass(frozen=True, eq=False)
class Source:
    """A source. All attributes except ``probability`` are conditional on its existence.

    Attributes
    ----------
    pos : array, shape (3,)
        In the head frame, in metres: the posterior mean.
    probability : float
        The posterior probability that the source exists within 20 mm of ``pos``.
    energy : float
        Its whitened signal energy, by which sources are ranked.
    orientation : array, shape (3,)
        Its main direction, in the head frame, signed so that the peak moment is positive.
    times : array, shape (n_times,)
        The fitted interval.
    moment : array, shape (n_times,)
        The moment along that direction, in A·m, without components of very low sensor gain, such
        as the radial one in MEG.
    moment_draws : array, shape (n_draws, n_times)
        Posterior draws of the moment.
    goodness : array, shape (n_times,)
        The percentage of the whitened data's energy that this source explains alone.
    locations : array, shape (n, 3)
        The support of its position distribution, most probable first.
    mass, volumes : array, shape (n,)
        The probability of each of these locations, and its tissue volume in m³.
    area_draws : array, shape (n_draws,) | None
        Draws of its cortical area, in m². ``None`` if it is not on a cortical surface.
    filters : array, shape (n_draws, n_channels) | None
        Draws of a spatial filter with unit gain for this source along ``orientation``, which
        suppresses the other sources. ``None`` in a file of version 1.
    membership : array, shape (n_locations,) | None
        On a cortex, the probability that each location belongs to it; see `Posterior.extent`.
    waveform : Waveform | None
        The moment over the whole epoch, with its onset and peak. ``None`` for a frequency band, and
        in a file of version 1 or 2.
    """

    pos: np.ndarray
    probability: float
    energy: float
    orientation: np.ndarray
    times: np.ndarray
    moment: np.ndarray
    moment_draws: np.ndarray
    goodness: np.ndarray
    locations: np.ndarray
    mass: np.ndarray
    volumes: np.ndarray
    area_draws: np.ndarray | None
    filters: np.ndarray | None = None
    membership: np.ndarray | None = None
    waveform: Waveform | None = None

    def _get_waveform(self) -> Waveform:
        if self.waveform is None:
            raise ValueError("This source has no waveform; fit the data again with fit_hbm.")
        return self.waveform

    def _with_waveform(self, waveform: Waveform) -> Source:
        return replace(self, **make_moment_fields(waveform))

    def _count_region_locations(self, level: float) -> int:
        check_level(level)
        return int(np.searchsorted(np.cumsum(self.mass), level)) + 1

    @fill_doc
    def region(self, level: float = 0.9) -> np.ndarray:
        """Return the smallest set of locations with the posterior probability ``level``.

        A credible region describes location uncertainty, not the source's extent.

        Parameters
        ----------
        %(level)s

        Returns
        -------
        locations : array, shape (n, 3)
            In the head frame, in metres.
        """
        return self.locations[: self._count_region_locations(level)].copy()

    @fill_doc
    def region_volume(self, level: float = 0.9) -> float:
        """Return the volume of the credible region.

        Parameters
        ----------
        %(level)s

        Returns
        -------
        volume : float
            In m³. Cortex counts as 2.5 mm thick.
        """
        return float(self.volumes[: self._count_region_locations(level)].sum())

    @fill_doc
    def band(self, level: float = 0.9) -> tuple[np.ndarray, np.ndarray]:
        """Return the credible interval of the moment at each sample.

        Parameters
        ----------
        %(level)s

        Returns
        -------
        lower, upper : array, shape (n_times,)
            In A·m.
        """
        lower, upper = compute_interval(self.moment_draws, level)
        return lower, upper

    def _get_area_draws(self) -> np.ndarray:
        if self.area_draws is None:
            raise ValueError("This source has no area; fit it on a surface source space.")
        return self.area_draws

    def area(self) -> float:
        """Return the posterior median of its area on the cortex.

        Returns
        -------
        area : float
            In m².
        """
        return float(np.median(self._get_area_draws()))

    @fill_doc
    def area_interval(self, level: float = 0.9) -> tuple[float, float]:
        """Return the credible interval of the area.

        Parameters
        ----------
        %(level)s

        Returns
        -------
        lower, upper : float
            In m².
        """
        lower, upper = compute_interval(self._get_area_draws(), level).tolist()
        return lower, upper

    def to_dipole(self) -> mne.Dipole:
        """Convert the source to a dipole of fixed position and orientation.

        Returns
        -------
        dipole : mne.Dipole
            With the source's time course.
        """
        pos, ori = (
            np.tile(vector, (len(self.times), 1)) for vector in (self.pos, self.orientation)
        )
        return mne.Dipole(self.times.copy(), pos, self.moment.copy(), ori, self.goodness.copy())

    def __repr__(self) -> str:
        x, y, z = 1e3 * self.pos
        peak = self.moment.argmax()
        return (
            f"<Source | probability {self.probability:.2f}, head ({x:.0f}, {y:.0f}, {z:.0f}) mm, "
            f"peak {1e9 * self.moment[peak]:.3g} nAm at {1e3 * self.times[peak]:.0f} ms>"
        )


@dataclass(frozen=True, eq=False)
class SourceList:
    """Sources, strongest first, and the probability that there are 0, 1, 2, ... of them."""

    sources: tuple[Source, ...]
    n_sources_probability: np.ndarray
