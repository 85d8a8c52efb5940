"""
Interictal spikes
=================

Five simulated spikes start in the left temporal lobe, and reach the frontal lobe 24 ms later. They
are localised one by one, clustered and averaged. The average gives the order of the sources.
"""

import matplotlib.pyplot as plt
import mne
import numpy as np

import sourceimg
from sourceimg.validation import GaussianNoise, SourcePool

# %%
# The data come from other locations and another skull conductivity than the inversion's.
names = mne.channels.make_standard_montage("biosemi64").ch_names
info = mne.create_info(names, 250, "eeg").set_montage("fsaverage_1005")
true_forward = sourceimg.template_forward(info, spacing=0.005, conductivity=(0.3, 0.008, 0.3))
true_mni = sourceimg.Anatomy.of(true_forward).to_mni(true_forward["source_rr"])
pool = SourcePool.of(true_forward, names)
noise = GaussianNoise.white([2e-6] * len(names))
noise += GaussianNoise.background(3e-9 * pool.random_fields(300, rng=0))

times, peaks = np.arange(0, 30, 1 / info["sfreq"]), np.arange(5.0, 30, 5)
data = noise.draw(1, len(times), info["sfreq"], rng=0)[0]
for mni, moment, delay in [([-52, -10, -20], 300e-9, 0), ([-38, 35, 25], 150e-9, 0.024)]:
    dipole = pool.dipole(np.linalg.norm(true_mni - mni, axis=1).argmin(), [-1, 0, 0], moment)
    time_course = np.exp(-0.5 * ((times[:, None] - peaks - delay) / 0.014) ** 2).sum(axis=1)
    data += np.outer(dipole.field, time_course)
raw = mne.io.RawArray(data, info).set_annotations(mne.Annotations(peaks, 0, "spike"))

# %%
# sourceimg does not detect spikes. It takes the name of their annotation.
result = sourceimg.localize_spikes(raw, "spike", sourceimg.template_forward(info), rng=0)
plt.figure(result.plot())

# %%
# Each source of a cluster has a delay from the first, with a credible interval.
for row in result.propagation_table():
    print(
        f"{row['anatomical_name']}: delay {row['delay_ms']:.0f} ms ({row['delay_low_ms']:.0f} to "
        f"{row['delay_high_ms']:.0f}), P(first) = {row['probability_first']:.2f}"
    )

# %%
plt.figure(sourceimg.viz.plot_waveforms({"cluster": result.clusters[0].propagation.sources}))
plt.show()
