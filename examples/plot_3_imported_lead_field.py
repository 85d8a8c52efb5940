"""
An imported lead field
======================

This localises a real interictal spike with a head model from Brainstorm and OpenMEEG (by Marco
Congedo). The spike is from Bin He's laboratory, and the patient had a left temporal resection.
"""

import matplotlib.pyplot as plt
import mne
from pymatreader import read_mat

import sourceimg

directory = sourceimg.fetch_dataset("epilepsy")
names = read_mat(directory / "electrode_75.mat")["eloc75"]["labels"]
data = 1e-6 * read_mat(directory / "spike/data_75.mat")["sigEpochSpike_p"]
evoked = mne.EvokedArray(data, mne.create_info(names, 500, "eeg"), -0.302, baseline=(None, -0.1))
evoked.drop_channels(["TP11", "TP12", "Nz"]).set_montage("fsaverage_1005")
noise_cov = sourceimg.sensors.average_covariance(evoked, tmax=-0.1)

# %%
# The import matches the channels by name, converts frame and unit, and checks the gain against a
# sphere. The cortex is named because the file is outside its Brainstorm protocol.
directory = sourceimg.fetch_dataset("fem") / "brainstorm_openmeeg"
cortex = directory / "tess_cortex_pial_low_2503.mat"
forward = sourceimg.read_leadfield(directory / "headmodel_2503.mat", evoked.info, surface=cortex)
print(forward["info"]["command_line"])

# %%
# The window is the spike's rising phase. This cortex is not the patient's, so the orientations are
# left free. With no FreeSurfer anatomy, positions are in the head frame. Brainstorm's default
# conductivities make the moments about three times as large as MNE's would.
posterior = sourceimg.fit_hbm(evoked, forward, noise_cov, tmin=-0.016, tmax=0, loose=1, rng=0)
posterior

# %%
plt.figure(posterior.plot(show=False).plot())
plt.show()
