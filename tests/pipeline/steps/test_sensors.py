import shutil
import tracemalloc

import mne
import numpy as np
import pytest

from sourceimg._utils.files.toml import validate_table
from sourceimg.pipeline.config.sensors import SensorConfig
from sourceimg.pipeline.steps.report_sections import make_sensor_sections
from sourceimg.pipeline.steps.sensor_data import SensorData
from sourceimg.pipeline.steps.sensors import (
    clean_empty_room,
    load_continuous_runs,
    preprocess_recordings,
    run_sensor_step,
)
from sourceimg.sensors.fif_names import unescape_channel_names

SAMPLE = "mne_sample/MEG/sample/test_raw.fif"
BADS = ["MEG 2443", "EEG 053"]
SIDES = {"left": "left", "right": "right"}


def make_config(file, recording=None, **tables):
    content = {"recording": {"file": file} | (recording or {})} | tables
    return validate_table(SensorConfig, content, "study.toml")


def preprocess_files(*args, **tables):
    return preprocess_recordings(make_config(*args, **tables))


def simulate_raw(seconds=24, seed=0, every=2):
    """EEG with the events left and right in turn."""
    names = mne.channels.make_standard_montage("biosemi16").ch_names
    data = 1e-5 * np.random.default_rng(seed).standard_normal((16, 200 * seconds))
    raw = mne.io.RawArray(data, mne.create_info(names, 200.0, "eeg")).set_montage("fsaverage_1005")
    onsets = np.arange(1, seconds - 1, every)
    return raw.set_annotations(mne.Annotations(onsets, 0, np.resize(list(SIDES), len(onsets))))


def preprocess_with_mne(raw):
    raw = raw.copy().filter(None, 40).set_eeg_reference()
    return mne.Epochs(raw, *mne.events_from_annotations(raw), preload=True)


def save_fif(raw, path):
    raw.save(path, fmt="double", verbose="error")
    return path


def assert_same(actual, reference, tolerance=1e-5):
    assert actual.nave == pytest.approx(reference.nave)
    np.testing.assert_allclose(actual.times, reference.times, atol=1e-6)
    for kind in reference.get_channel_types(unique=True, only_data_chs=True):
        expected = reference.get_data(kind)
        np.testing.assert_allclose(
            actual.get_data(kind), expected, atol=tolerance * np.abs(expected).max()
        )


def test_preprocess_recordings_matches_mne_before_and_after_saving(real_data, tmp_path):
    tables = {
        "conditions": {"left": 1, "right": 2},
        "contrasts": {"side": ["left", "right"]},
        "epochs": {"reject": {"eog": 150e-6}},
    }
    with pytest.warns(RuntimeWarning, match=r"MEG 2443 \(noisy\), EEG 053 \(flat\)"):
        data = preprocess_files(real_data(SAMPLE), **tables)
    data.save(tmp_path)
    raw = mne.io.read_raw(real_data(SAMPLE), preload=True)
    raw.info["bads"] = BADS
    raw.filter(None, 40, picks=["meg", "eeg", "eog"]).set_eeg_reference(projection=True)
    epochs = mne.Epochs(raw, mne.find_events(raw), {"left": 1, "right": 2}, reject={"eog": 150e-6})
    epochs.load_data().decimate(3).apply_baseline((None, 0))
    left, right = (epochs[name].average() for name in SIDES)
    for item in (data, SensorData.read(tmp_path)):
        assert (item.info["bads"], item.info["lowpass"], len(item.epochs)) == (BADS, 40, 13)
        assert_same(item.get_response("right").average(), right)
        assert_same(item.get_response("side"), mne.combine_evoked([left, right], [1, -1]))
    recording, responses = make_sensor_sections(item.notes)
    assert "600.61 Hz" in recording.methods
    assert "factor of 3, to 200.2 Hz" in responses.methods
    assert ("EEG 053", "flat") in recording.rows
    assert ("right", "6", "2 amplitude") in responses.rows


