"""Score a posterior's sources against true dipoles."""

import numpy as np
from scipy.optimize import linear_sum_assignment


def score_posterior(posterior, truth: np.ndarray, locations: np.ndarray) -> dict:
    """A source is correct within 20 mm of a true one; coverage is of those matched within 30 mm."""
    sources = posterior.sources
    probabilities = np.array([source.probability for source in sources])
    positions = np.reshape([source.pos for source in sources], (-1, 3))
    distances, probable = (
        np.linalg.norm(truth[:, None] - positions, axis=2),
        np.flatnonzero(probabilities > 0.5),
    )
    n_detected, covered = 0, []
    for true, match in zip(
        *linear_sum_assignment(distances[:, probable].clip(max=0.03)), strict=True
    ):
        distance, region = distances[true, probable[match]], sources[probable[match]].region(0.9)
        nearest = locations[np.linalg.norm(locations - truth[true], axis=1).argmin()]
        n_detected += distance < 0.02
        if distance < 0.03:
            covered.append(np.linalg.norm(region - nearest, axis=1).min() < 1e-6)
    return {
        "converged": posterior.diagnostics.converged,
        "n_true": len(truth),
        "n_detected": n_detected,
        "covered": covered,
        "probabilities": probabilities,
        "is_correct": distances.min(axis=0) < 0.02,
    }


def format_summary(rows: list[dict]) -> str:
    probabilities, is_correct, covered = (
        np.concatenate([row[key] for row in rows])
        for key in ("probabilities", "is_correct", "covered")
    )
    easy = [row for row in rows if row["n_true"] <= 2 and row["SNR"] >= 25]
    return (
        f"{sum(row['converged'] for row in rows)}/{len(rows)} converged, "
        f"{np.sum(~is_correct[probabilities > 0.9])}/{np.sum(probabilities > 0.9)} false, "
        f"{sum(row['n_detected'] for row in easy)}/{sum(row['n_true'] for row in easy)} of one or "
        f"two detected, {covered.sum():.0f}/{len(covered)} covered"
    )
