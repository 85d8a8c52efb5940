"""The step graph of a study: every step, and what each needs.

======================  =====================================================================
Step                    Needs
======================  =====================================================================
*For each subject*
sensors                 the recordings; ``[recording]`` to ``[contrasts]``
head                    ``[head]`` and its files; the sensor geometry
noise                   ``[noise]``; sensors
spikes                  ``[spikes]``; sensors, head
spike figure            spikes, head
segments                of resting state or ``[seizures]``; sensors
band power, posterior   ``[oscillations]``, ``[seizures]``; sensors or segments, head
subject report          sensors, head, noise, spikes, joint fits, posteriors, maps, bands
amplitude table         the joint fits, or the amplitudes of the posteriors
*For each subject and window*
joint fit               the HBM's options; sensors, noise, head
*For each subject, window and response (condition or contrast)*
posterior, map          the method's options; sensors, noise, head
posterior map           the posterior
amplitudes              the posterior, if there is no joint fit
views                   the posterior, the maps
morph                   the maps; if it is tested, ``group.method`` and ``group.compare``
*For the group*
population              one window's joint fits, or amplitudes; the design
average, map test       one response's morphs; for the test, ``[group]`` and the design
label time courses      all morphs
tables                  all posteriors, maps, amplitudes and populations
band power, sources     all subjects' band power and band posteriors
group report            populations, averages, map tests, label time courses, bands
======================  =====================================================================

A plan is a generator. It yields the steps that can run concurrently and receives their outcomes.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

from ..analysis.group.design import MEAN_TERM, make_design
from ..inverse.registry import POSTERIOR_FIT, POSTERIOR_MEAN, get_method
from .config.study import Study, Subject
from .engine.cache import CacheEntry, Step
from .engine.hashing import FileHashes
from .engine.scheduler import Plan, StepFailure, StepOutcome, describe_error, is_full_disk
from .output.derivatives import get_subject_stem, list_report_links, publish_group, publish_subject
from .output.directory import OutputDirectory
from .output.results import GroupResults, SubjectResults
from .steps.conditions import fit_joint_conditions, measure_posterior, write_amplitude_table
from .steps.group.maps import (
    GroupResponse,
    MapStatistic,
    average_maps,
    extract_label_time_courses,
    morph_response,
    run_map_test,
)
from .steps.group.population import fit_population_model, write_group_tables
from .steps.group.report import GroupEntries, GroupOverview, render_group_report
from .steps.head import list_atlas_files, run_head_step
from .steps.inverse import (
    Estimates,
    Response,
    Row,
    compute_map,
    compute_posterior_map,
    fit_posterior,
)
from .steps.noise import run_noise_step
from .steps.oscillations.plan import make_group_band_steps, plan_bands
from .steps.report import ReportSettings, export_spike_figure, export_views, render_subject_report
from .steps.sensors import run_sensor_step, use_coil_file
from .steps.spikes import run_spike_step


@dataclass(frozen=True)
class RunContext:
    """The state that all plans of a run share.

    ``truth`` lists the true positions of a simulation. ``coil_file`` is that of an enclosing
    `mne.use_coil_def`, which worker processes do not inherit. ``main_report`` is the name of the
    report at the root of the output directory.
    """

    study: Study
    hashes: FileHashes
    output: OutputDirectory
    truth: list[list[float]] | None
    coil_file: Path | None
    main_report: str


def plan_subject(subject: Subject, context: RunContext) -> Plan[SubjectResults]:
    """Run and publish one subject's steps. Failures are collected in the result's ``errors``."""
    results = SubjectResults(subject)
    try:
        yield from _SubjectPlanner(results, context).plan_steps()
        # Without any new result, the files of an earlier run are retained.
        if results.has_estimates or results.spikes or results.bands:
            publish_subject(context.output, results)
    except OSError as error:
        if is_full_disk(error):
            raise
        results.errors.append(describe_error(error))
        results.report = None
    return results


class _SubjectPlanner:
    def __init__(self, results: SubjectResults, context: RunContext) -> None:
        self._results, self._context = results, context
        self._analysis = results.subject.analysis
        self._inverse = self._analysis.effective_inverse
        self._windows = self._inverse.split_windows()

    def plan_steps(self) -> Plan[None]:
        results, analysis, settings = self._results, self._analysis, self._analysis.sensors
        files = [*settings.list_inputs(), *results.subject.sidecars]
        step = self._make_step("preprocessing", run_sensor_step, settings, reads=files)
        results.sensors = sensors = (yield from self._run_steps({"sensors": step})).get("sensors")
        if sensors is None:
            return
        names = sensors.metadata.names if analysis.inverse else []
        if error := self._find_response_error(sensors, names):
            results.errors.append(error)
            return

        # The head model is keyed by the sensor geometry, so a change of filter does not affect it.
        identity = [sensors.metadata.geometry, str(analysis.head.subjects_dir)]
        arguments: tuple = analysis.head, identity
        files = analysis.head.list_inputs()
        steps = {
            "head": self._make_step(
                "head model", run_head_step, *arguments, reads=files, unkeyed=(sensors,)
            )
        }
        if names:
            arguments, files = (analysis.noise, sensors), analysis.noise.list_inputs()
            steps["noise"] = self._make_step(
                "noise covariance", run_noise_step, *arguments, reads=files, unkeyed=(settings,)
            )
        entries = yield from self._run_steps(steps)
        results.head, results.noise = head, noise = entries.get("head"), entries.get("noise")
        if head is None:
            return

        atlas = list_atlas_files(head)
        results.needs_retry = not all(path.is_file() for path in atlas if path.suffix == ".annot")
        if analysis.spikes:
            options = dict(loose=self._inverse.options.get("loose", "auto"), rng=self._inverse.rng)
            arguments = analysis.spikes, sensors, head, options
            step = self._make_step(
                "spikes", run_spike_step, *arguments, reads=atlas, unkeyed=(settings,)
            )
            results.spikes = (yield from self._run_steps({"spikes": step})).get("spikes")
        for table in analysis.band_tables:
            arguments = table, analysis, sensors, head, atlas, self._context.study.has_group
            try:
                results.bands |= yield from plan_bands(*arguments, self._make_step, self._run_steps)
            except ValueError as mismatch:
                results.errors.append(describe_error(mismatch))
        keys = list(product(self._windows, names))
        responses = [Response(name, sensors, noise, head, w) for w, name in keys] if noise else []
        if len({response.key for response in responses}) < len(responses):
            results.errors.append("A name equals another followed by ', WINDOW'; rename it.")
            return
        yield from self._plan_estimates(responses, atlas)
        if not results.errors:
            yield from self._plan_exports(responses)

    def _plan_estimates(self, responses: list[Response], atlas: list[Path]) -> Plan[None]:
        inverse, steps = self._inverse, {}
        # The content of an option file enters the keys through the options.
        self._results.inputs |= self._context.hashes.hash_files(inverse.list_inputs())
        conditions = [
            item for item in responses if item.name not in item.sensors.metadata.contrasts
        ]
        is_joint = inverse.joint_conditions and len(conditions) > len(self._windows)
        measured = dict.fromkeys(replace(c, name="") if is_joint else c for c in conditions)
        for response in measured if is_joint and inverse.posterior_methods else ():
            options = self._windows[response.window].make_method_options(POSTERIOR_MEAN)
            title = f"joint fit of the conditions {response.window}".strip()
            steps[response, "measured"] = self._make_step(
                title, fit_joint_conditions, response, options, reads=atlas
            )
        for response in responses:
            name, window = response.key, self._windows[response.window]
            if inverse.posterior_methods:
                options = window.make_method_options(POSTERIOR_MEAN)
                steps[response, POSTERIOR_FIT] = self._make_step(
                    f"posterior of {name}", fit_posterior, response, options, reads=atlas
                )
            for method in inverse.methods:
                if method not in inverse.posterior_methods:
                    options = window.make_method_options(method)
                    steps[response, method] = self._make_step(
                        f"{method} of {name}", compute_map, response, method, options, reads=atlas
                    )
        entries = yield from self._run_steps(steps)

        steps = {}
        for response in responses:
            if not (posterior := entries.get((response, POSTERIOR_FIT))):
                continue
            for method in inverse.posterior_methods:
                title = f"{method} of {response.key}"
                steps[response, method] = self._make_step(
                    title, compute_posterior_map, response, method, posterior
                )
            if response in measured:
                steps[response, "measured"] = self._make_step(
                    f"amplitudes of {response.key}", measure_posterior, response, posterior
                )
        entries |= yield from self._run_steps(steps)
        (self._results.measured,) = _select_entries(entries, "measured")
        for response in responses:
            maps = {m: entries[response, m] for m in inverse.methods if (response, m) in entries}
            posterior = entries.get((response, POSTERIOR_FIT))
            self._results.estimates[response.key] = Estimates(response, posterior, maps)

    def _plan_exports(self, responses: list[Response]) -> Plan[None]:
        study, results = self._context.study, self._results
        settings = ReportSettings(self._inverse.load_options(), self._context.truth)
        steps: dict[Any, Step] = {}
        if results.spikes:
            arguments: tuple = results.spikes, results.head
            steps["figure"] = self._make_step("spike figure", export_spike_figure, *arguments)
        if study.report:
            title = study.title + (f": {results.subject.name}" if len(study.subjects) > 1 else "")
            shared = results.sensors, results.head, results.noise, results.spikes, results.bands
            group_report = self._context.main_report if len(study.subjects) > 1 else None
            links = list_report_links(results, group_report)
            arguments = *shared, results.estimates, results.joint_fits, settings
            steps["report"] = self._make_step(
                "report", render_subject_report, title, links, *arguments
            )
        if results.measured:
            rows = results.list_amplitudes({})
            steps["amplitudes"] = self._make_step("amplitudes", write_amplitude_table, rows)
        for response in responses:
            name, estimates = response.key, results.estimates[response.key]
            if study.report:
                title = f"Subject {results.subject.name}: {name}"
                steps[name, "views"] = self._make_step(
                    f"views of {name}", export_views, title, estimates, settings
                )
            if study.has_group and response.head.metadata.has_mni:
                steps[name, "morph"] = self._make_morph_step(estimates)
        entries = yield from self._run_steps(steps)
        results.report = entries.pop("report", None)
        results.amplitude_table = entries.pop("amplitudes", None)
        results.spike_figure = entries.pop("figure", None)
        results.views, results.morphed = _select_entries(entries, "views", "morph")

    def _make_morph_step(self, estimates: Estimates) -> Step:
        response, group, statistic = estimates.response, self._context.study.group, None
        make_options = self._windows[response.window].make_method_options
        linear = {name: make_options(name) for name in estimates.maps if get_method(name).is_linear}
        if group.columns or response.name in response.sensors.metadata.contrasts:
            statistic = MapStatistic(group.compare, group.method)
            linear[group.method] = make_options(group.method)
        arguments = response, estimates.maps, linear, statistic
        return self._make_step(f"morphing {response.key}", morph_response, *arguments)

    def _find_response_error(self, sensors: CacheEntry, names: list[str]) -> str | None:
        if names:
            log = sensors.metadata.notes
            return self._inverse.find_window_error(log.times[0], log.times[1], 1 / log.sfreq)
        has_other_steps = self._analysis.spikes or self._analysis.band_tables
        return None if has_other_steps else "No response to localise; add [conditions]."

    def _make_step(
        self,
        title: str,
        function: Callable,
        *arguments: Any,
        reads: Iterable[Path] = (),
        unkeyed: tuple = (),
    ) -> Step:
        """Return a step that ``reads`` these user files; see `Step` for ``unkeyed``."""
        coil_file, title = self._context.coil_file, f"{self._results.subject.id}: {title}"
        inputs = self._context.hashes.hash_files([*reads, *filter(None, [coil_file])])
        self._results.inputs |= inputs
        return Step(title, function, arguments, inputs, unkeyed, partial(use_coil_file, coil_file))

    def _run_steps(self, steps: dict[Any, Step]) -> Plan[dict[Any, CacheEntry]]:
        return _collect_entries((yield steps), self._results.errors)


def plan_group(subjects: list[SubjectResults], context: RunContext) -> Plan[GroupResults]:
    """Run and publish the group's steps, on the subjects that were morphed to the template."""
    study, results = context.study, GroupResults()
    responses = results.responses = _collect_responses(subjects, study, results.warnings)
    steps = _make_group_steps(subjects, study, results)
    bands = {subject.subject.id: subject.bands for subject in subjects}
    band_sources = [row for r in subjects for row in r.list_band_sources() if "source" in row]
    steps |= make_group_band_steps(bands, band_sources, results.warnings)
    entries = yield from _run_group_steps(steps, results)
    results.band_sources = entries.pop("band sources", None)
    (results.band_power,) = _select_entries(entries, "power")
    results.labels = entries.pop("labels", None)
    results.averages, results.populations = _select_entries(entries, "average", "population")
    for (name, term), entry in _select_entries(entries, "test")[0].items():
        results.tests.setdefault(name, {})[term] = entry

    sources = [row for subject in subjects for row in subject.list_sources()]
    tables = _collect_tables(subjects, results)
    steps = {"tables": Step("group: tables", write_group_tables, (sources, tables))}
    if study.report:
        by_id = {subject.subject.id: subject for subject in subjects}
        overview = GroupOverview(
            title=study.title,
            subjects=[key for key, r in by_id.items() if r.morphed or not r.errors],
            table=[row for row in sources if row["method"] == POSTERIOR_FIT],
            failures={key: " ".join(r.errors) for key, r in by_id.items() if r.errors},
            links={
                key: f"{get_subject_stem(r)}_report.html" for key, r in by_id.items() if r.report
            },
        )
        inputs = GroupEntries(
            responses, results.averages, results.tests, results.populations, results.labels
        )
        arguments: tuple = overview, inputs, study.group, results.warnings + results.errors
        arguments += results.band_power, band_sources
        steps["report"] = Step("group: report", render_group_report, arguments)
    entries = yield from _run_group_steps(steps, results)
    results.tables, results.report = entries.get("tables"), entries.get("report")
    if any(subject.has_output for subject in subjects):
        try:
            publish_group(context.output, results, subjects, study.group)
        except FileExistsError as error:
            results.errors.append(describe_error(error))
    return results


