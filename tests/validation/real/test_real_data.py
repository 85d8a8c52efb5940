from functools import partial

import mne
import numpy as np
import pytest

import sourceimg
from sourceimg.validation import Amplitudes, run_scenario
from sourceimg.validation.real import mne_solvers, recordings
from sourceimg.validation.real import real_data as scenario


def test_run_scenario_real_data_localizes_p30(tmp_path, real_data, monkeypatch):
    real_data("sep_256")
    coarse_forward = partial(sourceimg.template_forward, spacing="ico3")
    monkeypatch.setattr(scenario, "template_forward", coarse_forward)
    monkeypatch.setattr(mne_solvers, "GAMMA_MAP_TOLERANCE", 1e-2)
    outcome = run_scenario("real-data", tmp_path)
    assert outcome.passed, str(outcome)
    assert len(outcome.checks) == 4
    (row,) = outcome.tables[scenario.DISTANCE_TABLE]
    assert list(row) == ["recording", "sourceimg", "dipole fit", "sLORETA", "gamma_map"]
    assert row["dipole fit"] < 30


def test_compute_peak_distance_selects_hemisphere_only_if_bilateral():
    anatomy = sourceimg.Anatomy(
        "fsaverage", sourceimg.template_subjects_dir(), mne.transforms.Transform("mri", "head")
    )
    answer = scenario.KnownAnswer("left", np.array([[-50, 0, 0], [-40, 0, 0]]), anatomy)
    positions = np.array([[-0.04, 0.003, 0.004], [0.04, 0, 0]])
    estimate = Amplitudes(positions, np.array([1.0, 2.0]))
    assert answer.compute_peak_distance(estimate, False) == pytest.approx(80)
    assert answer.compute_peak_distance(estimate, True) == pytest.approx(5)
    assert answer.compute_peak_distance(Amplitudes(positions[1:], np.ones(1)), True) is None
    assert answer.compute_peak_distance(Amplitudes.of([]), False) is None


def test_load_spike_peaks_at_time_zero_over_resected_side(real_data):
    real_data("epilepsy")
    evoked, _ = recordings.load_spike()
    channel, latency = evoked.get_peak(mode="abs")
    assert abs(latency) < 0.005
    assert evoked.get_montage().get_positions()["ch_pos"][channel][0] < 0
    assert recordings.load_resection("spike")[:, 0].max() < 0
    assert recordings.load_resection("seizure")[:, 0].min() > 0
