"""Measure what the import of a lead field resolves, and the accuracy of a real Brainstorm model.

Usage: python pipelines/benchmarks leadfield_limits
"""

import mne
import numpy as np
from leadfield_checks import get_import_error, make_cap_info, make_heads
from support.sample_data import TRANS, make_cortex, make_sample_bem

import sourceimg
from sourceimg.head.bem.model import convert_bem_surfaces
from sourceimg.head.leadfield.comparison import SphereComparison
from sourceimg.head.sphere_fit import FittedSphere, get_sensor_positions
from sourceimg.sensors.coils import Coils

SHIFTS_MM = (0, 3, 5, 10)


def make_comparison(info: mne.Info, forward: mne.Forward, kind: str) -> SphereComparison:
    """Return the comparison of a correct gain with the sphere fitted to the electrodes."""
    types = dict(zip(info.ch_names, info.get_channel_types(), strict=True))
    names = [name for name in forward.ch_names if types.get(name) == kind]
    points = get_sensor_positions(info)
    electrodes = np.reshape([points[name] for name in points if types[name] == "eeg"], (-1, 3))
    sphere, positions = FittedSphere.from_scalp(electrodes), forward["source_rr"]
    sphere = sphere if len(electrodes) else sphere.center_on_sources(positions)
    sample = sphere.sample_locations(positions, 120)
    gain = forward["sol"]["data"][[forward.ch_names.index(name) for name in names]]
    sensors = (
        np.array([points[n] for n in names]) if kind == "eeg" else Coils.from_info(info, names)
    )
    return SphereComparison(
        gain.reshape(len(names), -1, 3)[:, sample],
        None,
        positions[sample],
        np.eye(3),
        sphere,
        names,
        sensors,
        is_centred=kind == "eeg",
    )


def measure_shifts() -> None:
    """Print the apparent offset of each correct gain, and which shifted MEG gains are rejected."""
    rng = np.random.default_rng(0)
    for index, (info, forward) in enumerate(make_heads()):
        for kind in sorted(set(forward["info"].get_channel_types())):
            comparison = make_comparison(info, forward, kind)
            names = comparison.names
            offset = (
                comparison.fit_translation(0)[0] if kind == "eeg" else comparison.fit_geometry()[1]
            )
            line = (
                f"head {index}, {len(names)} {kind}: offset {1e3 * np.linalg.norm(offset):.1f} mm"
            )
            if kind != "eeg":
                gain = forward["sol"]["data"][[forward.ch_names.index(name) for name in names]]
                direction = rng.standard_normal(3)
                step = 1e-3 * direction / np.linalg.norm(direction)
                rejected = [
                    size
                    for size in SHIFTS_MM
                    if get_import_error(gain, forward["source_rr"] + size * step, None, names, info)
                ]
                line += f"; rejected shifts {rejected} mm"
            print(line)


def measure_compensation() -> None:
    """Print the difference between the gains of two CTF grades, and whether it is detected."""
    raw = mne.io.read_raw_ctf(sourceimg.fetch_dataset("ctf_somatosensory") / "somMDYO-18av.ds")
    infos = [raw.apply_gradient_compensation(grade).info.copy() for grade in range(4)]
    src = mne.setup_volume_source_space(pos=20.0, bem=make_sample_bem())
    forwards = [
        mne.make_forward_solution(i, TRANS, src, make_sample_bem(), eeg=False) for i in infos
    ]
    for grade, forward in enumerate(forwards):
        gain = forward["sol"]["data"]
        for data_grade, info in enumerate(infos):
            expected = forwards[data_grade]["sol"]["data"]
            difference = np.linalg.norm(gain - expected) / np.linalg.norm(expected)
            error = get_import_error(gain, forward["source_rr"], None, forward.ch_names, info)
            print(f"gain {grade}, data {data_grade}: {difference:.1%} {error[:110] or 'accepted'}")


def measure_brainstorm_errors() -> None:
    """Localize dipoles of the sample subject's BEM with the real Brainstorm head model."""
    info = make_cap_info("colin27_1005", mne.channels.make_standard_montage("biosemi64").ch_names)
    # Translate the subject to the montage; MNE projects the electrodes onto the scalp.
    subject_info, trans = make_heads()[0][0], mne.read_trans(TRANS)
    centres = [mne.bem.fit_sphere_to_headshape(i, units="m")[1] for i in (subject_info, info)]
    trans["trans"] = trans["trans"] @ mne.transforms.translation(*(centres[0] - centres[1]))
    cortex = make_cortex("oct5")
    points = {
        key: np.vstack([part[key][part["vertno"][::10]] for part in cortex]) for key in ("rr", "nn")
    }
    # mindist is measured to the vertices, and the BEM's field is singular on its triangles.
    bem = make_sample_bem(0.3 / 80)
    inner_skull = convert_bem_surfaces(bem["surfs"])[-1]
    is_inside = inner_skull.compute_signed_distances(points["rr"]) < -0.001
    src = mne.setup_volume_source_space(pos={key: points[key][is_inside] for key in points})
    truth = mne.make_forward_solution(info, trans, src, bem, mindist=5)
    normals = truth["src"][0]["nn"][truth["src"][0]["vertno"]]
    data = 1e-8 * np.vecdot(truth["sol"]["data"].reshape(truth["nchan"], -1, 3), normals)
    evoked = mne.EvokedArray(data, info).set_eeg_reference(projection=True)
    forward = sourceimg.read_leadfield(
        sourceimg.fetch_dataset("fem") / "brainstorm_openmeeg/headmodel_2503.mat", info
    )
    dipoles = sourceimg.scan_dipoles(evoked, forward, mne.make_ad_hoc_cov(info))
    errors = 1e3 * np.linalg.norm(dipoles.pos - truth["source_rr"], axis=1)
    distances = np.linalg.norm(truth["source_rr"][:, None] - forward["source_rr"], axis=2)
    angles = np.degrees(np.arccos(np.clip(np.vecdot(dipoles.ori, normals), -1, 1)))
    print(forward["info"]["command_line"])
    print(
        f"{len(errors)} dipoles: error {np.percentile(errors, [50, 90, 100]).round(1)} mm (median, "
        f"90%, maximum); nearest location {1e3 * np.median(distances.min(axis=1)):.1f} mm; angle "
        f"{np.median(angles):.0f} degrees; moment ratio {np.median(dipoles.amplitude) / 1e-8:.2f}"
    )


if __name__ == "__main__":
    measure_brainstorm_errors()
    measure_compensation()
    measure_shifts()
