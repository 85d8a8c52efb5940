"""The posterior of a frequency band, with its sources' power and coherence."""

from dataclasses import dataclass, field, fields
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from ...._utils.docs import fill_doc
from ....bayes.quantity import compute_interval
from ...solution_space import AnySourceEstimate
from ...source import Source
from ..posterior import Posterior

# The key of ``Posterior.settings`` that has the band and the draws of its cross-spectra.
BAND_KEY = "band"
POWER_COLUMNS = tuple(
    f"{name}{bound}_nAm2" for name in ("power", "change") for bound in ("", "_low", "_high")
)
_POWER_SCALE = 1e18  # from (A·m)² to nAm²


@dataclass(frozen=True, eq=False, repr=False)
class BandSource(Source):
    """A source of a band. Its ``moment`` is one sample, the root of its power.

    Attributes
    ----------
    power_draws : array, shape (n_draws,)
        Posterior draws of the variance of its moment in the band, in (A·m)². They include the
        background activity that the source's spatial filter passes.
    change_draws : array, shape (n_draws,) | None
        Draws of that power minus the control's, in which the background cancels.
    """

    power_draws: np.ndarray = field(kw_only=True)
    change_draws: np.ndarray | None = field(kw_only=True)

    def _get_change_draws(self) -> np.ndarray:
        if self.change_draws is None:
            raise ValueError("This source has no change in power; fit with a control.")
        return self.change_draws

    @property
    def power(self) -> float:
        """The posterior median of the power, in (A·m)²."""
        return float(np.median(self.power_draws))

    @property
    def power_change(self) -> float:
        """The posterior median of the change from the control, in (A·m)²; a decrease is < 0."""
        return float(np.median(self._get_change_draws()))

    @property
    def probability_increase(self) -> float:
        """The probability that the power exceeds the control's."""
        return float(np.mean(self._get_change_draws() > 0))

    @fill_doc
    def compute_power_interval(self, level: float = 0.9) -> np.ndarray:
        """Return the credible interval of `power`.

        Parameters
        ----------
        %(level)s

        Returns
        -------
        interval : array, shape (2,)
            The lower and upper bound.
        """
        return compute_interval(self.power_draws, level)

    @fill_doc
    def compute_change_interval(self, level: float = 0.9) -> np.ndarray:
        """Return the credible interval of `power_change`.

        Parameters
        ----------
        %(level)s

        Returns
        -------
        interval : array, shape (2,)
            The lower and upper bound.
        """
        return compute_interval(self._get_change_draws(), level)

    def __repr__(self) -> str:
        x, y, z = 1e3 * self.pos
        change = (
            ""
            if self.change_draws is None
            else f", change {_POWER_SCALE * self.power_change:+.3g} nAm²"
        )
        return (
            f"<BandSource | probability {self.probability:.2f}, head ({x:.0f}, {y:.0f}, {z:.0f}) "
            f"mm, power {_POWER_SCALE * self.power:.3g} nAm²{change}>"
        )


