"""Calibration of the population model, on synthetic summaries of subjects' posteriors.

    python pipelines/benchmarks group_calibration [N_GROUPS]

No sensor data are simulated; ``group_simulation.py`` does that.
"""

import sys
import time

import numpy as np

from sourceimg.analysis.group.design import make_design
from sourceimg.analysis.group.fit import fit_population
from sourceimg.analysis.group.subject import N_DRAWS, SubjectSources

CENTRES = np.array([[-0.05, -0.022, 0.008], [0.052, -0.018, 0.01], [-0.04, -0.025, 0.035]])
PREVALENCES, SPREAD, TRIAL_COUNTS = (1.0, 0.8, 0.6), 0.008, np.array([30.0, 120.0])


def simulate_subject(effect, rng):
    """Return up to three shared sources, and on average 0.5 individual ones."""
    shared = CENTRES[rng.random(3) < PREVALENCES]
    individual = rng.uniform(-0.055, 0.055, (rng.poisson(0.5), 3)) + [0, -0.02, 0.015]
    positions = np.vstack([shared + rng.normal(0, SPREAD, shared.shape), individual])
    n_sources = len(positions)
    stds = rng.uniform(0.004, 0.01, (n_sources, 3))
    relative = effect + rng.normal(0, 0.15, (n_sources, 1))
    amplitudes = 1e-8 * rng.lognormal(0, 0.4, (n_sources, 1)) * (1 + relative * [0.5, -0.5])

    def draw_posterior(truth, trial_std):
        std = trial_std / np.sqrt(TRIAL_COUNTS)[:, None]
        noise = rng.standard_normal((n_sources, 2, N_DRAWS))
        noise += rng.standard_normal((n_sources, 2, 1)) - noise.mean(axis=-1, keepdims=True)
        return truth[..., None] + std * noise

    return SubjectSources(
        np.array(["a", "b"]),
        TRIAL_COUNTS,
        np.r_[np.ones(len(shared)), rng.uniform(0.3, 1, len(individual))],
        positions + rng.normal(0, stds),
        stds[..., None] ** 2 * np.eye(3),
        draw_posterior(amplitudes, 1.2e-8),
        draw_posterior(np.full((n_sources, 2), 0.1), 0.03),
    )


def run_groups(n_groups, n_subjects, effect):
    names, records, false_effects, extra = list(map(str, range(n_subjects))), [], [], []
    start = time.process_time()
    for seed in range(n_groups):
        rng = np.random.default_rng([seed, n_subjects, round(100 * effect)])
        subjects = {name: simulate_subject(effect, rng) for name in names}
        group = fit_population(subjects, None, make_design(names), rng)
        false_effects.append(
            any(
                e.is_credible and e.measure != "amplitude" for s in group.sources for e in s.effects
            )
        )
        matched = set()
        for centre, prevalence in zip(CENTRES, PREVALENCES, strict=True):
            distances = [np.linalg.norm(source.pos - centre) for source in group.sources]
            if min(distances, default=1) > 0.02:
                continue
            matched.add(source := group.sources[np.argmin(distances)])
            pairs = [(source.prevalence, prevalence), (source.spread, SPREAD)]
            pairs += [(e, effect) for e in source.effects if e.measure == "relative amplitude"]
            covered = [q.interval()[0] <= truth <= q.interval()[1] for q, truth in pairs]
            records.append([min(distances) < 0.008, *covered, *[np.nan] * (3 - len(covered))])
        extra.append(sum(source.is_robust for source in set(group.sources) - matched))
    within, prevalence, spread, effects = np.nanmean(records, axis=0)
    print(
        f"{n_groups} groups of {n_subjects}, effect {effect:.0%}: found "
        f"{len(records) / (3 * n_groups):.0%}, within 8 mm {within:.0%}; coverage of prevalence "
        f"{prevalence:.0%}, spread {spread:.0%}, effect {effects:.0%}; groups with a credible "
        f"effect {np.mean(false_effects):.1%}; robust false sources {sum(extra)}; "
        f"{(time.process_time() - start) / n_groups:.2f} s a group",
        flush=True,
    )


if __name__ == "__main__":
    count = int(sys.argv[1]) if sys.argv[1:] else 100
    run_groups(count, 20, 0.0)
    run_groups(count // 4, 20, 0.3)
    run_groups(count // 4, 5, 0.0)
    run_groups(max(count // 50, 1), 200, 0.0)
