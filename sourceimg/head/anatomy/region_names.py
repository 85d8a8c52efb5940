"""Anatomical names in words, such as "left superior temporal gyrus"."""

import re
from typing import NamedTuple

import numpy as np

from .atlas import MEDIAL_WALL
from .subject import Anatomy

# The Desikan-Killiany parcels by lobe. The cingulate is divided as in FreeSurfer's lobe mapping.
_PARCELS = {
    "frontal lobe": {
        "superiorfrontal": "superior frontal gyrus",
        "rostralmiddlefrontal": "rostral middle frontal gyrus",
        "caudalmiddlefrontal": "caudal middle frontal gyrus",
        "parsopercularis": "pars opercularis",
        "parstriangularis": "pars triangularis",
        "parsorbitalis": "pars orbitalis",
        "lateralorbitofrontal": "lateral orbitofrontal cortex",
        "medialorbitofrontal": "medial orbitofrontal cortex",
        "precentral": "precentral gyrus",
        "paracentral": "paracentral lobule",
        "frontalpole": "frontal pole",
        "rostralanteriorcingulate": "rostral anterior cingulate cortex",
        "caudalanteriorcingulate": "caudal anterior cingulate cortex",
    },
    "parietal lobe": {
        "superiorparietal": "superior parietal lobule",
        "inferiorparietal": "inferior parietal cortex",
        "supramarginal": "supramarginal gyrus",
        "postcentral": "postcentral gyrus",
        "precuneus": "precuneus",
        "posteriorcingulate": "posterior cingulate cortex",
        "isthmuscingulate": "isthmus of the cingulate gyrus",
    },
    "temporal lobe": {
        "superiortemporal": "superior temporal gyrus",
        "middletemporal": "middle temporal gyrus",
        "inferiortemporal": "inferior temporal gyrus",
        "bankssts": "superior temporal sulcus",
        "fusiform": "fusiform gyrus",
        "transversetemporal": "transverse temporal gyrus",
        "entorhinal": "entorhinal cortex",
        "temporalpole": "temporal pole",
        "parahippocampal": "parahippocampal gyrus",
        "Hippocampus": "hippocampus",
        "Amygdala": "amygdala",
    },
    "occipital lobe": {
        "lateraloccipital": "lateral occipital cortex",
        "lingual": "lingual gyrus",
        "cuneus": "cuneus",
        "pericalcarine": "pericalcarine cortex",
    },
    "insula": {"insula": "insula"},
    "cerebellum": {"Cerebellum-Cortex": "cerebellum"},
    "subcortical region": {
        "Thalamus": "thalamus",
        "Caudate": "caudate nucleus",
        "Putamen": "putamen",
        "Pallidum": "pallidum",
        "Accumbens-area": "nucleus accumbens",
        "Brain-Stem": "brainstem",
        MEDIAL_WALL: MEDIAL_WALL,
    },
}
_WORDS = {key: (words, lobe) for lobe, names in _PARCELS.items() for key, words in names.items()}
_SIDES = {"Left-": "left", "-lh": "left", "Right-": "right", "-rh": "right"}
_SIDE_PATTERN = re.compile(r"^(Left|Right)-|-[lr]h$")
# An ellipsoid around the template's inner skull: centre and semi-axes, in MNI mm.
_HEAD_CENTRE, _HEAD_RADII = (0, -20, 5), (95, 115, 100)


class RegionName(NamedTuple):
    """The name of a brain region. A field is ``""`` if it is unknown.

    Attributes
    ----------
    name : str
        In words: ``"left superior temporal gyrus"``, or ``"left temporal lobe"`` with no atlas.
    label : str
        The atlas's identifier, such as ``"superiortemporal-lh"``.
    side : "left" | "right" | ""
    lobe : str
        Such as ``"temporal lobe"``, ``"insula"`` or ``"cerebellum"``.
    """

    name: str = ""
    label: str = ""
    side: str = ""
    lobe: str = ""

    @property
    def aliases(self) -> set[str]:
        """The lower-case names that select this region, with or without its side."""
        names = {self.name.removeprefix(f"{self.side} "), self.lobe} - {""}
        names |= {f"{self.side} {name}".strip() for name in names}
        return {name.lower() for name in (*names, self.label, _SIDE_PATTERN.sub("", self.label))}


