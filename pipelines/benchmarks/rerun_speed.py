"""Time `sourceimg run` on a study: uncached, unchanged, and with another method.

python pipelines/benchmarks rerun_speed
"""

import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).parents[2]
# The lightest first run is the hardest to beat tenfold: one linear method and no report.
CASES = {
    "sample, sLORETA, no report": ("sample_auditory", "report = false\n", 'methods = ["sloreta"]'),
    "CTF, sLORETA, no report": ("ctf_somatosensory", "report = false\n", 'methods = ["sloreta"]'),
    "ERP CORE, as it is": ("erp_core_p3", "", ""),
}


def time_run(study: Path, out: Path) -> float:
    start = time.perf_counter()
    command = [sys.executable, "-m", "sourceimg", "run", str(study), "--out", str(out)]
    subprocess.run(command, check=True, capture_output=True)
    return time.perf_counter() - start


if __name__ == "__main__":
    print(f"{'Study':28}{'First s':>9}{'Unchanged s':>13}{'Share':>7}{'Other method s':>16}")
    with tempfile.TemporaryDirectory() as temporary_directory:
        shutil.copytree(ROOT / "data_manifests", Path(temporary_directory, "data_manifests"))
        (directory := Path(temporary_directory, "pipelines")).mkdir()
        for case, (name, before, after) in CASES.items():
            study, out = directory / f"{name}.toml", directory / name
            study.write_text(before + (ROOT / "pipelines" / study.name).read_text() + after)
            first, again = time_run(study, out), time_run(study, out)
            study.write_text(study.read_text().replace('["sloreta"]', '["wmne"]'))
            other = time_run(study, out)
            print(
                f"{case:28}{first:9.1f}{again:13.2f}{again / first:7.3f}{other:16.1f}", flush=True
            )