@pytest.mark.parametrize("suffix", ["vhdr", "edf", "bdf", "set"])
def test_preprocess_recordings_gives_equal_averages_for_every_format(suffix, tmp_path):
    raw, path = simulate_raw(), tmp_path / f"run.{suffix}"
    raw.export(path, verbose="error")
    prefix = "Comment/" * (suffix == "vhdr")
    config = make_config(path, {"montage": "fsaverage_1005"}, conditions={"left": f"{prefix}left"})
    assert_same(
        preprocess_recordings(config).get_evoked("left"),
        preprocess_with_mne(raw)["left"].average(),
        1e-3,
    )
    assert set(config.list_inputs()) == set(tmp_path.iterdir())


@pytest.mark.parametrize("kind", ["raw", "epo", "ave", "set"])
def test_preprocess_recordings_pools_runs_of_any_kind_and_channel_order(kind, tmp_path):
    raws = [simulate_raw(24), simulate_raw(12, seed=1)]
    epochs = [preprocess_with_mne(raw) for raw in raws]
    expected = mne.concatenate_epochs(epochs, verbose="error")["right"].average()
    files = [tmp_path / f"run{n}.{'set' if kind == 'set' else 'fif'}" for n in (1, 2)]
    for item in (raws[1], epochs[1]):
        item.reorder_channels(item.ch_names[::-1]).rename_channels(str.upper)
    for raw, trials, file in zip(raws, epochs, files, strict=True):
        if kind == "ave":
            mne.write_evokeds(file, trials.average(by_event_type=True), verbose="error")
        elif kind == "set":
            trials.set_annotations(None).export(file, verbose="error")
        else:
            save_fif(raw if kind == "raw" else trials, file)
    data = preprocess_files(files, conditions={"r": "right"})
    assert_same(data.get_evoked("r"), expected)
    assert (data.epochs is None) == (kind == "ave")


def test_preprocess_recordings_reads_an_average_stored_as_raw(tmp_path):
    average = preprocess_with_mne(simulate_raw()).average()
    path = save_fif(mne.io.RawArray(average.data, average.info), tmp_path / "average.fif")
    assert_same(
        preprocess_files(path, {"time_zero": 0.2, "n_trials": 11}).get_evoked("average"), average
    )
    with pytest.raises(ValueError, match="both recording.time_zero and recording.n_trials"):
        preprocess_files(path, {"time_zero": 0.2})
    with pytest.raises(ValueError, match="in seconds"):
        preprocess_files(path, {"time_zero": 200, "n_trials": 11})


def test_preprocess_recordings_treats_a_stored_difference_as_a_contrast(real_data):
    data = preprocess_files(
        real_data("formats/erp_core_p3/sub-017_ses-P3_task-P3_ave.fif"),
        conditions={"rare": "*/target*", "frequent": 1, "stored": 2},
        contrasts={"p3": {"rare": 1, "frequent": -1}},
    )
    assert data.conditions == ["rare", "frequent"]
    assert_same(data.get_evoked("p3"), data.get_evoked("stored"))


@pytest.mark.parametrize("events", ["left", 7])
def test_preprocess_recordings_reads_bids_sidecars(events, tmp_path):
    from mne_bids import BIDSPath, write_raw_bids

    raw = simulate_raw()
    raw.info["bads"] = ["Cz"]
    name = BIDSPath("01", task="tones", datatype="eeg", root=tmp_path)
    options = {"format": "BrainVision", "allow_preload": True, "verbose": "error"}
    path = write_raw_bids(raw, name, event_id={"left": 7, "right": 8}, **options).fpath
    data = preprocess_files(path, {"bids": True}, conditions={"left": events})
    assert_same(data.get_evoked("left"), preprocess_with_mne(raw)["left"].average())
    assert data.info["bads"] == ["Cz"]
    np.testing.assert_allclose(
        data.info["chs"][0]["loc"][:3], raw.info["chs"][0]["loc"][:3], atol=1e-6
    )


def test_preprocess_recordings_reads_events_from_a_table_with_a_delay(tmp_path):
    raw = simulate_raw()
    rows = [f"{item['onset'] - 0.05:.2f};{item['description']}" for item in raw.annotations]
    (tmp_path / "events.csv").write_text("\n".join(["onset;condition", *rows]).replace(".", ","))
    path = save_fif(raw.copy().set_annotations(None), tmp_path / "run.fif")
    data = preprocess_files(
        path, conditions=SIDES, epochs={"table": tmp_path / "events.csv", "delay": 0.05}
    )
    assert_same(data.get_evoked("left"), preprocess_with_mne(raw)["left"].average())


