from functools import cache

import mne
import numpy as np
import pytest
from scipy.special import logsumexp
from scipy.stats import multivariate_normal

import sourceimg
from sourceimg.analysis.head_comparison import (
    _VARIANCES,
    _compute_distributed_evidence,
    _DipoleModel,
)
from sourceimg.analysis.skull_calibration import fit_skull
from sourceimg.head.bem.model import make_bem
from sourceimg.head.bem.skull_interpolation import SkullInterpolatedBem

AT_PEAK = {"tmin": 0.09, "tmax": 0.11}
# In the template's MRI frame, and on no grid.
POSITIONS = np.array([[-0.0413, -0.0236, 0.0471], [0.0478, -0.0152, 0.0093]])
MOMENTS = np.array([[10e-9, 60e-9, 10e-9], [0, 30e-9, 60e-9]])


@pytest.fixture(scope="module")
def simulate(head):
    """MNE's fields of dipoles in the template, with noise."""
    info = head.info.copy().set_montage("colin27_1005")
    info["dev_head_t"] = mne.Transform("meg", "head", mne.transforms.translation(0, 0.015, 0.055))
    trans = head.subjects_dir / "fsaverage/bem/fsaverage-trans.fif"

    @cache
    def compute_gain(skull):
        bem = make_bem("fsaverage", head.subjects_dir, conductivity=(0.3, skull, 0.3), ico=2)
        src = mne.setup_volume_source_space(pos={"rr": POSITIONS, "nn": POSITIONS})
        return mne.make_forward_solution(info, trans, src, bem)["sol"]["data"]

    def simulate_response(skull, n_dipoles=1, strength=1.0):
        field = strength * compute_gain(skull)[:, : 3 * n_dipoles] @ MOMENTS[:n_dipoles].ravel()
        noisy = head.evoked(lambda times: np.outer(field, head.bump(times)))
        return mne.EvokedArray(noisy.data, info, noisy.tmin)

    return simulate_response


def test_compute_evidence_equals_marginal_likelihood():
    rng = np.random.default_rng(0)
    gain, data = rng.standard_normal((5, 2, 6)), 2 * rng.standard_normal((6, 3))

    def compute_log_ratio(signal):
        densities = [multivariate_normal(cov=np.eye(6) + cov) for cov in (signal, 0)]
        return densities[0].logpdf(data.T).sum() - densities[1].logpdf(data.T).sum()

    ratios = np.array([[compute_log_ratio(g * a.T @ a) for g in _VARIANCES] for a in gain])
    assert _DipoleModel(gain, data).add_dipole()[0] == pytest.approx(
        logsumexp(ratios) - np.log(ratios.size)
    )
    distributed = [compute_log_ratio(g * np.mean(gain.mT @ gain, axis=0)) for g in _VARIANCES]
    assert _compute_distributed_evidence(gain, data)[0] == pytest.approx(
        logsumexp(distributed) - np.log(len(distributed))
    )


def test_compare_heads_prefers_true_skull_conductivity(head, simulate):
    evoked = simulate(0.012, n_dipoles=2)
    forwards = {
        skull: sourceimg.template_forward(
            evoked.info, conductivity=(0.3, skull, 0.3), ico=2, spacing=0.012
        )
        for skull in (0.003, 0.012)
    }
    forwards[0.003].pick_channels(evoked.ch_names[:-3], ordered=True)
    comparison = sourceimg.compare_heads(evoked, forwards, head.cov, **AT_PEAK)
    assert comparison.best == 0.012
    assert comparison.log_evidence[0.003] < -5
    assert comparison.goodness[0.012] > comparison.goodness[0.003] > 80
    assert not evoked.info["bads"]


def test_compare_heads_rejects_single_forward(head):
    with pytest.raises(ValueError, match="two or more"):
        sourceimg.compare_heads(head.evoked(lambda t: 0 * t), head.forward("discrete"), head.cov)


@pytest.mark.parametrize("skull", [0.003, 0.012])
def test_calibrate_skull_recovers_factor_of_two(head, simulate, skull):
    actual = sourceimg.calibrate_skull(simulate(skull), head.cov, ico=2, **AT_PEAK)
    assert actual.skull == pytest.approx(skull, rel=0.2)
    assert actual.interval[0] < skull < actual.interval[1]
    assert (
        np.linalg.norm(
            1e-3 * sourceimg.coregister(simulate(skull).info).to_mni(actual.position) - POSITIONS[0]
        )
        < 0.003
    )


@pytest.mark.parametrize(
    ("response", "message"),
    [({"n_dipoles": 2}, "One dipole"), ({"strength": 0}, "not above the noise")],
)
def test_calibrate_skull_warns_of_unsuitable_response(head, simulate, response, message):
    with pytest.warns(RuntimeWarning, match=message):
        sourceimg.calibrate_skull(simulate(0.006, **response), head.cov, ico=2, **AT_PEAK)


def test_calibrate_skull_requires_meg_and_eeg(head, simulate):
    with pytest.raises(ValueError, match="needs MEG and EEG"):
        sourceimg.calibrate_skull(simulate(0.006).pick("eeg"), head.cov, **AT_PEAK)


@pytest.mark.parametrize("has_trials", [False, True])
def test_fit_skull_interval_widens_with_autocorrelated_noise(head, simulate, has_trials):
    evoked = simulate(0.006)
    heads = SkullInterpolatedBem(
        evoked.info, sourceimg.coregister(evoked.info), (0.3, 0.006, 0.3), 2
    )
    # Background in EEG with the response's own pattern, which no residual shows.
    peak = evoked.data[:, evoked.time_as_index(0.1)[0]]
    pattern = np.where(np.equal(evoked.get_channel_types(), "eeg"), peak, 0)
    slow = np.sin(2 * np.pi * (5 * evoked.times + np.arange(9)[:, None, None] / 9))
    trials = evoked.data + 0.3 * pattern[:, None] * slow
    noisy = mne.EpochsArray(trials, evoked.info, tmin=evoked.tmin)
    if not has_trials:
        noisy = noisy[0].average()
        noisy.data = evoked.data + (noisy.data - evoked.data) / 3
    quiet, actual = (fit_skull(inst, head.cov, heads, **AT_PEAK) for inst in (evoked, noisy))
    assert np.ptp(np.log(actual.interval)) > 2 * np.ptp(np.log(quiet.interval))


def test_compare_heads_drops_dead_electrode_and_keeps_reference(left_dipole):
    other = left_dipole.forward.copy()
    other["sol"]["data"] = other["sol"]["data"][::-1]
    heads = {"right": left_dipole.forward, "wrong": other}

    def compute_evidence(epochs):
        return sourceimg.compare_heads(epochs, heads, **AT_PEAK).log_evidence

    epochs = left_dipole.epochs
    row = np.linalg.norm(epochs.average().data, axis=1).argmax()
    dead = epochs.copy().apply_function(lambda values: 0 * values, row)
    marked = epochs.copy()
    marked.info["bads"] = [epochs.ch_names[row]]
    with pytest.warns(RuntimeWarning, match="zero throughout"):
        assert compute_evidence(dead) == pytest.approx(compute_evidence(marked))
    referenced = epochs.copy().apply_function(lambda v: v - v[:, [row]], channel_wise=False)
    assert compute_evidence(referenced) == pytest.approx(compute_evidence(epochs))
