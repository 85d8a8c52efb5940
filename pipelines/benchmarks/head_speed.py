"""Time the head model against MNE's, on the template, for the same sensors and locations."""

import os
import tempfile
from functools import partial

import mne
from support.sample_data import RECORDING
from support.timing import time_call

import sourceimg
from sourceimg.head.bem.model import BEM_CONDUCTIVITY, make_bem


def main() -> None:
    subjects_dir = sourceimg.template_subjects_dir()
    bem = make_bem("fsaverage", subjects_dir, ico=3)
    src = mne.setup_source_space("fsaverage", "ico4", subjects_dir=subjects_dir, add_dist="patch")
    both = mne.io.read_info(RECORDING / "test_raw.fif")

    def solve_with_sourceimg(ico):
        with tempfile.TemporaryDirectory() as empty_cache:
            previous_cache = os.environ.get("SOURCEIMG_CACHE", "")
            os.environ["SOURCEIMG_CACHE"] = empty_cache
            make_bem("fsaverage", subjects_dir, ico=ico)
            os.environ["SOURCEIMG_CACHE"] = previous_cache

    def solve_with_mne(ico):
        mne.make_bem_solution(mne.make_bem_model("fsaverage", ico, BEM_CONDUCTIVITY, subjects_dir))

    def print_times(task, seconds, mne_seconds):
        print(
            f"{task}: {seconds:.2f} s, MNE {mne_seconds:.2f} s, {mne_seconds / seconds:.1f}x",
            flush=True,
        )

    for ico in (3, 4):
        times = (
            time_call(partial(solve, ico), 2, min)[0]
            for solve in (solve_with_sourceimg, solve_with_mne)
        )
        print_times(f"solve 3 x {20 * 4**ico:,} triangles", *times)
    for name, info in (
        ("EEG", mne.pick_info(both, mne.pick_types(both, eeg=True))),
        ("MEG + EEG", both),
    ):
        # MNE is given the transform, the locations and the solved BEM; ours includes the fit.
        print_times(
            f"a further subject, {name}",
            time_call(lambda info=info: sourceimg.template_forward(info), 3, min)[0],
            time_call(
                lambda info=info: mne.make_forward_solution(info, "fsaverage", src, bem, mindist=5),
                2,
                min,
            )[0],
        )


if __name__ == "__main__":
    main()