@pytest.mark.parametrize("reference", ["average", "Cz"])
def test_load_continuous_runs_matches_the_epochs(reference, tmp_path):
    raw = simulate_raw()
    raw.add_proj(mne.compute_proj_raw(raw, n_eeg=1)).info["bads"] = ["O1"]
    config = make_config(
        save_fif(raw, tmp_path / "run.fif"), conditions=SIDES, cleaning={"reference": reference}
    )
    data = preprocess_recordings(config)
    [(cleaned, samples)] = load_continuous_runs(config, data, ["left"])
    epochs = mne.Epochs(cleaned, np.c_[samples, 0 * samples, 0 * samples + 1], proj=False)
    assert_same(epochs.average(), data.get_evoked("left"))


def test_preprocess_recordings_realigns_meg_runs_and_cleans_the_empty_room(real_data, tmp_path):
    raw = mne.io.read_raw(real_data(SAMPLE)).crop(0, 8).pick(["mag", "stim"]).load_data()
    start, files = raw.info["dev_head_t"]["trans"].copy(), []
    for shift in (0.0, 0.004, 0.009):
        raw.info["dev_head_t"]["trans"] = mne.transforms.translation(shift) @ start
        files.append(save_fif(raw, tmp_path / f"at{shift}.fif"))
    room = save_fif(raw.copy().del_proj(), tmp_path / "room.fif")
    config = make_config(
        files,
        {"empty_room": room, "bads": "meg0111"},
        conditions={"tone": [1, 2]},
        epochs={"decim": 1},
    )
    data = preprocess_recordings(config)
    assert data.info["dev_head_t"]["trans"][0, 3] == pytest.approx(start[0, 3] + 0.004)
    assert data.notes.head_movement == pytest.approx(0.005, abs=1e-6)
    first, central, _ = np.split(data.epochs.get_data("mag"), 3)
    assert 0.02 < np.linalg.norm(first - central) / np.linalg.norm(central) < 0.3
    runs = load_continuous_runs(config, data, [1, 2])
    epochs = mne.Epochs(
        runs[0][0], np.c_[runs[0][1], 0 * runs[0][1], 0 * runs[0][1] + 1], proj=False
    )
    np.testing.assert_allclose(epochs.get_data("mag")[: len(first)], first, atol=1e-18)
    np.testing.assert_allclose(
        clean_empty_room(config, data).get_data(), runs[1][0].get_data(), atol=1e-18
    )


def test_preprocess_recordings_applies_saved_projectors_and_ica(tmp_path):
    raw = simulate_raw()
    mne.write_proj(tmp_path / "saved-proj.fif", mne.compute_proj_raw(raw, n_eeg=1))
    ica = mne.preprocessing.ICA(5, method="infomax", max_iter=5, rng=0)
    ica.fit(simulate_raw(seed=1), verbose="error").save(tmp_path / "saved-ica.fif")
    cleaning = {"projectors": tmp_path / "saved-proj.fif", "ica": tmp_path / "saved-ica.fif"}
    path = save_fif(raw, tmp_path / "run.fif")
    data = preprocess_files(path, conditions=SIDES, cleaning=cleaning | {"ica_exclude": [0, 3]})
    assert np.linalg.matrix_rank(data.get_evoked("left").data, rtol=1e-6) == 16 - 4
    with pytest.raises(ValueError, match="set ica.exclude in the ICA file"):
        preprocess_files(path, conditions=SIDES, cleaning=cleaning)
    data = preprocess_files(path, conditions=SIDES, cleaning=cleaning | {"ica_exclude": []})
    assert np.linalg.matrix_rank(data.get_evoked("left").data, rtol=1e-6) == 16 - 2


def test_preprocess_recordings_streams_a_long_recording(tmp_path):
    raw = simulate_raw(2000, every=20)
    config = make_config(save_fif(raw, tmp_path / "run.fif"), conditions=SIDES)
    preprocess_recordings(config)  # imports would count too
    tracemalloc.start()
    preprocess_recordings(config)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.25 * raw.get_data().nbytes


