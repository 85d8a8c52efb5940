"""Publish cache entries as a BIDS derivative, with a provenance file for each subject and group."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from pydantic_core import to_json

from ..._utils.files.checksums import HashedFile
from ..._utils.files.names import FORWARD_SUFFIX
from ...analysis.group.design import MEAN_TERM
from ..config.group import GroupConfig
from ..config.labels import make_unique_labels
from ..config.study import Subject
from ..engine.cache import CacheEntry
from ..engine.dependencies import hash_package
from ..engine.hashing import get_versions
from ..steps.head import FORWARD_FILE
from ..steps.noise import COVARIANCE_FILE
from ..steps.oscillations.results import BandResults
from ..steps.sensor_data import get_evoked_filename
from .directory import Content, OutputDirectory
from .results import GroupResults, SubjectResults

_TEMPLATE_SPACE = "space-fsaverage"
PROVENANCE_FORMAT, PROVENANCE_SUFFIX = 1, "_provenance.json"


def encode_json(record: dict[str, Any]) -> bytes:
    """Return the content of a JSON sidecar."""
    return to_json(record, indent=2, inf_nan_mode="null") + b"\n"


def list_input_hashes(hashes: dict[Path, str]) -> list[dict[str, Any]]:
    """Return the ``inputs`` of a provenance file."""
    return [{"path": path.absolute(), "sha256": sha256} for path, sha256 in hashes.items()]


def get_subject_stem(results: SubjectResults) -> str:
    """Return the path prefix of a subject's files, such as ``sub-01/eeg/sub-01_task-p3``."""
    assert results.sensors is not None
    prefix = join_entities(results.subject.entities)
    return "/".join([*prefix.split("_")[:-1], results.sensors.metadata.datatype, prefix])


def get_group_prefix(subjects: Sequence[Subject]) -> str:
    """Return the name prefix of the group's files, such as ``task-p3``."""
    return join_entities(
        {key: label for key, label in subjects[0].entities.items() if key != "sub"}
    )


def _make_response_labels(results: SubjectResults) -> dict[str, str]:
    assert results.sensors is not None
    names = [*results.sensors.metadata.names, *results.estimates]
    return make_unique_labels(names, ["spikes"] if results.spikes else [])


def list_report_links(results: SubjectResults, group_report: str | None) -> dict[str, str]:
    """Return the paths of the group's report and the scenes, relative to a subject's report."""
    *parents, prefix = get_subject_stem(results).split("/")
    links = {"Group report": "../" * len(parents) + group_report} if group_report else {}
    return links | {
        f"3D page: {name}": _make_filename(prefix, label, "scene.html")
        for name, label in _make_response_labels(results).items()
        if name in results.estimates
    }


def publish_subject(output: OutputDirectory, results: SubjectResults) -> None:
    """Replace a subject's files in ``output``."""
    sensors, head, noise, spikes = results.sensors, results.head, results.noise, results.spikes
    assert sensors is not None and head is not None  # noqa: PT018
    stem, analysis = get_subject_stem(results), results.subject.analysis
    labels = _make_response_labels(results)
    files = {stem + FORWARD_SUFFIX: head.get_file(FORWARD_FILE)}
    if noise:
        files[f"{stem}_cov.fif"] = noise.get_file(COVARIANCE_FILE)
    for index, name in enumerate(sensors.metadata.names):
        filename = _make_filename(stem, labels[name], "ave.fif")
        files[filename] = sensors.get_file(get_evoked_filename(index))
    window_labels = make_unique_labels(filter(None, results.joint_fits))
    for window, entry in results.joint_fits.items():
        files.update(_iter_files(stem, window_labels.get(window), entry))
    for name, label in labels.items():
        estimates = results.estimates[name].entries if name in results.estimates else []
        files.update(_iter_files(stem, label, *estimates, results.views.get(name)))
        files.update(_iter_files(f"{stem}_{_TEMPLATE_SPACE}", label, results.morphed.get(name)))
    for name, label in make_unique_labels([*labels, *results.bands]).items():
        files.update(_iter_files(stem, label, *results.bands.get(name, BandResults()).entries))
    files.update(_iter_files(stem, None, spikes, results.spike_figure))
    files.update(_iter_files(stem, None, results.amplitude_table, results.report))
    notes = {"sensors": sensors.metadata.notes, "head": head.metadata.notes}
    record = {
        "subject": results.subject.name,
        "conditions": labels,
        "settings": analysis,
        "seeds": {"inverse": analysis.effective_inverse.rng},
        "inputs": list_input_hashes(results.inputs),
        "notes": notes
        | {key: entry.metadata for key, entry in (("noise", noise), ("spikes", spikes)) if entry},
        "diagnostics": {
            name: estimates.posterior.metadata.diagnostics
            for name, estimates in results.estimates.items()
            if estimates.posterior
        },
    }
    _publish_files(output, stem, files, record, results)


