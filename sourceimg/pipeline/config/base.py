"""The base class of the study file's tables, and the resolution of their input paths."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, ValidationInfo

from ..._utils.files.toml import StrictTable

_DATASET_PREFIX = "data:"


class ConfigTable(StrictTable):
    """A table of a study file, for one subject."""

    def iter_paths(self) -> Iterator[tuple[str, Path]]:
        """Yield each path in the table, at any depth, with its key. All must exist."""
        for key, value in self:
            yield from ((key, path) for path in _find_paths(value))

    def list_inputs(self) -> list[Path]:
        """Return the files and directories whose content determines the step's result.

        Subclasses add companion files, or narrow a large directory to the files that are read.
        The list may include optional files that do not exist.
        """
        return [path for _, path in self.iter_paths()]


def _find_paths(value: Any) -> Iterator[Path]:
    if isinstance(value, Path):
        yield value
    elif isinstance(value, ConfigTable):
        yield from (path for _, path in value.iter_paths())
    elif isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _find_paths(item)


def resolve_path(text: Any, info: ValidationInfo) -> Path:
    """Return the absolute path of ``text``, relative to the study file or its data set."""
    if isinstance(text, Path):
        return text.absolute()
    if not isinstance(text, str) or not text.isprintable():
        raise ValueError(f"{text!r} is not a path; write it in quotes, with / between directories.")
    context = info.context or {}
    if not text.startswith(_DATASET_PREFIX):
        return context.get("directory", Path.cwd()) / Path(text).expanduser()
    if context.get("data") is None:
        raise ValueError(f"{text!r} is in a data set, but none is named; add the key manifest.")
    return context["data"] / text.removeprefix(_DATASET_PREFIX)


InputPath = Annotated[Path, BeforeValidator(resolve_path)]
Lowercase = BeforeValidator(lambda text: text.strip().lower() if isinstance(text, str) else text)
OneOrMany = BeforeValidator(lambda value: value if isinstance(value, list) else [value])
