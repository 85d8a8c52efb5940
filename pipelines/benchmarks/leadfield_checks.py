"""Count how often the sphere comparison accepts valid lead fields and rejects corrupted ones.

The lead fields are BEM solutions for the sample subject and the template. Each case draws a head,
a sensor type, some of its channels and free or fixed orientations, and imports the gain once as
it is and once with each mistake.

    python pipelines/benchmarks leadfield_checks [CASES] [SEED]
"""

import sys
import warnings
from collections import Counter

import mne
import numpy as np
from mne.transforms import apply_trans
from support.sample_data import (
    RECORDING,
    TRANS,
    cache_result,
    make_cortex,
    make_sample_bem,
)
from tqdm import trange

import sourceimg

COUNTS = (4, 8, 19, 32, 64, 1000)
GROUPS = ("19 or more measured sensors", "19 or more of a standard cap", "4 or 8 sensors")
TO_CTF = np.array([[0.0, 1, 0], [-1, 0, 0], [0, 0, 1]])


def make_cap_info(montage: str, names: list[str] | None = None) -> mne.Info:
    """Electrodes at a montage's standard positions."""
    montage = mne.channels.make_standard_montage(montage)
    names = [name for name in montage.ch_names if names is None or name in names]
    return mne.create_info(names, 100.0, "eeg").set_montage(montage)


@cache_result
def make_heads() -> list[tuple[mne.Info, mne.Forward]]:
    """Each forward with the info that it is imported with."""
    neuromag = mne.io.read_info(RECORDING / "test_raw.fif")
    ctf = mne.io.read_raw_ctf(sourceimg.fetch_dataset("ctf_somatosensory") / "somMDYO-18av.ds").info
    src = make_cortex("oct5")
    models = []
    for skull, infos in [(0.006, [neuromag, ctf]), (0.02, [neuromag])]:
        for info in infos:
            models.append(
                (
                    info,
                    mne.make_forward_solution(info, TRANS, src, make_sample_bem(skull), mindist=5),
                )
            )
    for info in (neuromag, ctf, make_cap_info("GSN-HydroCel-257"), make_cap_info("colin27_1005")):
        models.append((info, sourceimg.template_forward(info, spacing="ico3")))
    # Often a recording knows only a standard cap, and not the positions that the solver had.
    forward = models[-1][1]
    return models + [
        (make_cap_info(name, forward.ch_names), forward) for name in ("biosemi64", "easycap-M1")
    ]


def make_corruptions(gain, positions, normals, head_to_mri, rng):
    """For each mistake: words that name its cause, and the gain, positions and normals."""

    def rotate_frame(rotation, points):
        if gain.ndim == 3:
            return gain @ rotation.T, points, None
        return gain, points, normals @ rotation.T

    pair, shuffle = rng.choice(len(gain), 2, replace=False), rng.permutation(len(gain))
    swapped = gain.copy()
    swapped[pair] = gain[pair[::-1]]
    direction = rng.standard_normal(3)
    direction /= np.linalg.norm(direction)
    mirror = np.diag(rng.permutation([-1.0, 1, 1]))
    rotation = head_to_mri[:3, :3] / np.cbrt(np.linalg.det(head_to_mri))
    return {
        "sign": ("sign is", -gain, positions, normals),
        "two axes exchanged": ("axis order", *rotate_frame(np.eye(3)[[1, 0, 2]], positions)),
        "one axis reversed": ("axis order", *rotate_frame(mirror, positions)),
        "rows shuffled": ("row order", gain[shuffle], positions, normals),
        "rows off by one": ("row order", np.roll(gain, 1, axis=0), positions, normals),
        "two rows exchanged": ("row order", swapped, positions, normals),
        "CTF frame as head": ("frame", *rotate_frame(TO_CTF, positions @ TO_CTF.T)),
        "MRI frame as head": (
            "frame",
            *rotate_frame(rotation, apply_trans(head_to_mri, positions)),
        ),
        "shifted by 30 mm": ("frame", gain, positions + 0.03 * direction, normals),
        "shifted by 20 mm": ("frame", gain, positions + 0.02 * direction, normals),
        "scale off by 10": ("scale", gain * 10.0 ** rng.choice([-1, 1]), positions, normals),
    }


def get_import_error(gain, positions, normals, names, info) -> str:
    """The error of an import, or "" if it is accepted."""
    try:
        sourceimg.forward_from_array(gain, positions, info, ch_names=names, normals=normals)
    except ValueError as error:
        return str(error)
    return ""


def draw_lead_field(models, rng):
    """A right lead field of one sensor type, with an info that has only its channels."""
    info, forward = models[rng.integers(len(models))]
    types = dict(zip(info.ch_names, info.get_channel_types(), strict=True))
    kind = rng.choice(sorted(set(forward["info"].get_channel_types())))
    names = [name for name in info.ch_names if types[name] == kind and name in forward.ch_names]
    names = [names[i] for i in np.sort(rng.permutation(len(names))[: rng.choice(COUNTS)])]
    picks = [i for i, name in enumerate(info.ch_names) if name in names or types[name] == "ref_meg"]
    rows = [forward["sol"]["row_names"].index(name) for name in names]
    gain, normals = forward["sol"]["data"][rows].reshape(len(rows), -1, 3), None
    if rng.random() < 0.5:
        normals = np.concatenate([part["nn"][part["vertno"]] for part in forward["src"]])
        gain = np.vecdot(gain, normals)
    return mne.pick_info(info, picks), names, forward, gain, normals


def main(n_cases: int = 80, seed: int = 11) -> None:
    """Print the counts, for each group of sensors."""
    warnings.simplefilter("error")
    models, rng, counts = make_heads(), np.random.default_rng(seed), Counter()
    labels = {"right": None}
    for _ in trange(n_cases, disable=None):
        info, names, forward, gain, normals = draw_lead_field(models, rng)
        positions, head_to_mri = forward["source_rr"], np.linalg.inv(forward["mri_head_t"]["trans"])
        is_measured = info["dev_head_t"] is not None
        group = GROUPS[2 if len(names) < 19 else 0 if is_measured else 1]
        cases = {"right": ("", gain, positions, normals)}
        cases |= make_corruptions(gain, positions, normals, head_to_mri, rng)
        for label, (cause, *arrays) in cases.items():
            error = get_import_error(*arrays, names, info)
            labels[label] = None
            counts[group, label, "cases"] += 1
            counts[group, label, "refused"] += bool(error)
            counts[group, label, "named"] += bool(error) and cause in error
    for group in GROUPS:
        print(f"{group}: cases, refused, with the right cause")
        for label in labels:
            figures = (counts[group, label, key] for key in ("cases", "refused", "named"))
            print(f"  {label:20}" + "".join(f"{figure:5}" for figure in figures))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