def test_preprocess_recordings_reports_missing_positions_and_a_truncated_file(tmp_path):
    raw = simulate_raw()
    with pytest.raises(ValueError, match="have no positions; give a montage"):
        preprocess_files(
            save_fif(raw.copy().set_montage(None), tmp_path / "bare.fif"), conditions=SIDES
        )
    path = save_fif(raw.copy().rename_channels({"T7": "EXG1"}), tmp_path / "mastoid.fif")
    with pytest.raises(ValueError, match="EXG1 have no position.*cleaning.reference"):
        preprocess_files(
            path, {"montage": "biosemi16"}, conditions=SIDES, cleaning={"reference": "EXG1"}
        )
    path = save_fif(raw, tmp_path / "cut.fif")
    path.write_bytes(path.read_bytes()[:300_000])
    with pytest.raises(ValueError, match="cut.fif.*complete"), pytest.warns(RuntimeWarning):
        preprocess_files(path, conditions=SIDES)


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ({"conditions": SIDES, "contrasts": {"d": ["left", "rigth"]}}, "did you mean 'right'"),
        ({"conditions": SIDES, "contrasts": {"left": ["left", "right"]}}, "both a condition"),
        ({"conditions": {"a": 1.5}}, "integers or quoted names"),
        ({"epochs": {"tmin": -200}}, "in seconds"),
        ({"filter": {"highpass": 50}}, "must be less than"),
        ({"epochs": {"reject": {"eeg": 150}}}, "would reject nothing"),
        ({"epochs": {"baseline": [0, -0.1]}}, "earlier"),
        ({"recording": {"montage": "biosemi_64"}}, "did you mean 'biosemi64'"),
        ({"recording": {"types": {"A": "eogg"}}}, "did you mean 'eog'"),
        ({"recording": {"file": ["a.fif", "a.fif"]}}, "listed twice"),
    ],
)
def test_sensor_config_rejects_invalid_settings(tables, message):
    with pytest.raises(ValueError, match=message):
        make_config("absent.fif", **tables)


def test_preprocess_recordings_epochs_and_compensates_ctf_trials(real_data, tmp_path):
    directory = shutil.copytree(
        real_data("ctf_somatosensory/somMDYO-18av.ds"),
        tmp_path / "somMDYO-18av.ds",
        copy_function=shutil.copyfile,
    )
    with next(directory.glob("*.res4")).open("r+b") as header:  # no longer an average of 302
        header.seek(776)
        header.write(bytes(2))
    tables = {"filter": {"lowpass": 0}, "cleaning": {"compensation": 1, "find_bads": False}}
    data = preprocess_files(
        directory, conditions={"touch": "trial"}, epochs={"tmin": -0.0496, "tmax": 0.2}, **tables
    )
    raw = mne.io.read_raw(directory, preload=True).apply_gradient_compensation(1)
    expected = mne.Epochs(raw, np.array([[62, 0, 1], [375, 0, 1]]), tmin=-0.0496, tmax=0.2)
    assert data.info.compensation_grade == 1
    assert_same(data.get_evoked("touch"), expected.average())


def test_preprocess_recordings_reads_one_average_per_file(tmp_path):
    averages = preprocess_with_mne(simulate_raw()).average(by_event_type=True)
    averages.append(mne.combine_evoked(averages, [1, -1]))
    files = [tmp_path / f"{number}-ave.fif" for number in range(3)]
    for average, file in zip(averages, files, strict=True):
        average.save(file, verbose="error")
    data = preprocess_files(files, conditions={"l": "left*", "r": "Right", "by file": "1-*"})
    assert_same(data.get_evoked("by file"), averages[1])
    assert_same(data.get_evoked("l"), averages[0])
    assert_same(data.get_evoked("r"), averages[1])
    with pytest.raises(ValueError, match="no average 'up'.*'left'.*'right'"):
        preprocess_files(files, conditions={"u": "up"})


@pytest.mark.parametrize("averaged", [False, True])
def test_preprocess_recordings_retains_a_stored_baseline_by_default(averaged, tmp_path):
    default = preprocess_with_mne(simulate_raw())["left"]
    early = default.copy().apply_baseline((-0.2, -0.1))
    path = tmp_path / ("early-ave.fif" if averaged else "early-epo.fif")
    (early.average() if averaged else early).save(path)
    assert_same(preprocess_files(path).get_evoked("left"), early.average())
    assert_same(
        preprocess_files(path, epochs={"baseline": True}).get_evoked("left"), default.average()
    )


