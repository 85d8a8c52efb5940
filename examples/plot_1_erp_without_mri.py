"""
An evoked potential with no MRI
===============================

This localises the P30 after stimulation of the right median nerve, from an average in 256
electrodes (recorded by Uwe Graichen, distributed with SpharaPy). It is known to come from the left
hand area, near MNI (−38, −24, 54) mm.
"""

import matplotlib.pyplot as plt
import mne
import numpy as np

import sourceimg

# %%
# The files hold microvolts, and positions in millimetres with x to the nose. MNE needs volts, and
# metres with x to the right. The baseline ends before the stimulus artefact.
directory = sourceimg.fetch_dataset("sep_256")
data = np.loadtxt(directory / "eeg_256_channels_sep_data.csv", delimiter=",")
front, left, top = 1e-3 * np.loadtxt(directory / "eeg_256_channels_vert.csv", delimiter=",").T
positions = {f"E{index}": row for index, row in enumerate(np.c_[-left, front, top])}
info = mne.create_info(list(positions), 2048, "eeg")
info.set_montage(mne.channels.make_dig_montage(positions, coord_frame="head"), verbose="error")
evoked = mne.EvokedArray(1e-6 * data, info, tmin=-0.05, nave=6000, baseline=(None, -0.005))
noise_cov = sourceimg.sensors.average_covariance(evoked, tmax=-0.005)

# %%
# The template head is fitted to the electrodes. The window is the only setting.
forward = sourceimg.template_forward(evoked.info)
posterior = sourceimg.fit_hbm(evoked, forward, noise_cov, tmin=0.027, tmax=0.032, rng=0)
posterior

# %%
# Each source is drawn inside its 90% credible region, which shows the uncertainty of its position.
plt.figure(posterior.plot(show=False).plot())
plt.show()
