"""The data that the subject and group reports are built from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import mne
import numpy as np

from ..inverse.hbm.posterior import Posterior
from ..inverse.registry import POSTERIOR_MEAN
from ..viz.scene.base import Scene
from ..viz.scene.factory import SceneFactory
from ..viz.scene.head import HeadGeometry

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from ..analysis.conditions.result import ConditionsResult
    from ..analysis.spikes.results import SpikeSources

# The label names, the times, values of shape (n_subjects, n_labels, n_times), and the method.
LabelTimeCourses = tuple[Sequence[str], np.ndarray, np.ndarray, str]


@dataclass(frozen=True, repr=False, eq=False)
class ConditionReportData:
    """The estimates and diagnostics of one condition or contrast."""

    evoked: mne.Evoked  # uncropped
    positions: np.ndarray  # (n_locations, 3), in the head frame, in metres
    maps: dict[str, Any]  # the source estimate of each method
    posterior: Posterior | None  # None unless an HBM method was requested
    table: list[dict[str, Any]]  # the posterior's table of sources
    drop_log: tuple[tuple[str, ...], ...] = ()  # as in MNE; empty for evoked input
    warnings: Sequence[Warning | str] = ()  # emitted by the inverse methods
    truth: np.ndarray | None = None  # the true positions (n, 3) of simulated data
    # The options of all methods, with ``loose`` as a number, for the methods paragraph.
    settings: Mapping[str, Any] = field(default_factory=dict)
    trial_counts: Mapping[str, float] = field(default_factory=dict)  # of a contrast's conditions

    @property
    def times(self) -> np.ndarray:
        """The times of the analysis window, in seconds."""
        return next(iter(self.maps.values())).times

    @property
    def all_warnings(self) -> list[str]:
        """The distinct messages of `warnings` and of the posterior's quality checks."""
        checks = self.posterior.warnings if self.posterior else ()
        return list(dict.fromkeys(map(str, [*self.warnings, *checks])))

    def make_scene_factory(self, head: HeadGeometry) -> SceneFactory:
        """Return a factory for the maps, and for the posterior's sources and mean currents."""
        factory = replace(SceneFactory.from_estimates(self.maps, head), truth=self.truth)
        if self.posterior is None:
            return factory
        mean = SceneFactory.from_posterior(self.posterior, head).currents[POSTERIOR_MEAN]
        currents = {POSTERIOR_MEAN: mean, **factory.currents}
        return replace(factory, currents=currents, sources=self.posterior.sources)

    def __repr__(self) -> str:
        return f"<ConditionReportData | {', '.join(self.maps)} | {len(self.table)} sources>"


@dataclass(frozen=True, eq=False)
class ReportSection:
    """The description of one analysis step. All strings are plain text, not HTML."""

    title: str
    text: str = ""
    methods: str = ""  # sentences in the past tense, for the methods paragraph
    warnings: Sequence[Warning | str] = ()  # displayed at the top of the report
    rows: Sequence[Sequence[str]] = ()  # a table, whose first row is the header
    figures: Sequence[tuple["Figure", str]] = ()  # with their captions
    references: Sequence[str] = ()  # full citations for ``methods``
    # Scenes that have no time, such as a band's, with their captions; shown before the figures.
    scenes: Sequence[tuple[Scene, str]] = ()
    answer: str = ""  # a result in one sentence, for the summary of a subject's report


@dataclass(frozen=True, repr=False, eq=False)
class SpikeReportData:
    """Localised spikes, and the forward solution with which their averages are mapped."""

    result: "SpikeSources"
    forward: mne.Forward


@dataclass(frozen=True, repr=False, eq=False)
class JointReportData:
    """The joint fit of the conditions in one window, and the weights of its contrasts."""

    result: "ConditionsResult"
    contrasts: Mapping[str, Mapping[str, float]]
    window: str = ""


@dataclass(frozen=True, repr=False, eq=False)
class SubjectReportData:
    """The content of one subject's report."""

    title: str
    responses: Mapping[str, ConditionReportData]  # by the name of the condition or contrast
    head: HeadGeometry
    noise_cov: mne.Covariance | None = None  # of single trials
    notes: Sequence[ReportSection] = ()  # in the order of the steps
    spikes: SpikeReportData | None = None
    links: Mapping[str, str] = field(default_factory=dict)  # relative paths, by their text
    results: Sequence[ReportSection] = ()  # of other analyses than the responses and spikes
    joint_fits: Sequence[JointReportData] = ()


@dataclass(frozen=True, repr=False, eq=False)
class ClusterTest:
    """A cluster test of one term of the design, on one condition or contrast."""

    contrast: str
    method: str
    t: Any  # a source estimate of the t statistic on the template
    clusters: Sequence[tuple[np.ndarray, np.ndarray]]  # samples and locations, as MNE returns them
    p_values: np.ndarray  # (n_clusters,)
    term: str = "mean"
    definition: str = ""  # what t tests, and the meaning of its sign


@dataclass(frozen=True, repr=False, eq=False)
class PopulationReportData:
    """The words, terms and tables of a `GroupResult`."""

    paragraphs: Sequence[str]
    terms: Mapping[str, str]
    sources: Sequence[dict[str, Any]]
    effects: Sequence[dict[str, Any]]


@dataclass(frozen=True, repr=False, eq=False)
class GroupReportData:
    """The content of the group's report."""

    title: str
    subjects: Sequence[str]  # those that were analysed
    head: HeadGeometry | None = None  # the template, in MNI space; None if nothing was averaged
    # The average on the template, by condition and then by method.
    maps: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    table: Sequence[dict[str, Any]] = ()  # `Posterior.table` rows, with "subject" and "condition"
    tests: Sequence[ClusterTest] = ()
    label_time_courses: Mapping[str, LabelTimeCourses] = field(default_factory=dict)  # by condition
    failures: Mapping[str, str] = field(default_factory=dict)  # each failed subject's error message
    notes: Sequence[ReportSection] = ()
    links: Mapping[str, str] = field(default_factory=dict)  # each subject report's relative URL
    populations: Mapping[str, PopulationReportData] = field(default_factory=dict)  # by window
    # The definition and the trial counts of each condition and contrast, in words.
    definitions: Mapping[str, tuple[str, str]] = field(default_factory=dict)
