"""Sensor-space figures: evoked response, fit, rejected trials and noise."""

from collections import Counter
from collections.abc import Mapping, Sequence

import mne
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.ticker import FixedLocator, MaxNLocator

from ...sensors.noise.rank import ROUNDING_TOLERANCE
from ...sensors.noise.whitening import get_covariance_matrix, make_whitener
from ..colors import ORANGE, YELLOW, get_source_color
from ..fonts import resolve_font
from .layout import format_legend_label, get_line_style, make_figure_grid, set_plain_title

SENSOR_UNITS = {
    "mag": ("Magnetometers", "fT", 1e15),
    "axial": ("MEG", "fT", 1e15),
    "grad": ("Gradiometers", "fT/cm", 1e13),
    "eeg": ("EEG", "µV", 1e6),
}
_MAX_DROP_REASONS = 12


def pick_by_type(info: mne.Info, exclude: Sequence[str] = ()) -> dict[str, np.ndarray]:
    """Return the indices of the good channels, by key of `SENSOR_UNITS`."""
    excluded = [*info["bads"], *exclude]
    good = mne.pick_types(info, meg=True, eeg=True, ref_meg=False, exclude=excluded)
    types = np.array(info.get_channel_types(good))
    if "grad" not in types:  # MNE also calls the axial gradiometers of CTF and KIT "mag"
        types = np.where(types == "mag", "axial", types)
    return {kind: good[types == kind] for kind in SENSOR_UNITS if kind in types}


def plot_butterfly(evoked: mne.Evoked, window: np.ndarray) -> Figure:
    """Plot all good channels, with the time range of ``window`` shaded."""
    by_type = pick_by_type(evoked.info)
    n_types = len(by_type)
    figure, axes = make_figure_grid(n_types, n_types, (min(10.2 / n_types - 1, 6), 2))
    for ax, (kind, picks) in zip(axes, by_type.items(), strict=True):
        name, unit, factor = SENSOR_UNITS[kind]
        lines = np.stack(np.broadcast_arrays(1e3 * evoked.times, factor * evoked.data[picks]), -1)
        if len(evoked.times) == 1:
            ax.plot(*lines[:, 0].T, ".", color="0.15")
        ax.add_collection(LineCollection(list(lines), colors="0.15", linewidths=0.3))
        ax.axvspan(1e3 * window[0], 1e3 * window[-1], color=YELLOW, alpha=0.3, zorder=0)
        ax.set(xlabel="Time (ms)", xmargin=0)
        ax.set_ylabel(f"{'Potential' if kind == 'eeg' else 'Field'} ({unit})")
        ax.autoscale_view()
        set_plain_title(ax, f"{name}, {len(picks)} channels")
    return figure


def plot_fit(fitted: mne.Evoked, residual: mne.Evoked) -> Figure | None:
    """Plot measured, fitted and residual topographies at the peak of the fitted signal.

    Returns ``None`` if no channel type has sensor positions.
    """
    by_type = pick_by_type(fitted.info)
    by_type = {kind: picks for kind, picks in by_type.items() if _has_positions(fitted, picks)}
    if not by_type:
        return None
    energies = [np.sum(fitted.data[picks] ** 2, axis=0) for picks in by_type.values()]
    sample = int(np.argmax(sum(energy / (energy.sum() or 1) for energy in energies)))
    margins = {"left": 0.1, "below": 0.1, "above": 0.3, "right": 0.1}
    figure, axes = make_figure_grid(4 * len(by_type), 4, (1.8, 1.8), **margins)
    for row, (kind, picks) in zip(axes.reshape(-1, 4), by_type.items(), strict=True):
        fit, error = fitted.data[picks, sample], residual.data[picks, sample]
        panels = {"Measured": fit + error, "Fitted": fit, "Residual": error}
        time = f"{1e3 * fitted.times[sample]:z.0f} ms"
        draw_topographies(row, {f"{k}, {time}": v for k, v in panels.items()}, fitted, kind, picks)
        row[3].set_box_aspect(12)
        row[3].set_anchor("W")
    return figure


def draw_topographies(
    axes: Sequence[Axes] | np.ndarray,
    topographies: Mapping[str, np.ndarray],
    evoked: mne.Evoked,
    kind: str,
    picks: np.ndarray,
) -> None:
    """Draw titled topographies of the channels ``picks``, and their colour bar in the last axes."""
    if not _has_positions(evoked, picks):
        for ax in axes:
            ax.set_axis_off()
        return
    (name, unit, factor), info = SENSOR_UNITS[kind], mne.pick_info(evoked.info, picks)
    limit = factor * np.abs(list(topographies.values())).max()
    # MNE shows the magnitude of each pair of planar gradiometers, which has no sign.
    vlim, cmap = ((0, limit), "Reds") if kind == "grad" else ((-limit, limit), "RdBu_r")
    style = {"vlim": vlim, "cmap": cmap, "outlines": "head" if kind == "eeg" else None}
    for ax, (title, values) in zip(axes, topographies.items(), strict=False):
        image, _ = mne.viz.plot_topomap(
            factor * values, info, axes=ax, contours=0, show=False, **style
        )
        ax.set_axis_off()
        set_plain_title(ax, title)
        ax.text(0, 1, "L", transform=ax.transAxes, va="top", weight="bold")
        ax.text(1, 1, "R", transform=ax.transAxes, va="top", ha="right", weight="bold")
    axes[-1].figure.colorbar(image, cax=axes[-1], label=f"{name} ({unit})")


