"""
MEG with the subject's anatomy
==============================

This localises the auditory N100 of the MNE sample data (Martinos Center) on the subject's own
cortex, and compares the result with sLORETA.
"""

import matplotlib.pyplot as plt
import mne

import sourceimg

directory = sourceimg.fetch_dataset("mne_sample_full")
evoked = mne.read_evokeds(
    directory / "MEG/sample/sample_audvis-ave.fif", "Right Auditory", baseline=(None, 0)
).pick("meg")
noise_path = sourceimg.fetch_dataset("mne_sample_noise") / "MEG/sample/sample_audvis-cov.fif"
noise_cov = mne.read_cov(noise_path)

# %%
# The forward solution records the anatomy, so later calls need neither ``subject`` nor
# ``subjects_dir``.
trans = directory / "MEG/sample/sample_audvis_trunc-trans.fif"
forward = sourceimg.bem_forward(evoked.info, "sample", directory / "subjects", trans=trans, ico=3)
window = {"tmin": 0.08, "tmax": 0.11}
posterior = sourceimg.fit_hbm(evoked, forward, noise_cov, rng=0, **window)
posterior

# %%
plt.figure(posterior.plot(show=False).plot())

# %%
# On a cortex each source has an area, and a map of the probability that a location belongs to it.
plt.figure(posterior.plot("extent", show=False).plot())

# %%
# Each source has a waveform over the whole epoch, and latencies with credible intervals.
plt.figure(sourceimg.viz.plot_waveforms(posterior, whole_epoch=True))
lower, upper = posterior.sources[0].waveform.peak_latency.interval(0.9)
print(f"The strongest source peaks between {1e3 * lower:.0f} and {1e3 * upper:.0f} ms.")

# %%
# A linear method gives a blurred map of the same activity. ``scene.save("figure.pdf")`` would write
# it for a paper.
stc = sourceimg.localize(evoked, forward, noise_cov, "sloreta", lambda2=1 / 9, **window)
scene = sourceimg.viz.plot_estimate(stc, forward, "inflated", method="sloreta", show=False)
plt.figure(scene.plot())
plt.show()
