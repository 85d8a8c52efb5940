import shutil
from types import SimpleNamespace

import mne
import pytest

import sourceimg


@pytest.fixture(scope="session")
def cap():
    """32 electrodes at their positions on the template."""
    names = mne.channels.make_standard_montage("biosemi32").ch_names
    return mne.create_info(names, 100.0, "eeg").set_montage("colin27_1020")


@pytest.fixture(scope="session")
def sample(real_data):
    """The sample subject's sensors and anatomy."""
    directory = real_data("mne_sample")
    return SimpleNamespace(
        info=mne.io.read_info(directory / "MEG/sample/test_raw.fif"),
        subjects_dir=directory / "subjects",
        trans=directory / "MEG/sample/sample_audvis_trunc-trans.fif",
    )


@pytest.fixture(scope="session")
def ctf_info(real_data):
    return mne.io.read_raw_ctf(real_data("ctf_somatosensory/somMDYO-18av.ds"), verbose="error").info


@pytest.fixture(scope="session")
def opm(real_data):
    """An auditory average of 86 OPMs, with no digitised points."""
    return mne.read_evokeds(real_data("opm/opm-evoked-ave.fif"), verbose="error")[0].pick("mag")


@pytest.fixture
def with_atlas(real_data, monkeypatch):
    """The template's subjects directory, with the atlas from local data and not the network."""
    monkeypatch.setenv("SOURCEIMG_DATA", str(real_data("fsaverage_labels").parent))
    return sourceimg.template_subjects_dir(atlas=True)


@pytest.fixture
def tmp_subjects_dir(tmp_path):
    """A subjects directory whose subject "s" is a copy of the template."""
    shutil.copytree(sourceimg.template_subjects_dir() / "fsaverage", tmp_path / "s")
    for path in (tmp_path / "s/bem").glob("fsaverage-*"):
        path.rename(path.with_name(path.name.replace("fsaverage", "s")))
    return tmp_path
