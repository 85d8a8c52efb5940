import mne
import numpy as np
import pytest

from sourceimg.sensors import choose_averages, make_contrast, open_recording, pool_averages
from sourceimg.sensors.averages import is_difference


@pytest.fixture(scope="module")
def noise():
    data = np.random.default_rng(0).standard_normal((12, 4, 10000))
    return mne.EpochsArray(data, mne.create_info(4, 100.0, "eeg"))


@pytest.mark.parametrize(
    "trials",
    [{"a": range(5), "b": range(5, 12)}, {"a": range(5), "b": range(12)}, {"a": [0], "b": [1]}],
)
def test_make_contrast_nave_matches_noise_with_common_trials(trials, noise):
    averages = {name: noise[list(indices)].average() for name, indices in trials.items()}
    contrast = make_contrast(averages, {"a": 1, "b": -1}, trials)
    assert contrast.data.var() * contrast.nave == pytest.approx(1, rel=0.03)


def test_pool_averages_equals_the_average_of_all_trials(noise):
    pooled = pool_averages([noise[:3].average(), noise[3:].average()])
    np.testing.assert_allclose(pooled.data, noise.average().data, atol=1e-12)
    assert pooled.nave == 12


def test_choose_averages_pattern_skips_contrasts(real_data):
    averages = open_recording(real_data("formats/erp_core_p3/sub-016_ses-P3_task-P3_ave.fif"))
    for selector, index in {"*/target*": 0, "*Non-Target*": 1, "*) - (*": 2, 2: 2}.items():
        assert choose_averages(averages, [selector]) == [index]
    with pytest.raises(ValueError, match=r"no average 3.*0 \('0.20 × stimulus"):
        choose_averages(averages, [3])


@pytest.mark.parametrize(
    ("comments", "expected"),
    [
        (["Face - upright", "Face - inverted"], [False, False]),
        (["left", "right", "left - right"], [False, False, True]),
        (["0.5 × left - 0.5 × right", "-left"], [True, True]),
    ],
)
def test_is_difference_ignores_a_dash_in_a_condition_name(noise, comments, expected):
    averages = [noise.average() for _ in comments]
    for average, comment in zip(averages, comments, strict=True):
        average.comment = comment
    assert [is_difference(average, averages) for average in averages] == expected


def test_open_recording_reads_ctf_time_zero_nave_and_plus_minus(real_data):
    path = real_data("ctf_somatosensory/somMDYO-18av.ds")
    average, plus_minus = open_recording(path)
    assert (average.nave, average.times[0], plus_minus.comment) == (
        302,
        -0.0496,
        "plus-minus average",
    )
    whole = mne.io.read_raw(path).get_data()
    np.testing.assert_array_equal(np.hstack([average.data, plus_minus.data]), whole)
