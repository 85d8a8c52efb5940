"""Tissue names, aliases and default conductivities."""

import re
from collections.abc import Iterable, Mapping

import numpy as np

# In S/m, from Table 5.7 of the thesis. The last four, which it lacks, have SimNIBS's values.
CONDUCTIVITIES = {
    "skin": 0.43,
    "eyes": 0.505,
    "skull": 0.01,
    "compact_bone": 0.0064,
    "spongy_bone": 0.02865,
    "csf": 1.79,
    "grey": 0.33,
    "white": 0.14,
    "cerebellum_grey": 0.33,
    "cerebellum_white": 0.14,
    "brainstem": 0.33,
    "brain": 0.33,
    "blood": 0.6,
    "muscle": 0.16,
    "cartilage": 0.88,
    "fat": 0.078,
}
BONE = ("skull", "compact_bone", "spongy_bone")
OUTSIDE_SKULL = ("skin", "muscle", "eyes", "cartilage", "fat")
SOURCE_TISSUES = ("grey", "cerebellum_grey", "brain")
INSIDE_SKULL = (*SOURCE_TISSUES, "csf", "white", "cerebellum_white", "brainstem")

SIMNIBS_TISSUES = {
    1: "white",
    2: "grey",
    3: "csf",
    4: "skull",
    5: "skin",
    6: "eyes",
    7: "compact_bone",
    8: "spongy_bone",
    9: "blood",
    10: "muscle",
    11: "cartilage",
    12: "fat",
}
# The rubber and the gel of stimulating electrodes.
SIMNIBS_ELECTRODES = (100, 899)
# As SimNIBS, FieldTrip, Brainstorm and the thesis spell them.
_ALIASES = {
    "skin": ("scalp", "head"),
    "eyes": ("eye", "eye_balls"),
    "skull": ("bone", "outer", "outer_skull"),
    "compact_bone": ("compact", "compacta", "skull_compact", "skull_compacta", "cortical_bone"),
    "spongy_bone": ("spongy", "spongiosa", "skull_spongy", "skull_spongiosa", "cancellous_bone"),
    "grey": ("gray", "gm", "grey_matter", "gray_matter"),
    "white": ("wm", "white_matter"),
    "cerebellum_grey": ("cerebellum_gray",),
    "brain": ("intracranial", "inner", "inner_skull"),
}

type Tissues = Mapping[int, str] | str | None


def normalize_tissue_name(name: str | int) -> str:
    """Return the canonical name of a tissue."""
    normalized = re.sub(r"[\s-]+", "_", str(name).strip().lower())
    return next((key for key, aliases in _ALIASES.items() if normalized in aliases), normalized)


def normalize_tissue_names(names: str | Iterable[str]) -> tuple[str, ...]:
    """Return the canonical names of one tissue or several."""
    return tuple(map(normalize_tissue_name, [names] if isinstance(names, str) else names))


def resolve_tissue_table(tissues: Tissues) -> dict[int, str]:
    """Return the canonical name of each tissue number in ``tissues``."""
    if isinstance(tissues, str) and tissues.lower() == "simnibs":
        return SIMNIBS_TISSUES
    if tissues is None:
        return {}
    if not isinstance(tissues, Mapping) or not all(str(n).lstrip("-").isdigit() for n in tissues):
        raise ValueError(
            f"tissues is {tissues!r}; give the name of each number, such as "
            '{1: "skin", 2: "skull", 3: "brain"}, or "simnibs".'
        )
    return {int(number): normalize_tissue_name(name) for number, name in tissues.items()}


def encode_tissues(numbers: np.ndarray, tissues: Tissues) -> tuple[np.ndarray, tuple[str, ...]]:
    """Return label indices and the tissue names that occur. Unnamed numbers become strings."""
    present, table = np.unique(numbers), resolve_tissue_table(tissues)
    if present.dtype.kind not in "biuf" or not all(float(n).is_integer() for n in present):
        raise ValueError(
            "The tissue labels are not whole numbers; give a segmentation, not an image or a "
            "map of probabilities."
        )
    present_names = [table.get(int(number), str(int(number))) for number in present]
    names = tuple(dict.fromkeys(present_names))
    if len(names) > 100:
        raise ValueError(
            f"There are {len(names):,} different tissue labels, and the limit is 100; give a "
            "segmentation, not an image, and give labels of one tissue one name in tissues=."
        )
    indices = np.array([names.index(name) for name in present_names], np.uint8)
    return indices[np.searchsorted(present, numbers)], names
