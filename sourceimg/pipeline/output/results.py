"""The cache entries and the errors of one subject and of the group."""

from dataclasses import dataclass, field
from pathlib import Path

from ...inverse.registry import POSTERIOR_FIT
from ..config.study import Subject
from ..engine.cache import CacheEntry
from ..steps.conditions import AmplitudeMetadata
from ..steps.group.maps import ClusterTestMetadata, GroupResponse, LabelMetadata, MorphMetadata
from ..steps.group.population import PopulationMetadata
from ..steps.head import HeadMetadata
from ..steps.inverse import Estimates, Response, Row
from ..steps.noise import NoiseMetadata
from ..steps.oscillations.power import PowerMetadata
from ..steps.oscillations.results import BandResults
from ..steps.sensor_data import SensorMetadata
from ..steps.spikes import SpikeMetadata


@dataclass
class SubjectResults:
    """The entries of one subject. That of a failed or skipped step is None or missing.

    Attributes
    ----------
    estimates, views, morphed : dict
        By `Response.key`.
    measured : dict
        The amplitudes of each window's joint fit, whose response has no name, or else of each
        condition's posterior.
    amplitude_table : CacheEntry | None
    bands : dict
        By the name of the condition, contrast, resting state or seizure.
    inputs : dict
        The hash of each input file.
    errors : list of str
        The messages of the failed steps.
    needs_retry : bool
        Whether the atlas is missing, so that an unchanged study should try its download again.
    """

    subject: Subject
    sensors: CacheEntry[SensorMetadata] | None = None
    head: CacheEntry[HeadMetadata] | None = None
    noise: CacheEntry[NoiseMetadata] | None = None
    spikes: CacheEntry[SpikeMetadata] | None = None
    spike_figure: CacheEntry | None = None
    report: CacheEntry | None = None
    estimates: dict[str, Estimates] = field(default_factory=dict)
    views: dict[str, CacheEntry] = field(default_factory=dict)
    morphed: dict[str, CacheEntry[MorphMetadata]] = field(default_factory=dict)
    bands: dict[str, BandResults] = field(default_factory=dict)
    measured: dict[Response, CacheEntry[AmplitudeMetadata]] = field(default_factory=dict)
    amplitude_table: CacheEntry | None = None
    inputs: dict[Path, str] = field(default_factory=dict)
    errors: list[str] = field(default_factory=list)
    needs_retry: bool = False

    @property
    def has_estimates(self) -> bool:
        """Whether any inverse step succeeded."""
        return any(estimates.entries for estimates in self.estimates.values())

    @property
    def joint_fits(self) -> dict[str, CacheEntry[AmplitudeMetadata]]:
        """The joint fits of the conditions, by window."""
        return {item.window: entry for item, entry in self.measured.items() if not item.name}

    @property
    def has_output(self) -> bool:
        """Whether the subject succeeded, or has estimates despite its errors."""
        return self.has_estimates or bool(self.bands) or not self.errors

    @property
    def warnings(self) -> list[str]:
        """The distinct warning messages of all steps."""

        def list_messages(*entries: CacheEntry | None) -> list[str]:
            return [str(warning) for entry in entries if entry for warning in entry.warnings]

        messages = list_messages(self.sensors, self.head, self.noise, self.spikes, self.report)
        for results in (self.estimates, self.bands):
            for name, item in results.items():
                messages += [f"{name}: {message}" for message in list_messages(*item.entries)]
        for window, entry in self.joint_fits.items():
            messages += [
                f"{f'joint fit {window}'.strip()}: {text}" for text in list_messages(entry)
            ]
        messages += list_messages(*self.views.values(), *self.morphed.values())
        return list(dict.fromkeys(messages))

    def list_sources(self) -> list[Row]:
        """Return a row for each posterior source and for the peak of each map."""
        rows = []
        for estimates in self.estimates.values():
            name, window = estimates.response.name, estimates.response.window
            prefix = {"subject": self.subject.id, "condition": name, "method": POSTERIOR_FIT}
            prefix |= {"window": window} if window else {}
            sources = estimates.posterior.metadata.sources if estimates.posterior else []
            peaks = [entry.metadata.peak for entry in estimates.maps.values()]
            rows += [prefix | row for row in (*sources, *peaks)]
        return rows

    def list_amplitudes(self, populations: dict[str, CacheEntry[PopulationMetadata]]) -> list[Row]:
        """Return a row for each window, source and condition, linked to the ``populations``."""
        rows, subject_id = [], self.subject.id
        for response, entry in self.measured.items():
            population = populations.get(response.key)
            members = population.metadata.members.get(subject_id, {}) if population else {}
            prefix = {"subject": subject_id, "window": response.window}
            rows += [prefix | row | members.get(row["source"], {}) for row in entry.metadata.rows]
        return rows

    def list_band_sources(self) -> list[Row]:
        """Return such rows for the frequency bands."""
        return [
            {"subject": self.subject.id, "condition": name} | row
            for name, results in self.bands.items()
            for row in results.list_rows()
        ]


@dataclass
class GroupResults:
    """The entries of the group.

    Attributes
    ----------
    responses, averages, tests, populations, band_power : dict
        By `Response.key`; the tests then by the term of the design.
    needs_retry : bool
        Whether an optional step failed, so that the next run must not be skipped.
    """

    responses: dict[str, GroupResponse] = field(default_factory=dict)
    averages: dict[str, CacheEntry] = field(default_factory=dict)
    tests: dict[str, dict[str, CacheEntry[ClusterTestMetadata]]] = field(default_factory=dict)
    populations: dict[str, CacheEntry[PopulationMetadata]] = field(default_factory=dict)
    band_power: dict[str, CacheEntry[PowerMetadata]] = field(default_factory=dict)
    band_sources: CacheEntry | None = None
    tables: CacheEntry | None = None
    labels: CacheEntry[LabelMetadata] | None = None
    report: CacheEntry | None = None
    errors: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    needs_retry: bool = False
