"""Spike clusters and their analysis in words, for the terminal and the report."""

from collections.abc import Mapping, Sequence
from typing import Any

from ...head.anatomy.region_names import spell_out_label
from ...inverse.registry import POSTERIOR_FIT, get_method
from ...inverse.source_table import describe_area, describe_position
from .propagation import PROPAGATION_WINDOW
from .timing import RISING_PHASE

_MAX_DESCRIBED_CLUSTERS, _MIN_ORDER_PROBABILITY = 4, 0.9


def _describe_region(row: Mapping[str, Any]) -> str:
    region = spell_out_label(row.get("label") or "")
    if region.lobe.endswith("lobe"):
        return f"in the {region.side} {region.lobe} ({region.name.partition(' ')[2]})"
    return describe_position(row)


def _describe_propagation(rows: Sequence[Mapping[str, Any]]) -> str:
    """Describe one cluster's rows of `SpikeSources.propagation_table`."""
    if len(rows) < 2:
        return " The whole spike has one source, so it shows no propagation." * len(rows)
    first, *later = rows
    phrases = [
        f"{_describe_region(row)} after {row['delay_ms']:z.0f} ms (90% credible interval "
        f"{row['delay_low_ms']:z.0f} to {row['delay_high_ms']:z.0f})"
        for row in later
    ]
    return (
        f" The whole spike has {len(rows)} sources"
        + (", whose order is uncertain" * (first["probability_first"] < _MIN_ORDER_PROBABILITY))
        + f". With probability {first['probability_first']:.2f} it appears first "
        + f"{_describe_region(first)}, then {', and '.join(phrases)}."
    )


def describe_clusters(
    table: Sequence[Mapping[str, Any]], propagation: Sequence[Mapping[str, Any]], n_spikes: int
) -> list[str]:
    """Describe the first rows of `SpikeSources.cluster_table`, and their propagation."""
    sentences = []
    for row in table[:_MAX_DESCRIBED_CLUSTERS]:
        text = f"Cluster {row['cluster']}: {row['spikes']} of {n_spikes} spikes"
        if row["x_mm"] is None:
            text += ", whose average has no source above the noise level in its rising phase."
        else:
            area = f", over an area of {describe_area(row)}" if "area_cm2" in row else ""
            text += f" arise {_describe_region(row)}{area}."
        rows = [item for item in propagation if item["cluster"] == row["cluster"]]
        sentences.append(text + _describe_propagation(rows))
    return sentences


def describe_spike_methods(n_spikes: int, method: str, cluster_distance: float | None) -> str:
    """Return the sentences of the methods paragraph; ``cluster_distance`` may be unknown."""
    is_hbm = method == POSTERIOR_FIT
    phrase = "a hierarchical Bayesian model" if is_hbm else get_method(method).description
    threshold = f", {1e3 * cluster_distance:g} mm" if cluster_distance else ""
    start, end = (1e3 * time for time in PROPAGATION_WINDOW)
    propagation = (
        f" Each average was also fitted from {start:g} to {end:g} ms around its peak, and its "
        "sources were ordered by the time at which they reached half of their peak moment."
    )
    return (
        f"The {n_spikes} marked spikes were localised with {phrase} on their rising phase "
        f"({RISING_PHASE[0]:.0%} to {RISING_PHASE[1]:.0%} of the whitened peak), with the noise "
        "covariance of the segments between spikes. They were clustered by position (average "
        f"linkage{threshold}), and each cluster was aligned, averaged and localised on the rising "
        f"phase of its average.{propagation * is_hbm}"
    )
