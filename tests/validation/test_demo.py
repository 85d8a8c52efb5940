import csv
import os
import subprocess
import sys

import numpy as np
import pytest

from sourceimg.validation.demo import run_demo
from sourceimg.validation.demo_recording import TRUE_POSITIONS


def test_demo_localizes_both_sources_without_display(tmp_path):
    headless = {key: value for key, value in os.environ.items() if "DISPLAY" not in key}
    command = [sys.executable, "-m", "sourceimg", "demo"]
    process = subprocess.run(command, cwd=tmp_path, env=headless, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    assert "Warning" not in process.stderr
    assert "simulated" in process.stdout

    (table,) = tmp_path.glob("demo-results/sub-01/meg/*_sources.tsv")
    with open(table, newline="") as file:
        rows = list(csv.DictReader(file, delimiter="\t"))
    detected = [row for row in rows if float(row["probability"]) > 0.5]
    positions = sorted([float(row[f"mni_{axis}_mm"]) for axis in "xyz"] for row in detected)
    assert len(positions) == 2
    assert np.linalg.norm(positions - 1e3 * TRUE_POSITIONS, axis=1).max() < 10


@pytest.mark.parametrize("name", ["demo.toml", "simulated_raw.fif"])
def test_run_demo_never_replaces_a_user_file(tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(FileExistsError, match=name):
        run_demo(tmp_path)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {name: "mine"}
