import warnings
from dataclasses import dataclass

import numpy as np
import pytest

from sourceimg._utils.warnings import ConvergenceWarning
from sourceimg.pipeline.engine.cache import Step, execute_step, read_entry


@dataclass(frozen=True)
class ExampleMetadata:
    values: list[float]


def run_example_step(directory, n_jobs) -> ExampleMetadata:
    for category in (ConvergenceWarning, ConvergenceWarning, RuntimeWarning):
        warnings.warn(category.__name__, category, stacklevel=2)
    return ExampleMetadata(np.arange(2.0))


def test_read_entry_restores_the_metadata_type_and_warning_classes(tmp_path):
    step = Step("example", run_example_step, ())
    execute_step(step, tmp_path / step.key, 1, {})
    entry = read_entry(step, tmp_path / step.key)
    assert entry.metadata == ExampleMetadata([0.0, 1.0])
    assert [type(warning) for warning in entry.warnings] == [ConvergenceWarning, RuntimeWarning]


def write_example_file(directory, n_jobs):
    (directory / "data.txt").write_text("1234")
    return {"value": 1234}


@pytest.mark.parametrize("name", ["data.txt", "step.json"])
def test_read_entry_detects_damage_of_equal_size(tmp_path, name):
    step = Step("example", write_example_file, ())
    directory = execute_step(step, tmp_path / step.key, 1, {}).directory
    (directory / name).write_text((directory / name).read_text().replace("1234", "1235"))
    assert read_entry(step, directory) is None
    assert execute_step(step, directory, 1, {}).metadata == {"value": 1234}
    assert (directory / "data.txt").read_text() == "1234"
