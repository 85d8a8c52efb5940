import csv
import json
from pathlib import Path

import mne
import numpy as np

from sourceimg import read_spikes
from sourceimg.pipeline.run import run_study

STUDY = """\
recording.file = "spikes_raw.fif"
head.forward = "{forward}"
spikes = {{ events = "spike*", method = "dipole-scan" }}
"""


def test_run_spike_step_writes_spike_rows_clusters_and_map(left_dipole, tmp_path):
    info, forward = left_dipole.epochs.info, left_dipole.forward
    times, peaks = np.arange(8000) / 200, np.arange(3.0, 38, 5)
    time_course = np.exp(-0.5 * ((times - peaks[:, None]) / 0.016) ** 2).sum(axis=0)
    index = np.linalg.norm(forward["source_rr"] - left_dipole.position, axis=1).argmin()
    data = np.outer(forward["sol"]["data"][:, 3 * index + 2], 300e-9 * time_course)
    data += 2e-6 * np.random.default_rng(0).standard_normal(data.shape)
    raw = mne.io.RawArray(data, info).set_annotations(mne.Annotations(peaks, 0, "Spike T3"))
    raw.save(tmp_path / "spikes_raw.fif")
    (tmp_path / "x.toml").write_text(STUDY.format(forward=left_dipole.fwd.as_posix()))
    summary = run_study(tmp_path / "x.toml", tmp_path / "out", n_jobs=1)
    assert not summary.failures
    assert "7 of 7 marked spikes" in summary.text

    stem = tmp_path / "out/sub-01/eeg/sub-01_task-x"
    with open(f"{stem}_spikes.tsv") as file:
        rows = list(csv.DictReader(file, delimiter="\t"))
    np.testing.assert_allclose([float(row["peak_s"]) for row in rows], peaks, atol=0.006)
    assert {(row["cluster"], float(row["x_mm"])) for row in rows} == {("1", -45)}
    assert mne.read_evokeds(f"{stem}_desc-spikes_ave.fif")[0].nave == 7
    assert mne.read_source_estimate(f"{stem}_desc-spikes_stc.h5").data[index] == 7
    with open(f"{stem}_spikes.json") as file:
        record = json.load(file)
    assert record.pop("format") == 1
    assert read_spikes(f"{stem}_spikes.h5").cluster_table() == record["clusters"]
    assert "Cluster 1: 7 of 7 spikes arise at head frame (-45," in summary.text
    assert Path(f"{stem}_spikes.png").stat().st_size > 10_000
    html = (tmp_path / "out/report.html").read_text(encoding="utf-8")
    assert "<td>1</td><td>7</td><td>-45</td>" in html
    assert 'alt="Peak, 0 ms: the sLORETA map peaks at head frame (-45,' in html
