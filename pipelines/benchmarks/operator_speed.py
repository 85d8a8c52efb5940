"""Time and memory from raw data to 68 label time courses, against MNE-Python."""

import time
import tracemalloc
from pathlib import Path
from tempfile import TemporaryDirectory

import cyclopts
import mne
import numpy as np
from mne import minimum_norm
from support.sample_data import RECORDING, SUBJECTS_DIR, load_sample_epochs, make_cortex_forward

import sourceimg


def make_labels(forward: mne.Forward) -> list[mne.Label]:
    """The template's parcels on the sample's reduced cortex."""
    regions = sourceimg.Anatomy.of(forward, "sample", SUBJECTS_DIR).regions(forward)
    vertices = np.concatenate([part["vertno"] for part in forward["src"]])
    is_left = np.arange(len(vertices)) < forward["src"][0]["nuse"]
    return [
        mne.Label(
            vertices[indices[is_left[indices] == name.endswith("lh")]], hemi=name[-2:], name=name
        )
        for name, indices in regions.items()
    ]


def measure_time(function, *arguments):
    """Return the result and the processor time in seconds."""
    start = time.process_time()
    return function(*arguments), time.process_time() - start


def main(minutes: float = 60) -> None:
    """Compare on the 24 s recording, then stream it, repeated for ``minutes``, from disk."""
    info, forward = load_sample_epochs().info, make_cortex_forward()
    raw = mne.io.read_raw_fif(RECORDING / "test_raw.fif", preload=True).pick(info.ch_names)
    raw, labels = mne.io.RawArray(raw.get_data(), info), make_labels(forward)
    inputs = info, forward, mne.read_cov(RECORDING / "sample_audvis-cov.fif")
    reference = minimum_norm.make_inverse_operator(*inputs, depth=None)
    operator = sourceimg.make_inverse_operator(*inputs, "dspm", subjects_dir=SUBJECTS_DIR)

    def run_mne():
        stc = minimum_norm.apply_inverse_raw(raw, reference, 1 / 9, "dSPM", pick_ori="normal")
        return mne.extract_label_time_course(stc, labels, reference["src"], "mean_flip")

    expected, mne_time = measure_time(run_mne)
    actual, seconds = measure_time(operator.extract_label_time_courses, raw, labels)
    print(
        f"{operator}, {len(labels)} labels: {seconds:.2f} s, "
        f"MNE {mne_time:.2f} s, ratio {mne_time / seconds:.0f}"
    )
    print(f"relative difference {np.abs(actual - expected).max() / np.abs(expected).max():.1g}")

    with TemporaryDirectory() as directory:
        raw.save(path := Path(directory, "sample_raw.fif"))
        run = mne.io.read_raw_fif(path)
        long = mne.concatenate_raws([run.copy() for _ in range(round(60 * minutes / raw.duration))])
        tracemalloc.start()
        values, seconds = measure_time(operator.extract_label_time_courses, long, labels)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    print(
        f"{long.duration:.0f} s at {info['sfreq']:.0f} Hz: {seconds:.0f} s, "
        f"peak {peak_bytes / 1e9:.2f} GB, of which the result {values.nbytes / 1e9:.2f} GB"
    )


if __name__ == "__main__":
    cyclopts.run(main)
