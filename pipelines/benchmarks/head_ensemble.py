"""Derive the priors of the head-model error from an ensemble of finite-element heads.

Each head is the five-tissue template with random conductivities, a skull whose conductance varies
over its surface and at its base, and a misplaced cap. The fields of its cortical dipoles are fitted
in the template's three-layer BEM. What a fit absorbs is a displacement; the rest is divided among
the error terms of the model by maximum likelihood.
"""

import cyclopts
import mne
import numpy as np
from scipy.optimize import minimize
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation
from support.sample_data import cache_result
from support.source_scores import format_summary, score_posterior

import sourceimg
from sourceimg.inverse.hbm.noise import head_error
from sourceimg.inverse.solution_space import SolutionSpace

INFERIOR_ELECTRODES = ["F9", "F10", "FT9", "FT10", "TP9", "TP10", "PO9", "PO10"]
# The median in S/m and the standard deviation of its logarithm. Those of the skull and the CSF
# stand for their thickness too.
CONDUCTIVITIES = {
    "skin": (0.43, 0.2),
    "skull": (0.01, 0.4),
    "csf": (1.79, 0.3),
    "grey": (0.33, 0.2),
    "white": (0.14, 0.2),
}
# The skull's log conductivity varies by this much over this distance. Below this MNI height its
# foramina and orbits multiply it by a log-normal factor.
SKULL_LOG_STD, SKULL_LENGTH, N_WAVES = 0.4, 0.03, 40
BASE_HEIGHT, BASE_FACTOR = -0.03, (3.0, 0.7)
CAP_ROTATION, ELECTRODE_SHIFT, GAIN_ERROR = np.radians(2), 0.002, 0.01
N_DIPOLES, GRID_STEP, N_OWN_FIELDS, SNR = 200, 0.004, 8, 80
NOISE_STD = 0.2e-6
TERMS = "sensors", "scalp", "face and neck", "local"


def make_info() -> mne.Info:
    names = mne.channels.make_standard_montage("biosemi64").ch_names + INFERIOR_ELECTRODES
    return mne.create_info(names, 200.0, "eeg").set_montage("fsaverage_1005")


@cache_result
def make_mesh():
    return sourceimg.template_mesh(step=0.003)


@cache_result
def make_model_forward() -> mne.Forward:
    return sourceimg.template_forward(make_info(), spacing=GRID_STEP)


def draw_conductivities(mesh, rng: np.random.Generator) -> np.ndarray:
    """Return a conductivity for each element."""
    medians, stds = np.transpose([CONDUCTIVITIES[tissue] for tissue in mesh.tissues])
    values, is_skull = (
        rng.lognormal(np.log(medians), stds)[mesh.labels],
        mesh.get_tissue_mask("skull"),
    )
    centres = mesh.centres[is_skull]
    phases = centres @ rng.normal(0, 1 / SKULL_LENGTH, (3, N_WAVES)) + 2 * np.pi * rng.random(
        N_WAVES
    )
    factors = np.exp(SKULL_LOG_STD * np.sqrt(2 / N_WAVES) * np.cos(phases).sum(axis=1))
    factors[centres[:, 2] < BASE_HEIGHT] *= rng.lognormal(np.log(BASE_FACTOR[0]), BASE_FACTOR[1])
    values[is_skull] *= factors
    return values


