"""BIDS labels for names that may contain any character."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable

from ..engine.hashing import hash_json

_MAX_LABEL_LENGTH = 40


def make_label(name: str) -> str:
    """Return the letters and digits of ``name``, plus a hash if there are none or too many."""
    label = re.sub("[^A-Za-z0-9]", "", unicodedata.normalize("NFKD", name))
    is_usable = 0 < len(label) <= _MAX_LABEL_LENGTH
    return label if is_usable else label[:_MAX_LABEL_LENGTH] + hash_json(name)[:6]


def make_subject_label(name: str) -> str:
    """Return `make_label`, with a hash if that drops letters: subjects may differ only in them."""
    name = name.removeprefix("sub-")
    label, letters = make_label(name), filter(str.isalnum, unicodedata.normalize("NFKD", name))
    suffix = "" if all(map(str.isascii, letters)) else hash_json(name)[:6]
    return label.removesuffix(suffix) + suffix


def make_unique_labels(names: Iterable[str], reserved: Iterable[str] = ()) -> dict[str, str]:
    """Return a label for each name, unique and not ``reserved``, ignoring case."""
    labels = {name: make_label(name) for name in names}
    counts = Counter(text.lower() for text in (*labels.values(), *reserved))
    return {
        name: text if counts[text.lower()] == 1 else text + hash_json(name)[:6]
        for name, text in labels.items()
    }
