"""Estimates are invariant to channel order, EEG reference, units and rigid head transforms."""

from dataclasses import dataclass, replace

import mne
import numpy as np
import pytest
from mne.transforms import Transform, apply_trans
from scipy.spatial.distance import cdist
from scipy.spatial.transform import Rotation

import sourceimg

WINDOW = {"tmin": 0.08, "tmax": 0.12}
pytestmark = pytest.mark.filterwarnings("ignore:.*the currents will not be in A·m")
METHODS = ["mne", "wmne", "sloreta", "dspm", "eloreta", "dipole-scan", "block-l1"]


@dataclass(frozen=True)
class Case:
    """Inputs, with the expected transform of positions and scale factor of currents."""

    epochs: mne.BaseEpochs
    forward: mne.Forward
    cov: mne.Covariance
    move: np.ndarray
    factor: float = 1.0

    def get_inputs(self, input_type):
        if input_type == "trials":
            return self.epochs, self.forward, None
        return self.epochs.average(), self.forward, self.cov

    def transform_channels(self, data_matrix, cov_matrix, gain_matrix):
        """Multiply the channels of each input by a matrix."""
        forward, cov = self.forward.copy(), self.cov.copy()
        forward["sol"]["data"] = gain_matrix @ forward["sol"]["data"]
        cov["data"] = cov_matrix @ cov.data @ cov_matrix.T
        epochs = mne.EpochsArray(data_matrix @ self.epochs.get_data(), self.epochs.info, tmin=-0.2)
        return replace(self, epochs=epochs, forward=forward, cov=cov)


def make_moved_forward(move, head):
    """MNE's forward solution, computed anew with sensors, sphere and locations all moved."""
    info, points = head.info.copy(), head.forward("volume")["source_rr"]
    for pick in mne.pick_types(info, eeg=True):
        info["chs"][pick]["loc"][:3] = apply_trans(move, info["chs"][pick]["loc"][:3])
    info["dev_head_t"] = Transform("meg", "head", move @ info["dev_head_t"]["trans"])
    # Jittered, so that rounding does not decide which of a grid's equal neighbours are nearest.
    jitter, normals = np.random.default_rng(0).uniform(-0.002, 0.002, (2, *points.shape))
    points = (points + jitter)[np.linalg.norm(points - [0, 0, 0.04], axis=1) < 0.075]
    normals = normals[: len(points)] @ move[:3, :3].T
    normals /= np.linalg.norm(normals, axis=1, keepdims=True)
    src = mne.setup_volume_source_space(pos={"rr": apply_trans(move, points), "nn": normals})
    sphere = mne.make_sphere_model(apply_trans(move, [0, 0, 0.04]), 0.095)
    return info, mne.make_forward_solution(info, None, src, sphere)


def shuffle_channels(case, head, rng):
    data, gain, cov = (rng.permutation(case.epochs.ch_names).tolist() for _ in range(3))
    return replace(
        case,
        epochs=case.epochs.copy().reorder_channels(data),
        forward=case.forward.copy().pick_channels(gain, ordered=True),
        cov=case.cov.copy().pick_channels(cov, ordered=True),
    )


def change_references(case, head, rng):
    eeg = mne.pick_types(head.info, eeg=True)
    matrices = [np.eye(len(head.std)) for _ in range(3)]
    for matrix, count in zip(matrices, rng.permutation([1, 2, len(eeg)]), strict=True):
        matrix[np.ix_(eeg, rng.choice(eeg, count, replace=False))] -= 1 / count
    return case.transform_channels(*matrices)


def change_units(case, head, rng):
    """Scale each sensor type, and the currents, by a different factor."""
    units = dict(zip(("eeg", "mag", "grad"), 10 ** rng.uniform(-3, 15, 3), strict=True))
    matrix = np.diag([units[kind] for kind in head.info.get_channel_types()])
    factor = 10 ** rng.uniform(3, 9)
    return replace(case.transform_channels(matrix, matrix, matrix / factor), factor=factor)


