import mne
import numpy as np
import pytest


@pytest.fixture(scope="package")
def template_cap():
    """BioSemi's 64 electrodes and the fiducials on the template head, in the head frame."""
    names = mne.channels.make_standard_montage("biosemi64").ch_names
    points = mne.create_info(names, 100.0, "eeg").set_montage("fsaverage_1005").get_montage()
    points = points.get_positions()
    fiducials = np.array([points[name] for name in ("nasion", "lpa", "rpa")])
    return names, np.array(list(points["ch_pos"].values())), fiducials
