"""Identify a gain's channel, location and orientation axes, and read the required rows."""

import itertools
import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import mne
import numpy as np

from ..._utils.warnings import HeadModelWarning
from ...sensors.channel_names import format_names, match_names, strip_vendor_affixes
from ...sensors.channel_types import SENSOR_TYPES
from ...sensors.montage.standard import LEGACY_NAMES
from .description import LeadfieldDescription
from .geometry import is_finite_and_bounded, to_points


@dataclass(frozen=True, eq=False)
class GainRows:
    """The rows of a gain that match a recording's channels, in the recording's order.

    Attributes
    ----------
    names : list of str
        The channel names in the measurement info.
    types : array of str
    gain : array, shape (n_channels, n_locations, 1 or 3)
        As stored: neither scaled nor rotated.
    electrodes : dict
        The solver's sensor positions, keyed by the names in the measurement info where matched.
    """

    names: list[str]
    types: np.ndarray
    gain: np.ndarray
    electrodes: dict[str, np.ndarray]


def read_rows(leadfield: LeadfieldDescription, info: mne.Info) -> GainRows:
    """Match the gain's rows to the MEG and EEG channels of ``info``, and read only those."""
    types = dict(zip(info.ch_names, info.get_channel_types(), strict=True))
    requested = [name for name, kind in types.items() if kind in SENSOR_TYPES]
    if not requested:
        raise ValueError("info has no MEG or EEG channel; check the channel types.")
    names, n_rows, axes = _resolve_row_names(leadfield, info, types)
    matches = find_rows(requested, names)
    if not matches:
        raise ValueError(
            f"The lead field ({format_names(names)}) and info ({format_names(requested)}) have no "
            "MEG or EEG channel in common; rename the channels, or pass the row names as "
            "ch_names=."
        )
    row_indices = np.unique([row for row in matches.values() if row < n_rows]).astype(int)
    values = leadfield.gain.select_indices(axes[0], row_indices).read_values(axes)
    values = values.reshape(len(row_indices), len(leadfield.locations), -1)
    by_row = dict(zip(row_indices, values, strict=True))
    zero = np.zeros(values.shape[1:])
    rows = {name: by_row.get(row, zero) for name, row in matches.items()}
    if leadfield.has_nan_rows:
        rows = {name: row for name, row in rows.items() if not np.isnan(row).all()}
    for name in set(info["bads"]) & set(rows):
        # A zero row is valid for the EEG reference.
        if not is_finite_and_bounded(rows[name]) or not (types[name] == "eeg" or rows[name].any()):
            del rows[name]
    _check_rows(rows, types, info["bads"])
    info_names = {names[row]: name for name, row in matches.items()}
    solver_electrodes = _get_named_electrodes(leadfield, names)
    return GainRows(
        list(rows),
        np.array([types[name] for name in rows]),
        np.stack(list(rows.values())),
        {info_names.get(name, name): point for name, point in solver_electrodes.items()},
    )


def find_rows(requested: Sequence[str], names: Sequence[str]) -> dict[str, int]:
    """Return the row index of each ``requested`` name in ``names``, allowing spelling variants."""
    if repeated := [name for name, n in Counter(names).items() if n > 1 and name in requested]:
        raise ValueError(
            f"The lead field has several rows named {format_names(repeated)}; pass unique "
            "ch_names=."
        )
    synonym = {old.lower(): new.lower() for old, new in LEGACY_NAMES.items()}
    synonym |= {new: old for old, new in synonym.items()}
    pairs = match_names(requested, names)
    aliases = {
        synonym[strip_vendor_affixes(name)]: name
        for name in requested
        if strip_vendor_affixes(name) in synonym
    }
    pairs = {aliases[other]: row for other, row in match_names(aliases, names).items()} | pairs
    index = {name: row for row, name in enumerate(names)}
    return {name: index[pairs[name]] for name in requested if name in pairs}