def move_head(case, head, rng):
    move = mne.transforms.translation(*rng.uniform(-0.05, 0.05, 3))
    move[:3, :3] = Rotation.from_quat(rng.standard_normal(4)).as_matrix()
    info, forward = make_moved_forward(move, head)
    epochs = mne.EpochsArray(case.epochs.get_data(), info, tmin=-0.2)
    return replace(case, epochs=epochs, forward=forward, move=move)


@pytest.fixture(scope="module")
def baseline(head, two_dipoles):
    """Two dipoles in noise that is correlated between channels, and unequal in them."""
    rng, count = np.random.default_rng(0), len(head.std)
    mixing = np.diag(rng.uniform(1, 3, count)) + 0.1 * rng.standard_normal((count, count))
    mixing *= head.std[:, None]
    signal = two_dipoles.fields @ [head.bump(two_dipoles.evoked.times, t) for t in (0.095, 0.11)]
    trials = signal + mixing @ rng.standard_normal((12, *signal.shape))
    cov = mne.Covariance(mixing @ mixing.T, head.info.ch_names, [], [], 10_000)
    epochs = mne.EpochsArray(trials, head.info, tmin=-0.2)
    return Case(epochs, make_moved_forward(np.eye(4), head)[1], cov, np.eye(4))


@pytest.fixture(
    scope="module", params=[shuffle_channels, change_references, change_units, move_head]
)
def transformed(request, baseline, head):
    return request.param(baseline, head, np.random.default_rng(1))


def compute_vectors(case, input_type, method):
    """Return the estimate in the frame and unit of the baseline case."""
    stc = sourceimg.localize(
        *case.get_inputs(input_type), method, loose=0.5, pick_ori="vector", **WINDOW
    )
    factor = 1 if method in ("sloreta", "dspm", "dipole-scan") else case.factor
    return case.move[:3, :3].T @ stc.data / factor


def fit_posterior(case, input_type):
    return sourceimg.fit_hbm(*case.get_inputs(input_type), max_steps=2000, rng=0, **WINDOW)


@pytest.fixture(scope="module", params=["average", "trials"])
def expected(request, baseline):
    input_type = request.param
    maps = {method: compute_vectors(baseline, input_type, method) for method in METHODS}
    return input_type, maps, fit_posterior(baseline, input_type)


def test_localize_is_invariant(transformed, expected):
    input_type, maps, _ = expected
    for method, values in maps.items():
        actual = compute_vectors(transformed, input_type, method)
        np.testing.assert_allclose(actual, values, atol=1e-3 * abs(values).max(), err_msg=method)


def test_fit_hbm_is_invariant_within_monte_carlo_error(transformed, expected):
    input_type, _, posterior = expected
    actual, rotation = fit_posterior(transformed, input_type), transformed.move[:3, :3]
    np.testing.assert_allclose(actual.noise_level, posterior.noise_level, rtol=0.1)
    actual_sources, expected_sources = (
        sorted((s for s in item.sources if s.probability > 0.9), key=lambda s: s.moment.argmax())
        for item in (actual, posterior)
    )
    assert len(actual_sources) == len(expected_sources) == 2
    for source, other in zip(actual_sources, expected_sources, strict=True):
        np.testing.assert_allclose(source.pos, apply_trans(transformed.move, other.pos), atol=1e-3)
        np.testing.assert_allclose(
            np.outer(source.orientation, source.moment) / transformed.factor,
            np.outer(rotation @ other.orientation, other.moment),
            atol=0.05 * other.moment.max(),
        )
    # The map has each source at its nearest location, which a shift of under 1 mm can change.
    is_near = cdist([item.pos for item in expected_sources], posterior.space.positions) < 0.025
    mean, actual_mean = (
        np.tensordot(is_near, item.cm("vector").data, 1) for item in (posterior, actual)
    )
    difference = rotation.T @ actual_mean / transformed.factor - mean
    assert np.linalg.norm(difference) < 0.1 * np.linalg.norm(mean)
