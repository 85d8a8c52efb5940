"""Effective samples per second of the collapsed sampler and blocked Gibbs, at the thesis's size.

Both sample the same posterior with four chains on the same cores, and are scored on the same
quantities. Gibbs starts from the collapsed sampler's draws and is not charged for warm-up or
diagnostics; the collapsed sampler is charged for both. All timing comes first. The long Gibbs runs
after it only count effective draws an iteration, so they need no quiet machine.
"""

from functools import partial
from time import perf_counter

import cyclopts
import mne
import numpy as np

import sourceimg
from sourceimg._utils.parallel import thread_pool
from sourceimg.bayes.hbm.blocked_gibbs import GibbsChain
from sourceimg.bayes.hbm.chains import (
    N_CHAINS,
    make_chains,
    run_chains,
    sample_until_converged,
    summarize_draws,
)
from sourceimg.bayes.hbm.collapsed import compile_sampler
from sourceimg.bayes.hbm.model import make_hierarchical_model
from sourceimg.inverse.hbm.noise.window_noise import make_nominal_noise
from sourceimg.inverse.hbm.window_fit import make_window_arrays
from sourceimg.inverse.problem import make_problem

mne.set_log_level("ERROR")

# The hyperprior's alpha and beta.
MODELS = {"automatic": (None, None), "thesis": (0.5, 5e-23)}
N_DRAWS, N_TIMED = 500, 2000


def make_eeg_info() -> mne.Info:
    """63 electrodes of the 10-10 system."""
    names = mne.channels.make_standard_montage("biosemi64").ch_names[:63]
    return mne.create_info(names, 1000.0, "eeg").set_montage("fsaverage_1005")


def simulate_evoked(info, cortex, n_dipoles, rng):
    """Dipoles of 100 nAm on the cortex, off the grid, in noise of a twentieth their amplitude."""
    moments = rng.standard_normal((n_dipoles, 3))
    moments *= 100e-9 / np.linalg.norm(moments, axis=1, keepdims=True)
    gain = cortex["sol"]["data"].reshape(len(info.ch_names), -1, 3)
    signal = np.einsum("cld,ld->c", gain[:, rng.choice(gain.shape[1], n_dipoles)], moments)
    sigma = signal.std() / 20
    evoked = mne.EvokedArray((signal + sigma * rng.standard_normal(len(signal)))[:, None], info)
    return evoked, mne.make_ad_hoc_cov(info, {"eeg": sigma})


def time_samplers(problem, name, rng):
    """Time both samplers on one problem; return the function that finishes the comparison."""
    geometry = problem.forward.get_geometry()
    neighbours = problem.forward.neighbours
    noise = make_nominal_noise(problem, problem.samples)
    arrays = make_window_arrays(problem, problem.samples, noise, slice(None))
    model = make_hierarchical_model(*arrays, *MODELS[name])
    summarize = partial(summarize_draws, model, n_chains=N_CHAINS, geometry=geometry)
    chains = make_chains(model, neighbours, "collapsed", rng)
    start = perf_counter()
    sample = sample_until_converged(chains, summarize, 10_500)
    collapsed_rate = sample.diagnostics.ess / (perf_counter() - start)

    starts = list(sample.draws)[-1 :: -len(sample.draws) // N_CHAINS]
    gibbs = [
        GibbsChain(model, stream, state)
        for stream, state in zip(rng.spawn(N_CHAINS), starts, strict=True)
    ]
    start = perf_counter()
    run_chains(gibbs, np.ones(1), N_TIMED // N_CHAINS, lambda _: None)
    iteration_rate = N_TIMED / (perf_counter() - start)

    def run_reference(iterations) -> str:
        thinning = iterations // (N_CHAINS * N_DRAWS)
        runs = run_chains(gibbs, np.ones(N_DRAWS), thinning, lambda _: None)
        reference = summarize(runs[0].concatenate(runs)).diagnostics
        seconds = N_CHAINS * N_DRAWS * thinning / iteration_rate
        return (
            f"collapsed {collapsed_rate:.0f}/s (R-hat {sample.diagnostics.rhat:.3f}); Gibbs "
            f"{reference.ess / seconds:.3f}/s (R-hat {reference.rhat:.2f}, {reference.ess:.0f} "
            f"effective in {seconds:.0f} s, where a ratio of 1,000 would give "
            f"{collapsed_rate * seconds / 1000:.0f}); "
            f"ratio {collapsed_rate * seconds / reference.ess:.0f}"
        )

    return run_reference


@thread_pool()
def main(*models: str, iterations: int = 400_000, seed: int = 1):
    """Compare the samplers on the named models, or on all, with this many Gibbs iterations each."""
    compile_sampler()
    info = make_eeg_info()
    grid, cortex = (
        sourceimg.template_forward(info, spacing=spacing) for spacing in (0.0114, "ico4")
    )
    timed = {}
    for name in models or MODELS:
        for n_dipoles in (1, 2, 3):
            rng = np.random.default_rng([seed, n_dipoles])
            evoked, noise_cov = simulate_evoked(info, cortex, n_dipoles, rng)
            problem = make_problem(
                evoked, grid, noise_cov, tmin=None, tmax=None, loose=1, rank=None
            )
            timed[f"{name}, {n_dipoles}"] = time_samplers(problem, name, rng)
    print(f"Timed on {len(info.ch_names)} electrodes, {grid['nsource']} locations", flush=True)
    for case, finish in timed.items():
        print(f"{case}: {finish(iterations)}", flush=True)


if __name__ == "__main__":
    cyclopts.run(main)
