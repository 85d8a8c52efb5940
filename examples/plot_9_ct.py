"""
Limited-angle CT
================

``sourceimg.bayes`` solves any linear inverse problem. This reconstructs an acrylic disc with holes
from a measured fan-beam scan over only 60° (Helsinki Tomography Challenge 2022; Meaney, Silva de
Moura and Siltanen; CC BY 4.0).
"""

import matplotlib.pyplot as plt
import numpy as np
from pymatreader import read_mat

import sourceimg
from sourceimg import bayes

directory = sourceimg.fetch_dataset("ct_htc2022")
scan = read_mat(directory / "htc2022_ta_sparse_example.mat")["CtDataLimited"]
segmentation = plt.imread(directory / "htc2022_ta_full_recon_fbp_seg.png")

# %%
# Four detector cells are averaged to match the pixels. The outermost cells see only air.
parameters, size = scan["parameters"], 128
sinogram = scan["sinogram"].reshape(len(parameters["angles"]), -1, 4).mean(axis=2)
sinogram -= sinogram[:, [0, -1]].mean()
geometry = bayes.CTGeometry(
    np.radians(parameters["angles"]),
    sinogram.shape[1],
    4 * parameters["pixelSizePost"],
    source_to_axis=parameters["distanceSourceOrigin"],
    source_to_detector=parameters["distanceSourceDetector"],
)
width = size * geometry.pitch

# %%
# A total variation prior favours constant areas, and attenuation is not negative.
problem = bayes.InverseProblem(
    bayes.ct_matrix(geometry, size, width),
    sinogram,
    bayes.GaussianNoise(0.01),
    bayes.total_variation((size, size), lam=1500),
    bounds=(0, None),
)
mode = bayes.admm(problem, tolerance=3e-3).u
samples = bayes.sample(problem, start=mode, chains=2, draws=80, burn_in=40, rng=0)

# %%
# The uncertainty is largest at the edges. These short chains share a start, so they understate it.
images = {
    "Segmentation of a full scan": segmentation,
    "Filtered back projection": bayes.filtered_back_projection(sinogram, geometry, size, width),
    "Maximum a posteriori": mode,
    "Posterior standard deviation": samples.cstd,
}
figure, grid = plt.subplots(1, 4, figsize=(10, 2.9), layout="constrained")
for axes, (title, image) in zip(grid, images.items(), strict=True):
    axes.imshow(image, cmap="gray")
    axes.set_title(title, size=10)
    axes.set_axis_off()
plt.show()
