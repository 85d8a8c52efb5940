import shutil

import mne
import numpy as np
import pandas as pd
import pytest

from sourceimg import template_subjects_dir

STEM = "task-touch_space-fsaverage_desc-force"


def test_plan_group_detects_the_simulated_difference(study):
    study.edit('["a", "b"]', str(list("abcdefg")))
    assert not study.run().failures
    group = study.out / "group"
    clusters = pd.read_csv(group / f"{STEM}_clusters.tsv", sep="\t")
    assert clusters.p[0] == pytest.approx(1 / 2**6)

    subject_data = [
        mne.read_source_estimate(p) for p in study.out.glob(f"sub-*/*/*{STEM}+sloreta_stc.h5")
    ]
    average = mne.read_source_estimate(group / f"{STEM}+sloreta_stc.h5")
    assert len(subject_data) == 7
    np.testing.assert_allclose(average.data, np.mean([stc.data for stc in subject_data], axis=0))
    vertex, time = average.get_peak("lh")
    peak = mne.vertex_to_mni(vertex, 0, "fsaverage", template_subjects_dir())
    assert np.linalg.norm(peak - 1e3 * study.effect) < 15
    assert time == pytest.approx(0.1, abs=0.011)
    numbers = mne.read_source_estimate(group / f"{STEM}+clusters_stc.h5")
    assert numbers.data[vertex, 2] in clusters.cluster[clusters.p < 0.05].tolist()

    table = pd.read_csv(group / "task-touch_labels.tsv", sep="\t")
    actual = table.query("subject == 'sub-a' and condition == 'force' and label == 'precentral-lh'")
    labels = mne.read_labels_from_annot(
        "fsaverage", regexp="precentral-lh", subjects_dir=template_subjects_dir()
    )
    morphed = mne.read_source_estimate(study.out / f"sub-a/eeg/sub-a_{STEM}+sloreta_stc.h5")
    np.testing.assert_allclose(actual.value, morphed.in_label(labels[0]).data.mean(0), rtol=1e-4)
    assert len(pd.read_csv(group / "task-touch_sources.tsv", sep="\t")) == 7 * 3


def test_extract_label_time_courses_averages_magnitudes(study):
    study.edit("tmax = 0.12", "tmax = 0.12\nloose = 0")
    assert not study.run().failures
    assert mne.read_source_estimate(study.out / "group" / f"{STEM}+sloreta_stc.h5").data.min() < 0
    assert pd.read_csv(study.out / "group/task-touch_labels.tsv", sep="\t").value.min() > 0


def test_plan_group_warns_of_few_subjects_and_unequal_trial_counts(study):
    study.edit("[head]", '[group]\ncompare = "magnitudes"\n[head]')
    text = study.run().text
    assert "smallest attainable p-value is 0.5" in text
    assert "15 to 25 trials" in text


def test_plan_group_retries_the_labels_after_a_failed_atlas_download(study, monkeypatch):
    def raise_network_error(self, src):
        raise OSError("no network")

    shutil.rmtree(next(study.out.glob(".cache/extract_label_time_courses-*")))
    with monkeypatch.context() as patch:
        patch.setattr("sourceimg.Anatomy.regions", raise_network_error)
        summary = study.run()
    assert not summary.failures
    assert "no label time courses: no network" in summary.text
    assert study.run().computed == ("group: labels",)
    assert (study.out / "group/task-touch_labels.tsv").exists()


def test_plan_group_accepts_different_sampling_rates(study):
    path = study.directory / "b-epo.fif"
    mne.read_epochs(path).resample(250).save(path, overwrite=True)
    assert not study.run().failures
    average = mne.read_source_estimate(study.out / "group" / f"{STEM}+sloreta_stc.h5")
    np.testing.assert_allclose(average.times, [0.08, 0.09, 0.1, 0.11, 0.12])
    assert average.get_peak()[1] == pytest.approx(0.1, abs=0.011)


