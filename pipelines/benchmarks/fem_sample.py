"""Compare FEM with BEM on the sample subject's three compartments: lead fields and the N100."""

import argparse

import numpy as np
from scipy.spatial import KDTree
from support.sample_data import (
    SUBJECTS_DIR,
    TRANS,
    WINDOW,
    compute_n100_distances,
    load_sample_epochs,
)

import sourceimg
from sourceimg.validation.metrics import compute_field_errors

HEAD = {"subject": "sample", "subjects_dir": SUBJECTS_DIR, "trans": TRANS, "spacing": 0.007}
BEM_CONDUCTIVITY = {"brain": 0.3, "skull": 0.006, "skin": 0.3}


def compare_lead_fields(fem, bem) -> None:
    """Print how the fields of dipoles along x, y and z differ, at the locations that both have."""
    distances, nearest = KDTree(fem["source_rr"]).query(bem["source_rr"])
    shared = np.flatnonzero(distances < 1e-6)
    print(f"{len(shared):,} of the BEM's {len(distances):,} locations are the FEM's too")
    types = np.array(bem["info"].get_channel_types())
    for kind in ("eeg", "mag", "grad"):
        actual, expected = (
            forward["sol"]["data"].reshape(len(types), -1, 3)[types == kind][:, indices]
            for forward, indices in ((fem, nearest[shared]), (bem, shared))
        )
        actual, expected = (gain.reshape(len(gain), -1) for gain in (actual, expected))
        centred = actual - actual.mean(axis=0), expected - expected.mean(axis=0)
        correlations = 1 - compute_field_errors(*centred)[0] ** 2 / 2
        magnitude_errors = compute_field_errors(
            *(centred if kind == "eeg" else (actual, expected))
        )[1]
        print(
            f"{kind}: median correlation {np.median(correlations):.4f}, 5th percentile "
            f"{np.quantile(correlations, 0.05):.4f}; "
            f"median magnitude error {np.median(magnitude_errors):.1%}"
        )


def localize_n100(name: str, epochs, forward) -> None:
    """Print how far the two strongest sources are from ``mne.fit_dipole``'s."""
    for sensors in (["meg", "eeg"], ["meg"]):
        posterior = sourceimg.fit_hbm(epochs.copy().pick(sensors), forward, rng=0, **WINDOW)
        left, right = compute_n100_distances(posterior)
        probabilities = [round(source.probability, 2) for source in posterior.sources[:6]]
        print(
            f"N100, {name}, {' + '.join(sensors)}: {left:.1f} and {right:.1f} mm; {probabilities}"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--step", type=float, default=0.002, help="the elements' size, in metres")
    mesh = sourceimg.bem_mesh("sample", SUBJECTS_DIR, step=parser.parse_args().step)
    print(mesh)
    epochs = load_sample_epochs()
    forwards = {
        "FEM": sourceimg.fem_forward(epochs.info, mesh, conductivity=BEM_CONDUCTIVITY, **HEAD),
        "BEM": sourceimg.bem_forward(epochs.info, **HEAD),
    }
    compare_lead_fields(*forwards.values())
    for name, forward in forwards.items():
        localize_n100(name, epochs, forward)