@dataclass(frozen=True, eq=False, repr=False)
class BandPosterior(Posterior):
    """The result of `sourceimg.fit_oscillations`.

    Its estimates have one sample: the root of the power that differs from the control or the
    background. The samples of `evoked`, `fitted` and `residual` are the band's spatial components.
    """

    @property
    def band(self) -> tuple[float, float]:
        """The edges of the band, in Hz."""
        return self.settings[BAND_KEY]["fmin"], self.settings[BAND_KEY]["fmax"]

    @property
    def has_control(self) -> bool:
        """Whether the sources are those of a change from a control."""
        return self.settings[BAND_KEY]["control_draws"] is not None

    @property
    def times(self) -> np.ndarray:
        """The centre of the analysed window, in seconds."""
        return np.array([self.settings[BAND_KEY]["time"]])

    @property
    def windows(self) -> tuple[Posterior, ...]:  # type: ignore[override]
        """The posterior itself: a band has no sliding windows."""
        return (self,)

    @cached_property
    def sources(self) -> tuple[BandSource, ...]:  # type: ignore[override]
        """The listed sources, ranked by their power or its change at the sensors."""
        band, sources = self.settings[BAND_KEY], []
        for index, source in enumerate(super().sources):
            power = band["data_draws"][:, index, index].real
            change = (
                power - band["control_draws"][:, index, index].real if self.has_control else None
            )
            values = {item.name: getattr(source, item.name) for item in fields(source)}
            values["times"], values["moment_draws"] = self.times, np.sqrt(power)[:, None]
            values["moment"] = np.sqrt(np.median(power, keepdims=True))
            values["goodness"] = source.goodness.max(keepdims=True)
            values["waveform"] = None
            sources.append(BandSource(**values, power_draws=power, change_draws=change))
        return tuple(sources)

    def compute_coherence(self, level: float = 0.9, *, imaginary: bool = False) -> np.ndarray:
        """Return the coherence between the sources in the band, with its credible interval.

        Parameters
        ----------
        level : float
            The probability of the interval.
        imaginary : bool
            Whether to take only the lagged part, which leakage of background activity cannot cause.

        Returns
        -------
        coherence : array, shape (3, n_sources, n_sources)
            The posterior median, the lower bound and the upper bound, each from 0 to 1.
        """
        spectra = self.settings[BAND_KEY]["data_draws"]
        scales = np.sqrt(np.diagonal(spectra, axis1=1, axis2=2).real)
        draws = np.abs(spectra.imag if imaginary else spectra) / (
            scales[:, None] * scales[..., None]
        )
        return np.array([np.median(draws, axis=0), *compute_interval(draws, level)])

    def _make_single_sample(self, values: np.ndarray) -> AnySourceEstimate:
        return self.space.make_estimate(values[..., None], self.times[0], 1.0)

    def _make_current_estimate(
        self, unknowns: np.ndarray, pick_ori: str | None
    ) -> AnySourceEstimate:
        vectors = self._problem.forward.compute_currents(unknowns)
        if pick_ori != "vector":
            return self._make_single_sample(
                np.linalg.norm(self.space.pick_orientation(vectors, pick_ori), axis=1)
            )
        powers, axes = np.linalg.eigh(vectors @ vectors.mT)
        return self._make_single_sample(
            axes[..., -1] * np.sqrt(powers.sum(axis=1, keepdims=True).clip(0))
        )

    def std(self) -> AnySourceEstimate:
        """Return the posterior standard deviation of the current, in A·m.

        Returns
        -------
        std : source estimate
            An estimate of one sample.
        """
        return self._make_single_sample(np.linalg.norm(super().std().data, axis=1))

    def probability(self) -> AnySourceEstimate:
        """Return the probability that each location is active.

        Returns
        -------
        probability : source estimate
            An estimate of one sample.
        """
        return self._make_single_sample(super().probability().data[:, 0])

    @fill_doc
    def table(
        self, subject: str | None = None, subjects_dir: str | Path | None = None
    ) -> list[dict[str, Any]]:
        """Return the rows of `Posterior.table`, with power and change instead of the peak.

        Parameters
        ----------
        %(anatomy)s

        Returns
        -------
        rows : list of dict
            One per source.
        """
        rows = super().table(subject, subjects_dir)
        for row, source in zip(rows, self.sources, strict=True):
            del row["peak_ms"], row["peak_nAm"]
            values = [source.power, *source.compute_power_interval()]
            values += (
                [source.power_change, *source.compute_change_interval()] if self.has_control else []
            )
            row |= {
                key: float(_POWER_SCALE * value)
                for key, value in zip(POWER_COLUMNS, values, strict=False)
            }
        return rows

    def __repr__(self) -> str:
        header = "<BandPosterior | {:g} to {:g} Hz, {} locations>".format(
            *self.band, len(self.space.positions)
        )
        return "\n".join([header, *super().__repr__().splitlines()[1:]])
