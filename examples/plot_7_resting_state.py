"""
Resting state
=============

One inverse operator gives a map of alpha power, the spectra of regions and their connectivity. The
data are EEGLAB's tutorial recording (Swartz Center for Computational Neuroscience), analysed
without its events. Connectivity needs the extra ``connectivity``.
"""

import matplotlib.pyplot as plt

import sourceimg
from sourceimg import sensors

directory = sourceimg.fetch_dataset("eeglab")
raw = sensors.open_recording(directory / "test_raw.set").load_data()
montage = sensors.read_positions(directory / "test_chans.locs")
sensors.set_up_channels(raw, montage=montage, match="order")
raw.filter(1, 40)
raw.add_proj(sensors.blink_projectors(raw))

forward = sourceimg.template_forward(raw.info)
operator = sourceimg.make_inverse_operator(raw.info, forward, method="sloreta")

# %%
# Alpha power is largest in the posterior cortex.
alpha = operator.compute_band_power(raw, fmin=8, fmax=12)
scene = sourceimg.viz.plot_estimate(
    alpha, forward, "inflated", method="8–12 Hz", unit="sLORETA power", show=False
)
plt.figure(scene.plot())

# %%
# The default measure of connectivity ignores zero-lag coupling, which leakage produces.
regions = ("lateraloccipital", "superiorparietal", "rostralmiddlefrontal")
labels = [f"{region}-{side}" for region in regions for side in ("lh", "rh")]
spectra, frequencies = operator.compute_label_spectra(raw, labels, 1, 30)
connectivity = operator.compute_connectivity(raw, labels, 8, 12)

figure, (left, right) = plt.subplots(1, 2, figsize=(9, 4), layout="constrained")
left.semilogy(frequencies, spectra.T, label=labels)
left.set(xlabel="Frequency (Hz)", ylabel="sLORETA power per Hz")
left.legend(frameon=False, fontsize=7)
figure.colorbar(right.imshow(connectivity), label="Debiased squared wPLI, 8–12 Hz")
right.set_yticks(range(len(labels)), labels, fontsize=8)
right.set_xticks(range(len(labels)), labels, fontsize=8, rotation=45, ha="right")
plt.show()
