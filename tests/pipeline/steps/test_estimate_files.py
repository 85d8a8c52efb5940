import mne
import numpy as np
import pytest

from sourceimg.pipeline.steps.estimate_files import save_estimate


@pytest.mark.parametrize(
    ("kind", "n_parts"),
    [(mne.SourceEstimate, 2), (mne.VolSourceEstimate, 1), (mne.MixedSourceEstimate, 3)],
)
def test_save_estimate_round_trips_through_mne(tmp_path, kind, n_parts):
    data = np.random.default_rng(0).standard_normal((2 * n_parts, 3))
    stc = kind(data, [np.array([1, 5])] * n_parts, 0.08, 0.004, "someone")
    save_estimate(stc, tmp_path / "a_stc.h5")
    actual = mne.read_source_estimate(tmp_path / "a_stc.h5")
    assert (type(actual), actual.subject) == (kind, "someone")
    np.testing.assert_equal(
        [actual.data, actual.times, actual.vertices], [data, stc.times, stc.vertices]
    )
