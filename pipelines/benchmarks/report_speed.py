"""Time the report of the real auditory recording against the analysis that it shows.

    python pipelines/benchmarks report_speed

Each timing is of a whole `sourceimg run`, in a new process and a new output directory. A first run,
which is not counted, fills the caches of compiled code and of the head model. The report's time is
what turning it on adds, with the 3D page and the NIfTI files. It is also timed alone, as a second
run that finds the analysis done, and then has to load all its libraries and inputs again.
"""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

STUDY = Path(__file__).parents[1].absolute() / "sample_auditory.toml"
REPEATS = 3


def time_run(out: Path, report: bool) -> float:
    """Run the study with or without its report."""
    text = STUDY.read_text(encoding="utf-8").replace('"../', f'"{STUDY.parent.as_posix()}/../')
    study = out.with_suffix(".toml")
    study.write_text(f"report = {str(report).lower()}\n{text}", encoding="utf-8")
    start = time.perf_counter()
    command = [sys.executable, "-m", "sourceimg", "run", study, "--out", out]
    subprocess.run(command, check=True, capture_output=True)
    return time.perf_counter() - start


def main() -> None:
    """Print the medians, and the report's size."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory, runs = Path(temporary_directory), []
        time_run(directory / "first", report=True)
        for index in range(REPEATS):
            analysis = time_run(directory / f"apart{index}", report=False)
            alone = time_run(directory / f"apart{index}", report=True)
            runs.append(
                (analysis, time_run(directory / f"both{index}", report=True) - analysis, alone)
            )
        html = (directory / "both0" / "report.html").read_bytes()
    analysis, added, alone = map(statistics.median, zip(*runs, strict=True))
    print(f"analysis                {analysis:5.1f} s")
    print(f"the report adds         {added:5.1f} s")
    print(f"the report alone        {alone:5.1f} s")
    print(f"size                    {len(html) / 1e6:5.1f} MB")
    print(f"views                   {'2D' if b'These views are 2D' in html else '3D':>5}")


if __name__ == "__main__":
    main()
