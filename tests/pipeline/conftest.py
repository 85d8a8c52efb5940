import shutil
from functools import cache
from types import SimpleNamespace

import mne
import numpy as np
import pytest

from sourceimg.head.bem.forward import template_forward
from sourceimg.pipeline.run import run_study

# In the left parietal cortex, in MNI coordinates; no location of the study's grid.
EFFECT = np.array([-0.041, -0.047, 0.049])
STUDY = """\
task = "touch"
subjects = ["a", "b"]
report = false

[recording]
file = "{subject}-epo.fif"

[conditions]
hard = "hard"
soft = "soft"

[contrasts]
force = ["hard", "soft"]

[head]
spacing = "ico3"
ico = 2

[inverse]
tmin = 0.08
tmax = 0.12
methods = ["sloreta"]
"""


@pytest.fixture(scope="session")
def finished_study(tmp_path_factory, real_data):
    """Seven simulated subjects whose two conditions differ at EFFECT, and a run of two of them."""
    directory = tmp_path_factory.mktemp("study")
    names = mne.channels.make_standard_montage("biosemi32").ch_names
    info = mne.create_info(names, 100.0, "eeg").set_montage("fsaverage_1005")
    src = mne.setup_volume_source_space(pos={"rr": EFFECT[None], "nn": np.eye(3)[2:]})
    field = template_forward(info, sources=src, ico=2)["sol"]["data"] @ [-0.6, 0, 0.8]
    times = np.arange(-20, 21) / info["sfreq"]
    response = np.outer(field, 30e-9 * np.exp(-0.5 * ((times - 0.1) / 0.03) ** 2))
    codes = np.repeat([1, 2], [15, 25])
    events = np.c_[100 * np.arange(len(codes)), 0 * codes, codes]
    for seed, subject in enumerate("abcdefg"):
        noise = 2e-6 * np.random.default_rng(seed).standard_normal((len(codes), *response.shape))
        trials = noise + (codes == 1)[:, None, None] * response
        epochs = mne.EpochsArray(trials, info, events, times[0], {"hard": 1, "soft": 2})
        epochs.save(directory / f"{subject}-epo.fif")
    (directory / "study.toml").write_text(STUDY)
    with pytest.MonkeyPatch.context() as patch:
        # The template's atlas comes from there, in place of a download, and stays in the cache.
        patch.setenv("SOURCEIMG_DATA", str(real_data("fsaverage_labels").parent))
        summary = run_study(directory / "study.toml", directory / "out", n_jobs=1)
    assert not summary.failures
    return directory


def read_maps(root):
    paths = sorted(path for path in root.glob("[!.]*/**/*_stc.h5"))
    return {str(path.relative_to(root)): mne.read_source_estimate(path).data for path in paths}


read_expected_maps = cache(read_maps)


@pytest.fixture
def study(finished_study, tmp_path):
    """A copy of the finished study, to change and to run again."""
    directory = shutil.copytree(finished_study, tmp_path / "copy")
    path, out = directory / "study.toml", directory / "out"

    def edit_study(old, new):
        assert old in path.read_text(encoding="utf-8")
        path.write_text(path.read_text(encoding="utf-8").replace(old, new), encoding="utf-8")

    def assert_same_results(root):
        actual = read_maps(root)
        np.testing.assert_equal(actual, read_expected_maps(finished_study / "out"))
        assert len(actual) == 17

    def rerun_study(into=out, **options):
        return run_study(path, into, **{"n_jobs": 1} | options)

    return SimpleNamespace(
        directory=directory,
        path=path,
        out=out,
        effect=EFFECT,
        edit=edit_study,
        run=rerun_study,
        assert_same_results=assert_same_results,
    )
