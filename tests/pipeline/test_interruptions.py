"""A run that is killed, or that meets a full disk, leaves only complete files and resumes."""

import filecmp
import shutil
import signal
import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals and limits")

KILLED = """
import os, signal, sys
from pathlib import Path

flush = os.fsync
def die(descriptor):
    # Half of a file is written, as if the process had been killed inside a write.
    if list(Path(sys.argv[4]).glob({pattern!r})):
        os.ftruncate(descriptor, os.fstat(descriptor).st_size // 2)
        os.kill(os.getpid(), signal.SIGKILL)
    flush(descriptor)
os.fsync = die
"""
FULL = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, ({size}, {size}))"


def run_with_prelude(prelude, study):
    code = f"{prelude}\nfrom sourceimg.cli import main\nmain()"
    command = [sys.executable, "-B", "-c", code, "run", study.path, "--out", study.out]
    command += ["--n-jobs", "1"]
    return subprocess.run(command, capture_output=True, text=True, timeout=600)


def delete_outputs(study, *patterns):
    for pattern in ("sub-*", "group", *patterns):
        for directory in study.out.glob(pattern):
            shutil.rmtree(directory)


def assert_consistent_and_resumable(study):
    cached = list(study.out.glob(".cache/[!.]*/*"))
    for path in study.out.glob("sub-*/eeg/[!.]*[!n]"):
        assert any(filecmp.cmp(path, complete, shallow=False) for complete in cached)
    summary = study.run()
    assert not summary.failures
    assert not [title for title in summary.computed if "preprocessing" in title or "head" in title]
    assert not list(study.out.rglob(".partial-*"))
    study.assert_same_results(study.out)


@pytest.mark.parametrize("pattern", [".cache/.partial-*/compute_map-*", "sub-a/eeg/*_stc.h5"])
def test_run_study_resumes_after_a_kill(study, pattern):
    delete_outputs(study, ".cache/compute_map-*")
    done = run_with_prelude(KILLED.format(pattern=pattern), study)
    assert done.returncode == -signal.SIGKILL, done.stderr
    assert list(study.out.rglob(".partial-*"))
    assert not list(study.out.glob("sub-*/eeg/*provenance.json"))
    assert_consistent_and_resumable(study)


@pytest.mark.parametrize("size", [30_000, 400_000], ids=["in a step", "in publishing"])
def test_run_study_reports_a_full_disk_and_resumes(study, size):
    delete_outputs(study, ".cache/compute_map-*")
    done = run_with_prelude(FULL.format(size=size), study)
    assert done.returncode == 1, done.stderr
    assert done.stderr.splitlines()[-1].startswith("Error: The disk is full")
    assert "Traceback" not in done.stderr
    assert not list(study.out.rglob(".partial-*"))
    assert_consistent_and_resumable(study)
