"""The summary of a run: the terminal text, and the files at the root of the output directory."""

from collections.abc import Sequence
from pathlib import Path

from ..._utils.files.tsv import encode_tsv
from ..._utils.html import prefix_links
from ...analysis.group.design import MEAN_TERM
from ..engine.hashing import get_versions
from ..steps.inverse import Row
from ..steps.report import REPORT_FILE
from .derivatives import encode_json, get_subject_stem
from .directory import Content, OutputDirectory
from .results import GroupResults, SubjectResults

SUMMARY_FILE, DESCRIPTION_FILE = "summary.tsv", "dataset_description.json"
BIDSIGNORE_FILE = ".bidsignore"
# BIDS defines no derivative of source imaging.
_BIDSIGNORE_PATTERNS = (
    *("/group", "/group/**", "/*report.html", f"/*{SUMMARY_FILE}"),
    *("*_ave.fif", "*_cov.fif", "*_fwd.fif", "*_stc.h5", "*_posterior.h5", "*_dipoles.dip"),
    *("*_view.h5", "*_scene.html", "*_map.nii.gz", "*_report.html", "*_provenance.json"),
    *("*_sources.tsv", "*_clusters.tsv", "*_spikes.*", "/demo.toml", "/simulated_raw.fif"),
    *("*_conditions.h5", "*_amplitudes.tsv", "*_trials.tsv", "*_propagation.tsv"),
    *("*_power.tsv", "*_spectra.tsv", "*_connectivity.tsv", "*_timecourses.h5"),
)
_SUMMARY_COLUMNS = {
    "band": ("Band", ""),
    "method": ("Method", ""),
    "source": ("Source", ""),
    "probability": ("Probability", ".2f"),
    "cluster": ("Cluster", ""),
    "p": ("p", ".3g"),
    "tmin_ms": ("From (ms)", "z.0f"),
    "tmax_ms": ("To (ms)", "z.0f"),
    "n_locations": ("Locations", ""),
    "peak_t": ("Peak t", ".1f"),
}


def publish_study_files(
    output: OutputDirectory,
    manifest_name: str,
    prefix: str,
    title: str,
    subjects: list[SubjectResults],
    group: GroupResults | None,
) -> None:
    """Publish the main report and the status table; without a ``prefix``, the BIDS files too."""
    description = {
        "Name": title,
        "BIDSVersion": "1.10.1",
        "DatasetType": "derivative",
        "GeneratedBy": [{"Name": name, "Version": text} for name, text in get_versions().items()],
    }
    files: dict[str, Content] = {} if prefix else {DESCRIPTION_FILE: encode_json(description)}
    if not prefix and not output.is_foreign(manifest_name, BIDSIGNORE_FILE):
        files[BIDSIGNORE_FILE] = "".join(f"{line}\n" for line in _BIDSIGNORE_PATTERNS).encode()
    if report := (group or subjects[0]).report:
        html = (report.directory / REPORT_FILE).read_bytes()
        if group is None:  # the subject's links are relative to its own directory
            html = prefix_links(html, get_subject_stem(subjects[0]).rpartition("/")[0] + "/")
        files[prefix + REPORT_FILE] = html
    by_id: dict[str, SubjectResults | GroupResults] = {r.subject.id: r for r in subjects}
    rows = [
        {
            "participant_id": name,
            "status": "failed" if results.errors else "done",
            "error": " ".join(results.errors),
            "cautions": " ".join(results.warnings),
        }
        for name, results in (by_id | ({"group": group} if group else {})).items()
    ]
    files[prefix + SUMMARY_FILE] = encode_tsv(rows, list(rows[0]))
    # Users are expected to add authors and patterns to the BIDS files.
    output.publish_files(manifest_name, files, editable=(DESCRIPTION_FILE, BIDSIGNORE_FILE))


def format_estimates(rows: Sequence[Row]) -> str:
    """Tabulate one response: the posterior's sources, or else the peak of each method."""
    sources = [{k: v for k, v in row.items() if k != "method"} for row in rows if "source" in row]
    return _format_rows(sources or rows)


def format_amplitudes(rows: Sequence[Row]) -> str:
    """Tabulate the amplitudes of a joint fit's sources, with their 95% intervals."""
    from ...report.tables import AMPLITUDE_COLUMNS, format_rows, format_text_table

    keys = [key for key in AMPLITUDE_COLUMNS if not key.startswith("latency_")] + [
        "anatomical_name"
    ]
    table = format_rows([{key: row.get(key) for key in keys} for row in rows], AMPLITUDE_COLUMNS)
    return format_text_table(table) if rows else "No source."


def _format_rows(rows: Sequence[Row]) -> str:
    from ...report.tables import format_rows, format_text_table

    return format_text_table(format_rows(rows, _SUMMARY_COLUMNS))


def format_summary(
    subjects: list[SubjectResults], group: GroupResults | None, report: Path, warnings: list[str]
) -> str:
    """Return the terminal text of a run, including the output directory's ``warnings``."""
    from ...report.tables import COORDINATE_NOTE

    lines = []
    if group is None:
        (results,) = subjects
        for name, estimates in results.estimates.items():
            key = estimates.response.name, estimates.response.window
            rows = [
                r for r in results.list_sources() if (r["condition"], r.get("window", "")) == key
            ]
            lines += [name, format_estimates(rows), ""] if estimates.entries else []
        for name, bands in results.bands.items():
            lines += [name, _format_rows(bands.list_rows()), ""]
        for window, fit in results.joint_fits.items():
            lines += [f"Joint fit {window}".strip(), format_amplitudes(fit.metadata.rows), ""]
        lines += [COORDINATE_NOTE, ""] if lines else []
        lines += [results.spikes.metadata.text, ""] if results.spikes else []
        lines += [f"Warning: {message}" for message in results.warnings]
    else:
        for name, population in group.populations.items():
            lines += [*filter(None, [name]), *population.metadata.paragraphs, ""]
        for name, tests in group.tests.items():
            for term, entry in tests.items():
                rows, n_subjects = entry.metadata.strongest, len(group.responses[name].entries)
                title = name + f", {term}" * (term != MEAN_TERM)
                lines += [f"{title}, {n_subjects} subjects: the strongest clusters"]
                lines += [_format_rows(rows) if rows else "No clusters.", ""]
        for results in subjects:
            lines += [f"Warning, {results.subject.id}: {message}" for message in results.warnings]
        lines += [f"Warning: {message}" for message in group.warnings]
        lines += [f"The group step failed: {message}" for message in group.errors]
    lines += [f"Warning: {message}" for message in warnings]
    failed = [results for results in subjects if results.errors]
    lines += [f"{results.subject.id} failed: {' '.join(results.errors)}" for results in failed]
    if group is not None:
        lines.append(f"{len(subjects) - len(failed)} of {len(subjects)} subjects are done.")
    if any(results.has_output for results in subjects):
        hint = f"; open {report}" if (group or subjects[0]).report else ""
        lines.append(f"The results are in {report.parent}{hint}.")
    return "\n".join(lines)
