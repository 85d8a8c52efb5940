"""The ``measured-ct`` scenario (thesis 5.3)."""

import numpy as np

from ... import bayes
from ...pipeline.engine.progress import log_step
from ..metrics import (
    DIAGNOSTICS_TABLE,
    compute_correlation,
    compute_relative_error,
    downsample_image,
    summarize_diagnostics,
)
from ..outcome import Outcome
from ..panels import plot_images
from .air_noise import compute_noise_gradient, estimate_air_noise
from .scans import CTScan, load_disc_scan, load_tooth_scan, read_scan

LIMITED_SPAN = np.radians(120)
# The TV prior's λ in units of `compute_noise_gradient`, before scaling by the scan's strength.
RELATIVE_LAM = 3.0
# The correlation with the disc's segmentation after 300 SIRT iterations, at 128 × 128.
SIRT_CORRELATION = 0.76
BOUNDS = {"free": (None, None), "non-negative": (0, None)}
# Limited angles converge slowly: a tolerance of 3e-2 stops about 7% from the MAP estimate.
TOLERANCE = 3e-3
QUICK_SIDE, FULL_SIDE = 128, 256
QUICK_SAMPLING, FULL_SAMPLING = {"draws": 80, "burn_in": 40}, {"draws": 120, "burn_in": 40}


def _reconstruct_scan(outcome: Outcome, scan: CTScan, size: int) -> dict[str, np.ndarray]:
    """Reconstruct ``scan``, add the images to ``outcome``, and return them by name."""
    settings, geometry = outcome.settings, scan.geometry
    label = f"{scan.name}, {np.degrees(np.ptp(geometry.angles)):.0f} degrees"
    with log_step(label.capitalize()):
        # Cells much narrower than a pixel would cost time and add only the grid's error.
        cells_per_pixel = geometry.compute_pixel_width(size, scan.width) / geometry.pitch
        scan = scan.bin_cells(max(round(cells_per_pixel), 1))
        matrix = bayes.ct_matrix(scan.geometry, size, scan.width, n_jobs=settings.n_jobs)
        noise = estimate_air_noise(scan.sinogram, matrix, size)
        data = scan.sinogram - noise.means[:, None]
        lam = RELATIVE_LAM * scan.strength * compute_noise_gradient(matrix, noise.std)
        prior = bayes.total_variation((size, size), lam)
        images = {"FBP": bayes.filtered_back_projection(data, scan.geometry, size, scan.width)}
        images |= {"sinogram": data, "its air": np.where(noise.air, data, 0)}
        options = settings.sampling_options
        options |= FULL_SAMPLING if settings.full else QUICK_SAMPLING
        mode, noise_model = None, bayes.GaussianNoise(noise.std)
        for name, bounds in BOUNDS.items():
            problem = bayes.InverseProblem(matrix, data, noise_model, prior, bounds)
            estimate = bayes.admm(problem, start=mode, tolerance=TOLERANCE)
            mode = estimate.u
            run = bayes.sample(problem, chains=2, start=mode, **options)
            row = {"scan": label, "bounds": name} | summarize_diagnostics(run)
            outcome.add_row(DIAGNOSTICS_TABLE, row)
            images |= {f"{name} MAP": mode, f"{name} CM": run.cm, f"{name} CStd": run.cstd}
            outcome.add_row(
                "Measured scans under the TV prior",
                {"scan": label, "air cells": int(noise.air.sum()), "noise": noise.std, "lam": lam}
                | {"bounds": name, "ADMM steps": estimate.iterations}
                | {"misfit": problem.misfit(mode), "mean CStd": run.cstd.mean()}
                | {"CM's gap to MAP": compute_relative_error(run.cm, mode)},
            )
    outcome.figures[label.replace(",", "").replace(" ", "-")] = plot_images(images)
    outcome.arrays |= {f"{label}, {name}": image for name, image in images.items()}
    std_ratio = images["non-negative CStd"].mean() / images["free CStd"].mean()
    outcome.add_check(f"{label}: mean CStd, non-negative over free", std_ratio, at_most=1)
    return images


def _correlate_images(
    outcome: Outcome, title: str, images: dict[str, np.ndarray], reference: np.ndarray
) -> dict[str, float]:
    names = ["FBP", *(f"{bounds} {kind}" for bounds in BOUNDS for kind in ("MAP", "CM"))]
    correlations = {name: compute_correlation(images[name], reference) for name in names}
    outcome.add_row("Correlations", {"of": title, **correlations})
    return correlations


def _evaluate_scan(outcome: Outcome, scan: CTScan, size: int) -> None:
    images = _reconstruct_scan(outcome, scan, size)
    if scan.reference is not None:
        title = f"{scan.name} with its segmentation"
        reference = downsample_image(scan.reference, size)
        correlations = _correlate_images(outcome, title, images, reference)
        for name in ("non-negative MAP", "non-negative CM"):
            check_name = f"{title}: {name}, against SIRT's"
            outcome.add_check(check_name, correlations[name], at_least=SIRT_CORRELATION)
    if np.ptp(scan.geometry.angles) > 1.25 * LIMITED_SPAN:
        limited = _reconstruct_scan(outcome, scan.limit_angles(LIMITED_SPAN), size)
        title = f"{scan.name} from 120 degrees with all angles' MAP"
        correlations = _correlate_images(outcome, title, limited, images["non-negative MAP"])
        fbp, free, bounded = (correlations[key] for key in ("FBP", "free MAP", "non-negative MAP"))
        outcome.add_check(f"{title}: free MAP, against FBP", free, at_least=fbp)
        outcome.add_check(f"{title}: non-negative MAP, against free", bounded, at_least=free)


def run(outcome: Outcome) -> None:
    """Reconstruct measured scans, from all their angles and from a limited range."""
    settings = outcome.settings
    scans = [read_scan(settings.scan)] if settings.scan else [load_tooth_scan(), load_disc_scan()]
    for scan in scans:
        _evaluate_scan(outcome, scan, FULL_SIDE if settings.full else QUICK_SIDE)
