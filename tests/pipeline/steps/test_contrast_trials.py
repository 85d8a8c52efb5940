import mne
import numpy as np
import pytest

from sourceimg.pipeline.steps.contrast_trials import make_contrast_trials


@pytest.mark.parametrize(
    ("second", "variance"),
    [(slice(10, 40), 1 / 10 + 1 / 30), (slice(0, 40), 10 * (3 / 40) ** 2 + 30 / 40**2)],
    ids=["apart", "nested"],
)
def test_make_contrast_trials_has_the_contrast_mean_and_standard_error(second, variance):
    data = np.random.default_rng(0).standard_normal((40, 20, 100))
    data[:10] += 50
    epochs = mne.EpochsArray(data, mne.create_info(20, 100.0, "eeg"))
    trials = make_contrast_trials([epochs[:10], epochs[second]], [1, -1]).get_data()
    np.testing.assert_allclose(trials.mean(0), data[:10].mean(0) - data[second].mean(0))
    assert trials.var(0, ddof=1).mean() / len(trials) == pytest.approx(variance, rel=0.06)
