"""Measure the errors of the template head and of automatic coregistration on real data."""

import re
import warnings

import mne
import numpy as np
from support.sample_data import (
    N100_DIPOLES,
    SUBJECTS_DIR,
    TRANS,
    WINDOW,
    load_sample_epochs,
)

import sourceimg

TEMPORAL = re.compile("temporal|bankssts")


def measure_coregistration_error() -> None:
    """Compare with the sample subject's own transform and MNI registration, over the cortex."""
    epochs = load_sample_epochs()
    subject_anatomy = sourceimg.coregister(epochs.info, "sample", SUBJECTS_DIR, trans=TRANS)
    cortex = subject_anatomy.surface("white").points
    fiducials = epochs.get_montage().get_positions()
    fiducial_montage = mne.channels.make_dig_montage(
        coord_frame="head", **{name: fiducials[name] for name in ("nasion", "lpa", "rpa")}
    )
    landmarks = mne.create_info(1, 1.0).set_montage(fiducial_montage)
    for points, info in (("head shape", epochs.info), ("landmarks", landmarks)):
        for anatomy in (
            sourceimg.coregister(info, "sample", SUBJECTS_DIR),
            sourceimg.coregister(info),
        ):
            error = np.linalg.norm(
                anatomy.to_mni(cortex) - subject_anatomy.to_mni(cortex), axis=1
            ).mean()
            outside = np.mean(anatomy.surface("inner_skull").compute_signed_distances(cortex) > 0)
            print(f"{anatomy.subject} by {points}: {error:.1f} mm, {outside:.1%} outside the skull")


def localize_auditory() -> None:
    """The N100 on the template, and on the subject's own head."""
    epochs = load_sample_epochs()
    subject_anatomy = {"subject": "sample", "subjects_dir": SUBJECTS_DIR}
    heads = {
        "template": (sourceimg.template_forward(epochs.info), {}),
        "template, 7 mm grid": (sourceimg.template_forward(epochs.info, spacing=0.007), {}),
        "own head": (
            sourceimg.bem_forward(
                epochs.info, trans=TRANS, ico=3, spacing=0.007, **subject_anatomy
            ),
            subject_anatomy,
        ),
    }
    for name, (forward, subject) in heads.items():
        anatomy = sourceimg.Anatomy.of(forward, **subject)
        for sensors in (["meg", "eeg"], ["meg"]):
            posterior = sourceimg.fit_hbm(
                epochs.copy().pick(sensors), forward, loose=1, rng=0, **WINDOW
            )
            print(f"N100, {name}, {' + '.join(sensors)}:")
            for source in (
                candidate for candidate in posterior.sources if candidate.probability > 0.5
            ):
                mni = anatomy.to_mni(source.pos)[0]
                (label,) = anatomy.label_at(source.pos)
                distance = np.linalg.norm(mni - N100_DIPOLES, axis=1).min()
                region = anatomy.label_at(source.region(0.9))
                print(
                    f"  p {source.probability:.2f}, {mni.round()}, {label}, {distance:.0f} mm off; "
                    f"{np.mean([bool(TEMPORAL.search(name)) for name in region]):.0%} of its "
                    "region is in the temporal lobe"
                )


def localize_somatosensory() -> None:
    """The CTF average, which has only landmarks, against its dipole in a sphere."""
    raw = mne.io.read_raw_ctf(
        sourceimg.fetch_dataset("ctf_somatosensory") / "somMDYO-18av.ds", preload=True
    )
    average, noise = (
        mne.EvokedArray(half, raw.info, tmin=-0.0496, baseline=(None, 0))
        for half in np.split(raw.get_data(), 2, axis=1)
    )
    cov = mne.compute_raw_covariance(mne.io.RawArray(noise.data, raw.info), method="diagonal_fixed")
    for name, options in (("cortex", {}), ("5 mm grid", {"spacing": 0.005})):
        forward = sourceimg.template_forward(raw.info, **options)
        anatomy, inputs = sourceimg.Anatomy.of(forward), (average, forward, cov)
        at = {"tmin": 0.043, "tmax": 0.043, "loose": 1}
        for method, position in (
            ("dipole", sourceimg.scan_dipoles(*inputs, **at).pos[0]),
            ("HBM", sourceimg.fit_hbm(*inputs, rng=0, **at).sources[0].pos),
        ):
            distance = np.linalg.norm(1e3 * position - [-56, 6, 96])
            print(f"CTF, {name}, {method}: {distance:.1f} mm, {anatomy.label_at(position)[0]}")


if __name__ == "__main__":
    warnings.simplefilter("once")
    measure_coregistration_error()
    localize_somatosensory()
    localize_auditory()
