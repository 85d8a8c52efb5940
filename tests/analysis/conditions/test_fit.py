from dataclasses import replace
from types import SimpleNamespace

import mne
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import sourceimg
from sourceimg.analysis.conditions.trial_sets import split_trial_sets
from sourceimg.cli import main

POSITIONS = np.array([[-0.041, 0.007, 0.072], [0.043, -0.012, 0.063]])
MOMENTS = 30e-9 * np.array([[0, 0.8, 0.6], [0.6, 0, 0.8]])
WINDOW = {"tmin": 0.05, "tmax": 0.16, "rng": 0}


@pytest.fixture(scope="module")
def data(head):
    """In b the left source is 10 ms later, and the right one is absent."""
    rng, times = np.random.default_rng(0), np.arange(-40, 41) / 200
    rows = mne.pick_types(head.info, eeg=True)
    info, fields = mne.pick_info(head.info, rows), head.fields(POSITIONS, MOMENTS)[rows]
    conditions = {}
    for name, count, delay, right in (("a", 20, 0, 1), ("b/x", 80, 0.01, 0)):
        gains = rng.uniform(0.5, 1.5, count)
        gains /= gains.mean()
        trials = gains[:, None, None] * np.outer(fields[:, 0], head.bump(times, 0.09 + delay))
        trials += right * np.outer(fields[:, 1], head.bump(times, 0.12))
        trials += 1e-6 * rng.standard_normal(trials.shape)
        metadata = pd.DataFrame({"gain": gains, "source": "lab"})
        conditions[name] = mne.EpochsArray(trials, info, tmin=times[0], metadata=metadata)
    forward = head.forward("volume")
    result = sourceimg.fit_conditions(conditions, forward, **WINDOW)
    return SimpleNamespace(conditions=conditions, forward=forward, result=result)


def compare_sources(result):
    return sorted(result.compare_conditions("a", "b/x"), key=lambda item: item.source.pos[0])


def test_fit_conditions_separates_absence_from_a_delay(data, head):
    left, right = compare_sources(data.result)
    np.testing.assert_allclose([left.source.pos, right.source.pos], POSITIONS, atol=0.005)
    assert left.amplitude.interval()[0] < 0 < left.amplitude.interval()[1]
    assert left.latency.median == pytest.approx(-0.01, abs=0.002)
    assert min(left.probability_earlier, right.probability_greater) > 0.99
    expected = 30e-9 * head.bump(data.result.times, 0.12)
    assert right.amplitude.median == pytest.approx(expected.mean(), rel=0.15)
    lower, upper = right.band()
    assert np.mean((lower < expected) & (expected < upper)) > 0.8
    assert np.mean(upper - lower) < 10e-9


def test_trial_table_has_the_metadata_and_the_trials_amplitudes(data):
    number = 1 + int(np.argmin([source.pos[0] for source in data.result.sources]))
    table = pd.DataFrame(data.result.trial_table()).query(f"source == {number}")
    assert len(table) == 100
    assert set(table.metadata_source) == {"lab"}
    assert table.gain.corr(table.amplitude_nAm) > 0.9
    means = pd.DataFrame(data.result.amplitude_table({})).query(f"source == {number}")
    expected = table.groupby("condition").amplitude_nAm.mean()
    np.testing.assert_allclose(means.amplitude_nAm, expected, rtol=0.03)


def test_fit_conditions_models_the_noise_of_averages(data, head):
    averages = {name: epochs.average() for name, epochs in data.conditions.items()}
    result = sourceimg.fit_conditions(averages, data.forward, head.cov, **WINDOW)
    right = compare_sources(result)[1]
    expected = 1e-6 * np.linalg.norm(right.source.filters.mean(axis=0)) * np.sqrt(1 / 20 + 1 / 80)
    assert 0.9 < right.waveform_draws[:, 0].std() / expected < 1.5
    assert right.probability_greater > 0.99
    assert result.trial_table() == []


def test_plot_draws_in_the_given_axes_and_unit(data):
    axes = Figure().subplots(2, 2)
    assert data.result.plot(unit="µAm", axes=axes) is axes[0, 0].figure
    expected = 1e6 * data.result.compare_conditions("a", "b/x")[1].waveform
    np.testing.assert_allclose(axes[1, 1].lines[0].get_ydata(), expected)
    with pytest.raises(ValueError, match="2 rows of 2, got 2 axes"):
        data.result.plot(axes=axes[0])


