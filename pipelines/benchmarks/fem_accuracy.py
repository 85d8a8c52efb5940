"""Compare the finite-element forward with the exact fields of a four-shell sphere.

Prints the median relative difference measure (RDM) and magnitude error, in per cent, for
dipoles along x, y and z at random positions up to 90% of the brain's radius, and from 85% to 90%.
"""

import mne
import numpy as np
from support.layered_sphere import LayeredSphere, compute_mne_gain

import sourceimg
from sourceimg import read_head_mesh
from sourceimg.head.fem import fem_gain
from sourceimg.validation.metrics import compute_field_errors

SEED, COUNT = 7, 500


def print_errors(name: str, sphere: LayeredSphere, mesh) -> None:
    bands = (0.0, 0.9), (0.85, 0.9)
    positions = np.vstack([sphere.draw_positions(COUNT, band, SEED) for band in bands])
    cap, helmet = sphere.make_eeg_info(64), sphere.make_meg_info()
    # Magnetometers and gradiometers have different units, so they are scored separately.
    helmet = mne.pick_info(helmet, [pick for pick in range(306) if pick // 3 % 4 == 0])
    is_mag = np.array(helmet.get_channel_types()) == "mag"
    tensors = sphere.compute_conductivity(mesh) if sphere.skull_anisotropy != 1 else None
    eeg, meg = (fem_gain(info, mesh, positions, tensors) for info in (cap, helmet))
    potentials = sphere.compute_potentials(np.array([c["loc"][:3] for c in cap["chs"]]), positions)
    fields = compute_mne_gain(helmet, positions, mne.make_sphere_model((0, 0, 0), None))
    cells = []
    for actual, expected in (
        (eeg - eeg.mean(axis=0), potentials - potentials.mean(axis=0)),
        (meg[is_mag], fields[is_mag]),
        (meg[~is_mag], fields[~is_mag]),
    ):
        errors = 100 * np.median(
            np.reshape(compute_field_errors(actual, expected), (2, 2, -1)), axis=2
        )
        cells.append(" / ".join(f"{whole:.2f} ({outer:.2f})" for whole, outer in errors))
    print(f"| {name} | {len(mesh.points):,} | {' | '.join(cells)} |", flush=True)


def main() -> None:
    print("| mesh | nodes | EEG | magnetometers | gradiometers |")
    sphere, anisotropic = LayeredSphere(), LayeredSphere(skull_anisotropy=10)
    for step in (12, 6, 3):
        print_errors(f"tetrahedra, {step} mm", sphere, sphere.make_tetrahedral_mesh(step / 1e3))
    names = dict(enumerate(sphere.tissues[::-1]))
    mesh = read_head_mesh(
        sourceimg.fetch_dataset("fem") / "duneuro_sphere/test_sphere_tet.msh", names
    )
    print_errors(
        "DUNEuro's test sphere",
        sphere,
        mesh.apply_transform(mne.transforms.translation(*[-0.127] * 3)),
    )
    mesh = read_head_mesh(sourceimg.fetch_dataset("fem") / "simnibs/sphere3.msh", {3: "brain"})
    print_errors("SimNIBS's test sphere", LayeredSphere(mesh.tissues, (0.085, 0.09, 0.095)), mesh)
    for step in (4, 3, 2, 1.5):
        print_errors(
            f"hexahedra, {step} mm", sphere, sphere.make_hexahedral_mesh(step / 1e3, 0.001)
        )
    print_errors("hexahedra, 2 mm, from voxels of 2 mm", sphere, sphere.make_hexahedral_mesh(0.002))
    print_errors("plain cubes, 2 mm", sphere, sphere.make_hexahedral_mesh(0.002, smooth=False))
    for step in (6, 3):
        print_errors(
            f"tetrahedra, {step} mm, skull 1:10",
            anisotropic,
            anisotropic.make_tetrahedral_mesh(step / 1e3),
        )
    print_errors(
        "hexahedra, 2 mm, skull 1:10", anisotropic, anisotropic.make_hexahedral_mesh(0.002, 0.001)
    )


if __name__ == "__main__":
    main()