def _make_group_steps(
    subjects: list[SubjectResults], study: Study, results: GroupResults
) -> dict[Any, Step]:
    """Return the steps that read the subjects' entries."""
    steps: dict[Any, Step] = {}
    for name, response in results.responses.items():
        steps[name, "average"] = Step(f"group: averaging {name}", average_maps, (response,))
        try:
            terms = make_design(list(response.entries), **vars(study.participants)).terms
        except ValueError as error:  # too few subjects are left
            results.errors.append(f"{name} cannot be tested: {error}")
            continue
        is_contrast = all(e.metadata.weights is not None for e in response.entries.values())
        for term in (term for term in terms if is_contrast or term != MEAN_TERM):
            title = f"group: testing {name}" + f", {term}" * (term != MEAN_TERM)
            arguments: tuple = response, study.group, study.participants, term
            steps[(name, term), "test"] = Step(title, run_map_test, arguments)
    if results.responses:
        steps["labels"] = Step("group: labels", extract_label_time_courses, (results.responses,))
    measured: dict[str, dict[str, CacheEntry]] = {}
    for subject in subjects:
        for item, entry in subject.measured.items() if subject.morphed else ():
            measured.setdefault(item.key, {})[subject.subject.id] = entry
    for key, entries in measured.items():
        if len(entries) > 1:
            title = f"group: population {key}".strip()
            arguments = entries, study.participants, study.group.rng
            steps[key, "population"] = Step(title, fit_population_model, arguments)
    return steps