def test_split_trial_sets_counts_shared_trials_once(data):
    epochs = data.conditions["a"]
    sets = split_trial_sets({"all": epochs, "early": epochs[:5]}, epochs.ch_names)
    assert [(item.conditions, item.count) for item in sets] == [
        (("all", "early"), 5),
        (("all",), 15),
    ]


def test_read_conditions_restores_the_result(data, tmp_path):
    data.result.save(tmp_path / "result.h5")
    actual = sourceimg.read_conditions(tmp_path / "result.h5")
    assert actual.amplitude_table() == data.result.amplitude_table()
    assert actual.trial_table() == data.result.trial_table()
    with pytest.raises(ValueError, match="not a sourceimg posterior"):
        sourceimg.read_posterior(tmp_path / "result.h5")


def test_read_conditions_builds_only_warning_classes(data, tmp_path):
    warning = type("__builtins__", (Warning,), {})("text")
    replace(data.result, warnings=(warning,)).save(tmp_path / "result.h5")
    (actual,) = sourceimg.read_conditions(tmp_path / "result.h5").warnings
    assert (type(actual), str(actual)) == (RuntimeWarning, "text")


def test_fit_group_converts_fits_to_mni_and_rejects_duplicates(data):
    rng = np.random.default_rng(0)

    def redraw_noise():
        sources = []
        for source in data.result.sources:
            model = replace(source.waveform._model, seed=int(rng.integers(99999)))
            sources.append(source._with_waveform(replace(source.waveform, _model=model)))
        return replace(data.result, sources=tuple(sources))

    group = sourceimg.fit_group((redraw_noise() for _ in range(4)), rng=0)
    actual = sorted(group.sources, key=lambda source: source.pos[0])
    expected = mne.transforms.apply_trans(np.linalg.inv(data.result.space.mri_to_head), POSITIONS)
    np.testing.assert_allclose([source.pos for source in actual], expected, atol=0.005)
    assert actual[0].get_effect("a - b/x", "latency").median == pytest.approx(-0.01, abs=0.002)
    with pytest.raises(ValueError, match="subjects 0 and 1 are the same fit"):
        sourceimg.fit_group([data.result] * 3)


def test_localize_compares_repeated_conditions(data, tmp_path, capsys):
    (a, b), paths = data.conditions.values(), [tmp_path / "x-epo.fif", tmp_path / "x-fwd.fif"]
    events = np.c_[100 * np.arange(40), np.zeros(40, int), np.repeat([1, 2], 20)]
    trials = np.vstack([a.get_data(), b.get_data()[:20]])
    mne.EpochsArray(trials, a.info, events, a.tmin, {"<i>a": 1, "b": 2}).save(paths[0])
    mne.write_forward_solution(paths[1], data.forward)
    options = "--condition <i>a --condition b --tmin 0.11 --tmax 0.13 --max-steps 50 --out"
    main(["localize", *map(str, paths), *options.split(), str(tmp_path / "out")])
    assert "P(stronger)" in capsys.readouterr().out
    table = pd.read_csv(tmp_path / "out/amplitudes.tsv", sep="\t")
    assert table.query("kind == 'contrast' and x_mm > 0").probability_greater.iloc[0] > 0.99
    page = (tmp_path / "out/report.html").read_text(encoding="utf-8")
    assert "20 trials of “b”) has an amplitude of" in page
    assert "<i>a" not in page


def test_fit_conditions_rejects_inconsistent_input(data):
    a, b = data.conditions.values()
    for conditions, message in (
        ({"a": a}, "two or more"),
        ({"a": a, "b": b.copy().crop(0)}, "times of the conditions 'a' and 'b' differ"),
        ({"a": a, "b": b.standard_error()}, "pass an average"),
    ):
        with pytest.raises(ValueError, match=message):
            sourceimg.fit_conditions(conditions, data.forward)
    with pytest.raises(ValueError, match="no condition 'c'"):
        data.result.compare_conditions("a", "c")
