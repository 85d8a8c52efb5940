"""The table of lead-field file formats."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from ....sensors.channel_names import format_names
from ..description import LeadfieldDescription
from . import brainstorm, fieldtrip, generic, new_york, simnibs, zeffiro
from .request import ReadRequest


@dataclass(frozen=True)
class LeadfieldFormat:
    """A file format of `sourceimg.read_leadfield`.

    Attributes
    ----------
    name : str
    is_match : callable
        Detects the format from the file's content.
    read_description : callable
        Describes the file in its tool's conventions, without converting anything.
    options : tuple of str
        The optional fields of `ReadRequest` that the reader uses. The others are rejected.
    find_companions : callable
        Lists the other files that the reader opens by default, for a study's cache keys.
    """

    name: str
    is_match: Callable[[ReadRequest], bool]
    read_description: Callable[[ReadRequest], LeadfieldDescription]
    options: tuple[str, ...] = ()
    find_companions: Callable[[ReadRequest], list[Path]] = lambda request: []


_ARRAY_OPTIONS = ("positions", "sensors", "variable")

# The first match is used, so the generic reader is last.
FORMATS = [
    LeadfieldFormat("SimNIBS", simnibs.is_match, simnibs.read_description),
    LeadfieldFormat(
        "Brainstorm",
        brainstorm.is_match,
        brainstorm.read_description,
        ("sensors", "surface", "variable"),
        brainstorm.find_companions,
    ),
    LeadfieldFormat("Zeffiro", zeffiro.is_match, zeffiro.read_description, _ARRAY_OPTIONS),
    LeadfieldFormat("New York Head", new_york.is_match, new_york.read_description, ("resolution",)),
    LeadfieldFormat(
        "FieldTrip", fieldtrip.is_match, fieldtrip.read_description, ("sensors", "variable")
    ),
    LeadfieldFormat("generic arrays", generic.is_match, generic.read_description, _ARRAY_OPTIONS),
]


def detect_format(request: ReadRequest) -> LeadfieldFormat:
    """Return the first of `FORMATS` that matches the file."""
    for file_format in FORMATS:
        if file_format.is_match(request):
            return file_format
    raise ValueError(
        f"{request.path} contains {format_names(list(request.tree)) or 'nothing'}, which matches "
        f"no lead-field format ({', '.join(entry.name for entry in FORMATS)}). If it contains a "
        "gain matrix, pass its name as variable=."
    )
