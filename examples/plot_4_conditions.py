"""
Comparing conditions
====================

A tone to one ear drives the opposite auditory cortex more strongly. This fits one set of sources to
both conditions of the MNE sample data (Martinos Center), and compares their waveforms.
"""

import matplotlib.pyplot as plt
import mne

import sourceimg

directory = sourceimg.fetch_dataset("mne_sample_full")
path = directory / "MEG/sample/sample_audvis-ave.fif"
conditions = {
    side: mne.read_evokeds(path, f"{side.title()} Auditory", baseline=(None, 0)).pick("meg")
    for side in ("left", "right")
}
noise_path = sourceimg.fetch_dataset("mne_sample_noise") / "MEG/sample/sample_audvis-cov.fif"
trans = directory / "MEG/sample/sample_audvis_trunc-trans.fif"
forward = sourceimg.bem_forward(
    conditions["left"].info, "sample", directory / "subjects", trans=trans, ico=3, spacing=0.007
)
result = sourceimg.fit_conditions(
    conditions, forward, mne.read_cov(noise_path), tmin=0.07, tmax=0.11, rng=0
)

# %%
# Each source has a posterior of the difference in amplitude.
for row, comparison in zip(result.table(), result.compare_conditions("left", "right"), strict=True):
    print(
        f"{row['anatomical_name']}: left minus right ear {1e9 * comparison.amplitude.median:+.1f} "
        f"nAm, P(left ear is stronger) = {comparison.probability_greater:.2f}"
    )

# %%
plt.figure(sourceimg.viz.plot_waveforms(result))
plt.show()