def test_preprocess_recordings_preserves_numeric_eeglab_event_names(tmp_path):
    epochs = preprocess_with_mne(simulate_raw()).set_annotations(None)
    epochs.events[:, 2], epochs.event_id = np.resize([1, 2, 3], 11), {"2": 1, "1": 2, "rt": 3}
    epochs.export(tmp_path / "trials.set", verbose="error")
    data = preprocess_files(tmp_path / "trials.set", conditions={"one": 1})
    assert_same(data.get_evoked("one"), epochs["1"].average())


def test_list_inputs_includes_the_eeglab_data_file(tmp_path):
    files = [tmp_path / f"s01.clean.{suffix}" for suffix in ("set", "fdt")]
    preprocess_with_mne(simulate_raw()).set_annotations(None).export(files[0], verbose="error")
    files[1].touch()
    assert make_config(files[0]).list_inputs() == files


def test_load_continuous_runs_uses_one_head_position(real_data, tmp_path):
    raw = mne.io.read_raw(real_data(SAMPLE)).crop(0, 4).pick(["mag", "stim"])
    start, files = raw.info["dev_head_t"]["trans"].copy(), []
    for shift in (-0.0008, 0.0, 0.0008):
        raw.info["dev_head_t"]["trans"] = mne.transforms.translation(shift) @ start
        files.append(save_fif(raw, tmp_path / f"at{shift}.fif"))
    config = make_config(files)
    for cleaned, _ in load_continuous_runs(config, preprocess_recordings(config), [2]):
        np.testing.assert_allclose(cleaned.info["dev_head_t"]["trans"], start, atol=1e-6)


def test_preprocess_recordings_rejects_a_montage_in_the_wrong_order(real_data, tmp_path):
    lines = real_data("formats/eeglab/test_chans.locs").read_text().splitlines()
    (tmp_path / "cap.locs").write_text("\n".join(np.random.default_rng(0).permutation(lines)))
    cap = {"montage": str(tmp_path / "cap.locs"), "match": "order"}
    with pytest.raises(ValueError, match="its order is not that of the channels"):
        preprocess_files(
            real_data("formats/eeglab/test_raw.set"), cap, conditions={"square": "square"}
        )


def test_preprocess_recordings_names_intracranial_channels(tmp_path):
    raw = simulate_raw().set_channel_types({"Cz": "seeg", "Pz": "ecog"})
    with pytest.warns(RuntimeWarning, match=r"Intracranial channels \(Cz, Pz\) are not supported"):
        data = preprocess_files(save_fif(raw, tmp_path / "mixed.fif"), conditions=SIDES)
    assert ("Cz", "intracranial, not supported") in make_sensor_sections(data.notes)[0].rows
    with pytest.raises(ValueError, match="Intracranial.*no MEG or scalp EEG"):
        preprocess_files(save_fif(raw.pick("Cz"), tmp_path / "depth.fif"), conditions=SIDES)


def test_run_sensor_step_stores_non_ascii_names(tmp_path):
    raw = simulate_raw().rename_channels({"Cz": "頭頂"})
    raw.annotations.rename({"left": "左 🔊"})
    raw.export(path := tmp_path / "被験者.vhdr", verbose="error")
    rows = [f"{ch['ch_name']},{','.join(map(str, ch['loc'][:3]))}" for ch in raw.info["chs"]]
    (tmp_path / "cap.csv").write_text("\n".join(["name,x,y,z", *rows]), encoding="utf-8")
    config = make_config(path, {"montage": tmp_path / "cap.csv"}, conditions={"слева": "左 🔊"})
    run_sensor_step(tmp_path, 1, config)
    data = SensorData.read(tmp_path)
    assert unescape_channel_names(data.info).ch_names == raw.ch_names
    assert data.info["projs"][0]["data"]["col_names"] == data.info.ch_names
    assert load_continuous_runs(config, data, ["左 🔊"])[0][0].ch_names == data.info.ch_names
    assert mne.read_evokeds(tmp_path / "response0-ave.fif")[0].comment == "слева"