def _has_positions(evoked: mne.Evoked, picks: np.ndarray) -> bool:
    """Return whether there are four or more finite positions: distinct for EEG, paired for grad."""
    positions = np.array([evoked.info["chs"][pick]["loc"][:3] for pick in picks])
    (channel_type,), n_distinct = (
        evoked.get_channel_types(picks[:1]),
        len(np.unique(positions, axis=0)),
    )
    if channel_type == "grad" and n_distinct == len(picks):
        return False
    return bool(np.isfinite(positions).all()) and n_distinct >= max(
        len(picks) * (channel_type == "eeg"), 4
    )


def plot_rejections(drop_log: Sequence[Sequence[str]]) -> Figure:
    """Plot each trial's status: retained, or its first drop reason."""
    statuses = [log[0] if log else "retained" for log in drop_log if "IGNORED" not in log]
    frequent = {"retained", *dict(Counter(statuses).most_common(_MAX_DROP_REASONS))}
    statuses = [status if status in frequent else "other" for status in statuses]
    rows = list(dict.fromkeys(["retained", *statuses]))
    figure, (ax,) = make_figure_grid(1, 1, (7.5, 0.28 * len(rows)), left=2.4, above=0.1)
    colors = ["0.4" if status == "retained" else ORANGE for status in statuses]
    row_indices = [rows.index(status) for status in statuses]
    ax.scatter(np.arange(len(statuses)) + 1, row_indices, c=colors, marker="s")
    # Tick labels are regenerated at draw time, so they are escaped here.
    labels = [f"{resolve_font(row[:22])[0]} ({statuses.count(row)})" for row in rows]
    ax.set_yticks(range(len(rows)), labels, parse_math=False)
    ax.set(xlabel="Trial", ylim=(len(rows) - 0.5, -0.5))
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    return figure


def plot_noise(noise_cov: mne.Covariance, evokeds: Mapping[str, mne.Evoked]) -> Figure:
    """Plot the covariance spectrum of each channel type, and each evoked's whitened power."""
    info = next(iter(evokeds.values())).info
    missing = [name for name in info.ch_names if name not in noise_cov.ch_names]
    by_type = pick_by_type(info, [*missing, *noise_cov["bads"]])
    figure, (spectrum, power) = make_figure_grid(2, 2, (4.1, 2.2))
    for index, (kind, picks) in enumerate(by_type.items()):
        name, unit, factor = SENSOR_UNITS[kind]
        covariance = get_covariance_matrix(noise_cov, [info.ch_names[pick] for pick in picks])
        variances = np.linalg.eigvalsh(covariance)[::-1]
        std = factor * np.sqrt(variances[variances > ROUNDING_TOLERANCE * variances[0]])
        components, style = np.arange(len(std)) + 1, {"color": get_source_color(index)}
        spectrum.plot(components, np.log10(std), label=f"{name} ({unit})", **style)
    spectrum.set(xlabel="Component", ylabel="Standard deviation")
    set_plain_title(spectrum, "Single-trial noise spectrum")

    picked_info = mne.pick_info(info, np.sort(np.concatenate(list(by_type.values()))))
    data = [evoked.get_data(picked_info.ch_names) for evoked in evokeds.values()]
    whitener = make_whitener(picked_info, noise_cov, 1, None, np.hstack(data), joint=False)
    for index, (name, evoked) in enumerate(evokeds.items()):
        whitened = whitener.matrix @ data[index]
        log_power = np.log10(np.maximum(evoked.nave * np.mean(whitened**2, axis=0), 1e-3))
        label = format_legend_label(name)
        power.plot(1e3 * evoked.times, log_power, **get_line_style(index), label=label)
    power.axhline(0, color="0.4", linestyle=":")
    power.set(xlabel="Time (ms)", ylabel="Power (1 = noise)", xmargin=0)
    set_plain_title(power, "Whitened average")
    for ax, corner in ((spectrum, "upper right"), (power, "upper left")):
        # Matplotlib's log axes would take longer to render than the rest of this figure.
        ax.yaxis.set_major_locator(FixedLocator(_compute_log_ticks(*ax.get_ylim())))
        ax.yaxis.set_major_formatter(lambda value, _: f"{10**value:.4g}")
        ax.legend(loc=corner, frameon=False, fontsize=9)
    return figure


def _compute_log_ticks(low: float, high: float) -> list[float]:
    steps = np.log10([1] if high - low > 2.5 else [1, 2, 5])
    return list(np.add.outer(np.arange(np.floor(low), np.ceil(high) + 1), steps).ravel())
