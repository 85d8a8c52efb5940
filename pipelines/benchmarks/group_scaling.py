"""Time a study of many simulated subjects on a local Dask cluster."""

import shutil
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import cyclopts
import mne
import numpy as np
from distributed import LocalCluster
from support.group_subjects import USUAL_SNR, simulate_conditions

import sourceimg

STUDY = """\
report = false
subjects = {subjects}
recording.file = "{{subject}}-epo.fif"
conditions = {{ a = 1, b = 2 }}
contrasts.difference = ["a", "b"]
inverse = {{ tmin = 0.08, tmax = 0.12, methods = {methods} }}
"""


def write_subject(path: Path, seed: int) -> None:
    snrs = {"a": USUAL_SNR * np.array([1.2, 1]), "b": np.full(2, USUAL_SNR)}
    conditions, *_ = simulate_conditions(snrs, {"a": 40, "b": 40}, np.random.default_rng(seed))
    data, first = np.vstack([epochs.get_data() for epochs in conditions.values()]), conditions["a"]
    events = np.c_[100 * np.arange(80), np.zeros(80, int), np.repeat([1, 2], 40)]
    mne.EpochsArray(data, first.info, events, first.tmin).save(path)


def main(
    sizes: tuple[int, ...] = (25, 50, 100, 200),
    *,
    methods: tuple[str, ...] = ("hbm-cm", "sloreta"),
    n_workers: int = 2,
) -> None:
    """Run each size afresh, and then again without the cache entries of the group's steps."""
    cluster = LocalCluster(n_workers=n_workers, threads_per_worker=1, dashboard_address=None)
    with TemporaryDirectory() as name, cluster:
        directory, study = Path(name), Path(name, "study.toml")
        for seed in range(max(sizes)):
            write_subject(directory / f"{seed}-epo.fif", seed)
        for size in sizes:
            subjects, out, seconds = list(map(str, range(size))), directory / f"out{size}", []
            study.write_text(STUDY.format(subjects=subjects, methods=list(methods)))
            for _ in range(2):
                start = time.perf_counter()
                summary = sourceimg.run_study(study, out, scheduler=cluster.scheduler_address)
                seconds.append(time.perf_counter() - start)
                for step in (
                    "average_",
                    "run_map_",
                    "extract_label",
                    "fit_population",
                    "write_group",
                ):
                    for entry in out.glob(f".cache/{step}*"):
                        shutil.rmtree(entry)
            print(
                f"{size} subjects, {len(summary.failures)} failed: {seconds[0]:.0f} s, "
                f"{seconds[0] / size:.1f} s each; the group {seconds[1] / seconds[0]:.0%} of it",
                flush=True,
            )


if __name__ == "__main__":
    cyclopts.run(main)
