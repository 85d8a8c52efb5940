"""Detect the montage of a recording that has no electrode positions."""

import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import mne
import numpy as np

from ...sensors.channel_types import get_eeg_names
from ...sensors.data_access import Instance
from ...sensors.montage.channel_setup import set_up_channels
from ...sensors.montage.formats import POSITION_SUFFIXES
from ...sensors.montage.positions import find_electrodes_without_position, read_positions
from ...sensors.montage.standard import STANDARD_MONTAGE
from ...sensors.preprocessing.bad_channels import compute_montage_agreement

_MAX_FILES = 20
_MAX_BYTES = 1_000_000
# Clinical files type many channels as EEG that are not on the cap.
_MIN_MATCHED_FRACTION = 0.55
# Among many montages one fits moderately by chance, so an inferred one must fit well.
_MIN_INFERRED_SCORE = 0.8


def detect_montage(inst: Instance, path: Path) -> dict[str, Any] | None:
    """Return the ``[recording]`` keys that set the electrode positions, or None if nothing fits.

    Names are matched first: in a file with the recording's stem, in the standard montages, and in
    other files of its directory. A match by order requires correlated neighbouring signals.
    """
    if "eeg" not in inst or _compute_positioned_fraction(inst) > 0.5:
        return {}
    candidates = [
        file
        for file in sorted(path.parent.iterdir())
        if file.suffix.lower() in POSITION_SUFFIXES
        and file.is_file()
        and file.stat().st_size < _MAX_BYTES
    ]
    same_stem = [file for file in candidates if file.stem == path.stem]
    others = [file for file in candidates if file not in same_stem][:_MAX_FILES]
    builtin = [
        name for name in mne.channels.get_builtin_montages() if not name.startswith("artinis")
    ]
    named = [*same_stem, STANDARD_MONTAGE, *others]
    for source, positioned, _ in _apply_montages(inst, named, "name"):
        if _compute_positioned_fraction(positioned) >= _MIN_MATCHED_FRACTION:
            return {"montage": source}
    # Several manufacturers use the same electrode names, so rank the montages by the signals.
    for match, sources in (("name", builtin), ("order", [*same_stem, *others]), ("order", builtin)):
        scores = {
            source: (np.nan_to_num(compute_montage_agreement(positioned)), -position_count)
            for source, positioned, position_count in _apply_montages(inst, sources, match)
            if _compute_positioned_fraction(positioned) >= _MIN_INFERRED_SCORE
        }
        if scores and scores[best := max(scores, key=scores.__getitem__)][0] >= _MIN_INFERRED_SCORE:
            return {"montage": best} | ({"match": match} if match == "order" else {})
    return None


def _apply_montages(
    inst: Instance, sources: list[Any], match: Any
) -> Iterator[tuple[Any, Instance, int]]:
    """Yield each source that fits, a copy of `inst` with its positions, and their count."""
    for source in sources:
        positioned = inst.copy()
        try:
            with warnings.catch_warnings(action="ignore"):
                montage = read_positions(source)
                set_up_channels(positioned, montage=montage, match=match)
        except ValueError:
            continue
        positioned.info["bads"] = list(
            {*positioned.info["bads"], *find_electrodes_without_position(positioned.info)}
        )
        yield source, positioned, len(montage.ch_names)


def _compute_positioned_fraction(inst: Instance) -> float:
    return 1 - len(find_electrodes_without_position(inst.info)) / len(get_eeg_names(inst.info))
