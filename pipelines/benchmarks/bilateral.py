"""Find synchronous bilateral pairs of irregular patches, with 30 electrodes on the template."""

import warnings

import cyclopts
import mne
import numpy as np
from joblib import Parallel, delayed
from scipy.spatial import KDTree
from support.cortex_cases import (
    SFREQ,
    SKULLS,
    TIMES,
    TMAX,
    TMIN,
    draw_bilateral_pair,
    make_template_forward,
    make_true_hemispheres,
    simulate_trials,
)
from support.simulation import N_TRIALS, PEAK, WIDTH, make_sample_info

import sourceimg

# The range of a patch's area in m², and the norms of its whitened field in the average.
AREAS, SNRS = (3e-4, 10e-4), (25, 60)
MAX_DISTANCE = 0.02


def run_case(case: int, seed: int) -> list[int]:
    """Count the patches that a source above 0.5 finds, the sources above 0.9, and false ones."""
    mne.set_log_level("ERROR")
    warnings.simplefilter("ignore")  # a fit that has not converged counts as it is
    rng, info = np.random.default_rng([seed, case]), make_sample_info("EEG", SFREQ)[0]
    info, noise_seed = mne.pick_info(info, np.arange(0, info["nchan"], 2)), rng.integers(2**32)
    patches = draw_bilateral_pair(rng.uniform(*AREAS), rng.integers(len(SKULLS)), rng)
    time_courses = np.exp(-0.5 * ((TIMES - PEAK) / WIDTH) ** 2) * np.ones((2, 1))
    noise = simulate_trials(info, [], time_courses[:1], noise_seed)
    whitener = mne.cov.compute_whitener(sourceimg.sensors.baseline_covariance(noise), noise.info)[0]
    norms = [np.linalg.norm(whitener @ patch.pick_field(info.ch_names)) for patch in patches]
    factors = SNRS[case % len(SNRS)] / np.sqrt(N_TRIALS) / np.array(norms)
    patches = [patch.scaled(factor) for patch, factor in zip(patches, factors, strict=True)]
    epochs = simulate_trials(info, patches, time_courses, noise_seed)
    options = dict(tmin=TMIN, tmax=TMAX, rng=case, n_jobs=1)
    sources = sourceimg.fit_hbm(epochs, make_template_forward(), **options).sources
    probabilities = np.array([source.probability for source in sources])
    positions = np.reshape([source.pos for source in sources], (-1, 3))
    is_near = np.array([KDTree(p.positions).query(positions)[0] < MAX_DISTANCE for p in patches])
    is_confident = probabilities > 0.9
    n_found = np.any(is_near & (probabilities > 0.5), axis=1).sum()
    return [n_found, is_confident.sum(), np.sum(is_confident & ~is_near.any(axis=0))]


def main(cases: int = 200, seed: int = 1, n_jobs: int = -1):
    """Print the results for each SNR, and for all."""
    for fill_cache in (make_true_hemispheres, make_template_forward):
        fill_cache()
    rows = np.array(Parallel(n_jobs)(delayed(run_case)(case, seed) for case in range(cases)))
    groups = {f"SNR {snr}": rows[index :: len(SNRS)] for index, snr in enumerate(SNRS)}
    for name, group in (groups | {"all": rows}).items():
        n_found, n_confident, n_false = group.sum(axis=0)
        print(f"{name}: {n_found}/{2 * len(group)} found, {n_false}/{n_confident} false")


if __name__ == "__main__":
    cyclopts.run(main)
