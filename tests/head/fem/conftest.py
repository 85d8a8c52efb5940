from dataclasses import replace

import mne
import numpy as np
import pytest
from support.layered_sphere import LayeredSphere, compute_mne_gain

from sourceimg.head.fem import fem_gain
from sourceimg.validation.metrics import compute_field_errors


@pytest.fixture(scope="session")
def sphere():
    return LayeredSphere()


@pytest.fixture(scope="session")
def coarse(sphere):
    """About 9,000 nodes, in the head frame."""
    return sphere.make_tetrahedral_mesh(0.012)


@pytest.fixture(scope="session")
def electrodes(sphere):
    return sphere.make_eeg_info(16)


@pytest.fixture(scope="session")
def coils(sphere):
    """Sixteen magnetometers, all over the helmet."""
    helmet = sphere.make_meg_info()
    return mne.pick_info(helmet, mne.pick_types(helmet, meg="mag")[::6][:16])


@pytest.fixture(scope="session")
def sensors(coils, electrodes):
    """Both sets, which then share the assembly of each mesh and its multigrid hierarchy."""
    names = coils.ch_names + electrodes.ch_names
    channels = coils["chs"] + electrodes["chs"]
    return mne.Info({**coils, "chs": channels, "ch_names": names, "nchan": len(names)})


@pytest.fixture(scope="session")
def sphere_errors():
    """The median errors of topography and of magnitude, up to 90% of the brain's radius.

    With both MEG and EEG, there is a row for each.
    """

    def measure_errors(sphere, info, mesh, conductivity=None):
        positions, pairs = sphere.draw_positions(100, (0, 0.9), rng=3), []
        actual = fem_gain(info, mesh, positions, conductivity, n_jobs=1)
        if len(meg := mne.pick_types(info, meg=True)):
            model = mne.make_sphere_model((0, 0, 0), None)
            pairs.append(
                (actual[meg], compute_mne_gain(mne.pick_info(info, meg), positions, model))
            )
        if len(eeg := mne.pick_types(info, eeg=True)):
            points = np.array([info["chs"][pick]["loc"][:3] for pick in eeg])
            gains = actual[eeg], sphere.compute_potentials(points, positions)
            pairs.append([gain - gain.mean(axis=0) for gain in gains])
        return np.squeeze([np.median(compute_field_errors(*pair), axis=(1, 2)) for pair in pairs])

    return measure_errors


@pytest.fixture(params=["tetrahedra", "hexahedra"])
def distorted(request, sphere):
    """A small mesh of irregular elements, with a random tensor in each."""
    mesh = (
        sphere.make_tetrahedral_mesh(0.03)
        if request.param == "tetrahedra"
        else sphere.make_hexahedral_mesh(0.01)
    )
    rng = np.random.default_rng(0)
    mesh = replace(mesh, points=mesh.points + rng.uniform(-2e-4, 2e-4, mesh.points.shape))
    roots = rng.standard_normal((len(mesh.elements), 3, 3))
    return mesh, 0.1 * (roots @ roots.mT + np.eye(3))
