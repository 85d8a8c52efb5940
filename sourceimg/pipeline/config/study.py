"""Read a study file, and validate every subject's settings before any step runs."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from ..._utils.files.toml import check_keys, read_toml, validate_table
from ..._utils.spelling import find_closest_match
from ...datasets.manifest import read_manifest
from .base import ConfigTable, InputPath, OneOrMany
from .bids import BidsConfig, BidsLabel
from .group import GroupConfig, Participants, read_participants
from .head import HeadConfig
from .inverse import InverseConfig
from .labels import make_label, make_subject_label
from .noise import NoiseConfig
from .oscillations import OscillationsConfig, SeizuresConfig
from .sensors import SensorConfig
from .spikes import SpikesConfig

_PLACEHOLDER = "{subject}"
_MAX_EPOCH_EXTENT = 15.0


class AnalysisConfig(SensorConfig):
    """The tables that describe one subject."""

    noise: NoiseConfig = NoiseConfig()
    head: HeadConfig = HeadConfig()
    inverse: InverseConfig | None = None
    spikes: SpikesConfig | None = None
    oscillations: OscillationsConfig | None = None
    seizures: SeizuresConfig | None = None

    @model_validator(mode="after")
    def _check_window(self) -> Self:
        has_marked_events = self.spikes or self.seizures
        if not (self.inverse or self.oscillations) and (not has_marked_events or self.names):
            raise ValueError("There is no [inverse] table; add one, with tmin and tmax in seconds.")
        # The length of stored epochs is not known yet; this check catches times in milliseconds.
        start, stop = self.epochs.tmin or -_MAX_EPOCH_EXTENT, self.epochs.tmax or _MAX_EPOCH_EXTENT
        if error := self.effective_inverse.find_window_error(start, stop):
            raise ValueError(error)
        return self

    @property
    def band_tables(self) -> list[OscillationsConfig | SeizuresConfig]:
        """The tables that request the analysis of frequency bands."""
        return [table for table in (self.oscillations, self.seizures) if table]

    @property
    def effective_inverse(self) -> InverseConfig:
        """The inverse table, or its defaults in a study without evoked responses."""
        return self.inverse or InverseConfig(tmin=None, tmax=None)

    @property
    def sensors(self) -> SensorConfig:
        """The tables of the sensor step alone."""
        tables = {key: getattr(self, key) for key in SensorConfig.model_fields}
        is_fif = self.recording.file[0].name.lower().endswith((".fif", ".fif.gz"))
        if is_fif and (self.head.trans or self.head.forward):  # they refer to the stored frame
            tables["recording"] = self.recording.model_copy(update={"keep_positions": True})
        return SensorConfig.model_construct(**tables)


class _StudyConfig(ConfigTable):
    """The keys that apply to the whole study."""

    title: str
    task: BidsLabel | None = None
    manifest: InputPath | None = None
    subjects: Annotated[list[BidsLabel], OneOrMany, Field(min_length=1)] | None = None
    subject: dict[str, dict[str, Any]] = {}
    report: bool = True
    group: GroupConfig = GroupConfig()


@dataclass(frozen=True)
class Subject:
    """One subject of a study.

    Attributes
    ----------
    name : str
        As in the study file.
    entities : dict
        The labels ``sub``, ``ses`` if there is one, and ``task`` that name the results.
    analysis : AnalysisConfig
    sidecars : list of Path
        The BIDS files that describe the recordings.
    """

    name: str
    entities: dict[str, str]
    analysis: AnalysisConfig
    sidecars: list[Path]

    @property
    def id(self) -> str:
        """Such as ``sub-015``, which a spreadsheet does not turn into a number."""
        return f"sub-{self.entities['sub']}"


@dataclass(frozen=True)
class Study:
    """A checked study file.

    Attributes
    ----------
    title : str
    subjects : list of Subject
    group : GroupConfig
    report : bool
        Whether reports and views are drawn.
    watched_paths : list of Path
        The files and directories, other than step inputs, that determine the study.
    participants : Participants
        The values of the group's design.
    """

    title: str
    subjects: list[Subject]
    group: GroupConfig
    report: bool
    watched_paths: list[Path]
    participants: Participants

    @property
    def has_group(self) -> bool:
        """Whether maps are morphed to the template and combined."""
        return len(self.subjects) > 1 and self.group.morph


def read_study(path: Path) -> Study:
    """Read and check a study file, and fetch the data set that it names.

    Parameters
    ----------
    path : Path
        The TOML file. Paths in it are relative to its directory.

    Returns
    -------
    study : Study
        Its paths are absolute, and all of them exist.
    """
    content = {"title": path.stem} | read_toml(path)
    tables = [*AnalysisConfig.model_fields, "bids"]
    _check_keys(content, [*_StudyConfig.model_fields, *tables], str(path))
    common = {key: content.pop(key) for key in tables if key in content}
    context: dict[str, Any] = {"directory": path.absolute().parent}
    config = validate_table(_StudyConfig, content, path, context)
    for name, overrides in config.subject.items():
        _check_keys(overrides, tables, f"{path}, subject.{name}")
    watched_paths = [path.absolute()]
    if config.manifest:
        manifest = read_manifest(config.manifest)
        manifest.fetch_files()
        context["data"] = manifest.directory
        watched_paths.append(config.manifest)

    names, participants_path = config.subjects, config.group.participants
    if "bids" in common:
        bids = _validate_tables(_BidsSection, {"bids": common["bids"]}, str(path), context).bids
        watched_paths += bids.list_directories()
        participants_path = participants_path or bids.root / "participants.tsv"
        names = names or list(dict.fromkeys(run.entities["sub"] for run in bids.find_runs()))
    names = names or list(config.subject)
    if not names and _PLACEHOLDER in repr(common):
        raise ValueError(f'{path} uses {_PLACEHOLDER} but lists none; add subjects = ["01", "02"].')
    names = names or [_infer_subject_name(common)]
    _check_names(names, config, path)

    if len(names) > 1 and config.group.morph:
        context["group_methods"] = [config.group.method]
    subjects = []
    for name in names:
        merged = _substitute_subject(_merge_tables(common, config.subject.get(name, {})), name)
        origin = f"{path}, subject {name}" if len(names) > 1 else str(path)
        subjects.append(_make_subject(name, merged, config.task, path.stem, origin, context))
    _check_recordings_differ(subjects, path)
    participants = Participants()
    if config.group.columns:
        watched_paths.append(participants_path or path.absolute().with_name("participants.tsv"))
        names_by_id = {subject.id: subject.name for subject in subjects}
        participants = read_participants(watched_paths[-1], config.group, names_by_id)
    return Study(config.title, subjects, config.group, config.report, watched_paths, participants)


class _BidsSection(ConfigTable):
    bids: BidsConfig


def _make_subject(
    name: str, tables: dict[str, Any], task: str | None, stem: str, origin: str, context: dict
) -> Subject:
    entities, sidecars = {"sub": make_subject_label(name), "task": make_label(task or stem)}, []
    if "bids" in tables:
        bids = _validate_tables(_BidsSection, {"bids": tables.pop("bids")}, origin, context).bids
        runs = bids.find_runs(entities["sub"] if name.isascii() else name.removeprefix("sub-"))
        if "file" in tables.get("recording", {}):
            raise ValueError(f"{origin}: Both bids and recording.file name the data; delete one.")
        recording = {"recording": {"file": [run.path for run in runs], "bids": True}}
        tables, sidecars = _merge_tables(tables, recording), bids.find_sidecars(runs)
        run_entities = runs[0].entities | ({"task": task} if task else {})
        labels = {k: make_label(run_entities[k]) for k in ("ses", "task") if k in run_entities}
        entities = {"sub": entities["sub"], **labels}
    analysis = _validate_tables(AnalysisConfig, tables, origin, context)
    return Subject(name, entities, analysis, sidecars)


def _validate_tables(
    model: type[ConfigTable], content: dict[str, Any], origin: str, context: dict
) -> Any:
    tables = validate_table(model, content, origin, context)
    for name, table in tables:
        for key, path in table.iter_paths() if isinstance(table, ConfigTable) else ():
            if not path.exists():
                raise FileNotFoundError(
                    f"{origin}, {name}.{key}: {path} does not exist; check the spelling, and that "
                    "paths are relative to the study file."
                )
    return tables


def _check_keys(table: dict[str, Any], known: list[str], origin: str) -> None:
    try:
        check_keys(table, known)
    except ValueError as error:
        raise ValueError(f"{origin}: {error}") from None


def _infer_subject_name(tables: dict[str, Any]) -> str:
    match = re.search(r"\bsub-([^\W_]+)", repr(tables.get("recording")))
    return match[1] if match else "01"


def _check_names(names: list[str], config: _StudyConfig, path: Path) -> None:
    seen: dict[str, str] = {}
    for name in names:
        if (key := make_subject_label(name).lower()) in seen:
            raise ValueError(
                f"{path}, subjects: {seen[key]!r} and {name!r} map to one directory; list each "
                "subject once, with names that differ in their letters or digits."
            )
        seen[key] = name
    for name in config.subject:
        if name not in names:
            raise ValueError(
                f"{path}, subject.{name}: The study has no such subject; the closest is "
                f"{find_closest_match(name, names)!r}."
            )


def _check_recordings_differ(subjects: list[Subject], path: Path) -> None:
    # A subject counted twice would make the group test anti-conservative.
    subject_by_file: dict[Path, str] = {}
    for subject in subjects:
        for file in subject.analysis.recording.file:
            first_name = subject_by_file.setdefault(file.resolve(), subject.name)
            if first_name != subject.name:
                raise ValueError(
                    f"{path}: The subjects {first_name} and {subject.name} have the same "
                    f"recording, {file}; put {_PLACEHOLDER} in its path."
                )


def _merge_tables(common: dict[str, Any], overrides: dict[str, Any]) -> dict[str, Any]:
    """Override the keys of each common table with a subject's; values are not merged."""
    merged = dict(common)
    for name, table in overrides.items():
        both = isinstance(table, dict) and isinstance(common.get(name), dict)
        merged[name] = common[name] | table if both else table
    return merged


def _substitute_subject(value: Any, subject: str) -> Any:
    if isinstance(value, dict):
        return {key: _substitute_subject(item, subject) for key, item in value.items()}
    if isinstance(value, list):
        return [_substitute_subject(item, subject) for item in value]
    return value.replace(_PLACEHOLDER, subject) if isinstance(value, str) else value
