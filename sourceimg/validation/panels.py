"""Multi-panel figures of curves and images for the scenarios."""

import numpy as np
from matplotlib.figure import Figure

PANEL_INCHES = 3.2


def _make_panels(count: int, columns: int) -> tuple[Figure, np.ndarray]:
    columns = min(columns, count)
    rows = -(-count // columns)
    figure = Figure((1.15 * PANEL_INCHES * columns, PANEL_INCHES * rows), layout="constrained")
    return figure, np.array([figure.add_subplot(rows, columns, k + 1) for k in range(count)])


def plot_curves(
    panels: dict[str, dict[str, tuple[np.ndarray, np.ndarray]]], columns: int = 2, label: str = "x"
) -> Figure:
    """Draw one panel for each title, with its labelled curves."""
    figure, axes = _make_panels(len(panels), columns)
    for panel, (title, curves) in zip(axes, panels.items(), strict=True):
        for name, (x, y) in curves.items():
            style = {"color": "black", "linestyle": ":"} if name == "truth" else {}
            panel.plot(x, y, label=name, linewidth=1, **style)
        panel.set(title=title, xlabel=label)
        panel.legend(fontsize="x-small")
    return figure


def plot_images(images: dict[str, np.ndarray], columns: int = 3) -> Figure:
    """Plot one panel per title, with the colour range clipped at the 0.2% and 99.8% quantiles.

    Posterior standard deviation (CStd) images share one range from zero, so they are comparable.
    """
    figure, axes = _make_panels(len(images), columns)
    std_maxima = [np.quantile(image, 0.998) for title, image in images.items() if "CStd" in title]
    for panel, (title, image) in zip(axes, images.items(), strict=True):
        low, high = (0, max(std_maxima)) if "CStd" in title else np.quantile(image, [0.002, 0.998])
        if high < (threshold := 1e-4 * image.max()):  # sparse: the quantile misses the support
            high = np.median(image[image > threshold])
        colours = "magma" if "CStd" in title else "gray"
        figure.colorbar(panel.imshow(image, cmap=colours, vmin=low, vmax=high), shrink=0.8)
        panel.set_title(title, fontsize="medium", parse_math=False)
        panel.set_axis_off()
    return figure
