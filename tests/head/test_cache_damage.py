"""Files in SOURCEIMG_CACHE that are damaged at equal size are rebuilt."""

import shutil

import mne
import numpy as np

import sourceimg


def test_template_forward_is_unchanged_after_damage_to_every_cached_file(
    real_data, tmp_path, monkeypatch
):
    monkeypatch.setenv("SOURCEIMG_DATA", str(real_data("fsaverage_labels").parent))
    template = sourceimg.template_subjects_dir(atlas=True)
    shutil.copytree(template, tmp_path / template.name)
    monkeypatch.setenv("SOURCEIMG_CACHE", str(tmp_path))
    names = mne.channels.make_standard_montage("biosemi32").ch_names
    info = mne.create_info(names, 100.0, "eeg").set_montage("fsaverage_1005")

    def compute_gain():
        return sourceimg.template_forward(info, spacing="ico3", ico=2)["sol"]["data"]

    expected = compute_gain()
    for pattern in ("bem/*.fif", "*/fsaverage/[blms]*/[!.]*.*"):
        paths = list(tmp_path.glob(pattern))
        assert paths
        for path in paths:
            content = path.read_bytes()
            path.write_bytes(content[: len(content) // 2].ljust(len(content), b"\0"))
        np.testing.assert_allclose(compute_gain(), expected, rtol=1e-6)
    for name in ("label/lh.aparc.annot", "mri/aseg.mgz"):
        actual = (tmp_path / template.name / "fsaverage" / name).read_bytes()
        assert actual == (template / "fsaverage" / name).read_bytes()
