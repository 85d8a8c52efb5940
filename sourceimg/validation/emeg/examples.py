"""Example figures of depth bias and masking, as in the talk that accompanies the thesis."""

import numpy as np
from matplotlib.figure import Figure

from ...viz.figures.projections import PROJECTIONS, draw_projection
from ..simulation.sources import TrueSource, draw_directions
from ..source_errors import Amplitudes, source_depth
from .cases import compute_errors, estimate_sources, make_noisy_case
from .setup import StudySetup

EXAMPLE_METHODS = ("MNE", "sLORETA", "HBM-CM", "HBM-NM")
VIEWS = tuple(PROJECTIONS)[::2]  # axial and sagittal
# The quantiles of depth between which a source is deep, or superficial.
DEEP, SUPERFICIAL = (0.85, 0.95), (0.0, 0.1)
MIN_RELATIVE_AMPLITUDE = 0.1


def _draw_dipole_at_depth(
    setup: StudySetup, quantiles: tuple[float, float], rng: np.random.Generator
) -> TrueSource:
    order = np.argsort(source_depth(setup.pool.positions, setup.depth_reference))
    index = order[int(rng.uniform(*quantiles) * len(order))]
    return setup.pool.dipole(index, draw_directions(1, rng, setup.pool.gain.shape[2])[0])


def _plot_estimates(
    title: str, setup: StudySetup, sources: list[TrueSource], estimates: dict[str, Amplitudes]
) -> Figure:
    figure = Figure((3.0 * len(estimates) + 1, 6.4), layout="constrained")
    axes = figure.subplots(len(VIEWS), len(estimates), squeeze=False)
    true = 1e3 * np.array([source.pos for source in sources])
    for column, (method, amplitudes) in zip(axes.T, estimates.items(), strict=True):
        relative = amplitudes.values / (amplitudes.values.max() or 1)
        order = np.argsort(relative)
        order = order[relative[order] >= MIN_RELATIVE_AMPLITUDE]
        for ax, view in zip(column, VIEWS, strict=True):
            coordinates = draw_projection(ax, view, setup.forward["source_rr"])
            points = 1e3 * amplitudes.positions[order][:, coordinates]
            dots = ax.scatter(*points.T, s=36, c=relative[order], cmap="YlOrRd", vmin=0, vmax=1)
            x, y = true[:, coordinates].T
            ax.plot(x, y, "o", color="tab:blue", fillstyle="none", ms=13, mew=1.5)
        distance = compute_errors(setup, amplitudes, sources)["emd"]
        column[0].set_title(f"{method}: EMD {distance:.0f} mm\n{VIEWS[0]}")
    figure.colorbar(dots, ax=axes, shrink=0.6, label="Fraction of the maximum")
    depths = 1e3 * source_depth(true / 1e3, setup.depth_reference)
    depth_text = " and ".join(f"{depth:.0f}" for depth in depths)
    figure.suptitle(f"{title}. Rings are the true dipoles, at a depth of {depth_text} mm.")
    return figure


def plot_examples(setup: StudySetup, rng: np.random.Generator) -> dict[str, Figure]:
    """Plot estimates of a random deep dipole, alone and with a superficial one."""
    modality, names = next(iter(setup.modalities.items()))
    deep = _draw_dipole_at_depth(setup, DEEP, rng)
    superficial = _draw_dipole_at_depth(setup, SUPERFICIAL, rng)
    figures = {}
    for title, sources in {"Depth bias": [deep], "Masking": [deep, superficial]}.items():
        case = make_noisy_case(setup, sources, rng).pick(names)
        estimates, _ = estimate_sources(setup, case, EXAMPLE_METHODS, rng)
        name = title.lower().replace(" ", "-")
        figures[name] = _plot_estimates(f"{title} in {modality}", setup, sources, estimates)
    return figures
