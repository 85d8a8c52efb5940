"""The study file's ``[bids]`` table: find subjects and their runs in a BIDS data set."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BeforeValidator

from ..._utils.spelling import find_closest_match
from .base import ConfigTable, InputPath, OneOrMany

# For a multi-file recording, the extension of the file that MNE opens.
_EXTENSIONS = {".fif", ".ds", ".con", ".sqd", ".vhdr", ".edf", ".bdf", ".set"}
# These files change whenever a subject is added, and affect no result.
_DATASET_LEVEL_STEMS = ("participants", "dataset_description")
ENTITY_BY_KEY = {
    "datatype": "datatype",
    "task": "task",
    "session": "ses",
    "acquisition": "acq",
    "processing": "proc",
}

BidsLabel = Annotated[
    str, BeforeValidator(lambda value: str(value) if type(value) is int else value)
]


@dataclass(frozen=True)
class BidsRun:
    """One recording, with the entities of its name, such as ``sub`` and ``task``."""

    path: Path
    entities: dict[str, str]


class BidsConfig(ConfigTable):
    """The BIDS root, and the entities that select its recordings."""

    root: InputPath
    task: BidsLabel | None = None
    session: BidsLabel | None = None
    acquisition: BidsLabel | None = None
    processing: BidsLabel | None = None
    datatype: Literal["meg", "eeg"] | None = None
    runs: Annotated[list[int], OneOrMany] = []

    def list_directories(self) -> list[Path]:
        """Return the directories whose listings determine the subjects and runs."""
        patterns = ("sub-*", "sub-*/ses-*", "sub-*/[me]eg", "sub-*/ses-*/[me]eg")
        paths = (path for pattern in patterns for path in sorted(self.root.glob(pattern)))
        return [self.root, *filter(Path.is_dir, paths)]

    def find_runs(self, subject: str = "*") -> list[BidsRun]:
        """Return the selected runs of a subject, or of all subjects, in order."""
        runs = _find_recordings(self.root, subject)
        directory = self.root if subject == "*" else self.root / f"sub-{subject}"
        if not runs and any(self.root.glob(f"sub-{subject}/**/*_ieeg.*")):
            raise ValueError(f"{directory} has only intracranial EEG, which is not supported.")
        if not runs:
            raise FileNotFoundError(
                f"{directory} contains no MEG or EEG recording in BIDS format; check the "
                "subjects, and that root is the directory with dataset_description.json. For "
                "derivatives, give the files in recording.file, as sourceimg init does."
            )
        for key, entity in ENTITY_BY_KEY.items():
            if (requested := getattr(self, key)) is not None:
                available = sorted({run.entities.get(entity, "") for run in runs})
                if (requested := requested.removeprefix(f"{entity}-")) not in available:
                    raise ValueError(
                        f"{directory} has no {key} {requested!r}; the closest of {available} is "
                        f"{find_closest_match(requested, available)!r}."
                    )
                runs = [run for run in runs if run.entities.get(entity, "") == requested]
        if subject == "*":
            return runs
        for key, entity in ENTITY_BY_KEY.items():
            if len(available := sorted({run.entities.get(entity, "") for run in runs})) > 1:
                raise ValueError(
                    f"{directory} has more than one {key}; set {key} to one of {available}."
                )
        if missing := set(self.runs) - {_get_run_number(run) for run in runs}:
            raise ValueError(
                f"{directory} has no run {min(missing)}; set runs for this subject in "
                f"[subject.{subject}.bids]."
            )
        selected = [run for run in runs if not self.runs or _get_run_number(run) in self.runs]
        return sorted(selected, key=_get_run_number)

    def find_sidecars(self, runs: list[BidsRun]) -> list[Path]:
        """Return the sidecars that apply to ``runs`` by the BIDS inheritance principle."""
        sidecars = set()
        for run in runs:
            for directory in run.path.relative_to(self.root).parents:
                for path in (self.root / directory).glob("*.[jt]s*"):
                    entities = _parse_entities(path).items()
                    is_match = all(run.entities.get(key, text) == text for key, text in entities)
                    if is_match and path.stem not in _DATASET_LEVEL_STEMS:
                        sidecars.add(path)
        return sorted(sidecars)


def _parse_entities(path: Path) -> dict[str, str]:
    return dict(re.findall(r"([a-z]+)-([^_]+)_", path.name))


def _get_run_number(run: BidsRun) -> int:
    return int(run.entities.get("run", 1))


def _find_recordings(root: Path, subject: str) -> list[BidsRun]:
    runs = []
    for pattern in ("[me]eg", "ses-*/[me]eg"):
        for path in sorted(root.glob(f"sub-{subject}/{pattern}/sub-*_[me]eg*")):
            entities = _parse_entities(path)
            is_first_split = int(entities.get("split", 1)) == 1
            # Calibration files have no task.
            is_subject_data = "task" in entities and entities["sub"] != "emptyroom"
            is_subject_data &= entities.get("task") != "noise"
            is_4d_run = path.is_dir() and path.name.endswith(("_meg", "_meg.pdf"))
            is_recording = is_4d_run or path.suffix.lower() in _EXTENSIONS
            if is_recording and is_first_split and is_subject_data:
                runs.append(BidsRun(path, entities | {"datatype": path.parent.name}))
    return runs
