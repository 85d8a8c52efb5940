"""
The source of an oscillation
============================

This localises the rhythm of a real seizure, which has no baseline and is not phase-locked. The
recording is from Bin He's laboratory, and the patient had a right temporal resection. For a change
in power after a stimulus, pass epochs and ``control=(tmin, tmax)`` to the same call.
"""

import matplotlib.pyplot as plt
import mne
import numpy as np
from pymatreader import read_mat

import sourceimg

# %%
# The files are scaled to a maximum of 1, so the amplitude of 100 µV is nominal.
directory = sourceimg.fetch_dataset("epilepsy")
names = read_mat(directory / "electrode_75.mat")["eloc75"]["labels"]
segments = [read_mat(directory / f"seizure/data{number}.mat")["data"] for number in (1, 2, 3)]
raw = mne.io.RawArray(100e-6 * np.vstack(segments).T, mne.create_info(names, 500, "eeg"))
raw.drop_channels(["TP11", "TP12", "Nz"]).set_montage("fsaverage_1005")

forward = sourceimg.template_forward(raw.info)
posterior = sourceimg.fit_oscillations(raw, forward, fmin=2, fmax=15, rng=0)
posterior

# %%
# The strongest source is in the temporal lobe. Those below a probability of 0.9 are tentative.
plt.figure(posterior.plot(show=False).plot())

# %%
# Compare the sources with a linear map of the band's power.
operator = sourceimg.make_inverse_operator(raw.info, forward, method="sloreta")
power = operator.compute_band_power(raw, fmin=2, fmax=15)
scene = sourceimg.viz.plot_estimate(
    power, forward, "inflated", method="2–15 Hz", unit="sLORETA power", show=False
)
plt.figure(scene.plot())
plt.show()
