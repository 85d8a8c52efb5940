"""Channel-name matching that ignores case, whitespace and vendor affixes."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from functools import cache

from .._utils.spelling import find_closest_match

# Vendor affixes: "EEG Fp1-REF", "Fp1." and the system serial number in "MLT15-606".
_VENDOR_AFFIX = re.compile(r"^eeg[-_]?(?=[a-z])|-(ref|le|avg|\d{3,4})$|\.+$")
_DERIVATION = re.compile(r"(?:eeg[-_:]?(?=[a-z]))?(.+?)(?:[-:\N{EN DASH}](.+))?", re.DOTALL)
# In a bipolar montage, no electrode is the reference of this many channels.
_MIN_COMMON_REFERENCE_COUNT = 4


def remove_whitespace(name: str) -> str:
    """Return `name` in Unicode NFKC form, without whitespace."""
    return "".join(unicodedata.normalize("NFKC", name).split())


def normalize_name(name: str) -> str:
    """Return `name` case-folded and without whitespace."""
    return remove_whitespace(name).casefold()


def strip_vendor_affixes(name: str) -> str:
    """Return the normalized `name` without vendor prefixes and suffixes."""
    return _VENDOR_AFFIX.sub("", normalize_name(name))


def split_derivation(name: str) -> tuple[str, str]:
    """Return the normalized electrode and reference of ``EEG Fp1-A1``; the latter may be empty."""
    match = _DERIVATION.fullmatch(normalize_name(name))
    return (match[1], match[2] or "") if match else ("", "")


def format_names(names: Sequence[str], limit: int = 8) -> str:
    """Join the first `limit` names and count the rest, for a message."""
    more = f" and {len(names) - limit} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + more


def match_pattern(name: str, pattern: str) -> bool:
    """Return whether `name` matches `pattern`, whose only wildcard is ``*``."""
    escaped = re.sub(r"[\[?]", r"[\g<0>]", normalize_name(pattern))
    return fnmatchcase(normalize_name(name), escaped)


def match_names(requested: Iterable[str], available: Sequence[str]) -> dict[str, str]:
    """Map each `requested` name to its unique match in `available`; omit those without one."""
    pairs: dict[str, str] = {}
    requested = list(requested)
    name_lists = requested, available
    get_references = cache(lambda: set(map(_find_common_reference, name_lists)))

    def strip_common_reference(name: str) -> str:
        electrode, reference = split_derivation(name)
        return strip_vendor_affixes(electrode if reference in get_references() else name)

    for normalize in (str, normalize_name, strip_vendor_affixes, strip_common_reference):
        if len(pairs) == len(requested):
            break
        by_key: dict[str, list[str]] = {}
        for name in available:
            by_key.setdefault(normalize(name), []).append(name)
        for name in requested:
            if name not in pairs and len(matches := by_key.get(normalize(name), [])) == 1:
                pairs[name] = matches[0]
    return {name: pairs[name] for name in requested if name in pairs}


def find_channels(requested: Iterable[str], available: Sequence[str]) -> list[str]:
    """Return the `available` channels that match the `requested` names or ``*`` patterns.

    Case and whitespace are significant only where they distinguish two channels.
    """
    requested = list(requested)
    pairs = match_names(requested, available)
    channels = []
    for name in requested:
        candidates = (candidate for candidate in available if match_pattern(candidate, name))
        matches = [pairs[name]] if name in pairs else list(candidates)
        if not matches:
            raise ValueError(
                f"There is no channel {name!r}; did you mean "
                f"{find_closest_match(name, available)!r}?"
            )
        if len(matches) > 1 and "*" not in name:
            raise ValueError(
                f"{name!r} could be {format_names(matches)}; use the exact channel name."
            )
        channels += matches
    return list(dict.fromkeys(channels))


def _find_common_reference(names: Sequence[str]) -> str | None:
    """Return the reference that many of `names` state, if there is exactly one."""
    counts = Counter(split_derivation(name)[1] for name in names)
    common = [name for name, n in counts.items() if name and n >= _MIN_COMMON_REFERENCE_COUNT]
    # A number after the hyphen distinguishes channels, as in Fp1-1 and Fp1-2.
    return common[0] if len(common) == 1 and not common[0].isdecimal() else None
