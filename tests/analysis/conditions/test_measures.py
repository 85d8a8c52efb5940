import numpy as np
import pytest

from sourceimg.analysis.conditions.measures import AmplitudeMeasure

TIMES = np.arange(10, 31) / 200


def make_bump(peak):
    return np.exp(-0.5 * ((TIMES - peak) / 0.012) ** 2)


def test_compute_amplitudes_has_no_bias_from_unequal_noise():
    rng, stds, differences = np.random.default_rng(0), np.array([[1.0], [0.25]]), []
    for _ in range(2000):
        waveforms = make_bump(0.1) + stds * rng.standard_normal((2, len(TIMES)))
        measures = AmplitudeMeasure.from_moments(waveforms, stds**2)
        differences.append([1, -1] @ measures.compute_amplitudes(waveforms))
    assert abs(np.mean(differences)) < 3 * np.std(differences) / np.sqrt(2000)


def test_compute_amplitudes_ignores_a_delay():
    waveforms = -np.array([make_bump(0.0912), make_bump(0.1088)])
    measures = AmplitudeMeasure.from_moments(waveforms, np.array([[1e-4], [4e-4]]))
    np.testing.assert_allclose(measures.compute_amplitudes(waveforms), -waveforms.mean(), 0.02)


def test_compute_amplitudes_keeps_an_opposite_polarity():
    waveforms = np.outer([1, -1], make_bump(0.1))
    measures = AmplitudeMeasure.from_moments(waveforms, np.full((2, 1), 1e-4))
    expected = waveforms.mean(axis=1)
    assert measures.compute_amplitudes(waveforms) == pytest.approx(expected, rel=0.02)