def _collect_tables(subjects: list[SubjectResults], group: GroupResults) -> dict[str, list[Row]]:
    """Return the rows of the group's tables of amplitudes, population sources and effects."""
    tables = {}
    responses = {item.key: item for subject in subjects for item in subject.measured}
    if responses:
        tables["amplitudes"] = [r for s in subjects for r in s.list_amplitudes(group.populations)]
    for key, entry in group.populations.items():
        prefix = {"window": responses[key].window, "fit": responses[key].name or "joint"}
        tables.setdefault("population", []).extend(prefix | row for row in entry.metadata.sources)
        tables.setdefault("effects", []).extend(prefix | row for row in entry.metadata.effects)
    return tables


def _collect_responses(
    subjects: list[SubjectResults], study: Study, warnings: list[str]
) -> dict[str, GroupResponse]:
    """Return the responses that two or more subjects have by a common method."""
    responses: dict[str, GroupResponse] = {}
    for results in subjects:
        head, subject_id = results.head, results.subject.id
        if study.has_group and results.estimates and head and not head.metadata.has_mni:
            warnings.append(
                f"{subject_id} is excluded from the group maps: its head model has no MNI "
                "coordinates."
            )
        for name, entry in results.morphed.items():
            item, methods = results.estimates[name].response, results.estimates[name].maps
            response = responses.setdefault(
                name, GroupResponse(item.name, item.window, {}, list(methods))
            )
            response.entries[subject_id] = entry
            response.methods[:] = [method for method in response.methods if method in methods]
    for name, response in list(responses.items()):
        if len(response.entries) < 2 or not response.methods:
            del responses[name]
            warnings.append(
                f"{name} is excluded from the group: it needs two subjects with a common method."
            )
        elif len(response.entries) < len(subjects):
            warnings.append(f"{name} has {len(response.entries)} of the {len(subjects)} subjects.")
    return responses


