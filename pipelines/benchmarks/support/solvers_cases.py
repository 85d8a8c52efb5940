"""The simulated cases on which solvers.py compares the solvers."""

from dataclasses import dataclass, replace
from functools import cache, cached_property

import joblib
import mne
import numpy as np
from scipy.spatial.distance import pdist

from sourceimg.sensors import baseline_covariance
from sourceimg.validation import (
    Amplitudes,
    GaussianNoise,
    SourcePool,
    TrueSource,
    source_depth,
)
from support.cortex_cases import SFREQ, TIMES, TMAX, TMIN, draw_source, simulate_trials
from support.sample_data import (
    cache_result,
    make_cortex_forward,
    make_grid_forward,
    make_true_cortex,
)
from support.simulation import (
    BACKGROUND_MOMENT,
    LOWPASS,
    N_BACKGROUND,
    N_TRIALS,
    SENSOR_NOISE,
    make_perturbed_forward,
    make_sample_info,
)

SENSORS = {"EEG": ["eeg"], "MEG": ["mag"], "both": ["mag", "eeg"]}
# The norm of one source's whitened signal in the average, at its peak, give or take a factor √2.
STRENGTHS = {"weak": 10, "usual": 25, "strong": 60}
KINDS = ("superficial", "any depth", "deep", "patches")
SKULLS, SHIFT, STEP_MM = (0.003, 0.012), 0.003, 10.0
PEAKS, WIDTH, MIN_DISTANCE = (0.075, 0.095, 0.115), 0.012, 0.03
# The regimes on the cortex: the number of sources, and the area of each. The other is MIXED.
REGIMES = {"focal": (1, 0), "patch": (1, 30e-4), "six": (6, 0), "patches": (4, 60e-4)}
MIXED = "mixed"
# The ranges of a dipole's moment, in A·m, and of a patch's density, in A·m/m².
MOMENTS, DENSITIES = (30e-9, 100e-9), (0.1e-3, 0.5e-3)


@cache
def get_forward(sensors: str, on_cortex: bool) -> mne.Forward:
    """The model that every solver inverts: a volume grid, or 2,052 cortical locations."""
    forward = make_cortex_forward("oct5") if on_cortex else make_grid_forward(STEP_MM)
    return mne.pick_channels_forward(forward, get_info(sensors).ch_names, ordered=True)


@cache
def get_info(sensors: str) -> mne.Info:
    """The 59 electrodes, the 102 magnetometers, or both."""
    info = make_sample_info("both", SFREQ)[0]
    return mne.pick_info(info, np.flatnonzero(np.isin(info.get_channel_types(), SENSORS[sensors])))


@cache_result
def _make_cortex_pool(skull: float) -> SourcePool:
    src = make_true_cortex()
    return SourcePool.of(
        make_perturbed_forward(src, skull, SHIFT), get_info("both").ch_names, normal=True
    )


def make_whitener(noise_cov: mne.Covariance, info: mne.Info) -> np.ndarray:
    """Return the whitener of the average, including the covariance between MEG and EEG."""
    unit = np.array([SENSOR_NOISE[kind] for kind in info.get_channel_types()])
    variances, modes = np.linalg.eigh(noise_cov.data / np.outer(unit, unit) / N_TRIALS)
    retained = variances > 1e-10 * variances[-1]
    return (modes[:, retained] / np.sqrt(variances[retained])).T / unit


@dataclass(frozen=True, eq=False)
class SolverCase:
    """Trials, the covariance of one trial's noise, and the truth, as RMS moments in the window."""

    traits: dict[str, str]
    epochs: mne.Epochs
    noise_cov: mne.Covariance
    sources: list[TrueSource]

    @cached_property
    def name(self) -> str:
        """A digest of the data, so that no stored estimate can be taken for another case's."""
        return joblib.hash(self.epochs.get_data(copy=False))

    @cached_property
    def truth(self) -> Amplitudes:
        """All the true current."""
        return Amplitudes.of(self.sources)

    @property
    def is_cortical(self) -> bool:
        """Whether it is of one of the `REGIMES`."""
        return "regime" in self.traits

    @property
    def forward(self) -> mne.Forward:
        """The model to invert."""
        return get_forward(self.traits["sensors"], self.is_cortical)

    @property
    def window(self) -> mne.Evoked:
        """The average in the window."""
        return self.epochs.average().crop(TMIN, TMAX)

    @property
    def average_cov(self) -> mne.Covariance:
        """The covariance for the solvers that ignore ``nave``."""
        scaled = self.noise_cov.copy()
        scaled["data"] = scaled.data / N_TRIALS
        return scaled

    @cached_property
    def with_residual_cov(self) -> SolverCase:
        """The same case, with the covariance of the trials less their average after the stimulus.

        Unlike the baseline's, it holds the drift that subtracting the baseline's mean adds.
        """
        residuals = self.epochs.copy().subtract_evoked()
        return replace(self, noise_cov=baseline_covariance(residuals, tmin=0, tmax=TMAX))

    def whiten_problem(self) -> tuple[np.ndarray, np.ndarray]:
        """The gain, shape (n_rows, 3 n_locations), and the window's data, with unit noise."""
        whitener = make_whitener(self.noise_cov, self.epochs.info)
        return whitener @ self.forward["sol"]["data"], whitener @ self.window.data


