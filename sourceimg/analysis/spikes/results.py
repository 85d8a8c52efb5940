"""Localized spikes and their clusters."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import mne
import numpy as np
from scipy.spatial import KDTree

from ..._utils.docs import fill_doc
from ...head.anatomy.region_names import name_positions
from ...inverse.solution_space import AnySourceEstimate, SolutionSpace
from ...inverse.source import Source
from ...inverse.source_table import find_anatomy, make_source_columns
from ...sensors.noise.whitening_check import WhiteningCheck
from .propagation import Propagation
from .schema import write_spikes

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from ...inverse.hbm.posterior import Posterior

Row = dict[str, Any]
# The columns that a cluster takes from its posterior.
_REGION_PREFIXES = ("anatomical_name", "label", "area_")


@dataclass(frozen=True, eq=False)
class SpikeSource:
    """The strongest source of a rising phase.

    Attributes
    ----------
    pos : array, shape (3,)
        In the head frame, in metres.
    moment : array, shape (3,)
        The mean over the rising phase, in A·m.
    goodness : float
        The percentage of the whitened data's energy that it explains.
    probability, region_volume : float | None
        The posterior probability, and the 90% credible volume in m³. None for the dipole scan.
    """

    pos: np.ndarray
    moment: np.ndarray
    goodness: float
    probability: float | None = None
    region_volume: float | None = None


@dataclass(frozen=True, eq=False)
class Spike:
    """One marked event. Its times are in seconds from its run's first sample.

    Attributes
    ----------
    run : int
        The one-based run number.
    sample : int
        The event's sample number, as in MNE's events.
    event_time : float
    peak : float | None
    rising_phase : tuple of float | None
        The first and last time that was localized, relative to the peak.
    source : SpikeSource | None
    cluster : int | None
        The one-based cluster number, largest cluster first.
    note : str
        The reason that ``source`` is None or unreliable.
    """

    run: int
    sample: int
    event_time: float
    peak: float | None = None
    rising_phase: tuple[float, float] | None = None
    source: SpikeSource | None = None
    cluster: int | None = None
    note: str = ""


@dataclass(frozen=True, eq=False)
class SpikeCluster:
    """Spikes with a common origin, and their aligned average.

    Attributes
    ----------
    members : array of int
        Indices into `SpikeSources.spikes`.
    centre : array, shape (3,)
        The median of the members' source positions.
    scatter : float
        Their median distance from ``centre``, in metres. It reflects noise, not source extent.
    evoked : mne.Evoked
        Their average, with the peak at time zero.
    rising_phase : tuple of float
    source : SpikeSource | None
        The source of the average's rising phase.
    posterior : Posterior | None
        The posterior of the average's rising phase, if ``method`` is ``"hbm"``.
    propagation : Propagation | None
        The sources of the whole spike and their order, if ``method`` is ``"hbm"``.
    """

    members: np.ndarray
    centre: np.ndarray
    scatter: float
    evoked: mne.Evoked
    rising_phase: tuple[float, float]
    source: SpikeSource | None
    posterior: "Posterior | None"
    propagation: Propagation | None = None

    @property
    def posterior_source(self) -> Source | None:
        """The source of ``posterior`` that ``source`` summarises."""
        if self.posterior is None or self.source is None:
            return None
        position = self.source.pos
        return min(self.posterior.sources, key=lambda s: float(np.linalg.norm(s.pos - position)))

    def extent(self) -> AnySourceEstimate:
        """Return the probability that each location of the cortex belongs to `posterior_source`."""
        if self.posterior is None or (source := self.posterior_source) is None:
            raise ValueError("This cluster has no posterior source; its extent needs method='hbm'.")
        return self.posterior.extent(self.posterior.sources.index(source))


def _get_rising_phase_columns(times: tuple[float, float] | None) -> Row:
    start, end = (None, None) if times is None else (1e3 * times[0], 1e3 * times[1])
    return {"flank_start_ms": start, "flank_end_ms": end}


@dataclass(frozen=True, eq=False, repr=False)
class SpikeSources:
    """The result of `sourceimg.localize_spikes`.

    Attributes
    ----------
    spikes : tuple of Spike
        One per event, ordered by run and time.
    clusters : tuple of SpikeCluster
        The largest first.
    noise : WhiteningCheck
        Its ``noise_cov`` is the single-spike noise covariance.
    """

    spikes: tuple[Spike, ...]
    clusters: tuple[SpikeCluster, ...]
    noise: WhiteningCheck
    _space: SolutionSpace

    def _get_source_columns(
        self, sources: list[SpikeSource | None], subject: str | None, subjects_dir: Any
    ) -> list[Row]:
        positions = np.reshape([np.zeros(3) if s is None else s.pos for s in sources], (-1, 3))
        frames = {"": 1e3 * positions}
        anatomy = find_anatomy(self._space, subject, subjects_dir)
        if anatomy is not None and (mni := anatomy.to_mni(positions)) is not None:
            frames["mni_"] = mni
        keys = [f"{frame}{axis}_mm" for frame in frames for axis in "xyz"]
        keys += ["moment_nAm", "goodness_percent", "probability", "region_cm3"]
        rows: list[Row] = []
        for source, position in zip(
            sources, np.hstack([*frames.values()]).round(3).tolist(), strict=True
        ):
            values: list[float | None] = [None] * len(keys)
            if source is not None:
                region = None if source.region_volume is None else 1e6 * source.region_volume
                moment = float(1e9 * np.linalg.norm(source.moment))
                values = [*position, moment, source.goodness, source.probability, region]
            rows.append(dict(zip(keys, values, strict=True)))
        if anatomy is not None:
            regions = name_positions(anatomy, positions, on_cortex=self._space.kind == "surface")
            for row, source, name in zip(rows, sources, regions, strict=True):
                row |= {"label": source and name.label, "anatomical_name": source and name.name}
        return rows

    @fill_doc
    def table(
        self, subject: str | None = None, subjects_dir: str | Path | None = None
    ) -> list[Row]:
        """Tabulate the spikes, with MNI coordinates if there is an anatomy.

        Parameters
        ----------
        %(anatomy)s

        Returns
        -------
        rows : list of dict
            One per spike.
        """
        sources = self._get_source_columns(
            [spike.source for spike in self.spikes], subject, subjects_dir
        )
        return [
            {"spike": number, "run": spike.run, "sample": spike.sample}
            | {"mark_s": spike.event_time, "peak_s": spike.peak}
            | _get_rising_phase_columns(spike.rising_phase)
            | {"cluster": spike.cluster, **source, "note": spike.note}
            for number, (spike, source) in enumerate(zip(self.spikes, sources, strict=True), 1)
        ]

    @fill_doc
    def cluster_table(
        self, subject: str | None = None, subjects_dir: str | Path | None = None
    ) -> list[Row]:
        """Tabulate the clusters, each with the source of its average.

        Parameters
        ----------
        %(anatomy)s

        Returns
        -------
        rows : list of dict
            One per cluster.
        """
        sources = self._get_source_columns(
            [cluster.source for cluster in self.clusters], subject, subjects_dir
        )
        anatomy = find_anatomy(self._space, subject, subjects_dir)
        for row, cluster in zip(sources, self.clusters, strict=True):
            if source := cluster.posterior_source:
                columns = make_source_columns(source, anatomy, self._space.kind == "surface")
                row |= {k: v for k, v in columns.items() if k.startswith(_REGION_PREFIXES)}
        return [
            {"cluster": number, "spikes": len(cluster.members), "scatter_mm": 1e3 * cluster.scatter}
            | _get_rising_phase_columns(cluster.rising_phase)
            | source
            for number, (cluster, source) in enumerate(zip(self.clusters, sources, strict=True), 1)
        ]

    @fill_doc
    def propagation_table(
        self, subject: str | None = None, subjects_dir: str | Path | None = None
    ) -> list[Row]:
        """Tabulate the order and the delays of each cluster's sources, with 90% intervals.

        Parameters
        ----------
        %(anatomy)s

        Returns
        -------
        rows : list of dict
            One per source of each cluster's whole spike. The dipole scan gives none.
        """
        anatomy, rows = find_anatomy(self._space, subject, subjects_dir), []
        for number, cluster in enumerate(self.clusters, 1):
            if propagation := cluster.propagation:
                rows += [
                    {"cluster": number, "order": index + 1}
                    | propagation.make_columns(index)
                    | make_source_columns(source, anatomy, self._space.kind == "surface")
                    for index, source in enumerate(propagation.sources)
                ]
        return rows

    def count_by_location(self) -> AnySourceEstimate:
        """Count the spikes that are nearest to each location.

        Returns
        -------
        counts : source estimate
            An estimate of one sample.
        """
        positions = self._space.positions
        sources = np.reshape([spike.source.pos for spike in self.spikes if spike.source], (-1, 3))
        counts = np.bincount(KDTree(positions).query(sources)[1], minlength=len(positions))
        return self._space.make_estimate(counts[:, None].astype(float), 0, 1)

    @fill_doc
    def save(self, path: str | Path, *, overwrite: bool = False) -> None:
        """Write the result, with the clusters' posteriors, as HDF5 for `sourceimg.read_spikes`.

        Parameters
        ----------
        %(overwrite)s
        """
        write_spikes(self, Path(path), overwrite)

    def plot(
        self,
        *,
        size: tuple[float, float] | None = None,
        dpi: float = 100,
        axes: "Axes | None" = None,
    ) -> "Figure":
        """Plot the spike positions by cluster, and each cluster's average and topography.

        Parameters
        ----------
        size : tuple of float | None
            The width and height of a new figure, in inches.
        dpi : float
            The resolution of a new figure.
        axes : matplotlib.axes.Axes | None
            Where to draw the positions alone. ``None`` creates a figure of everything.

        Returns
        -------
        figure : matplotlib.figure.Figure
            The figure that has the axes.
        """
        from ...viz.figures.spikes import plot_spikes
        from ...viz.scene.head import HeadGeometry

        head = HeadGeometry.from_space(self._space)
        return plot_spikes(self.spikes, self.clusters, head, size, dpi, axes)

    def __repr__(self) -> str:
        n_located = sum(spike.source is not None for spike in self.spikes)
        sizes = ", ".join(str(len(cluster.members)) for cluster in self.clusters)
        return (
            f"<SpikeSources | {n_located} of {len(self.spikes)} spikes localized, "
            f"{f'in clusters of {sizes}' if sizes else 'no cluster'}>"
        )
