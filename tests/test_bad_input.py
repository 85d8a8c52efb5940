"""Invalid input raises an error that names its cause. docs/limits.md lists the limits."""

import os
from types import SimpleNamespace

import mne
import numpy as np
import pytest

import sourceimg
from sourceimg import sensors
from sourceimg.cli import main


@pytest.fixture
def inputs(left_dipole):
    epochs = left_dipole.epochs.copy()
    raw = mne.io.RawArray(np.hstack(epochs.get_data()), epochs.info)
    return SimpleNamespace(
        epochs=epochs,
        empty=epochs.copy().drop(range(len(epochs)), verbose="error"),
        evoked=epochs.average(),
        raw=raw.set_annotations(mne.Annotations([2, 4, 6], 0, "tone")),
        info=epochs.info,
        model=(left_dipole.forward, mne.read_cov(left_dipole.cov)),
    )


def scale_evoked(evoked, factor):
    return mne.EvokedArray(evoked.data * factor, evoked.info, evoked.tmin, nave=evoked.nave)


def zero_channels(evoked, rows):
    return scale_evoked(evoked, ~np.isin(np.arange(len(evoked.data)), rows)[:, None])


def apply_sloreta(data, inputs, **options):
    return sourceimg.localize(data, *inputs.model, "sloreta", **options)


def make_info_with_swapped_fiducials():
    points = mne.channels.make_standard_montage("biosemi32").get_positions()
    points["lpa"], points["rpa"] = points["rpa"], points["lpa"]
    info = mne.create_info(list(points["ch_pos"]), 100.0, "eeg")
    return info.set_montage(mne.channels.make_dig_montage(**points))


def make_helmet_info():
    info = mne.channels.read_meg_canonical_info("neuromag")
    info["dev_head_t"] = mne.transforms.Transform(
        "meg", "head", mne.transforms.translation(0, 0, 0.001)
    )
    return info


INVALID_CALLS = {
    "hold no trial": lambda x: apply_sloreta(x.empty, x),
    "standard error": lambda x: apply_sloreta(x.epochs.standard_error(), x),
    "far beyond the data": lambda x: apply_sloreta(x.evoked, x, tmin=0, tmax=150),
    "zero throughout in Fp1, F7": lambda x: apply_sloreta(zero_channels(x.evoked, [0, 2]), x),
    "upside down": lambda x: sourceimg.template_forward(make_info_with_swapped_fiducials()),
    "landmarks are not mixed up": lambda x: sourceimg.sphere_forward(
        make_info_with_swapped_fiducials()
    ),
    "inside the sphere's brain": lambda x: sourceimg.sphere_forward(make_helmet_info()),
    "the data's .info": lambda x: sourceimg.coregister(x.evoked),
    "a Transform or a path": lambda x: sourceimg.coregister(x.info, trans=np.eye(4)),
    "forward is of type Evoked": lambda x: sourceimg.template_morph(x.evoked),
    "the same point": lambda x: sourceimg.forward_from_array(
        x.model[0]["sol"]["data"], 0 * x.model[0]["source_rr"], x.info
    ),
    "reference is empty": lambda x: sensors.set_reference(x.raw, []),
    "highpass must be 0 .* at least 0.01 Hz": lambda x: sensors.filter_band(x.raw, 1e-7),
    "finite and non-negative": lambda x: sensors.filter_band(x.raw, None, 40),
    "would reject nothing": lambda x: sensors.reject_trials(x.epochs, amplitude={"eeg": 150}),
    "see epochs.drop_log": lambda x: sensors.find_bad_channels(x.empty),
    "tmin must not exceed tmax": lambda x: sensors.make_epochs(x.raw, "tone", tmin=0.5, tmax=-0.2),
    "codes or names": lambda x: sensors.make_epochs(x.raw, x.epochs.events, tmin=-0.1, tmax=0.1),
    "a continuous recording": lambda x: sensors.read_events(x.epochs),
    "n_trials is 0": lambda x: sensors.as_average(x.raw, 0.2, 0),
    "non-zero weight": lambda x: sensors.pool_averages([]),
    "no average 'b'": lambda x: sensors.make_contrast({"a": x.evoked}, {"a": 1, "b": -1}),
    "differ in their samples": lambda x: sensors.pool_averages([x.evoked, x.evoked.copy().crop(0)]),
    "read_positions": lambda x: sensors.set_up_channels(x.raw, montage="biosemi32"),
}


@pytest.mark.parametrize("cause", INVALID_CALLS)
def test_public_functions_reject_invalid_input(inputs, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        INVALID_CALLS[cause](inputs)


def test_localize_keeps_all_zero_reference_electrode(inputs):
    referenced = inputs.evoked.copy().set_eeg_reference(["Cz"])
    assert not referenced.get_data("Cz").any()
    expected = apply_sloreta(inputs.evoked, inputs).data
    np.testing.assert_allclose(apply_sloreta(referenced, inputs).data, expected, rtol=1e-4)


@pytest.mark.parametrize(("factor", "message"), [(300, "times the variance"), (1e-6, "reach only")])
def test_fit_hbm_warns_of_unit_mismatch_with_covariance(inputs, factor, message):
    with pytest.warns(RuntimeWarning, match=message):
        sourceimg.fit_hbm(
            scale_evoked(inputs.evoked, factor), *inputs.model, tmin=0.1, tmax=0.1, rng=0
        )


def test_fit_hbm_rejects_microvolts_with_covariance_in_volts(inputs):
    with pytest.raises(ValueError, match="unlike noise_cov .* not µV"):
        sourceimg.fit_hbm(scale_evoked(inputs.evoked, 1e6), *inputs.model, tmin=0.1, tmax=0.1)


def test_localize_warns_of_mismatched_sensor_positions(inputs):
    with pytest.warns(RuntimeWarning, match="another subject, montage or head position"):
        apply_sloreta(inputs.evoked.set_montage("fsaverage_1005"), inputs)


def test_find_bad_channels_flags_nothing_in_few_samples(inputs):
    assert not sensors.find_bad_channels(inputs.raw.crop(0, 0.02))


@pytest.mark.parametrize(
    ("name", "read"),
    [
        ("x.toml", lambda path, raw: sourceimg.run_study(path, path.parent / "out")),
        ("x.vhdr", lambda path, raw: sensors.open_recording(path)),
        ("x.locs", lambda path, raw: sensors.read_positions(path)),
        ("x.eve", lambda path, raw: sensors.read_events(raw, table=path)),
        ("x.tsv", lambda path, raw: sensors.read_events(raw, table=path)),
    ],
)
def test_readers_reject_oversized_text_files(inputs, tmp_path, name, read):
    (tmp_path / name).touch()
    os.truncate(tmp_path / name, 101 * 10**6)
    with pytest.raises(ValueError, match="over 100 MB"):
        read(tmp_path / name, inputs.raw)


def test_localize_command_names_missing_input(inputs, left_dipole, tmp_path, monkeypatch):
    monkeypatch.delenv("SUBJECTS_DIR", raising=False)
    inputs.raw.save(tmp_path / "x_raw.fif")
    arguments = [str(left_dipole.fwd), "--out", str(tmp_path / "out")]
    with pytest.raises(SystemExit, match="holds no average"):
        main(["localize", str(tmp_path / "x_raw.fif"), *arguments])
    with pytest.raises(SystemExit, match="subject 'nobody'"):
        main(["localize", str(left_dipole.ave), *arguments, "--subject", "nobody"])