def _draw_sources(pool: SourcePool, kind: str, count: int, mirrored: bool, rng) -> list[TrueSource]:
    """Superficial and deep are the outer thirds of the cortex by distance from the electrodes."""
    shallow, deep = np.quantile(source_depth(pool.positions, get_info("EEG")), [1 / 3, 2 / 3])
    while True:
        if kind == "patches":
            sources = [pool.patch(rng.uniform(2e-4, 10e-4), rng) for _ in range(count)]
        else:
            sources = pool.dipoles(count, rng, mirrored=mirrored)
        centres = np.array([source.pos for source in sources])
        depths = source_depth(centres, get_info("EEG"))
        fits = {"superficial": depths < shallow, "deep": depths > deep}.get(kind, True)
        if np.all(fits) and np.all(pdist(centres) >= MIN_DISTANCE):
            return sources


def _make_noise(info: mne.Info, pool: SourcePool, rng):
    rows = mne.pick_channels(pool.ch_names, info.ch_names, ordered=True)
    fields = BACKGROUND_MOMENT * pool.random_fields(N_BACKGROUND, rng)[rows]
    sensor = [SENSOR_NOISE[kind] for kind in info.get_channel_types()]
    return GaussianNoise.white(sensor, LOWPASS) + GaussianNoise.background(fields, LOWPASS)


def _scale_to_rms(sources: list[TrueSource], time_courses: np.ndarray) -> list[TrueSource]:
    rms = np.sqrt(np.mean(time_courses[:, TIMES > TMIN - 1e-6] ** 2, axis=1))
    return [source.scaled(item) for source, item in zip(sources, rms, strict=True)]


@cache_result
def simulate_regime_case(regime: str, seed: int, index: int) -> SolverCase:
    """EEG and MEG alternate. Each source peaks at a random time, in recorded background."""
    (count, area), sensors = REGIMES[regime], ("EEG", "MEG")[index % 2]
    rng, sources = np.random.default_rng([seed, index, count, round(1e4 * area)]), []
    while len(sources) < count:
        moment = np.exp(rng.uniform(*np.log(np.multiply(area, DENSITIES) if area else MOMENTS)))
        source = draw_source(area, moment, index // 2 % 2, rng)
        if all(np.linalg.norm(source.pos - item.pos) > MIN_DISTANCE for item in sources):
            sources.append(source)
    peaks = rng.uniform(PEAKS[0], PEAKS[-1], (count, 1))
    time_courses = np.exp(-0.5 * ((TIMES - peaks) / WIDTH) ** 2)
    epochs = simulate_trials(get_info(sensors), sources, time_courses, rng.integers(2**32))
    traits, truth = {"regime": regime, "sensors": sensors}, _scale_to_rms(sources, time_courses)
    return SolverCase(traits, epochs, baseline_covariance(epochs), truth)


@cache_result
def simulate_case(seed: int, index: int) -> SolverCase:
    """Every 108 cases hold each combination of sensors, count, strength and kind once."""
    rng = np.random.default_rng([seed, index])
    sensors, count, kind = list(SENSORS)[index % 3], 1 + index // 3 % 3, KINDS[index % 4]
    strength = list(STRENGTHS)[(index + index // 3 + index // 9) % 3]
    synchronous, mirrored, recorded = rng.random(3) < [1 / 2, 1 / 2, 1 / 3]
    info, pool = get_info(sensors), _make_cortex_pool(float(rng.choice(SKULLS)))
    sources = _draw_sources(pool, kind, count, count > 1 and synchronous and mirrored, rng)
    peaks = rng.permutation(PEAKS)[: 1 if synchronous else count] + rng.uniform(-0.003, 0.003)
    time_courses = np.exp(-0.5 * ((TIMES - peaks[:, None]) / WIDTH) ** 2) * np.ones((count, 1))
    noise, noise_seed = None if recorded else _make_noise(info, pool, rng), rng.integers(2**32)
    noise_cov = baseline_covariance(simulate_trials(info, [], time_courses[:1], noise_seed, noise))
    rows = mne.pick_channels(pool.ch_names, info.ch_names, ordered=True)
    fields = make_whitener(noise_cov, info) @ np.array([item.field[rows] for item in sources]).T
    factors = STRENGTHS[strength] * 2 ** rng.uniform(-0.5, 0.5, count)
    factors /= np.linalg.norm(fields, axis=0)
    sources = [source.scaled(factor) for source, factor in zip(sources, factors, strict=True)]
    traits = {
        "sources": str(count),
        "strength": strength,
        "kind": kind,
        "timing": "" if count == 1 else "synchronous" if synchronous else "staggered",
        "sensors": sensors,
        "noise": "recorded" if recorded else "simulated",
    }
    epochs = simulate_trials(info, sources, time_courses, noise_seed, noise)
    return SolverCase(traits, epochs, noise_cov, _scale_to_rms(sources, time_courses))