def test_render_group_report_links_subjects_and_escapes_names(study):
    study.edit("report = false", 'title = "<i>title"')
    study.edit("force =", '"<script>force" =')
    assert not study.run().failures
    link = "sub-a/eeg/sub-a_task-touch_report.html"
    group, subject_data = (
        (study.out / name).read_text(encoding="utf-8") for name in ("report.html", link)
    )
    assert f'href="{link}"' in group
    assert "<td>hard − soft</td><td>hard: 15; soft: 25</td>" in group
    assert "15 trials of “hard” and 25 trials of “soft”" in subject_data
    for page in (group, subject_data):
        assert "&lt;script&gt;force" in page
        assert "<script>force" not in page
        assert "<i>title" not in page


def test_morph_response_does_not_scale_with_the_trial_count(study):
    (evoked,) = mne.read_evokeds(study.out / "sub-a/eeg/sub-a_task-touch_desc-hard_ave.fif")
    for subject in "ab":
        averages = [evoked.copy(), evoked.copy()]
        for average, name, nave in zip(averages, ("hard", "soft"), (15, 240), strict=True):
            average.comment, average.nave = name, nave
        averages[1].data[:, evoked.times < 0] *= -0.25
        mne.write_evokeds(study.directory / f"{subject}-ave.fif", averages)
    study.edit("-epo.fif", "-ave.fif")
    study.edit("[head]", "[epochs]\nbaseline = false\n[head]")
    assert not study.run().failures
    table = pd.read_csv(study.out / "group/task-touch_labels.tsv", sep="\t")
    hard, soft = (table.query(f"condition == '{name}'").value for name in ("hard", "soft"))
    np.testing.assert_allclose(hard, soft, rtol=1e-3)


def test_plan_group_tests_the_terms_of_participants_tsv(study):
    study.edit('["a", "b"]', str(list("abcd")))
    study.edit("[head]", '[group]\nbetween = "site"\n[head]')
    path = study.directory / "participants.tsv"
    path.write_text("participant_id\tsite\nsub-d\t2\nsub-a\t1\nsub-b\t1\nsub-c\tn/a\n")
    with pytest.raises(ValueError, match="participants.tsv: between has no .* subject sub-c"):
        study.run()
    path.write_text(path.read_text().replace("n/a", "2"))
    assert "force, 2 - 1, 4 subjects" in study.run().text
    names = {path.name.partition("desc-")[2] for path in study.out.glob("group/*_clusters.tsv")}
    assert names == {f"{name}_clusters.tsv" for name in ("force", "force+21", "hard+21", "soft+21")}


def test_run_study_fits_conditions_jointly_in_each_window(study):
    study.edit(
        "tmin = 0.08\ntmax = 0.12", "windows = { early = [0.07, 0.09], peak = [0.09, 0.11] }"
    )
    study.edit('["sloreta"]', '["hbm-cm"]\nmax_steps = 20')
    epochs = mne.read_epochs(study.directory / "a-epo.fif")
    epochs.metadata = pd.DataFrame({"code": epochs.events[:, 2]})
    epochs.save(study.directory / "a-epo.fif", overwrite=True)
    summary = study.run()
    assert not summary.failures
    table = pd.read_csv(study.out / "group/task-touch_amplitudes.tsv", sep="\t").query(
        "source == 1"
    )
    assert len(table.groupby(["subject", "window", "condition"])) == len(table) == 12
    amplitudes = table.pivot_table("amplitude_nAm", "window", "condition")
    np.testing.assert_allclose(amplitudes.force, [23.6, 28.9], rtol=0.35)
    assert amplitudes.soft.abs().max() < 3
    assert set(table.n_trials) == {15, 25, 40}
    assert set(table.population_source) == {1}
    assert "2 subjects cannot settle" in summary.text
    trials = pd.read_csv(study.out / "sub-a/eeg/sub-a_task-touch_desc-peak_trials.tsv", sep="\t")
    counts = trials.query("source == 1").value_counts(["condition", "code"])
    assert counts.to_dict() == {("hard", 1): 15, ("soft", 2): 25}
    stc = mne.read_source_estimate(study.out / "group" / f"{STEM}early+hbmcm_stc.h5")
    np.testing.assert_allclose(stc.times, [0.07, 0.08, 0.09])
