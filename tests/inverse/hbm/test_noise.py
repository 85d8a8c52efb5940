"""With default settings, the HBM separates noise from sources."""

from functools import cache
from types import SimpleNamespace

import mne
import numpy as np
import pytest

import sourceimg

WINDOW = {"tmin": 0.08, "tmax": 0.12}


def fit_probable_positions(data, head, cov=None):
    posterior = sourceimg.fit_hbm(data, head.forward("volume"), cov or head.cov, rng=0, **WINDOW)
    return np.array([source.pos for source in posterior.sources if source.probability > 0.9])


def simulate_lowpass_noise(head, seed, shape=()):
    """Return noise of the nominal variance, low-passed at 20 Hz without updating ``info``."""
    white = np.random.default_rng(seed).standard_normal((*shape, len(head.std), 400))
    slow = mne.filter.filter_data(white, 200.0, None, 20)[..., 150:251]
    return head.std[:, None] * slow / slow.std()


@pytest.mark.parametrize(
    ("seed", "input_type"), list(enumerate(["epochs", "average", "no baseline", "understated"]))
)
def test_fit_hbm_finds_no_probable_source_in_noise(head, input_type, seed):
    trials = (
        np.sqrt(12)
        * simulate_lowpass_noise(head, seed, (12,))
        * (3 if input_type == "understated" else 1)
    )
    epochs = mne.EpochsArray(trials, head.info, tmin=-0.2)
    epochs.apply_baseline((None, 0))
    data = epochs if input_type == "epochs" else epochs.average()
    if input_type == "no baseline":
        data = mne.EvokedArray(simulate_lowpass_noise(head, seed)[:, 45:], head.info, 0.025)
    assert len(fit_probable_positions(data, head)) == 0


def test_noise_level_is_estimated_from_trials(head):
    trials = (
        2 * head.std[:, None] * np.random.default_rng(0).standard_normal((30, len(head.std), 9))
    )
    posterior = sourceimg.fit_hbm(
        mne.EpochsArray(trials, head.info), head.forward("volume"), head.cov, rng=0
    )
    assert posterior.noise_level == pytest.approx(4, rel=0.1)


@pytest.mark.parametrize("strength", [40, 1000])
@pytest.mark.parametrize("moment", [(0, 0, 1.0), (0, 1.0, 0)])
def test_fit_hbm_resolves_synchronous_bilateral_pair_in_eeg(head, strength, moment):
    positions = np.array([[-0.047, 0.002, 0.046], [0.045, -0.001, 0.047]])
    fields = head.fields(positions, [moment, moment])
    fields *= strength / np.linalg.norm(fields[-64:] / 1e-6, axis=0)
    evoked = head.evoked(lambda t: np.outer(fields.sum(axis=1), head.bump(t))).pick("eeg")
    positions_m = fit_probable_positions(evoked, head)
    np.testing.assert_allclose(positions_m[np.argsort(positions_m[:, 0])], positions, atol=0.012)


@pytest.mark.parametrize("sensors", ["eeg", "meg"])
@pytest.mark.parametrize("noise", [0, 1])
def test_fit_hbm_does_not_split_strong_off_grid_dipole(head, sensors, noise):
    grid = head.forward("volume")["source_rr"]
    position = grid[np.linalg.norm(grid - [0.03, 0.02, 0.07], axis=1).argmin()] + 0.005
    field = head.fields([position], [(0, 1e-6, 0)])
    evoked = head.evoked(lambda t: field * head.bump(t), noise=noise).pick(sensors)
    np.testing.assert_allclose(fit_probable_positions(evoked, head), [position], atol=0.008)


@pytest.mark.parametrize("change", ["decimate", "resample", "baseline over all", "header"])
def test_fit_hbm_is_robust_to_preprocessing(head, two_dipoles, change):
    evoked = two_dipoles.evoked.copy()
    if change == "decimate":
        evoked.decimate(2, offset=1, verbose="error")
    elif change == "resample":
        evoked.resample(600)
    elif change == "baseline over all":
        evoked.apply_baseline((None, None))
    else:  # a filter that the data never had
        evoked.info = evoked.copy().filter(None, 30).info
    np.testing.assert_allclose(
        fit_probable_positions(evoked, head), two_dipoles.positions, atol=0.008
    )