def _run_group_steps(steps: dict[Any, Step], results: GroupResults) -> Plan[dict[Any, CacheEntry]]:
    outcomes = yield steps
    # The atlas is a download that no other group step needs, so this failure is only a warning.
    if isinstance(labels := outcomes.get("labels"), StepFailure):
        del outcomes["labels"]
        results.warnings.append(f"There are no label time courses: {labels.message}")
        results.needs_retry = True
    entries = _collect_entries(outcomes, results.errors)
    messages = [str(warning) for entry in entries.values() for warning in entry.warnings]
    results.warnings = list(dict.fromkeys(results.warnings + messages))
    return entries


def _collect_entries(outcomes: dict[Any, StepOutcome], errors: list[str]) -> dict[Any, CacheEntry]:
    """Return the entries of the successful steps, and append new failures to ``errors``."""
    for outcome in outcomes.values():
        if isinstance(outcome, StepFailure) and outcome.message not in errors:
            errors.append(outcome.message)
    return {key: entry for key, entry in outcomes.items() if isinstance(entry, CacheEntry)}


def _select_entries(entries: dict[Any, CacheEntry], *kinds: str) -> list[dict[Any, CacheEntry]]:
    """Split entries with keys ``(name, kind)`` into one mapping for each kind."""
    return [{key[0]: entry for key, entry in entries.items() if key[1] == kind} for kind in kinds]
