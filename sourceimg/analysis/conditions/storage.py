"""Read a file of `ConditionsResult`."""

from pathlib import Path

from ..._utils import warnings as warning_classes
from .result import ConditionsResult
from .schema import CONDITIONS_FORMAT, CONDITIONS_RECORD, ROOT_NAME

_WARNING_CLASSES = {
    name: value
    for name, value in vars(warning_classes).items()
    if isinstance(value, type) and issubclass(value, Warning)
}


def read_conditions(path: str | Path) -> ConditionsResult:
    """Read the result that `ConditionsResult.save` or a study wrote.

    Parameters
    ----------
    path : path-like
        The HDF5 file.

    Returns
    -------
    result : ConditionsResult
        The stored result.

    Examples
    --------
    >>> result = sourceimg.read_conditions("conditions.h5")
    """
    with CONDITIONS_FORMAT.open_file(path) as file:
        values = CONDITIONS_FORMAT.read_record(file[ROOT_NAME], CONDITIONS_RECORD, tuple)
        sources, counts, times, space, diagnostics, messages, *arrays = values
        warnings = tuple(
            _WARNING_CLASSES.get(name, RuntimeWarning)(text) for name, text in messages
        )
        return ConditionsResult(sources, dict(counts), times, space, diagnostics, warnings, *arrays)
