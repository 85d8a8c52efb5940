from types import SimpleNamespace

import mne
import numpy as np
import pytest

import sourceimg

POSITIONS = np.array([[-0.047, 0.003, 0.071], [0.041, -0.022, 0.078], [0.004, -0.052, 0.055]])
MOMENTS = np.array([[0, 30e-9, 0], [0, 30e-9, 0], [40e-9, 0, 0]])
FIT = {"fmin": 15, "fmax": 25, "rng": 0}


@pytest.fixture(scope="module")
def bursts(head):
    """Two sources start at time zero, with a lag of 30°, and a third one stops."""
    rng, times = np.random.default_rng(0), np.arange(-100, 100) / 200
    phases = 2 * np.pi * (20 * times + rng.random((40, 3, 1)))
    phases[:, 1] = phases[:, 0] + np.pi / 6
    moments = np.sin(phases) * [times >= 0, times >= 0, times < 0]
    background = head.forward("volume")["sol"]["data"][:, ::7]
    noise = 4e-9 * background @ rng.standard_normal((40, background.shape[1], len(times)))
    noise += head.std[:, None] * rng.standard_normal(noise.shape)
    epochs, quiet = (
        mne.EpochsArray(data, head.info, tmin=times[0])
        for data in (head.fields(POSITIONS, MOMENTS) @ moments + noise, noise)
    )
    forward = head.forward("volume")
    posterior = sourceimg.fit_oscillations(epochs, forward, control=(None, -0.005), **FIT)
    return SimpleNamespace(epochs=epochs, quiet=quiet, forward=forward, posterior=posterior)


def find_nearest_sources(posterior, positions):
    distances = np.linalg.norm(positions[:, None] - [s.pos for s in posterior.sources], axis=2)
    assert distances.min(axis=1).max() < 0.008
    return distances.argmin(axis=1)


def test_fit_oscillations_separates_coherent_increases_and_a_decrease(bursts):
    posterior = bursts.posterior
    indices = find_nearest_sources(posterior, POSITIONS)
    assert posterior.n_sources_probability.argmax() == 3
    for index, moment, sign in zip(indices, MOMENTS, (1, 1, -1), strict=True):
        source = posterior.sources[index]
        assert 1e18 * source.power_change == pytest.approx(
            1e18 * sign * moment @ moment / 2, rel=0.35
        )
        lower, upper = sign * source.compute_change_interval()
        assert min(lower, upper) > 0
        assert source.probability_increase == (sign > 0)
    _, lower, upper = posterior.compute_coherence()[:, indices[0]]
    assert lower[indices[1]] > 0.85
    assert upper[indices[2]] < 0.4
    lagged = posterior.compute_coherence(imaginary=True)[0, *indices[:2]]
    assert lagged == pytest.approx(np.sin(np.pi / 6), abs=0.1)


def test_fit_oscillations_finds_no_source_without_a_change(bursts):
    posterior = sourceimg.fit_oscillations(
        bursts.quiet[:20], bursts.forward, control=bursts.quiet[20:], **FIT
    )
    assert not posterior.sources
    assert posterior.compute_coherence().shape == (3, 0, 0)
    assert "no source has a probability above" in "".join(sourceimg.viz.make_report(posterior).html)


def test_fit_oscillations_takes_raw_data_without_a_control(head, bursts):
    data = np.hstack(bursts.epochs.get_data()[:12, :, :100])
    raw = mne.io.RawArray(data, head.info).pick("eeg").set_eeg_reference(["Cz"])
    (source,) = sourceimg.fit_oscillations(raw, bursts.forward, **FIT).sources
    assert np.linalg.norm(source.pos - POSITIONS[2]) < 0.01
    with pytest.raises(ValueError, match="fit with a control"):
        source.compute_change_interval()


def test_read_posterior_restores_a_band_posterior(bursts, tmp_path):
    bursts.posterior.save(tmp_path / "posterior.h5")
    restored = sourceimg.read_posterior(tmp_path / "posterior.h5")
    assert (repr(restored), restored.table()) == (repr(bursts.posterior), bursts.posterior.table())
    for estimate in (restored.cm(), restored.nm("vector"), restored.std(), restored.probability()):
        np.testing.assert_allclose(estimate.times, [0.2475])
    restored.plot(method="hbm-cm", show=False).save(tmp_path / "map.png")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tmin": -0.2, "control": (-0.5, 0)}, "overlaps the window"),
        ({"control": "baseline"}, "control must be"),
        ({"tmin": 0, "tmax": 300}, "pass it in seconds"),
        ({"fmax": 150}, "Nyquist"),
    ],
)
def test_fit_oscillations_rejects_invalid_input(bursts, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        sourceimg.fit_oscillations(bursts.epochs, bursts.forward, **FIT | options)
