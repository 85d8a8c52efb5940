"""The posterior of the hierarchical Bayesian model, and its estimates and summaries."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import mne
import numpy as np

from ..._utils.checks import check_type
from ..._utils.docs import fill_doc
from ..._utils.parallel import parallel_map, thread_pool
from ..._utils.warnings import ConvergenceWarning, DataWarning, NoiseWarning
from ...bayes.diagnostics import Diagnostics
from ...sensors.data_access import Instance
from ...sensors.preprocessing.channel_selection import check_same_channels
from ...sensors.spectra import DataWindow, select_samples
from ..operator.inverse_operator import InverseOperator
from ..problem import EvokedOrEpochs, WhitenedProblem
from ..solution_space import AnySourceEstimate, SolutionSpace
from ..source import Source, SourceList
from ..source_table import get_named_mask, make_source_table, record_anatomy, render_summary
from ..waveforms.waveform import Waveform
from .schema import write_posterior
from .source_waveforms import WaveformEstimator, read_average
from .spatial_filter import make_posterior_operator
from .window_fit import WindowFit
from .windows import blend_windows

if TYPE_CHECKING:
    from ...viz.scene.base import Scene

# Drift and a typical covariance mismatch stay well inside this range of `noise_level`.
TYPICAL_NOISE_LEVELS = (0.1, 30.0)
# Drift and background activity raise the noise variance by a factor of a few hundred at most.
MAX_NOISE_LEVEL = 1e4


@dataclass(frozen=True, eq=False)
class Posterior:
    """The result of `sourceimg.fit_hbm`.

    Attributes
    ----------
    settings : dict
        The options of the fit, including its ``seed`` and the estimated ``rank``.
    """

    settings: dict[str, Any]
    _problem: WhitenedProblem
    _fits: tuple[WindowFit, ...]
    _source_list: SourceList
    _window_source_lists: tuple[SourceList, ...]

    @property
    def sources(self) -> tuple[Source, ...]:
        """The sources of probability 0.3 or more, strongest first by whitened signal energy."""
        return self._source_list.sources

    @property
    def n_sources_probability(self) -> np.ndarray:
        """The probability of 0, 1, 2, ... sources."""
        return self._source_list.n_sources_probability

    @cached_property
    def windows(self) -> tuple["Posterior", ...]:
        """The posterior of each sliding window."""
        return tuple(
            Posterior(
                self.settings,
                replace(self._problem, samples=fit.samples),
                (fit,),
                sources,
                (sources,),
            )
            for fit, sources in zip(self._fits, self._window_source_lists, strict=True)
        )

    @property
    def space(self) -> SolutionSpace:
        """The locations of the estimates."""
        return self._problem.space

    @property
    def evoked(self) -> mne.Evoked:
        """The fitted average, uncropped, on the channels used."""
        return self._problem.evoked.copy()

    @property
    def info(self) -> mne.Info:
        """The measurement info of the channels used."""
        return self._problem.evoked.info.copy()

    @property
    def times(self) -> np.ndarray:
        """The times of the estimates, in seconds."""
        return self._problem.times

    @cached_property
    def diagnostics(self) -> Diagnostics:
        """The worst case over all monitored quantities in all windows."""
        if len(self._fits) == 1:
            return self._fits[0].diagnostics
        return Diagnostics.combine_runs([fit.diagnostics for fit in self._fits], "window")

    @property
    def noise_level(self) -> np.ndarray:
        """Each window's noise variance along the lead fields, relative to ``noise_cov / nave``."""
        return np.array([fit.noise.level for fit in self._fits])

    @property
    def model_error(self) -> np.ndarray:
        """Each window's inferred RMS of the head-model error, relative to the signal's.

        It is NaN, like `distributed_fraction`, with ``calibrate=False``.
        """
        return np.array([fit.noise.model_error for fit in self._fits])

    @property
    def distributed_fraction(self) -> np.ndarray:
        """Each window's fraction of the signal energy that is distributed; see `distributed`."""
        return np.array([fit.noise.distributed_fraction for fit in self._fits])

    @property
    def is_distributed(self) -> bool:
        """Whether distributed activity, and not point sources, explains most of any window."""
        return bool(np.any(self.distributed_fraction > 0.5))

    @property
    def discounted_channels(self) -> tuple[str, ...]:
        """The channels that the fit treated as outliers in any window."""
        return tuple(
            dict.fromkeys(name for fit in self._fits for name in fit.noise.discounted_channels)
        )

    def _iter_quality_checks(self) -> Iterator[tuple[Warning, bool]]:
        """Yield each failed check, and whether it is severe enough for `fit_hbm` to emit it."""
        diagnostics, level = self.diagnostics, np.median(self.noise_level)
        if not diagnostics.converged:
            message = (
                f"The chains did not converge (R-hat {diagnostics.rhat:.2f}, effective sample size "
                f"{diagnostics.ess:.0f}), so the result is unreliable; increase max_steps, or "
                "check the noise covariance and the forward model."
            )
            yield ConvergenceWarning(message), True
        has_source = any(source.probability > 0.5 for source in self.sources)
        if not (has_source or self.is_distributed):
            message = "No source has a probability above 0.5; the maps may be noise."
            yield DataWarning(message), False
        if self.is_distributed:
            message = (
                f"Distributed activity explains up to {self.distributed_fraction.max():.0%} of the "
                "signal, so point sources do not describe it; see Posterior.distributed()."
            )
            yield DataWarning(message), False
        if names := self.discounted_channels:
            message = (
                f"The fit discounted {', '.join(names)}, which the other channels contradict; "
                "check for noise, poor contact or swapped electrodes."
            )
            yield DataWarning(message), False
        is_typical = TYPICAL_NOISE_LEVELS[0] < level < TYPICAL_NOISE_LEVELS[1]
        if level > MAX_NOISE_LEVEL or (has_source and not is_typical):
            message = (
                f"The noise has {level:.3g} times the variance of noise_cov / nave. The fit "
                "corrects for this, which may mask sources; check the units, nave and the baseline "
                "correction."
            )
            yield NoiseWarning(message), level > MAX_NOISE_LEVEL

    @property
    def warnings(self) -> tuple[Warning, ...]:
        """The failed quality checks: convergence, sources, channels and noise level."""
        return tuple(warning for warning, _ in self._iter_quality_checks())

    def _blend_windows(self, compute_values: Callable[[WindowFit], np.ndarray]) -> np.ndarray:
        with thread_pool(self.settings["n_jobs"]):
            return blend_windows(
                [fit.samples for fit in self._fits], parallel_map(compute_values, self._fits)
            )

    def _estimate_unknowns(self, estimate: str, joint: bool = False) -> np.ndarray:
        return self._blend_windows(
            lambda fit: fit.estimate_unknowns(self._problem, estimate, joint)
        )

    @cached_property
    def _mean_parts(self) -> np.ndarray:
        """The posterior mean of the sources' unknowns, and that of the distributed ones."""
        return self._blend_windows(lambda fit: fit.estimate_mean_parts(self._problem))

    def _make_current_estimate(
        self, unknowns: np.ndarray, pick_ori: str | None
    ) -> AnySourceEstimate:
        return self._problem.make_vector_estimate(
            self._problem.forward.compute_currents(unknowns), pick_ori
        )

    @fill_doc
    def cm(self, pick_ori: str | None = None) -> AnySourceEstimate:
        """Return the conditional (posterior) mean current.

        Parameters
        ----------
        %(pick_ori)s

        Returns
        -------
        %(currents)s
        """
        return self._make_current_estimate(self._mean_parts.sum(axis=0), pick_ori)

    @fill_doc
    def nm(self, pick_ori: str | None = None, *, joint: bool = False) -> AnySourceEstimate:
        """Return the near-mean current: the local mode found from the posterior mean.

        Parameters
        ----------
        %(pick_ori)s
        joint : bool
            Whether to optimise the joint density of currents and variances, as in the thesis. That
            density favours the zero estimate, increasingly so on finer grids.

        Returns
        -------
        %(currents)s
        """
        return self._make_current_estimate(self._estimate_unknowns("nm", joint), pick_ori)

    @fill_doc
    def map(self, pick_ori: str | None = None, *, joint: bool = False) -> AnySourceEstimate:
        """Return the maximum a posteriori current: the best mode of a multi-start search.

        Parameters
        ----------
        %(pick_ori)s
        joint : bool
            As in `nm`.

        Returns
        -------
        %(currents)s
        """
        return self._make_current_estimate(self._estimate_unknowns("map", joint), pick_ori)

    @fill_doc
    def distributed(self, pick_ori: str | None = None) -> AnySourceEstimate:
        """Return the part of `cm` that is distributed activity and not a source.

        Parameters
        ----------
        %(pick_ori)s

        Returns
        -------
        %(currents)s
        """
        return self._make_current_estimate(self._mean_parts[1], pick_ori)

    @fill_doc
    def std(self) -> AnySourceEstimate:
        """Return the posterior standard deviation of the sources' current.

        Returns
        -------
        %(currents)s
        """
        problem = self._problem
        mean_square = self._blend_windows(lambda fit: fit.compute_mean_square(problem))
        # The discs of a version 2 file are rarely active together, so cross terms are neglected.
        variance = problem.source_model.scatter_components(mean_square, 2)
        mean = problem.forward.compute_currents(self._mean_parts[0])
        variance -= np.sum(mean**2, axis=1)
        return problem.make_estimate(np.sqrt(np.maximum(variance, 0)))

    def probability(self) -> AnySourceEstimate:
        """Return the probability that each location is active: as a point, or in a patch.

        Returns
        -------
        probability : source estimate
            Constant within a window.
        """

        def compute_frequency(fit: WindowFit) -> np.ndarray:
            counts = np.bincount(
                fit.get_active_draws().locations, minlength=len(self._problem.gain)
            )
            return counts[:, None] / len(fit.draws)

        covered = self._problem.source_model.scatter_components(
            self._blend_windows(compute_frequency), 0
        )
        membership = self._blend_windows(lambda fit: fit.compute_membership(len(covered))[:, None])
        return self._problem.make_estimate(np.clip(covered, membership, 1))

    def extent(self, index: int = 0) -> AnySourceEstimate:
        """Return the probability that each location of the cortex belongs to one source.

        Parameters
        ----------
        index : int
            The source's index in `sources`.

        Returns
        -------
        probability : source estimate
            One sample, at the source's peak. It is conditional on the source's existence.
        """
        source = self.sources[index]
        if source.membership is None:
            raise ValueError(f"sources[{index}] has no extent; fit it on a surface source space.")
        time, step = source.times[source.moment.argmax()], 1 / self._problem.evoked.info["sfreq"]
        return self.space.make_estimate(source.membership[:, None].astype(float), time, step)

    def _compute_region_probability(self, inside: np.ndarray) -> float:
        inside = self._problem.source_model.average_locations(inside) > 0
        active_draws = (fit.get_active_draws() for fit in self._fits)
        return max(
            float(np.mean(draws.select_entries(inside[draws.locations]).counts > 0))
            for draws in active_draws
        )

    def label_probability(self, label: str | mne.Label | mne.BiHemiLabel) -> float:
        """Return the probability that a label is active.

        Parameters
        ----------
        label : str | mne.Label | mne.BiHemiLabel
            A cortical label, a lobe, or an ``anatomical_name`` or ``label`` of `table`.

        Returns
        -------
        probability : float
            The maximum over windows.
        """
        if isinstance(label, str):
            return self._compute_region_probability(get_named_mask(self.space, label))
        return self._compute_region_probability(self.space.get_label_mask(label))

    @fill_doc
    def with_anatomy(self, subject: str | None, subjects_dir: str | Path | None) -> Self:
        """Record the FreeSurfer subject to use in tables, figures and files.

        Parameters
        ----------
        %(anatomy)s

        Returns
        -------
        posterior : Posterior
            A copy with that anatomy.
        """
        space = record_anatomy(self.space, subject, subjects_dir)
        forward = replace(self._problem.forward, space=space)
        return replace(self, _problem=replace(self._problem, forward=forward))

    def ball_probability(self, centre: np.ndarray, radius: float) -> float:
        """Return the probability that a ball is active, as for a label.

        Parameters
        ----------
        centre : array, shape (3,)
            In the head frame, in metres.
        radius : float
            In metres.

        Returns
        -------
        probability : float
            The maximum over windows.
        """
        inside = np.linalg.norm(self._problem.space.positions - centre, axis=1) <= radius
        if not inside.any() or radius >= 1:
            raise ValueError(
                f"The ball with radius={radius:g} and centre={centre} contains no location or is "
                "larger than a head; pass both in metres, in the head frame."
            )
        return self._compute_region_probability(inside)

    @cached_property
    def _whitened_fit(self) -> np.ndarray:
        return np.tensordot(self._problem.gain, self._mean_parts.sum(axis=0), ((0, 1), (0, 1)))

    def _make_evoked(self, data: np.ndarray, comment: str) -> mne.Evoked:
        evoked = self._problem.evoked
        result = mne.EvokedArray(data, evoked.info, comment=comment, nave=evoked.nave)
        return result.shift_time(self.times[0], relative=False)  # tmin would be rounded

    @thread_pool(1)
    def fitted(self) -> mne.Evoked:
        """Return the sensor data of the posterior mean.

        Returns
        -------
        evoked : mne.Evoked
            Projected and average-referenced.
        """
        return self._make_evoked(self._problem.whitener.unwhiten_data(self._whitened_fit), "fitted")

    def residual(self) -> mne.Evoked:
        """Return the data minus `fitted`.

        Returns
        -------
        evoked : mne.Evoked
            Projected and average-referenced.
        """
        problem = self._problem
        data = problem.whitener.projector @ problem.evoked.data[:, problem.samples]
        return self._make_evoked(data - self.fitted().data, "residual")

    @property
    def explained_variance(self) -> float:
        """The fraction of the whitened data's energy that the posterior mean explains."""
        data = self._problem.data
        return (
            float(1 - np.sum((data - self._whitened_fit) ** 2) / np.sum(data**2))
            if data.any()
            else 0.0
        )

    @fill_doc
    def table(
        self, subject: str | None = None, subjects_dir: str | Path | None = None
    ) -> list[dict[str, Any]]:
        """Tabulate the sources, in the form that ``pandas.DataFrame`` accepts.

        Parameters
        ----------
        %(anatomy)s

        Returns
        -------
        rows : list of dict
            One per source. With anatomy, they have anatomical names and MNI coordinates.
        """
        return make_source_table(self.sources, self.space, subject, subjects_dir)

    @fill_doc
    def plot(
        self,
        kind: str | None = None,
        *,
        method: str | None = None,
        time: float | None = None,
        threshold: float | None = None,
        truth: np.ndarray | None = None,
        subject: str | None = None,
        subjects_dir: str | Path | None = None,
        show: bool = True,
        **options: Any,
    ) -> "Scene":
        """Show the sources in 3D, each in its 90% credible region, or show one of the maps.

        A credible region describes location uncertainty, not the source's extent.

        Parameters
        ----------
        kind : str | None
            ``"sources"``; their ``"extent"`` on the cortex; a map as ``"currents"`` (cones),
            ``"glass"``, ``"white"``, ``"inflated"``, ``"slices"`` or ``"panels"``; or all maps, as
            ``"methods"``. ``None`` is ``"sources"``, or ``"glass"`` if there is a ``method``.
        method : "hbm-cm" | "hbm-nm" | "hbm-map" | "std" | "probability" | "distributed" | None
            The map to show. ``None`` is the posterior mean, or the sources for ``"slices"``.
        %(plot_selection)s
        %(anatomy)s
        %(plot_options)s

        Returns
        -------
        scene : sourceimg.viz.Scene
            It can be shown, drawn and saved.
        """
        from ...viz.scene.factory import SceneFactory
        from ...viz.scene.head import HeadGeometry

        factory = SceneFactory.from_posterior(
            self, HeadGeometry.from_posterior(self, subject, subjects_dir)
        )
        factory = replace(factory, truth=truth)
        return factory.plot(kind, method, time, threshold, show=show, **options)

    @cached_property
    def _waveform_estimator(self) -> WaveformEstimator:
        positions, filters = zip(*((s.pos, s.filters) for s in self.sources), strict=True)
        return WaveformEstimator.from_fits(
            self._problem, self._fits, positions, filters, self.settings["seed"]
        )

    def _open_window(self, inst: Instance) -> DataWindow:
        info = self._problem.evoked.info
        check_type("inst", inst, Instance.__value__, "an mne.Evoked, mne.Epochs or mne.io.Raw")
        check_same_channels(inst.info, info, self._problem.whitener.projector)
        return DataWindow.from_instance(inst, info.ch_names, None, None)

    def extract_time_courses(self, inst: Instance) -> np.ndarray:
        """Estimate the sources' moments in single trials, or in any other data.

        Parameters
        ----------
        inst : mne.Epochs | mne.Evoked | mne.io.Raw
            Data with the channels and SSP projectors of the fit.

        Returns
        -------
        moments : array, shape (n_epochs, n_sources, n_times) or (n_sources, n_times)
            In A·m, along each source's orientation.
        """
        window = self._open_window(inst)
        moments = np.empty((window.n_trials, len(self.sources), window.n_times))
        for trial, samples, data in window.iter_chunks() if self.sources else ():
            moments[trial, :, samples] = self._waveform_estimator.mean_filters @ data
        return moments if isinstance(inst, mne.BaseEpochs) else moments[0]

    def extract_waveforms(
        self, inst: EvokedOrEpochs, tmin: float | None = None, tmax: float | None = None
    ) -> tuple[Waveform, ...]:
        """Estimate the sources' waveforms in another condition, or measure another of their peaks.

        Parameters
        ----------
        inst : mne.Epochs | mne.Evoked
            Data with the channels and SSP projectors of the fit. Trials measure the noise.
        tmin, tmax : float | None
            The interval in which peaks are searched, in seconds. ``None`` is that end of `times`.

        Returns
        -------
        waveforms : tuple of Waveform
            That of each source in the average of ``inst``.
        """
        check_type("inst", inst, mne.Evoked | mne.BaseEpochs, "an mne.Evoked or mne.Epochs")
        inst = self._open_window(inst).inst
        start, end = (
            self.times[0] if tmin is None else tmin,
            self.times[-1] if tmax is None else tmax,
        )
        samples, average = select_samples(inst, start, end), read_average(inst, self.info.ch_names)
        if not self.sources:
            return ()
        with thread_pool(self.settings["n_jobs"]):
            return tuple(self._waveform_estimator.estimate_waveforms([average], inst, samples))

    @cached_property
    def operator(self) -> InverseOperator:
        """The linear filter of `apply`, for label time courses, band power and connectivity."""
        with thread_pool(self.settings["n_jobs"]):
            return make_posterior_operator(self._problem, self._fits)

    @fill_doc
    def apply(
        self, data: mne.Evoked | mne.BaseEpochs | mne.io.BaseRaw, pick_ori: str | None = None
    ) -> AnySourceEstimate | list[AnySourceEstimate]:
        """Estimate currents in other data, with one linear filter for all of them.

        It is the minimum-norm filter of the distributed component, weighted towards the fitted
        sources, so activity anywhere passes. For a source's moment, see `extract_waveforms`. Use
        ``pick_ori="normal"`` or ``"vector"`` where the result must stay linear in the data.

        Parameters
        ----------
        data : mne.Evoked | mne.Epochs | mne.io.Raw
            Data with the channels and SSP projectors of the fit.
        %(pick_ori)s

        Returns
        -------
        estimate : source estimate | list of source estimate
            In A·m; one for each epoch if ``data`` are epochs.
        """
        with thread_pool(self.settings["n_jobs"]):
            return self.operator.apply(data, pick_ori)

    @fill_doc
    def save(self, path: str | Path, *, overwrite: bool = False) -> None:
        """Write the whole posterior to one HDF5 file, which `sourceimg.read_posterior` reads.

        Parameters
        ----------
        %(overwrite)s
        """
        write_posterior(self, path, overwrite)

    def _repr_html_(self) -> str:
        heading = repr(self).splitlines()[0].strip("<>")
        return render_summary(heading, self.table(), self.warnings)

    def __repr__(self) -> str:
        start, end = 1e3 * self.times[[0, -1]]
        n_locations = len(self._problem.space.positions)
        header = f"<Posterior | {start:.0f} to {end:.0f} ms, {n_locations} locations>"
        lines = [header, repr(self.diagnostics), *map(repr, self.sources)]
        return "\n  ".join([*lines, *map(str, self.warnings)])