def _find_axis_order(
    shape: tuple[int, ...], n_rows: int, n_locations: int
) -> tuple[int, ...] | None:
    """Return the axis order that gives (rows, locations, orientations) or (rows, columns)."""
    layouts = [(n_locations, 3), (n_locations, 1), (3 * n_locations,), (n_locations,)]
    for axes in itertools.permutations(range(len(shape))) if len(shape) in (2, 3) else ():
        if shape[axes[0]] == n_rows and tuple(shape[axis] for axis in axes[1:]) in layouts:
            return axes
    return None


def _resolve_row_names(
    leadfield: LeadfieldDescription, info: mne.Info, types: dict[str, str]
) -> tuple[list[str], int, tuple[int, ...]]:
    """Return the row names (an absent reference last), the row count and the axis order."""
    if isinstance(leadfield.ch_names, str):
        raise ValueError("ch_names must be a list with one name for each row, not one string.")
    if leadfield.ch_names is not None:
        choices = [[str(name) for name in leadfield.ch_names]]
    else:
        groups = SENSOR_TYPES, ("eeg",), ("mag", "grad"), ("mag",), ("grad",), {*types.values()}
        choices = [[name for name in types if types[name] in group] for group in groups]
        choices += [[name for name in names if name not in info["bads"]] for names in choices]
    shape, n_locations = leadfield.gain.shape, len(leadfield.locations)
    reference = leadfield.reference
    for names in filter(None, choices):
        index = find_rows([reference], names).get(reference) if reference else None
        if axes := _find_axis_order(shape, len(names), n_locations):
            is_unlisted = reference not in (None, "average") and index is None
            return [*names, str(reference)] if is_unlisted else names, len(names), axes
        if index is not None and (axes := _find_axis_order(shape, len(names) - 1, n_locations)):
            return ([*names[:index], *names[index + 1 :], names[index]], len(names) - 1, axes)
    n_rows = next((size for size in shape if _find_axis_order(shape, size, n_locations)), None)
    if n_rows is None:
        raise ValueError(
            f"The gain has shape {shape}, which does not fit {n_locations} positions; it must be "
            f"(channels, {3 * n_locations}), (channels, {n_locations}, 3), or with fixed "
            f"orientations (channels, {n_locations})."
        )
    origin = "ch_names has" if leadfield.ch_names is not None else "info has MEG and EEG"
    raise ValueError(
        f"The gain has {n_rows} rows, but {origin} {len(choices[0])} channels; pass the row names "
        "as ch_names=, and an electrode without a row as reference=."
    )


def _check_rows(rows: dict[str, np.ndarray], types: dict[str, str], bads: Sequence[str]) -> None:
    if not rows:
        raise ValueError("The lead field models none of the MEG and EEG channels of info.")
    if non_finite := [name for name, row in rows.items() if not is_finite_and_bounded(row)]:
        raise ValueError(
            "The gain contains NaN, infinity or values beyond ±1e30 for "
            f"{format_names(non_finite)}; copy the file again, or recompute it with all sources "
            "inside the mesh."
        )
    modelled = {types[name] for name in rows}
    if missing := [
        name for name in types if types[name] in modelled and name not in rows and name not in bads
    ]:
        warnings.warn(
            f"The lead field has no row for {format_names(missing)}, so estimates exclude those "
            "channels. Rename them, or mark them as bad.",
            HeadModelWarning,
            stacklevel=5,
        )


def _get_named_electrodes(
    leadfield: LeadfieldDescription, names: list[str]
) -> dict[str, np.ndarray]:
    electrodes = leadfield.electrodes
    if electrodes is None or isinstance(electrodes, Mapping):
        points = to_points(list(electrodes.values()), "electrodes") if electrodes else np.empty(0)
        return dict(zip(electrodes or (), points, strict=True))
    points = to_points(electrodes, "electrodes")
    if leadfield.ch_names is not None and len(points) == len(leadfield.ch_names):
        return dict(zip(leadfield.ch_names, points, strict=True))
    if len(points) != len(names) or leadfield.reference not in (None, "average"):
        raise ValueError(
            f"The {len(points)} sensor positions cannot be paired with {len(names)} channels; "
            "pass ch_names= with one name for each position."
        )
    return dict(zip(names, points, strict=True))
