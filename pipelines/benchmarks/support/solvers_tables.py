"""The tables of solvers.py: mean errors, and paired differences with bootstrap intervals."""

import numpy as np
from scipy.stats import bootstrap


def _format_paired(statistic, baseline: np.ndarray, peer: np.ndarray, style: str = "+.1f") -> str:
    """A statistic and its 95% interval, over the cases that both solvers have run."""
    both = ~np.isnan(baseline + peer)
    if both.sum() < 2:
        return ""
    pair = baseline[both], peer[both]
    low, high = bootstrap(pair, statistic, paired=True, rng=0).confidence_interval
    return f"{statistic(*pair):{style}} ({low:{style}} to {high:{style}})"


def _compute_excess(baseline: np.ndarray, peer: np.ndarray, axis: int = -1) -> np.ndarray:
    return np.mean(peer - baseline, axis=axis)


def _compute_saving(baseline: np.ndarray, peer: np.ndarray, axis: int = -1) -> np.ndarray:
    return 1 - baseline.mean(axis=axis) / peer.mean(axis=axis)


def _print_row(*cells) -> None:
    print("|", " | ".join(f"{x:.1f}" if isinstance(x, float) else str(x) for x in cells), "|")


def _print_header(title: str, *cells: str) -> None:
    print(f"\n{title}\n")
    _print_row(*cells)
    _print_row(*["---"] * len(cells))


def print_tables(scored: list[tuple[dict[str, str], dict[str, float]]], peers: list[str]) -> None:
    """Print Markdown tables from each case's traits and errors in mm."""
    names = dict.fromkeys(name for _, errors in scored for name in errors)
    error = {name: np.array([errors.get(name, np.nan) for _, errors in scored]) for name in names}
    _print_header(
        "Mean error", "Solver", "Cases", "Mean", "Median", "Over sources", "Over CM", "Saving"
    )
    for name, solver_errors in error.items():
        excesses = [
            _format_paired(_compute_excess, error[baseline], solver_errors)
            if baseline != name
            else ""
            for baseline in ("sources", "CM")
        ]
        saving = (
            _format_paired(_compute_saving, error["sources"], solver_errors, ".0%")
            if name != "sources"
            else ""
        )
        _print_row(
            name,
            np.isfinite(solver_errors).sum(),
            np.nanmean(solver_errors),
            np.nanmedian(solver_errors),
            *excesses,
            saving,
        )
    groups = {}
    for trait in scored[0][0]:
        values = np.array([traits[trait] for traits, _ in scored])
        groups |= {f"{trait}: {value}": values == value for value in np.unique(values) if value}
    peers = [name for name in peers if name in error]
    best = min(peers, key=lambda name: np.nanmean(error[name]))
    saving = _format_paired(_compute_saving, error["CM"], error[best], ".0%")
    print(f"\nThe best peer is {best}. The CM's error is less by {saving}.")
    for baseline in ("sources", "CM"):
        _print_header(f"Each peer's error less that of {baseline}", "Cases", "n", baseline, *peers)
        for group, mask in groups.items():
            excesses = [
                _format_paired(_compute_excess, error[baseline][mask], error[x][mask])
                for x in peers
            ]
            _print_row(group, mask.sum(), np.nanmean(error[baseline][mask]), *excesses)
