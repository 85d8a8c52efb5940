"""Irregular patches on the sample subject's full cortex, in its recorded background activity."""

from dataclasses import dataclass
from functools import cache

import mne
import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra

import sourceimg
from sourceimg.head.surface import Surface
from sourceimg.validation import RecordedNoise, TrueSource, simulate_epochs
from support.sample_data import (
    RECORDING,
    cache_result,
    load_sample_epochs,
    make_cortex,
)
from support.simulation import LOWPASS, N_TRIALS, make_perturbed_forward

SKULLS, SHIFT = (0.004, 0.009), 0.003
SFREQ, TMIN, TMAX = 200.0, 0.06, 0.13
TIMES = np.arange(round(-0.2 * SFREQ), round(TMAX * SFREQ) + 1) / SFREQ
# A patch grows at a log-normal speed, which varies over about its radius, and is stretched along
# a random axis by up to this ratio.
SPEED_LOG_STD, N_WAVES, MAX_ASPECT_RATIO = 0.7, 12, 3.0


@cache_result
def make_template_forward() -> mne.Forward:
    return sourceimg.template_forward(load_sample_epochs().info)


@dataclass(frozen=True, eq=False)
class TrueHemisphere:
    """A full white surface, whose vertices take the gain of the nearest of 10,242 locations."""

    points: np.ndarray
    area_vectors: np.ndarray
    edges: np.ndarray
    nearest: np.ndarray
    positions: np.ndarray
    gains: np.ndarray  # shape (n_skulls, n_channels, n_locations, 3)

    def make_source(self, vertices: np.ndarray, density: float, skull: int) -> TrueSource:
        """Return the source with a moment ``density``, in A·m/m², along the vertices' normals."""
        vectors, names = density * self.area_vectors[vertices], _load_recording().ch_names
        locations, labels = np.unique(self.nearest[vertices], return_inverse=True)
        field = np.einsum("cvd,vd->c", self.gains[skull][:, self.nearest[vertices]], vectors)
        amplitudes = np.bincount(labels, np.linalg.norm(vectors, axis=1))
        centre = self.points[vertices].mean(axis=0)
        return TrueSource(centre, self.positions[locations], amplitudes, field, names)

    def grow_patch(self, seed: int, area: float, rng: np.random.Generator) -> np.ndarray:
        """Return the vertices that a front of random speed reaches first, up to ``area`` m²."""
        radius, offsets = np.sqrt(area / np.pi), self.points - self.points[seed]
        is_near = np.linalg.norm(offsets, axis=1) < 2.5 * radius + 0.005
        first, second = self.edges[:, is_near[self.edges].all(axis=0)]
        steps, axis = offsets[first] - offsets[second], rng.standard_normal(3)
        along = steps @ axis / np.linalg.norm(axis)
        lengths = np.sqrt(np.vecdot(steps, steps) - along**2 * (1 - MAX_ASPECT_RATIO**-2))
        phases = offsets[first] @ rng.normal(0, 2 / radius, (3, N_WAVES))
        waves = np.cos(phases + rng.uniform(0, 2 * np.pi, N_WAVES)).sum(axis=1)
        lengths *= np.exp(SPEED_LOG_STD * np.sqrt(2 / N_WAVES) * waves)
        graph = csr_array((lengths, (first, second)), (len(offsets),) * 2)
        arrivals = dijkstra(graph, indices=seed)
        order = np.argsort(arrivals)[: np.isfinite(arrivals).sum()]
        return order[np.cumsum(np.linalg.norm(self.area_vectors[order], axis=1)) <= area]


@cache_result
def make_true_hemispheres() -> list[TrueHemisphere]:
    """Both hemispheres, in heads with the wrong skull conductivity and sensor positions."""
    src = make_cortex("ico5")
    forwards = [make_perturbed_forward(src, skull, SHIFT) for skull in SKULLS]
    gains = np.float32([item["sol"]["data"].reshape(item["nchan"], -1, 3) for item in forwards])
    parts, hemispheres = forwards[0]["src"], []
    for part, gain in zip(parts, np.split(gains, [parts[0]["nuse"]], axis=2), strict=True):
        points, triangles, used = part["rr"], part["tris"].astype(np.int32), part["vertno"]
        edges = np.stack([triangles.ravel(), np.roll(triangles, 1, axis=1).ravel()])
        graph = csr_array((np.linalg.norm(np.subtract(*points[edges]), axis=1), tuple(edges)))
        nearest = dijkstra(graph, indices=used, min_only=True, return_predecessors=True)[2]
        vectors = Surface(points, triangles).compute_vertex_area_vectors()
        labels = np.searchsorted(used, nearest)
        hemispheres.append(TrueHemisphere(points, vectors, edges, labels, points[used], gain))
    return hemispheres


def draw_source(area: float, moment: float, skull: int, rng: np.random.Generator) -> TrueSource:
    """Draw a patch anywhere, whose local moments sum to ``moment``. Area 0 gives a dipole."""
    hemisphere = make_true_hemispheres()[rng.integers(2)]
    seed = rng.integers(len(hemisphere.points))
    vertices = hemisphere.grow_patch(seed, area, rng) if area else np.array([seed])
    total = np.linalg.norm(hemisphere.area_vectors[vertices], axis=1).sum()
    return hemisphere.make_source(vertices, moment / total, skull)


def draw_bilateral_pair(area: float, skull: int, rng: np.random.Generator) -> list[TrueSource]:
    """Draw patches of unit density around mirror images that are at least 4 cm apart."""
    left, right = make_true_hemispheres()
    seed = rng.choice(np.flatnonzero(left.points[:, 0] < -0.02))
    mirror = np.linalg.norm(right.points - left.points[seed] * [-1, 1, 1], axis=1).argmin()
    return [
        hemisphere.make_source(hemisphere.grow_patch(vertex, area, rng), 1.0, skull)
        for hemisphere, vertex in ((left, seed), (right, mirror))
    ]


@cache
def _load_recording() -> mne.io.Raw:
    raw = mne.io.read_raw_fif(RECORDING / "test_raw.fif").pick(load_sample_epochs().ch_names)
    return raw.load_data().filter(None, LOWPASS).resample(SFREQ)


def simulate_trials(
    info: mne.Info, sources: list[TrueSource], time_courses: np.ndarray, seed: int, noise=None
) -> mne.Epochs:
    """Add ``sources`` to ``noise``, or else to the recording, with its SSP projectors."""
    options = dict(n_trials=N_TRIALS, tmin=TIMES[0], baseline=(None, 0), rng=seed)
    background = noise or RecordedNoise(_load_recording(), info.ch_names)
    epochs = simulate_epochs(info, sources, time_courses, background, **options)
    if noise is None and "meg" in epochs:
        epochs.add_proj(_load_recording().info["projs"])
    if "eeg" in epochs:
        epochs.set_eeg_reference(projection=True)
    return epochs.apply_proj()