def test_fit_hbm_estimates_covariance_without_modifying_epochs(head, two_dipoles):
    trials = [
        head.evoked(lambda t: two_dipoles.fields[:, :1] * head.bump(t), seed, 3).data
        for seed in range(20)
    ]
    trials[4] *= 1000
    raw = mne.io.RawArray(np.hstack(trials), head.info)
    events = np.column_stack([40 + 101 * np.arange(20), np.zeros(20, int), np.ones(20, int)])
    lazy = mne.Epochs(raw, events, tmax=0.3, reject={"eeg": 1e-3})
    posterior = sourceimg.fit_hbm(lazy, head.forward("volume"), rng=0, **WINDOW)
    np.testing.assert_allclose(posterior.sources[0].pos, two_dipoles.positions[0], atol=0.008)
    assert len(lazy.events) == 20


@cache
def make_meg_setup(kind, std):
    """One type of MEG sensor, the template's grid, and the field of a dipole in a sphere."""
    info = mne.channels.read_meg_canonical_info("neuromag")
    info = mne.pick_info(info, mne.pick_types(info, meg=kind))
    info["dev_head_t"] = mne.transforms.Transform(
        "meg", "head", mne.transforms.translation(0, 0.01, 0.05)
    )
    position, moment = np.array([[-0.045, 0.002, 0.075]]), np.array([[0, 100e-9, 0]])
    src = mne.setup_volume_source_space(pos={"rr": position, "nn": moment})
    sphere = mne.make_sphere_model((0, 0.002, 0.045), None)
    field = mne.make_forward_solution(info, None, src, sphere)["sol"]["data"] @ moment.T
    forward = sourceimg.template_forward(info, spacing=0.01)

    def fit(more=0.0, **options):
        evoked, cov = mne.EvokedArray(field + more, info), mne.make_ad_hoc_cov(info, std)
        return sourceimg.fit_hbm(evoked, forward, cov, rng=0, **options)

    return SimpleNamespace(fit=fit, field=field, moment=moment, gain=forward["sol"]["data"])


def test_fit_hbm_finds_one_dipole_in_distributed_activity():
    """With one sample, only that sample shows the background activity missing from noise_cov."""
    helmet = make_meg_setup("grad", 1e-12)
    for currents in np.random.default_rng(0).standard_normal((2, helmet.gain.shape[1], 1)):
        field = helmet.gain @ currents
        posterior = helmet.fit(0.4 * field * np.linalg.norm(helmet.field) / np.linalg.norm(field))
        assert sum(source.probability > 0.9 for source in posterior.sources) == 1
        assert 0.05 < posterior.distributed_fraction[0] < 0.3  # 0.14 of the energy


@pytest.mark.filterwarnings("ignore::sourceimg._utils.warnings.ConvergenceWarning")
@pytest.mark.parametrize("seed", range(2))
def test_fit_hbm_does_not_treat_five_dipoles_as_distributed(head, seed):
    rng = np.random.default_rng(seed)
    positions, moments = rng.uniform(-0.04, 0.04, (2, 5, 3))
    eeg = head.fields(positions + [0, 0, 0.045], 1e-5 * moments).sum(axis=1)
    inputs = mne.EvokedArray(eeg[:, None], head.info).pick("eeg"), head.forward("volume"), head.cov
    assert not sourceimg.fit_hbm(*inputs, max_steps=1, rng=0).is_distributed
    helmet = make_meg_setup("grad", 1e-12)
    blocks = helmet.gain.reshape(len(helmet.gain), -1, 3)
    fields = np.sum(blocks[:, rng.choice(blocks.shape[1], 4)] * rng.standard_normal((4, 3)), axis=2)
    fields *= np.linalg.norm(helmet.field) / np.linalg.norm(fields, axis=0)
    assert not helmet.fit(fields.sum(axis=1, keepdims=True), max_steps=1).is_distributed


def test_moment_has_no_radial_part_under_head_model_error():
    """The sphere has no radial field, but the BEM has a little."""
    helmet = make_meg_setup("mag", 5e-15)
    source = helmet.fit().sources[0]
    assert np.linalg.norm(source.moment[0] * source.orientation - helmet.moment) < 8e-9
