"""Localise induced bursts in real background with a wrong head, against tuned LCMV and DICS."""

import warnings
from functools import cache, partial
from itertools import product

import cyclopts
import mne
import numpy as np
from joblib import Parallel, delayed
from mne import beamformer
from mne.time_frequency import csd_multitaper
from scipy.optimize import linear_sum_assignment
from scipy.spatial import KDTree
from spikes import load_background as load_eeglab_recording
from support.sample_data import RECORDING, cache_result, make_grid_forward
from support.timing import time_call
from support.wrong_head_cases import GAIN_ERROR, HEADS, make_heads

import sourceimg

BAND, WINDOW, CONTROL = (15, 25), (0.0, 0.5), (-0.5, -0.005)
INTERVALS = (None, None), WINDOW, CONTROL
SENSOR_TYPES, FLAGS = ("eeg", "meg"), ("is_confident", "converged")
N_TRIALS, N_TIMES = 23, 202
# A burst's power at the sensors relative to the background's in the band, for each sensor type.
SNRS = (0.1, 0.3, 1.0)
REGULARIZATIONS = (0.1, 0.5, 2.5)
# A source that is not found counts with this error, in metres, which also limits the others.
MAX_ERROR = 0.08


@cache
def load_background(sensors: str) -> tuple[mne.Info, np.ndarray, np.ndarray]:
    """Return the sensors, their rows in the forward models, and the sample's 24 s at 200 Hz."""
    info = make_heads(None)[0]
    rows = mne.pick_types(info, meg=sensors == "meg", eeg=sensors == "eeg")
    raw = mne.io.read_raw_fif(RECORDING / "test_raw.fif", preload=True)
    data = raw.filter(None, 40).get_data(np.array(info.ch_names)[rows].tolist())[:, ::3]
    return mne.pick_info(info, rows), rows, data


@cache
def load_forward(head: str) -> mne.Forward:
    """Return the template's model, or the subject's with the nominal skull and sensor positions."""
    return make_heads(None)[1] if head == "template" else make_grid_forward(8.0)