def spell_out_label(label: str) -> RegionName:
    """Return the name of an atlas label. A parcel of another atlas keeps its identifier."""
    side = _SIDES[match[0]] if (match := _SIDE_PATTERN.search(label)) else ""
    key = _SIDE_PATTERN.sub("", label)
    words, lobe = _WORDS.get(key, (key, ""))
    return RegionName(f"{side} {words}".strip(), label, side, lobe)


def name_positions(
    anatomy: Anatomy, positions: np.ndarray, *, on_cortex: bool = False
) -> list[RegionName]:
    """Name head-frame ``positions`` (n, 3) by the atlas, or else by side and lobe in MNI space."""
    regions = list(map(spell_out_label, anatomy.label_at(positions, on_cortex=on_cortex)))
    if (mni := anatomy.to_mni(positions)) is not None:
        for index, lobe in enumerate(estimate_lobes(mni).tolist()):
            if lobe and not regions[index].label:
                side = "left" if mni[index, 0] < 0 else "right"
                regions[index] = RegionName(f"{side} {lobe}", "", side, lobe)
    return regions


def name_region(
    anatomy: Anatomy,
    positions: np.ndarray,
    weights: np.ndarray | None = None,
    *,
    on_cortex: bool = False,
) -> tuple[RegionName, float]:
    """Return the name with the largest weight among ``positions``, and its fraction of the total.

    ``positions`` are one point or (n, 3), in the head frame, in metres. ``on_cortex`` excludes
    subcortical structures, as for a surface source space.
    """
    regions = name_positions(anatomy, positions, on_cortex=on_cortex)
    totals = dict.fromkeys(regions, 0.0)
    for index, region in enumerate(regions):
        totals[region] += 1 if weights is None else float(weights[index])
    region = max(totals, key=totals.__getitem__)
    return region, totals[region] / sum(totals.values())


def estimate_lobes(mni: np.ndarray) -> np.ndarray:
    """Return the lobe at MNI coordinates (n, 3) in mm, or ``""`` outside the head.

    The boundaries are piecewise linear approximations of fsaverage's main sulci and tentorium.
    """
    x, y, z = np.abs(mni[:, 0]), mni[:, 1], mni[:, 2]
    tentorium_z = np.minimum(np.interp(x, [0, 15, 30, 50], [-8, -14, -21, -28]), 0.5 * y + 22)
    sylvian_z = np.interp(y, [-65, -45, -30, -10, 10, 25], [5, 17, 17, 4, -8, -20])
    insula_floor_z = np.interp(y, [-30, -20, 0, 10, 22], [12, -4, -17, -17, -5])
    central_y = np.interp(x, [0, 15, 30, 42, 55], [-42, -36, -26, -17, -8])
    parieto_occipital_y = np.interp(z, [-5, 10, 30, 40], [-45, -62, -80, -100])
    masks = {
        "": np.linalg.norm((mni - _HEAD_CENTRE) / _HEAD_RADII, axis=1) > 1,
        "cerebellum": (y < -40) & (z < tentorium_z),
        "subcortical region": (x < np.where(z > -10, 27, 15)) & (abs(y + 15) < 25) & (z < 26),
        "insula": (abs(x - 34) < 7) & (abs(y + 4) < 26) & (z > insula_floor_z) & (z < 18),
        "occipital lobe": np.where(x < 24, y < parieto_occipital_y, (y < -70) & (z < 13)),
        "temporal lobe": (z < sylvian_z) & (x > 15) & (y < np.where((x > 40) | (z < -26), 25, 7)),
        "parietal lobe": y < np.where((x < 20) & (z < 42), 0, central_y),
    }
    return np.select(list(masks.values()), list(masks), "frontal lobe")