@cache_result
def solve_head(seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the positions of cortical dipoles in one head, and their fields."""
    rng, info, mesh = np.random.default_rng(seed), make_info(), make_mesh()
    rotation, centre = Rotation.from_rotvec(rng.normal(0, CAP_ROTATION, 3)), head_error.HEAD_CENTER
    for channel in info["chs"]:
        position = centre + rotation.apply(channel["loc"][:3] - centre)
        channel["loc"][:3] = position + rng.normal(0, ELECTRODE_SHIFT, 3)
    options = dict(trans=make_model_forward()["mri_head_t"], source_tissues=["grey", "white"])
    conductivity = draw_conductivities(mesh, rng)
    forward = sourceimg.fem_forward(info, mesh, "fsaverage", conductivity=conductivity, **options)
    forward = mne.convert_forward_solution(forward, force_fixed=True, use_cps=False)
    indices = rng.choice(forward["nsource"], N_DIPOLES, replace=False)
    fields = forward["sol"]["data"][:, indices] * rng.normal(1, GAIN_ERROR, (info["nchan"], 1))
    return forward["source_rr"][indices], (fields - fields.mean(axis=0)).T


def fit_term_stds(residuals: np.ndarray, shapes: np.ndarray) -> np.ndarray:
    """Return the RMS of each term; ``shapes`` has a covariance for each residual and term."""

    def compute_deviance(log_stds: np.ndarray) -> float:
        covariances = np.tensordot(shapes, np.exp(2 * log_stds), (1, 0))
        solutions = np.linalg.solve(covariances, residuals[..., None])[..., 0]
        return np.mean(np.linalg.slogdet(covariances)[1] + np.vecdot(residuals, solutions))

    return np.exp(minimize(compute_deviance, np.full(len(TERMS), -3.0), bounds=[(-7, 0)]).x)


def measure_head(seed: int) -> np.ndarray:
    """Return the radial scaling, the remaining displacement along an axis, and each term's RMS."""
    (positions, fields), forward, info = solve_head(seed), make_model_forward(), make_info()
    space = SolutionSpace.from_forward(forward, 1)
    gain = forward["sol"]["data"].T.reshape(forward["nsource"], 3, -1).astype(float)
    gain -= gain.mean(axis=2, keepdims=True)
    fields = fields / np.sqrt(np.mean(fields**2, axis=1, keepdims=True))
    projections = np.tensordot(np.linalg.qr(gain.mT).Q, fields, (1, 1))
    fitted = space.positions[np.sum(projections**2, axis=1).argmax(axis=0)]
    tree, residuals, shapes = KDTree(space.positions), [], []
    for position, field in zip(fitted, fields, strict=True):
        own = np.vstack(gain[tree.query_ball_point(position, 1.5 * GRID_STEP)])
        complement = np.linalg.svd(own).Vh[N_OWN_FIELDS:]
        complement = np.linalg.svd(complement - complement.mean(axis=1, keepdims=True)).Vh
        complement = complement[: len(field) - N_OWN_FIELDS - 1]
        offsets = np.random.default_rng(0).normal(0, head_error.NEIGHBORHOOD_STD, (50, 3))
        local = np.vstack(gain[tree.query(position + offsets)[1]]) @ complement.T
        terms = head_error.iter_error_terms(info, field[:, None], space)
        matrices = [complement @ term.matrix @ complement.T for term in terms]
        shapes.append([*matrices, local.T @ local * len(field) / np.sum(local**2)])
        residuals.append(complement @ field)
    radial, errors = positions - head_error.HEAD_CENTER, fitted - positions
    scaling = np.vecdot(errors, radial).sum() / np.sum(radial**2)
    displacement = 1.4826 * np.median(np.abs(errors - scaling * radial))
    return np.r_[scaling, displacement, fit_term_stds(np.array(residuals), np.array(shapes))]


def score_head(seed: int, n_dipoles: int) -> list[dict]:
    """Fit single dipoles at a high SNR, on the template's cortex."""
    (positions, fields), info = solve_head(seed), make_info()
    forward, rng, rows = sourceimg.template_forward(info), np.random.default_rng(seed), []
    noise_cov = mne.make_ad_hoc_cov(info, {"eeg": NOISE_STD})
    for position, field in zip(positions[:n_dipoles], fields, strict=False):
        data = rng.normal(SNR * field / np.linalg.norm(field))[:, None]
        evoked = mne.EvokedArray(NOISE_STD * data, info)
        posterior = sourceimg.fit_hbm(evoked, forward, noise_cov, rng=rng, n_jobs=1)
        rows.append(score_posterior(posterior, position[None], forward["source_rr"]))
    return rows


def main(n_heads: int = 12, n_dipoles: int = 8) -> None:
    """Print the displacements and error terms of each head, then the accuracy of default fits."""
    print("radial scaling, displacement in m,", ", ".join(TERMS))
    rows = []
    for seed in range(n_heads):
        rows.append(measure_head(seed))
        print(rows[-1].round(4), flush=True)
    scalings, values = np.split(np.transpose(rows), [1])
    print(f"radial scaling: mean {scalings.mean():.3f}, SD {scalings.std(ddof=1):.3f}")
    for name, row in zip(("displacement", *TERMS), values, strict=True):
        print(f"{name}: median {np.median(row):.4f}, SD of log θ {2 * np.log(row).std(ddof=1):.1f}")
    fits = [row for seed in range(n_heads) for row in score_head(seed, n_dipoles)]
    print(format_summary([row | {"SNR": SNR} for row in fits]))


if __name__ == "__main__":
    cyclopts.run(main)
