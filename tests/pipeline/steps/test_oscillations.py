import h5py
import mne
import numpy as np
import pandas as pd
import pytest

import sourceimg
from sourceimg.cli import main
from sourceimg.pipeline.config.study import read_study

# In the left parietal cortex, in MNI coordinates; no location of the study's grid.
POSITION = np.array([-0.041, -0.047, 0.049])
HEAD = 'head = { spacing = "ico3", ico = 2 }\nrecording.file = "{subject}_raw.fif"\ntask = "x"\n'
REST = """\
subjects = ["a", "b"]

[oscillations]
bands = { "<beta>" = [15, 25] }
labels = ["supramarginal-lh", "supramarginal-rh", "frontal lobe"]
time_courses = true
connectivity = true
posterior = false
"""
INDUCED = """\
subjects = "a"
epochs = { tmin = -1, tmax = 1 }
conditions = { on = "on", off = "off" }
contrasts.effect = ["off", "on"]
oscillations = { bands = "beta", method = "dics", posterior = false }
seizures = { events = "onset", band = [15, 25], tmax = 1.0 }
"""


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    """Two recordings of 48 s with a burst of 20 Hz, of random phase, after each event "on"."""
    directory = tmp_path_factory.mktemp("oscillations")
    names = mne.channels.make_standard_montage("biosemi32").ch_names
    info = mne.create_info(names, 100.0, "eeg").set_montage("fsaverage_1005")
    src = mne.setup_volume_source_space(pos={"rr": POSITION[None], "nn": np.eye(3)[2:]})
    field = sourceimg.template_forward(info, sources=src, ico=2)["sol"]["data"] @ [-0.6, 0, 0.8]
    times, onsets = np.arange(4800) / 100, np.arange(2.0, 46, 2)
    annotations = mne.Annotations([*onsets, 6], 0, [*["on", "off"] * 11, "onset"])
    for seed, subject in enumerate("ab"):
        rng = np.random.default_rng(seed)
        phases = 2 * np.pi * (20 * times + np.repeat(rng.random(48), 100))
        data = np.outer(field, 200e-9 * np.sin(phases) * np.isin(times // 1, onsets[::2]))
        data += 2e-6 * rng.standard_normal(data.shape)
        data[:, 4700:4720] += 1e-3 * rng.standard_normal((32, 20))
        mne.io.RawArray(data, info).set_annotations(annotations).save(
            directory / f"{subject}_raw.fif"
        )
    return directory


@pytest.fixture
def run_study(directory, real_data, monkeypatch):
    monkeypatch.setenv("SOURCEIMG_DATA", str(real_data("fsaverage_labels").parent))

    def run_text(text):
        (directory / "study.toml").write_text(HEAD + text)
        return sourceimg.run_study(directory / "study.toml", directory / "out", n_jobs=1)

    return run_text


def compute_error(row):
    return np.linalg.norm([row[f"mni_{axis}_mm"] for axis in "xyz"] - 1e3 * POSITION)


def test_run_study_analyzes_resting_state_of_a_group(run_study, directory):
    summary = run_study(REST)
    assert not summary.failures
    assert max(map(compute_error, summary.sources)) < 15
    stem = directory / "out/sub-a/eeg/sub-a_task-x"
    with h5py.File(f"{stem}_desc-rest_timecourses.h5") as file:
        assert file["values"].shape == (23, 3, 200)  # without the segment with the artefact
        np.testing.assert_array_equal(file["onsets"], np.arange(0, 46, 2))
    group = directory / "out/group/task-x_space-fsaverage_desc-rest"
    for prefix in (f"{stem}_desc-rest", group):
        spectra = pd.read_csv(f"{prefix}_spectra.tsv", sep="\t")
        peak = spectra.loc[spectra.power.idxmax()]
        assert (peak.frequency_Hz, peak.label[-3:]) == (20, "-lh")
        connectivity = pd.read_csv(f"{prefix}_connectivity.tsv", sep="\t")
        assert len(connectivity) == 3
        assert connectivity.wpli2_debiased.abs().max() < 0.3  # one source has only leakage
    assert mne.read_source_estimate(f"{group}+betapower_stc.h5").data.mean() == pytest.approx(1)
    for path in (directory / "out/report.html", stem.with_name(f"{stem.name}_report.html")):
        html = path.read_text(encoding="utf-8")
        assert all(f"rest: {part}" in html for part in ("band power", "labels", "connectivity"))
        assert "<beta>" not in html


def test_run_study_localizes_induced_changes_and_seizures(run_study, directory):
    summary = run_study(INDUCED)
    assert not summary.failures
    stem = directory / "out/sub-a/eeg/sub-a_task-x"
    on, off, effect = (
        mne.read_source_estimate(f"{stem}_desc-{name}+betachange_stc.h5").data
        for name in ("on", "off", "effect")
    )
    assert on.max() > 6 > 3 * np.abs(off).max()
    assert effect.min() == pytest.approx(-on.max(), abs=2)
    source = next(row for row in summary.sources if row["method"] == "hbm")
    assert (source["condition"], source["band"]) == ("seizure 1", "ictal")
    assert compute_error(source) < 15
    assert sourceimg.read_posterior(f"{stem}_desc-seizure1+ictal_posterior.h5").band == (15, 25)
    assert "seizure 1, ictal: from 15 to 25 Hz, a source in the left" in (
        directory / "out/report.html"
    ).read_text(encoding="utf-8")
    assert (
        "filter.lowpass (40)"
        in run_study('subjects = "a"\noscillations.bands = "gamma"').failures["a"]
    )


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ('bands = "mu"', "Give names from delta"),
        ("bands.mu = [13, 9]", "give the lower limit first"),
        ('bands = "beta"\nconnectivity = true', "need labels"),
        ('bands = "beta"\nlabels = "aparc"\nconnectivity = "granger"', "must be one of wpli2"),
        ('bands = "beta"\nmethod = "hbm-cm"', "choose one of sloreta"),
    ],
)
def test_read_study_rejects_invalid_oscillations(directory, table, message):
    (directory / "invalid.toml").write_text(f'{HEAD}subjects = "a"\n[oscillations]\n{table}')
    with pytest.raises(ValueError, match=message):
        read_study(directory / "invalid.toml")


def test_oscillations_command_writes_posterior_table_and_report(left_dipole, tmp_path, capsys):
    """The evoked response is a change in low-frequency power."""
    arguments = [left_dipole.epo, left_dipole.fwd, "--out", tmp_path]
    main(["oscillations", *map(str, arguments), "--band", "2", "15", "--baseline", "-0.2", "0"])
    assert "Change (nAm²)" in capsys.readouterr().out
    row = pd.read_csv(tmp_path / "sources.tsv", sep="\t").iloc[0]
    np.testing.assert_allclose(
        row[["x_mm", "y_mm", "z_mm"]].astype(float), 1e3 * left_dipole.position, atol=8
    )
    assert "an increase at" in (tmp_path / "report.html").read_text(encoding="utf-8")
