"""The file format of `ConditionsResult`, which has the encoding of the posterior file.

Changing a stored name, here or in a nested record, requires a new version and a migration.
"""

from dataclasses import replace
from pathlib import Path
from typing import Any

from ..._utils.files.records import Record
from ...inverse.hbm.schema import POSTERIOR_FORMAT

ROOT_NAME = "conditions"
CONDITIONS_FORMAT = replace(
    POSTERIOR_FORMAT,
    name="sourceimg-conditions",
    version=2,
    description="result of fit_conditions",
    writer="ConditionsResult.save",
)
# Lists are stored as JSON, so the names of conditions need not be valid in HDF5.
CONDITIONS_RECORD = Record(
    "Conditions",
    {
        "sources": "sources",
        "trial_counts": lambda result: list(result.trial_counts.items()),
        "times": "times",
        "space": "space",
        "diagnostics": "diagnostics",
        "warnings": lambda result: [[type(item).__name__, str(item)] for item in result.warnings],
        "set_weights": "_set_weights",
        "goodness": "_goodness",
        "trials": "_trial_records",
        "trial_amplitudes": "_trial_amplitudes",
    },
    lambda *values: values,
)


def write_conditions(result: Any, path: str | Path, overwrite: bool) -> None:
    """Write a `ConditionsResult`."""
    with CONDITIONS_FORMAT.create_file(path, overwrite) as file:
        CONDITIONS_FORMAT.write_record(file, ROOT_NAME, CONDITIONS_RECORD, result)
