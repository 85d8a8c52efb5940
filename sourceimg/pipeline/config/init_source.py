"""The part of a drafted study file that names the data: a file, BIDS, or BIDS derivatives."""

import json
import os
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .bids import ENTITY_BY_KEY, BidsConfig

# The outputs of MNE-BIDS-Pipeline, best first: trials give a better noise estimate than averages.
_DERIVATIVE_ENDINGS = (
    "_proc-clean_epo.fif",
    "_proc-clean_split-01_epo.fif",
    "_ave.fif",
    "_epo.fif",
)
_DERIVATIVE_DIRECTORIES = ("sub-*/[me]eg/", "sub-*/ses-*/[me]eg/", "sub-*/", "")
_KIT_SUFFIXES = (".con", ".sqd")


@dataclass(frozen=True)
class DataSource:
    """The first subject's ``[recording]`` table, and the TOML text for all subjects."""

    recording: dict[str, Any]
    text: str


def format_toml(value: Any, directory: Path = Path()) -> str:
    """Return a TOML value. A path is relative to ``directory`` if they share a root."""
    if isinstance(value, list):
        return f"[{', '.join(format_toml(item, directory) for item in value)}]"
    if isinstance(value, Path):
        path, directory = value.parent.resolve() / value.name, directory.resolve()
        has_common_root = path.parts[:2] == directory.parts[:2]
        value = Path(os.path.relpath(path, directory) if has_common_root else path).as_posix()
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


def find_data_source(path: Path, directory: Path) -> DataSource:
    """Describe the data at ``path`` for a study file in ``directory``."""
    path = path.absolute()
    if derivatives := _find_derivatives(path, directory):
        return derivatives
    if (path / "dataset_description.json").exists():
        return _describe_bids(path, directory)
    lines = ["[recording]", f"file = {format_toml(path, directory)}  # or a list of runs"]
    if kit := _find_kit_files(path):
        entries = ", ".join(f"{key} = {format_toml(kit[key], directory)}" for key in kit)
        lines.append(f"kit = {{ {entries} }}  # check that these belong to this recording")
    elif path.suffix.lower() in _KIT_SUFFIXES:
        lines.append('# kit = { mrk = ["before.mrk", "after.mrk"], elp = "a.elp", hsp = "a.hsp" }')
    return DataSource({"file": [path], "kit": kit}, "\n".join(lines))


def _describe_bids(root: Path, directory: Path) -> DataSource:
    """Select the runs with the most frequent entities."""
    runs = BidsConfig(root=root).find_runs()
    lines = ["[bids]  # every subject in it", f"root = {format_toml(root, directory)}"]
    for key, entity in ENTITY_BY_KEY.items():
        counts = Counter(run.entities.get(entity, "") for run in runs)
        most_frequent, *others = (value for value, _ in counts.most_common())
        runs = [run for run in runs if run.entities.get(entity, "") == most_frequent]
        if others or key == "task":
            alternatives = f"  # or {format_toml(others)}" * bool(others)
            lines.append(f"{key} = {format_toml(most_frequent)}{alternatives}")
    paths = [run.path for run in runs if run.entities["sub"] == runs[0].entities["sub"]]
    return DataSource({"file": paths, "bids": True}, "\n".join([*lines, "", "[recording]"]))


def _find_derivatives(root: Path, directory: Path) -> DataSource | None:
    """Select the trials or averages that most subjects have under one name."""
    for ending in _DERIVATIVE_ENDINGS:
        subjects_by_pattern: dict[str, list[str]] = {}
        for prefix in _DERIVATIVE_DIRECTORIES:
            for file in sorted(root.glob(f"{prefix}sub-*{ending}")):
                subject = file.name.partition("_")[0].removeprefix("sub-")
                if subject not in ("average", "emptyroom"):
                    relative = file.relative_to(root).as_posix()
                    pattern = relative.replace(f"sub-{subject}", "sub-{subject}")
                    subjects_by_pattern.setdefault(pattern, []).append(subject)
        if subjects_by_pattern:
            pattern, *others = sorted(
                subjects_by_pattern, key=lambda key: (-len(subjects_by_pattern[key]), len(key))
            )
            subjects = subjects_by_pattern[pattern]
            lines = [
                f"subjects = {format_toml(subjects)}",
                "",
                "[recording]  # BIDS derivatives, as MNE-BIDS-Pipeline writes them",
                f"file = {format_toml(root / pattern, directory)}",
                *(f"# file = {format_toml(root / other, directory)}" for other in others),
            ]
            first_file = root / pattern.replace("{subject}", subjects[0])
            return DataSource({"file": [first_file]}, "\n".join(lines))
    return None


def _find_kit_files(path: Path) -> dict[str, list[Path]]:
    """Return the marker and digitiser files beside a KIT recording, if they are unambiguous."""
    if path.suffix.lower() not in _KIT_SUFFIXES:
        return {}
    files = sorted(path.parent.iterdir())
    # With several recordings, the digitiser's file must be named after this one.
    is_only_recording = sum(file.suffix == path.suffix for file in files) == 1
    stems = [
        file.stem
        for file in files
        if file.suffix == ".elp" and (is_only_recording or _has_name_prefix(path.stem, file.stem))
    ]
    if len(stems) != 1:
        return {}
    related = [file for file in files if is_only_recording or _has_name_prefix(file.stem, stems[0])]
    kit = {key: [f for f in related if f.suffix == f".{key}"] for key in ("mrk", "elp", "hsp")}
    return kit if len(kit["mrk"]) in (1, 2) and len(kit["elp"]) == len(kit["hsp"]) == 1 else {}


def _has_name_prefix(name: str, prefix: str) -> bool:
    """Return whether ``prefix`` is whole words of ``name``: "s1" starts "s1_run", not "s10"."""
    return name.startswith(prefix) and not name[len(prefix) :][:1].isalnum()
