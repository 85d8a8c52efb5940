"""Clinical channel names that state an electrode and its reference, such as ``EEG Fp1-A1``."""

from collections import Counter
from collections.abc import Sequence

from ..channel_names import format_names, match_names, split_derivation
from .standard import match_labels, read_standard_positions

_EAR_NAMES = ("A1", "A2", "M1", "M2")
_MIN_COMMON_FRACTION = 0.75


def find_active_electrodes(names: Sequence[str], labels: Sequence[str] = ()) -> dict[str, str]:
    """Map the channel `names` that share the common reference to their active electrodes.

    Raises ValueError if there is no common reference. `labels` are a montage's electrode names,
    which are recognized besides the 10-05 names.
    """
    known = list(dict.fromkeys([*read_standard_positions().electrodes, *_EAR_NAMES, *labels]))
    parts = {name: split_derivation(name) for name in names}
    electrodes = match_labels({part for pair in parts.values() for part in pair}, known)
    references = {name: pair[1] for name, pair in parts.items() if pair[0] in electrodes}
    if not references:
        return {name: name for name in names}
    common, common_count = Counter(references.values()).most_common(1)[0]
    # MNE appends "-0" and "-1" to duplicated names.
    paired = {
        name: electrode
        for name, reference in references.items()
        if (electrode := reference.partition("-")[0]) in electrodes
    }
    is_mixed = common_count < _MIN_COMMON_FRACTION * len(references)
    if is_mixed and 2 * len(paired) > len(references):
        examples = format_names(list(paired), 4)
        if len(match_names(set(paired.values()), _EAR_NAMES)) == len(set(paired.values())):
            raise ValueError(
                f"The EEG channels ({examples}) are referenced to different ears, but source "
                "estimation requires a common reference; export the recording with one reference."
            )
        raise ValueError(
            f"The EEG channels ({examples}) are bipolar derivations, but source estimation "
            "requires a common reference; export the recording in a referential montage."
        )
    return {
        name: parts[name][0] if name in references and name not in labels else name
        for name in names
        if references.get(name, common) == common or name in labels
    }
