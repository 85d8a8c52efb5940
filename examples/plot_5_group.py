"""
A group study
=============

Eight simulated subjects share a source near the left auditory cortex, which is on average 50%
stronger for rare tones. The population model recovers its position and that effect.
"""

import matplotlib.pyplot as plt
import mne
import numpy as np

import sourceimg
from sourceimg.validation import GaussianNoise, SourcePool, simulate_epochs

# %%
# The data come from other locations and another skull conductivity than the inversion's.
names = mne.channels.make_standard_montage("biosemi64").ch_names
info = mne.create_info(names, 200, "eeg").set_montage("fsaverage_1005")
forward = sourceimg.template_forward(info)
true_forward = sourceimg.template_forward(info, spacing=0.005, conductivity=(0.3, 0.008, 0.3))
true_mni = sourceimg.Anatomy.of(true_forward).to_mni(true_forward["source_rr"])
pool = SourcePool.of(true_forward, names)
noise = GaussianNoise.white([2e-6] * len(names))
noise += GaussianNoise.background(3e-9 * pool.random_fields(300, rng=0))
times = np.arange(-0.2, 0.3, 1 / info["sfreq"])
time_course = np.exp(-0.5 * ((times - 0.1) / 0.02) ** 2)

# %%
# Each subject's conditions are fitted jointly.
rng, fits = np.random.default_rng(0), []
for _ in range(8):
    index = np.linalg.norm(true_mni - rng.normal([-50, -22, 6], 4), axis=1).argmin()
    moments = 40e-9 * rng.lognormal(0, 0.2) * np.array([1, rng.normal(1.5, 0.15)])
    conditions = {
        name: simulate_epochs(
            info,
            [pool.dipole(index, [0, 0, 1], moment)],
            time_course,
            noise,
            tmin=times[0],
            baseline=(None, 0),
            rng=rng,
        )
        for name, moment in zip(("frequent", "rare"), moments, strict=True)
    }
    fits.append(sourceimg.fit_conditions(conditions, forward, tmin=0.07, tmax=0.13, rng=0))

group = sourceimg.fit_group(fits, contrasts={"oddball": ("rare", "frequent")}, rng=0)
print(*group.describe()[0].split(". "), sep=".\n")

# %%
# The relative amplitude is the difference over the conditions' mean, which is 40% in truth.
effect = group.sources[0].get_effect("oddball", "relative amplitude")
figure, axes = plt.subplots(figsize=(6, 3), layout="constrained")
axes.axhspan(*100 * np.array(effect.interval()), alpha=0.2, label="population mean, 95% interval")
axes.plot(range(1, 9), 100 * effect.subject_values, "o", label="subject, partially pooled")
axes.set(xlabel="Subject", ylabel="Rare minus frequent (%)", ylim=(0, 70))
axes.legend(frameon=False)
plt.show()
