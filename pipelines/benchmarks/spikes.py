"""Spikes from two random foci, added to the real 30-channel EEGLAB recording."""

import time

import cyclopts
import mne
import numpy as np

import sourceimg
from sourceimg import localize_spikes

N_SPIKES = 30


def load_background():
    """The recording from 1 to 40 Hz, blinks included."""
    directory = sourceimg.fetch_dataset("eeglab")
    raw = mne.io.read_raw_eeglab(directory / "test_raw.set", preload=True)
    montage = mne.channels.read_custom_montage(directory / "test_chans.locs")
    raw.rename_channels(dict(zip(raw.ch_names, montage.ch_names, strict=True)))
    return raw.set_montage(montage).drop_channels(["EOG1", "EOG2"]).filter(1, 40)


def draw_foci(info, rng):
    """Two dipoles at least 5 cm apart, and their fields in another head than the inversion's."""
    foci = np.zeros((2, 3))
    while np.linalg.norm(foci[0] - foci[1]) < 0.05:
        foci = rng.standard_normal((2, 3))
        foci *= rng.uniform(0.045, 0.07, (2, 1)) / np.linalg.norm(foci, axis=1, keepdims=True)
        foci[:, 2] = np.abs(foci[:, 2])
    directions = rng.standard_normal((2, 3))
    shells = {"relative_radii": (0.87, 0.92, 1), "sigmas": (0.33, 0.008, 0.33)}
    sphere = mne.make_sphere_model((0, 0, 0.002), 0.095, **shells)
    src = mne.setup_volume_source_space(pos={"rr": foci, "nn": directions})
    gain = mne.make_forward_solution(info, None, src, sphere)["sol"]["data"]
    fields = np.einsum("cld,ld->lc", gain.reshape(-1, 2, 3), directions)
    fields -= fields.mean(axis=1, keepdims=True)
    return foci, fields / np.abs(fields).max(axis=1, keepdims=True)


def run_case(raw, forward, microvolts, method, rng):
    """Return each spike's error, each focus's best cluster's, the clusters, and the seconds."""
    foci, fields = draw_foci(raw.info, rng)
    peaks = 3 + 7.6 * np.arange(N_SPIKES) + rng.uniform(0, 2, N_SPIKES)
    focus, lags = np.arange(N_SPIKES) % 2, raw.times - peaks[:, None]
    time_courses = np.exp(-0.5 * (lags / 0.016) ** 2) - 0.35 * np.exp(
        -0.5 * ((lags - 0.15) / 0.06) ** 2
    )
    sizes = 1e-6 * microvolts * rng.uniform(0.7, 1.3, (N_SPIKES, 1))
    spiking = mne.io.RawArray(raw.get_data() + fields[focus].T @ (sizes * time_courses), raw.info)
    event_samples = raw.time_as_index(peaks + rng.uniform(-0.02, 0.02, N_SPIKES), use_rounding=True)
    start = time.perf_counter()
    result = localize_spikes(spiking, event_samples, forward, method=method, rng=0)
    seconds = time.perf_counter() - start

    def compute_error(source, focus_index):
        return 1e3 * np.linalg.norm(source.pos - foci[focus_index]) if source else np.nan

    averages = {}
    for cluster in result.clusters:
        focus_index = np.bincount(focus[cluster.members]).argmax()
        averages.setdefault(focus_index, compute_error(cluster.source, focus_index))
    singles = [
        compute_error(spike.source, focus_index)
        for spike, focus_index in zip(result.spikes, focus, strict=True)
    ]
    return singles, list(averages.values()), len(result.clusters), seconds


def main(*methods: str, cases: int = 6, seed: int = 7):
    """Print one row for each method and size of spike at its strongest electrode."""
    raw, sphere = load_background(), mne.make_sphere_model((0, 0, 0), 0.095)
    src = mne.setup_volume_source_space(pos=10.0, sphere=sphere, exclude=10.0)
    forward = mne.make_forward_solution(raw.info, None, src, sphere)
    for method in methods or ("hbm", "dipole-scan"):
        for microvolts in 0, 50, 100:
            rng = np.random.default_rng(seed)
            results = [run_case(raw, forward, microvolts, method, rng) for _ in range(cases)]
            singles, averages, n_clusters, seconds = map(np.hstack, zip(*results, strict=True))
            line = f"{method:12} {microvolts:3} uV: {np.isfinite(singles).mean():.0%} localised"
            if microvolts:
                line += f", median error {np.nanmedian(singles):.0f} mm; "
                line += f"{np.isfinite(averages).sum()} of {2 * cases} foci found, median error "
                line += f"{np.nanmedian(averages):.0f} mm, worst {np.nanmax(averages):.0f} mm"
            print(f"{line}; clusters {n_clusters}; {np.median(seconds):.1f} s", flush=True)


if __name__ == "__main__":
    cyclopts.run(main)