def publish_group(
    output: OutputDirectory,
    results: GroupResults,
    subjects: list[SubjectResults],
    config: GroupConfig,
) -> None:
    """Replace the group's files in ``output``."""
    stem = f"group/{get_group_prefix([subject.subject for subject in subjects])}"
    labels = make_unique_labels(results.responses)
    files: dict[str, HashedFile] = {}
    for name, label in labels.items():
        files.update(_iter_files(f"{stem}_{_TEMPLATE_SPACE}", label, results.averages.get(name)))
        tests = results.tests.get(name, {})
        for term, term_label in make_unique_labels(tests).items():
            test_label = label + f"+{term_label}" * (term != MEAN_TERM)
            files.update(_iter_files(f"{stem}_{_TEMPLATE_SPACE}", test_label, tests[term]))
    for name, label in make_unique_labels(results.band_power).items():
        files.update(_iter_files(f"{stem}_{_TEMPLATE_SPACE}", label, results.band_power[name]))
    files.update(_iter_files(stem, None, results.tables, results.labels, results.band_sources))
    hashes = {path: sha256 for subject in subjects for path, sha256 in subject.inputs.items()}
    record = {
        "conditions": labels,
        "subjects": {name: list(response.entries) for name, response in results.responses.items()},
        "settings": config,
        "seeds": {"group": config.rng},
        "inputs": list_input_hashes(hashes),
    }
    _publish_files(output, stem, files, record, results)


def _publish_files(
    output: OutputDirectory,
    stem: str,
    files: dict[str, HashedFile],
    record: dict[str, Any],
    results: SubjectResults | GroupResults,
) -> None:
    """Publish ``files``, then the provenance file, whose presence marks them as complete."""
    provenance = {
        "format": PROVENANCE_FORMAT,
        "versions": get_versions(),
        "software": hash_package(),
        **record,
        "cautions": results.warnings,
        "errors": results.errors,
        "files": [Path(name).name for name in files],
        "sha256": {Path(name).name: file.sha256 for name, file in files.items()},
    }
    contents: dict[str, Content] = {**files, stem + PROVENANCE_SUFFIX: encode_json(provenance)}
    # A user's copy of an earlier posterior needs the forward file that it was fitted with.
    output.publish_files(Path(stem).name, contents, archived_suffixes=(FORWARD_SUFFIX,))


def join_entities(entities: dict[str, str]) -> str:
    """Return BIDS entities as a name prefix, which is also the name of a manifest."""
    return "_".join(f"{key}-{label}" for key, label in entities.items())


def _iter_files(
    stem: str, label: str | None, *entries: CacheEntry | None
) -> Iterator[tuple[str, HashedFile]]:
    """Yield the BIDS name and path of each file, except the cache-only ones that start with _."""
    for entry in filter(None, entries):
        for name in entry.files:
            if not name.startswith("_"):
                yield _make_filename(stem, label, name), entry.get_file(name)


def _make_filename(stem: str, label: str | None, name: str) -> str:
    """Return the BIDS name of a file that a step wrote as ``[DETAIL-]SUFFIX.EXTENSION``.

    ``("sub-01", "rare", "a-b-stc.h5")`` gives ``sub-01_desc-rare+ab_stc.h5``.
    """
    detail, _, suffix = name.rpartition("-")
    parts = [part for part in (label, detail.replace("-", "")) if part]
    return f"{stem}_desc-{'+'.join(parts)}_{suffix}" if parts else f"{stem}_{suffix}"