def simulate_case(sensors: str, n_sources: int, index: int, seed: int):
    """Return trials with bursts of random phase, which are coherent, and their positions."""
    rng = np.random.default_rng([seed, n_sources, index])
    info, rows, data = load_background(sensors)
    positions, _, fields = make_heads(None)[2][index // len(SNRS) % len(HEADS)]
    fields = fields[rows] * (1 + GAIN_ERROR * rng.standard_normal((len(rows), 1)))
    start = rng.integers(data.shape[1] - N_TRIALS * N_TIMES)
    trials = np.stack(np.split(data[:, start : start + N_TRIALS * N_TIMES], N_TRIALS, axis=1))
    # The heart beats about once per trial, which would otherwise be a true change in power.
    is_reversed = rng.random(N_TRIALS) < 0.5
    trials[is_reversed] = trials[is_reversed, :, ::-1]
    epochs = mne.EpochsArray(trials, info, tmin=-100 / info["sfreq"])
    background = epochs.copy().filter(*BAND, method="iir").get_data().var(axis=(0, 2))
    types = np.array(info.get_channel_types())
    scales = np.array([background[types == kind].mean() for kind in types])
    centred = fields - (sensors == "eeg") * fields.mean(axis=0)
    gains = np.mean(centred**2 / scales[:, None], axis=0)
    visible = np.flatnonzero(gains > 0.1 * np.median(gains))
    while True:
        indices = rng.choice(visible, n_sources, replace=False)
        if n_sources < 2 or np.linalg.norm(np.diff(positions[indices], axis=0)) > 0.04:
            break
    envelope = np.sin(np.pi * epochs.times / WINDOW[1]).clip(0) * (epochs.times > 0)
    phases = (
        2
        * np.pi
        * (rng.uniform(18, 22, (N_TRIALS, 1, 1)) * epochs.times + rng.random((N_TRIALS, 1, 1)))
    )
    lags = np.arange(n_sources)[:, None] * rng.choice([0, np.pi / 4])
    amplitudes = 2 * np.sqrt(SNRS[index % 3] / gains[indices])
    trials = trials + fields[:, indices] * amplitudes @ (envelope * np.sin(phases + lags))
    return mne.EpochsArray(trials, info, tmin=epochs.tmin), positions[indices]


def compute_errors(estimates: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Return each true source's distance from its own estimate among the first ones."""
    distances = np.linalg.norm(truth[:, None] - estimates[: len(truth)], axis=2).clip(0, MAX_ERROR)
    errors, (rows, columns) = np.full(len(truth), MAX_ERROR), linear_sum_assignment(distances)
    errors[rows] = distances[rows, columns]
    return errors


def find_peaks(values: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Return the positions of the maxima within 20 mm, highest first."""
    neighbors = KDTree(positions).query_ball_point(positions, 0.02)
    return positions[
        [i for i in np.argsort(-values)[:1000] if values[i] == values[neighbors[i]].max()]
    ]


def make_beamformer_options(reg: float) -> dict:
    return {"reg": reg, "pick_ori": "max-power", "weight_norm": "unit-noise-gain", "rank": "info"}


def compute_lcmv_ratios(epochs: mne.Epochs, forward: mne.Forward, regularizations) -> list:
    """Return the power over the control's, for each regularization."""
    filtered, white = epochs.copy().filter(*BAND, method="iir"), mne.make_ad_hoc_cov(epochs.info)
    common, *covariances = (mne.compute_covariance(filtered, tmin=a, tmax=b) for a, b in INTERVALS)
    ratios = []
    for options in map(make_beamformer_options, regularizations):
        filters = beamformer.make_lcmv(epochs.info, forward, common, noise_cov=white, **options)
        power, control = (beamformer.apply_lcmv_cov(item, filters).data for item in covariances)
        ratios.append((power / control)[:, 0])
    return ratios


def compute_dics_ratios(epochs: mne.Epochs, forward: mne.Forward, regularizations) -> list:
    """As `compute_lcmv_ratios`."""
    info, ratios = epochs.info, []
    common, *spectra = (csd_multitaper(epochs, *BAND, tmin=a, tmax=b).mean() for a, b in INTERVALS)
    matrix = np.diag(mne.make_ad_hoc_cov(info).data)[np.triu_indices(info["nchan"])][:, None]
    white = mne.time_frequency.CrossSpectralDensity(
        matrix, info.ch_names, [20], 1, projs=info["projs"]
    )
    for options in map(make_beamformer_options, regularizations):
        filters = beamformer.make_dics(info, forward, common, noise_csd=white, **options)
        power, control = (beamformer.apply_dics_csd(item, filters)[0].data for item in spectra)
        ratios.append((power / control)[:, 0])
    return ratios


@cache_result
def run_beamformers(regularizations: tuple[float, ...], head: str, *case) -> dict:
    """Return the errors of each beamformer's power ratio."""
    (epochs, truth), forward, errors = simulate_case(*case), load_forward(head), {}
    for name, compute_ratios in {"LCMV": compute_lcmv_ratios, "DICS": compute_dics_ratios}.items():
        ratios = compute_ratios(epochs, forward, regularizations)
        for reg, ratio in zip(regularizations, ratios, strict=True):
            peaks = find_peaks(ratio, forward["source_rr"])
            errors[f"{name}, reg={reg}"] = compute_errors(peaks, truth)
    return errors


def fit_bursts(epochs: mne.Epochs, forward: mne.Forward, **options) -> sourceimg.Posterior:
    with warnings.catch_warnings(action="ignore"):  # convergence is counted
        return sourceimg.fit_oscillations(
            epochs, forward, *BAND, *WINDOW, CONTROL, rng=0, **options
        )


def run_posterior(head: str, *case) -> dict:
    """Return the errors, and whether each found source's region covers it."""
    (epochs, truth), forward = simulate_case(*case), load_forward(head)
    posterior = fit_bursts(epochs, forward, n_jobs=1)
    sources = posterior.sources
    positions = np.reshape([source.pos for source in sources], (-1, 3))
    grid, covered = KDTree(forward["source_rr"]), []
    for position in truth if sources else ():
        source = sources[np.linalg.norm(positions - position, axis=1).argmin()]
        if source.probability > 0.5 and np.linalg.norm(source.pos - position) < 0.03:
            covered.append(grid.query(position)[1] in grid.query(source.region(0.9))[1])
    return dict(
        errors=compute_errors(positions, truth),
        covered=covered,
        is_confident=any(source.probability > 0.9 for source in sources),
        converged=posterior.diagnostics.converged,
    )


def main(
    *sensor_types: str, head: str = "template", cases: int = 18, seed: int = 1, n_jobs: int = -1
) -> None:
    """Print the errors in mm. Each beamformer is tuned on these very cases; the model on seed 0."""
    for sensors in sensor_types or SENSOR_TYPES:
        for n_sources in (0, 1, 2):
            keys = [(head, sensors, n_sources, index, seed) for index in range(cases)]
            results = Parallel(n_jobs)(delayed(run_posterior)(*key) for key in keys)
            counts = {key: sum(item[key] for item in results) for key in FLAGS}
            print(f"{sensors}, {n_sources} source(s), of {cases} cases: {counts}", flush=True)
            if n_sources == 0:
                continue
            peers = [run_beamformers(REGULARIZATIONS, *key) for key in keys]
            means = {name: 1e3 * np.mean([peer[name] for peer in peers]) for name in peers[0]}
            best = min(means, key=means.get)
            error = 1e3 * np.mean([item["errors"] for item in results])
            covered = [value for item in results for value in item["covered"]]
            print(
                f"  error {error:.1f} against {means[best]:.1f} ({best}), ratio "
                f"{error / means[best]:.2f}; covered {sum(covered)} of {len(covered)}"
            )


def compare_times(head: str = "template", cases: int = 5, seed: int = 1) -> None:
    """Print the median time of a fit, and of MNE's cross-spectra and DICS, on all cores."""
    forward = load_forward(head)
    fit_bursts(simulate_case("eeg", 1, 0, seed)[0], make_grid_forward(10.0))  # loads the kernels
    for sensors, n_sources in product(SENSOR_TYPES, (1, 2)):
        seconds = []
        for index in range(cases):
            epochs = simulate_case(sensors, n_sources, index, seed)[0]
            dics = partial(compute_dics_ratios, epochs, forward, REGULARIZATIONS[1:2])
            seconds.append([time_call(partial(fit_bursts, epochs, forward))[0], time_call(dics)[0]])
        own, peer = np.median(seconds, axis=0)
        print(f"{sensors}, {n_sources} source(s): {own:.2f} s against {peer:.2f}, {own / peer:.2f}")


def fit_alpha_halves() -> None:
    """Print the peak of alpha power and the sources in each half of the EEGLAB recording."""
    warnings.simplefilter("ignore")
    raw = load_eeglab_recording()
    forward = sourceimg.template_forward(raw.info)
    anatomy, operator = (
        sourceimg.Anatomy.of(forward),
        sourceimg.make_inverse_operator(raw.info, forward),
    )
    for tmin, tmax in ((None, raw.duration / 2), (raw.duration / 2, None)):
        power = operator.compute_band_power(raw, 8, 12, tmin=tmin, tmax=tmax)
        print("sLORETA peak", anatomy.to_mni(forward["source_rr"][power.data.argmax()]).round())
        posterior = sourceimg.fit_oscillations(raw, forward, 8, 12, tmin, tmax, rng=0)
        for source in posterior.sources:
            print(f"{source.probability:.2f}", anatomy.to_mni(source.pos).round())
        print(posterior.diagnostics)


if __name__ == "__main__":
    app = cyclopts.App(default_command=main)
    app.command(compare_times, name="speed")
    app.command(fit_alpha_halves, name="alpha")
    app()
