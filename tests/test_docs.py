"""Run the docs' Python examples, in order within each page, and check the links."""

import ast
import re
import shutil
from pathlib import Path
from types import SimpleNamespace

import meshio
import mne
import nibabel
import numpy as np
import pytest
from scipy.ndimage import binary_erosion

import sourceimg

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLE = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
WINDOW = {"tmin": 0.08, "tmax": 0.11}


def read_page(page):
    return page.read_text(encoding="utf-8")


@pytest.fixture(scope="module")
def sample(real_data, tmp_path_factory):
    """The variables that the examples assume, on a third of the sample's MEG sensors."""
    directory, subjects_dir = (
        real_data("mne_sample/MEG/sample"),
        tmp_path_factory.mktemp("subjects"),
    )
    for name in ("sample", "anna"):
        shutil.copytree(real_data("mne_sample/subjects/sample"), subjects_dir / name)
    # Coarse surfaces, so that the examples' default heads are quick to solve.
    layers = mne.make_bem_model("anna", 2, subjects_dir=subjects_dir)
    for name, layer in zip(("outer_skin", "outer_skull", "inner_skull"), layers, strict=True):
        path = subjects_dir / "anna" / "bem" / f"{name}.surf"
        mne.write_surface(path, 1e3 * layer["rr"], layer["tris"], overwrite=True)
    for surface in (subjects_dir / "sample" / "surf").glob("?h.white"):
        shutil.copy(surface, surface.with_suffix(".inflated"))
    raw = mne.io.read_raw_fif(directory / "test_raw.fif", preload=True)
    events = mne.find_events(raw)
    raw.del_proj().drop_channels("EEG 053").pick(["mag", "eeg"]).filter(None, 40)
    epochs = mne.Epochs(raw, events, [1, 2], decim=4, preload=True)
    trans = directory / "sample_audvis_trunc-trans.fif"
    forward = sourceimg.bem_forward(epochs.info, "sample", subjects_dir, trans=trans, ico=3)
    noise_cov = sourceimg.sensors.baseline_covariance(epochs)
    posterior = sourceimg.fit_hbm(epochs, forward, noise_cov, rng=0, **WINDOW)
    return SimpleNamespace(**locals())


def prepare_lead_fields(names, sample):
    """Use a separate montage, because the FieldTrip file has other channels than the sample."""
    cap = mne.channels.make_standard_montage("biosemi64").ch_names
    info = mne.create_info(cap, 100.0, "eeg").set_montage("colin27_1005")
    shutil.copy(sample.real_data("fem/fieldtrip_leadfield/human_leadfield.mat"), "leadfield.mat")
    forward = sourceimg.sphere_forward(info, spacing=0.015)
    mne.Transform("head", "mri").save("anna-trans.fif")
    names.update(
        evoked=mne.EvokedArray(np.zeros((64, 1)), info),
        gain=forward["sol"]["data"],
        positions=1e3 * forward["source_rr"],
        names=cap,
        eeg_forward=mne.pick_types_forward(sample.forward, meg=False, eeg=True),
        meg_forward=mne.pick_types_forward(sample.forward, meg=True),
    )


def prepare_recordings(names, sample):
    source = sample.real_data("formats/eeglab/test_raw.set")
    raw = mne.io.read_raw_eeglab(source, preload=True).crop(0, 60)
    cap = mne.channels.make_standard_montage("biosemi32").ch_names
    raw = mne.io.RawArray(raw.get_data(), mne.create_info(cap, raw.info["sfreq"], "eeg"))
    raw.set_annotations(mne.Annotations(range(1, 59), 0, ["Stimulus/S 11", "Stimulus/S  2"] * 29))
    raw.export("run1.vhdr", verbose="error")


def prepare_spikes(names, sample):
    raw, times = sample.raw.copy().pick("eeg"), sample.raw.times
    field = mne.pick_channels_forward(sample.forward, raw.ch_names)["sol"]["data"][:, 300]
    time_course = np.exp(-0.5 * ((times[:, None] - [5, 11, 17]) / 0.012) ** 2).sum(axis=1)
    raw = mne.io.RawArray(raw.get_data() + 1e-6 * np.outer(field, time_course), raw.info)
    names["raw"] = raw.set_annotations(mne.Annotations([5, 11, 17], 0, "spike"))


def prepare_fem(names, sample):
    """Anna's three compartments in coarse elements, as a Gmsh file and as a volume."""
    mesh = sourceimg.bem_mesh("anna", sample.subjects_dir, step=0.005)
    image = nibabel.load(sample.subjects_dir / "anna" / "mri" / "T1.mgz")
    to_scanner = image.affine @ np.linalg.inv(image.header.get_vox2ras_tkr())
    points, centres = (
        nibabel.affines.apply_affine(to_scanner, 1e3 * positions)
        for positions in (mesh.points, mesh.centres)
    )
    Path("m2m_anna").mkdir()
    meshio.Mesh(
        points,
        [("hexahedron", mesh.elements)],
        cell_data=dict.fromkeys(["gmsh:physical", "gmsh:geometrical"], [mesh.labels + 1]),
        field_data={name: [number, 3] for number, name in enumerate(mesh.tissues, 1)},
    ).write("m2m_anna/anna.msh", "gmsh22")
    corner = centres.min(axis=0)
    voxels = np.round((centres - corner) / 5).astype(int)
    labels = np.zeros(voxels.max(axis=0) + 1, np.uint8)
    labels[*voxels.T] = mesh.labels + 1
    labels[binary_erosion(labels == 3, iterations=6)] = 4
    affine = nibabel.affines.from_matvec(5 * np.eye(3), corner)
    nibabel.Nifti1Image(labels, affine).to_filename("labels.nii.gz")
    tensors = np.broadcast_to(np.float32([2, 0, 0, 1, 0, 1]), (*labels.shape, 6))
    nibabel.Nifti1Image(tensors, affine).to_filename("dti_tensor.nii.gz")
    names["evoked"].pick(mne.pick_types(names["info"], eeg=True)[::4])


def prepare_head_models(names, sample):
    names["forward"] = sourceimg.template_forward(names["info"], spacing=0.012)


def prepare_figures(names, sample):
    names.update(stc=sample.posterior.cm(), positions=sample.forward["source_rr"][:2])
    names["volume_forward"] = grid = sourceimg.bem_forward(
        names["info"], "sample", sample.subjects_dir, trans=sample.trans, ico=3, spacing=0.012
    )
    names["volume_stc"] = sourceimg.localize(sample.epochs, grid, method="sloreta", **WINDOW)


def prepare_simulation(names, sample):
    names["info"] = sample.epochs.copy().pick("eeg").info
    names["gain"] = sample.forward["sol"]["data"][-59:, 0:300:3]
    names["positions"] = sample.forward["source_rr"][:100]


PREPARE = {
    function.__name__.removeprefix("prepare_").replace("_", "-"): function
    for function in (
        prepare_lead_fields,
        prepare_recordings,
        prepare_spikes,
        prepare_fem,
        prepare_head_models,
        prepare_figures,
        prepare_simulation,
    )
}


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # the data are not those of the examples
@pytest.mark.parametrize(
    "page", [page for page in PAGES if EXAMPLE.search(read_page(page))], ids=lambda page: page.stem
)
def test_examples_run(page, sample, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SOURCEIMG_DATA", str(sample.real_data("fsaverage_labels").parent))
    monkeypatch.setattr(sourceimg.viz.Scene, "show", lambda scene: None)
    epochs = sample.epochs.copy()
    names = {key: getattr(sample, key) for key in ("raw", "forward", "noise_cov", "subjects_dir")}
    names.update(mne=mne, sourceimg=sourceimg, epochs=epochs, evoked=epochs.average())
    names.update(info=epochs.info, posterior=sample.posterior, source=sample.posterior.sources[0])
    if page.stem in PREPARE:
        PREPARE[page.stem](names, sample)
    for example in EXAMPLE.findall(read_page(page)):
        exec(compile(example, str(page), "exec"), names)


def get_anchors(page):
    headings = re.findall(r"^#+ (.*)", re.sub(r"(?s)```.*?```", "", read_page(page)), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", each.lower()).replace(" ", "-") for each in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_resolve_to_files_and_headings(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", read_page(page)):
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not anchor or anchor in get_anchors(target), f"{file}#{anchor}"


def test_readme_lists_every_page():
    assert not [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in read_page(PAGES[0])]


@pytest.mark.parametrize("module", ["", "sensors", "head/fem", "bayes", "viz", "validation"])
def test_reference_lists_every_public_name(module):
    stub = ast.parse(read_page(ROOT / "sourceimg" / module / "__init__.pyi"))
    public = {alias.name for line in stub.body if line.module for alias in line.names}
    assert public <= set(re.findall(r"`(\w+)`", read_page(ROOT / "docs" / "reference.md")))
